//! Finding the requests whose threads have died.
//!
//! The proof is the request's token in an entry that was written to this very file, and whose kernel
//! lock has gone since. A paused process keeps that lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use contract::settings::Settings;

use crate::file::{ENTRIES, Phase, Searches, State};
use crate::{Host, Id, Server, entry_of};

const MILLISECOND: u64 = 1_000_000;
/// How often a waiter wakes to search. Of more than `FEW`, each does so less often.
const TICK: Duration = Duration::from_millis(40);
const FEW: u32 = 8;
/// The pause after a try to end a dead request doubles from `TICK`, so these take three minutes.
const MOST_TRIES: u64 = 12;
/// Each living request costs a system call. So a search asks about one for each so many nanoseconds since
/// the last, and the next goes on from there: 400 in 100 ms.
const PER_CHECK: u64 = 250_000;
const MOST_CHECKS: u64 = 400;

/// Spoils the proofs that this process writes, unless it is 0.
pub(crate) static WITHHELD: AtomicU64 = AtomicU64::new(0);

pub struct Dead {
    pub group: u64,
    pub id: Id,
    /// Whether it died while its code ran.
    pub was_inside: bool,
    /// Empty if it did not fit.
    pub place: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// A thread's first on a server, which may be a dead worker's successor. It asks about all the granted.
    First,
    BeforeRequest,
    WhileWaiting,
}

/// For a process whose children do the work under its locks, and can outlive it. Its requests, and those
/// of its forks, count as dead only once one of them has vouched that those children are gone too.
pub struct Voucher(());

impl Voucher {
    pub fn require() -> Self {
        WITHHELD.store(os::random() | 1, SeqCst);
        Self(())
    }

    /// Returns whether any such request had not ended.
    pub fn vouch(self, settings: &Settings) -> bool {
        let (withheld, Some(Host(file))) = (WITHHELD.load(SeqCst), Host::attached(settings)) else {
            return false;
        };
        let layout = file.layout();
        let give_proof = |&at: &usize| {
            let entry = &layout.entries[at];
            let proof =
                file.proof(entry.group.load(SeqCst), entry.id.load(SeqCst), &entry.place.load());
            entry.proof.compare_exchange(proof ^ withheld, proof, SeqCst, SeqCst).is_ok()
        };
        layout.granted.entries().chain(layout.waiting.entries()).filter(give_proof).count() > 0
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
        let (layout, now, searches) = (self.0.layout(), os::now(), self.searches(server));
        let since = now.wrapping_sub(searches.began.load(Relaxed));
        let most = match search {
            Search::First => ENTRIES as u64,
            Search::BeforeRequest if since >= MILLISECOND => (since / PER_CHECK).min(MOST_CHECKS),
            Search::WhileWaiting if since >= 20 * MILLISECOND => {
                (since / PER_CHECK).min(MOST_CHECKS)
            }
            _ => return Vec::new(),
        };
        searches.began.store(now, Relaxed);
        let is_there = |&at: &usize| {
            layout.entries[at]
                .server
                .iter()
                .zip(server)
                .any(|(its, hash)| its.load(Relaxed) == hash)
        };
        if search != Search::BeforeRequest {
            searches
                .waiters
                .store(layout.waiting.entries().filter(is_there).count() as u64, Relaxed);
        }
        let mut found = Vec::new();
        // One that waited may have been handed the lock as it died.
        let lists = [(&layout.granted, most), (&layout.waiting, most.div_ceil(4).min(8))];
        for ((listed, most), cursor) in lists.into_iter().zip(&searches.cursors) {
            let start = cursor.load(Relaxed) as usize;
            let turn = listed
                .entries()
                .filter(|&at| at > start)
                .chain(listed.entries().take_while(|&at| at <= start));
            let living = turn.filter(is_there).filter(|&at| self.check(at, now, &mut found));
            living.take(most as usize).last().inspect(|&at| cursor.store(at as u64, Relaxed));
        }
        found
    }

    fn searches(&self, server: Server) -> &Searches {
        let searches = &self.0.layout().searches;
        &searches[server[1] as usize % searches.len()]
    }

    /// Returns whether the request in the entry `at` lives. If not, it is `found`, unless that was lately.
    fn check(&self, at: usize, now: u64, found: &mut Vec<Dead>) -> bool {
        let entry = &self.0.layout().entries[at];
        if entry.next_try.load(Relaxed) > now {
            return false;
        }
        let Some(dead) = self.dead(entry.group.load(SeqCst), entry.id.load(SeqCst)) else {
            return true;
        };
        let tries = entry.tries.fetch_add(1, Relaxed).min(MOST_TRIES);
        entry.next_try.store(now + ((TICK.as_nanos() as u64) << tries), Relaxed);
        if tries < MOST_TRIES {
            found.push(dead)
        } else {
            self.settle(&dead)
        }
        false
    }

    /// For a dead request that its server no longer has.
    pub fn settle(&self, dead: &Dead) {
        let (layout, at) = (self.0.layout(), entry_of(dead.id));
        let is_same = || layout.entries[at].id.load(SeqCst) == dead.id;
        if is_same() {
            layout.waiting.set(at, false);
            layout.granted.set(at, false);
            // Another thread may have taken the entry over just now.
            if !is_same() {
                layout.waiting.set(at, true);
            }
        }
    }

    /// How long a waiter may sleep between searches. Together they wake at most 500 times a second.
    pub fn pause(&self, server: Server, has_slot: bool) -> Duration {
        let layout = self.0.layout();
        let (all, counted) = (layout.waiting.count(), self.searches(server).waiters.load(Relaxed));
        match (all.min(counted as u32), layout.granted.count()) {
            // Nobody else of this host can come to be in its way.
            (_, 0) if all <= has_slot.into() => Duration::MAX,
            (..=FEW, _) => TICK,
            (waiters, _) => {
                TICK + Duration::from_nanos(
                    os::random() % (4 * MILLISECOND * u64::from(waiters - FEW)),
                )
            }
        }
    }
}
