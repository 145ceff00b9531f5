//! Clearing up after dead members.
//!
//! The records' states and the gates' words are the truth, and each change to them is a single
//! store. Lists and counts are derived, so repair builds them anew. It can itself be cut short
//! anywhere: the latch then names the dead repairer, and the next member starts over.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;

use contract::backend::Class;
use contract::dead_holders::{self, DeadHolder};

use super::latch::Latched;
use super::layout::{CLOSED, CLOSING, Id, flag, state};
use super::members::NOBODY;

/// So many records are searched in a microsecond or two.
pub const COMPACT_ABOVE: Id = 128;

impl Latched<'_> {
    /// Ends the requests and frees the records of the members for which `is_dead` is true.
    pub(super) fn reap(&self, mut is_dead: impl FnMut(u32) -> bool) {
        for id in self.ids() {
            let record = self.record(id);
            let state = self.state(id);
            if state == state::FREE
                || state == state::FOLLOWER
                || !is_dead(self.read_with(&record.member, SeqCst))
            {
                continue;
            }
            // A spare may hold its claim through the fast path.
            let was_fast =
                state == state::SPARE && self.exchange(&self.gate_of(id).word, id, 0, SeqCst);
            if (was_fast || state == state::HELD) && self.read(&record.member) != NOBODY {
                dead_holders::report(DeadHolder {
                    class: Class::Local,
                    name: self.details(id).name.load().to_vec(),
                    process: self.process(id),
                    fate: "which died",
                });
            }
            if state != state::SPARE {
                self.remove(id);
            }
            self.free(id);
        }
    }

    /// Reaps every dead member.
    pub(super) fn sweep(&self) {
        let mut verdicts = HashMap::new();
        self.reap(|member| *verdicts.entry(member).or_insert_with(|| !self.table.is_alive(member)));
    }

    /// A dead wide claim that blocks nobody would still keep everybody off the fast path.
    #[cold]
    pub(super) fn reap_wide(&self) {
        let is_wide = |&id: &Id| self.state(id) > state::SPARE && self.has(id, flag::WIDE);
        let members = self.ids().filter(is_wide).map(|id| self.member_of(id));
        let dead: Vec<_> = members.filter(|&member| !self.table.seems_alive(member)).collect();
        self.reap(|member| dead.contains(&member));
    }

    /// Lowers `used` to the highest record in use, and puts the lowest free ones first in line.
    #[cold]
    pub(super) fn compact(&self) {
        if *self.ids().end() <= COMPACT_ABOVE {
            return;
        }
        let highest = || self.ids().rev().find(|&id| self.state(id) != state::FREE).unwrap_or(0);
        // The dead keep their records until somebody looks, which is dear with many members.
        let is_dead = |id| {
            self.state(id) != state::FREE
                && !self.table.seems_alive(self.read(&self.record(id).member))
        };
        if [highest(), highest() / 2].into_iter().any(is_dead) {
            self.sweep();
        }
        let highest = highest();
        if !self.is_damaged() {
            self.commit(&self.fields().used, highest);
            self.rebuild_free_list();
        }
    }

    /// Restores the invariants after a member died with the latch.
    #[cold]
    pub(super) fn repair(&self) {
        for gate in self.gates() {
            let word = self.read_with(&gate.word, SeqCst);
            if word & CLOSING != 0 {
                self.commit(&self.record(word & !CLOSING).state, state::HELD);
            }
            if word >= CLOSING {
                self.commit(&gate.word, CLOSED);
                self.write(&gate.waiters, 0);
            }
        }
        let mut listed = self.rebuild_free_list();
        // Each key is read once: a sort panics if they change under it.
        listed.sort_by_cached_key(|&(id, _)| self.arrival(id));
        for &(id, state) in &listed {
            self.verify(self.is_whole(id) && self.read(&self.gate_of(id).word) >= CLOSED);
            self.append(self.gate_of(id).list(state), id);
        }
        let wide = listed.iter().filter(|&&(id, _)| self.has(id, flag::WIDE)).count();
        if self.is_damaged() {
            return;
        }
        self.update(&self.header().wide_claims.0, |_| wide as u32);
        self.gates().iter().for_each(|gate| self.reopen_if_empty(gate));
        self.sweep();
        // The dead member may have been about to admit or wake any of them.
        for (id, _) in listed {
            if self.state(id) == state::WAITING {
                self.offer(id);
                self.wake(id);
            }
        }
    }

    /// Returns the claims that belong in a gate's list, each with the state of its request.
    fn rebuild_free_list(&self) -> Vec<(Id, u32)> {
        self.write(&self.fields().free, 0);
        let mut listed = Vec::new();
        for id in self.ids().rev() {
            match self.state(id) {
                state::SPARE => {}
                own @ (state::HELD | state::WAITING) => listed.push((id, own)),
                state::FOLLOWER => match self.state(self.leader_of(id)) {
                    of_request @ (state::HELD | state::WAITING) => listed.push((id, of_request)),
                    _ => self.free(id),
                },
                own => {
                    self.verify(own == state::FREE);
                    self.free(id);
                }
            }
        }
        listed
    }
}
