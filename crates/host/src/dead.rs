//! Finding the requests whose threads have died.
//!
//! The proof is the request's token in an entry that was written to this very file, and whose kernel
//! lock has gone since. A paused process keeps that lock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::file::{Bitmap, ENTRIES, Phase, State};
use crate::{Host, Id, Server, entry_of};

const MILLISECOND: u64 = 1_000_000;
/// How often a waiter wakes to search. Of more than `FEW`, each does so less often.
const TICK: Duration = Duration::from_millis(40);
const FEW: u32 = 8;
/// The pause after a try to end a dead request doubles from `TICK`, so these take three minutes.
const MOST_TRIES: u64 = 12;

pub struct Dead {
    pub group: u64,
    pub id: Id,
    /// Whether it died while its code ran.
    pub was_inside: bool,
    /// Empty if it did not fit.
    pub place: Vec<u8>,
}

/// Each living request costs a system call, so a search ends after so many, from a random start.
#[derive(Clone, Copy)]
pub enum Search {
    /// A thread's first on a server, which may be a dead worker's successor.
    First,
    BeforeRequest,
    WhileWaiting,
}

impl Search {
    /// The least time since the host's last search, and how many granted requests it may find alive.
    fn terms(self) -> (u64, usize) {
        match self {
            Self::First => (0, ENTRIES),
            Self::BeforeRequest => (MILLISECOND, 8),
            Self::WhileWaiting => (20 * MILLISECOND, 32),
        }
    }
}

impl Host {
    /// The request with this token, if it is of this host and dead.
    pub fn dead(&self, group: u64, id: Id) -> Option<Dead> {
        let entry = &self.0.layout().entries[entry_of(id)];
        if (entry.group.load(SeqCst), entry.id.load(SeqCst)) != (group, id) {
            return None;
        }
        let place = entry.place.load();
        // In this order: its thread had the kernel lock when it wrote the proof, and keeps it for life.
        let is_dead = entry.proof.load(SeqCst) == self.0.proof(group, id, &place)
            && self.0.is_alive(entry_of(id)) == Some(false);
        is_dead.then(|| {
            let state = State::unseal(entry.state.load(SeqCst), entry_of(id));
            let was_inside = state.is_some_and(|it| it.phase == Phase::Inside);
            Dead { group, id, was_inside, place: place.to_vec() }
        })
    }

    /// Dead requests on `server`. Other searches leave them out for a while, or for good once they are `settle`d.
    pub fn find_dead(&self, server: Server, search: Search) -> Vec<Dead> {
        let (layout, now, (pause, most)) = (self.0.layout(), os::now(), search.terms());
        let searched_at = &layout.searched_at[server[1] as usize % layout.searched_at.len()];
        let mut found = Vec::new();
        if now.wrapping_sub(searched_at.load(Relaxed)) >= pause {
            searched_at.store(now, Relaxed);
            self.search(&layout.granted, server, most, now, &mut found);
            // One of these may have been handed the lock as it died.
            self.search(&layout.waiting, server, most.min(32) / 4, now, &mut found);
        }
        found
    }

    fn search(
        &self,
        listed: &Bitmap,
        server: Server,
        mut most: usize,
        now: u64,
        found: &mut Vec<Dead>,
    ) {
        let mut listed = Vec::from_iter(listed.entries());
        let start = now as usize % listed.len().max(1);
        listed.rotate_left(start);
        for at in listed {
            let entry = &self.0.layout().entries[at];
            let is_there =
                entry.server.iter().zip(server).any(|(its, hash)| its.load(Relaxed) == hash);
            if !is_there || entry.next_try.load(Relaxed) > now {
                continue;
            }
            let Some(dead) = self.dead(entry.group.load(SeqCst), entry.id.load(SeqCst)) else {
                most -= 1;
                if most == 0 {
                    return;
                }
                continue;
            };
            let tries = entry.tries.fetch_add(1, Relaxed).min(MOST_TRIES);
            entry.next_try.store(now + ((TICK.as_nanos() as u64) << tries), Relaxed);
            if tries < MOST_TRIES { found.push(dead) } else { self.settle(&dead) }
        }
    }

    /// For a dead request that its server no longer has.
    pub fn settle(&self, dead: &Dead) {
        let (layout, at) = (self.0.layout(), entry_of(dead.id));
        let is_same = || layout.entries[at].id.load(SeqCst) == dead.id;
        if is_same() {
            layout.waiting.set(at, false);
            layout.granted.set(at, false);
            // Another thread may have taken the entry over just now.
            layout.waiting.set(at, !is_same());
        }
    }

    /// How long a waiter may sleep between searches. Together they wake at most 500 times a second.
    pub fn pause(&self, has_slot: bool) -> Duration {
        let layout = self.0.layout();
        match (layout.waiting.count(), layout.granted.count()) {
            // Nobody else of this host can come to be in its way.
            (waiters, 0) if waiters <= has_slot.into() => Duration::MAX,
            (..=FEW, _) => TICK,
            (waiters, _) => {
                TICK + Duration::from_nanos(
                    os::random() % (4 * MILLISECOND * u64::from(waiters - FEW)),
                )
            }
        }
    }
}
