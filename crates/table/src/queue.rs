//! Requests joining and leaving the lists, and the hand-off to those who wait.

use std::ops::ControlFlow::Continue;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use contract::claim::{Mode, is_beneath};
use os::machine::{self, fence};
use smallvec::SmallVec;

use super::latch::Latched;
use super::layout::{CLOSED, Id, flag, state, wake_state};
use super::rule::Lane;

/// For this many nanoseconds, running processes may overtake a waiter that is waking.
const OVERTAKING: u64 = 1_000_000;
/// This many waiters at the front of a queue look often, in case the holder has died.
pub const FRONT: usize = 16;

impl Latched<'_> {
    /// Lists this member's filled `records` as one waiting request, and returns its leader.
    pub(super) fn enqueue(&self, records: &[Id], is_fair: bool) -> Id {
        let leader = records[0];
        let arrival = self.read_long(&self.fields().last_arrival).wrapping_add(1);
        self.write_long(&self.fields().last_arrival, arrival);
        for (at, &id) in records.iter().enumerate() {
            let record = self.record(id);
            self.verify(
                self.state(id) == state::SPARE && self.read(&record.member) == self.table.me,
            );
            self.write(&record.leader, leader);
            self.write(&record.sibling, records.get(at + 1).copied().unwrap_or(0));
            self.write_long(&record.arrival, arrival);
            record.woken.store(0, Relaxed);
            record.wake_state.store(wake_state::AWAKE, Relaxed);
            self.set(id, flag::FAIR, is_fair);
            if self.has(id, flag::WIDE) {
                self.list_fast_holders_beneath(id);
            }
            self.close(self.gate_of(id));
        }
        records[1..].iter().for_each(|&id| self.commit(&self.record(id).state, state::FOLLOWER));
        self.commit(&self.record(leader).state, state::WAITING);
        records.iter().for_each(|&id| self.append(&self.gate_of(id).waiters, id));
        leader
    }

    /// Overtaking the head of a queue overtakes all of it, so those ahead of a `FAIR` waiter must
    /// be `FAIR` too.
    pub(super) fn protect_turn(&self, request: Id) {
        for claim in self.claims(request) {
            self.walk_back(&self.gate_of(claim).waiters, claim)
                .take_while(|&id| !self.has(id, flag::FAIR))
                .for_each(|id| self.set(id, flag::FAIR, true));
        }
    }

    /// The fast path takes its gate and then reads `wide_claims`; this raises `wide_claims` and
    /// then reads the gates. So one of the two sees the other.
    fn list_fast_holders_beneath(&self, wide: Id) {
        self.update(&self.header().wide_claims.0, |count| count + 1);
        fence(SeqCst);
        let name = self.details(wide).name.load();
        for id in self.ids().filter(|&id| self.state(id) == state::SPARE) {
            let gate = self.gate_of(id);
            // Of a name that is not whole, closing the gate shows whether it is damaged.
            if self.read_with(&gate.word, SeqCst) == id
                && self.whole_name(id).is_none_or(|own| is_beneath(&own, &name))
            {
                self.close(gate);
                self.reopen_if_empty(gate);
            }
        }
        // Pairs with the fence in `fill`.
        fence(Acquire);
    }

    /// Lets this member's filled spare `id` take a free name ahead of a waiter that is still waking.
    pub(super) fn overtake(&self, id: Id) -> bool {
        let gate = self.gate_of(id);
        let may = self.read(&gate.word) == CLOSED && self.waking_head(id).is_some();
        if !may || !self.verify(self.state(id) == state::SPARE) || self.is_damaged() {
            return false;
        }
        self.commit(&self.record(id).state, state::HELD);
        self.append(&gate.word, id);
        true
    }

    /// The first waiter for the name of `claim`, if it was woken a moment ago to take the lock.
    fn waking_head(&self, claim: Id) -> Option<Id> {
        let head = self.in_lane(&self.own_lane(claim), state::WAITING).next();
        head.filter(|&head| {
            let woken = self.record(head).woken.load(Relaxed);
            woken != 0 && self.yields(head) && machine::now().wrapping_sub(woken) < OVERTAKING
        })
    }

    /// Whether running processes may overtake this waiter.
    fn yields(&self, id: Id) -> bool {
        !self.has(id, flag::FAIR) && self.wide_claims() == 0
    }

    /// Returns false, having done nothing, if the table is damaged.
    pub(super) fn grant(&self, request: Id) -> bool {
        self.verify(self.claims(request).all(|claim| self.is_whole(claim)));
        if self.is_damaged() {
            return false;
        }
        let record = self.record(request);
        record.since.store(os::coarse_now(), Relaxed);
        self.commit(&record.state, state::HELD);
        for claim in self.claims(request) {
            let gate = self.gate_of(claim);
            self.unlink(&gate.waiters, claim);
            self.append(&gate.word, claim);
            self.wake_front(claim);
            self.wake_far_back(self.beneath(claim, state::WAITING));
        }
        true
    }

    /// Has the first waiters check on the holder often from now on. Two, so that its death is
    /// noticed even if one waiter died with it.
    fn wake_front(&self, claim: Id) {
        self.wake_far_back(self.in_lane(&self.own_lane(claim), state::WAITING));
    }

    fn wake_far_back(&self, waiters: impl Iterator<Item = Id>) {
        for id in waiters.take(2) {
            let request = self.leader_of(id);
            if self.has(request, flag::FAR_BACK) {
                self.set(request, flag::FAR_BACK, false);
                self.wake(request);
            }
        }
    }

    /// Ends a held or waiting request and admits those it blocked. Its leader is left `SPARE`.
    pub(super) fn remove(&self, request: Id) {
        let claims: SmallVec<Id, 4> = self.claims(request).collect();
        self.verify(self.is_request(request));
        if self.is_damaged() {
            return;
        }
        let was = self.state(request);
        self.commit(&self.record(request).state, state::SPARE);
        for &claim in &claims {
            self.unlink(self.gate_of(claim).list(was), claim);
        }
        for &claim in &claims {
            self.admit_around(claim);
            self.reopen_if_empty(self.gate_of(claim));
        }
        let wide = claims.iter().filter(|&&claim| self.has(claim, flag::WIDE)).count();
        if wide != 0 {
            self.update(&self.header().wide_claims.0, |count| count.wrapping_sub(wide as u32));
        }
        claims[1..].iter().for_each(|&claim| self.free(claim));
    }

    fn admit_around(&self, claim: Id) {
        // A waiter that was just woken blocks all the others, and takes the lock itself.
        if self.waking_head(claim).is_some() {
            return;
        }
        let _ = self.each_lane(claim, |lane| {
            self.admit_lane(lane);
            Continue::<()>(())
        });
        self.wake_front(claim);
        if self.has(claim, flag::WIDE) {
            for id in self.beneath(claim, state::WAITING) {
                self.offer(self.leader_of(id));
            }
        }
    }

    /// Stops at the first waiter that is sure to block the rest, so the cost of a release does
    /// not grow with the queue.
    fn admit_lane(&self, lane: &Lane) {
        let mut waiters = self.in_lane(lane, state::WAITING).peekable();
        while let Some(id) = waiters.next() {
            // A grant unlinks all of a request's claims, and several may be at this gate. They
            // are neighbours, so stepping to the lane's next waiter steps past them.
            waiters.peek();
            let (record, request) = (self.record(id), self.leader_of(id));
            let is_exclusive = self.mode(id) == Mode::EXCLUSIVE;
            let is_alone =
                request == id && self.read(&record.sibling) == 0 && !self.has(id, flag::WIDE);
            match self.offer(request) {
                true if is_exclusive => return,
                false if is_exclusive || is_alone => return self.wake_passers(lane),
                _ => {}
            }
        }
    }

    /// Waiters that only other waiters block find out for themselves whether they may pass.
    fn wake_passers(&self, lane: &Lane) {
        for request in self.in_lane(lane, state::WAITING).take(FRONT).map(|id| self.leader_of(id)) {
            if self.has(request, flag::NESTED) && self.first_blocker(request, &|_| true).is_none() {
                self.wake(request);
            }
        }
    }

    /// If nothing blocks the waiting `request`, hands it the lock, or wakes it to take it.
    pub(super) fn offer(&self, request: Id) -> bool {
        if self.state(request) != state::WAITING
            || self.first_blocker(request, &|_| false).is_some()
        {
            return false;
        }
        let woken = &self.record(request).woken;
        if self.yields(request) {
            let now = machine::now();
            if woken.load(Relaxed) == 0 {
                woken.store(now, Relaxed);
                self.wake(request);
            }
            if now.wrapping_sub(woken.load(Relaxed)) < OVERTAKING {
                return true;
            }
        }
        let granted = self.grant(request);
        self.wake(request);
        granted
    }
}
