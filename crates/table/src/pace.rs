//! When a waiter looks. A release wakes it, so a look only finds blockers that have died, and
//! waiters that it may pass. The first two answer for the holder, and the rest for those two.

use std::sync::atomic::Ordering::Relaxed;

use os::machine;
use smallvec::SmallVec;

use super::Table;
use super::latch::Latched;
use super::layout::{Id, flag, state};
use super::queue::FRONT;

const MILLISECOND: u64 = 1_000_000;
const OFTEN: u64 = 8 * MILLISECOND;
const SELDOM: u64 = 80 * MILLISECOND;
const AT_LEAST_EVERY: u64 = 5000 * MILLISECOND;
/// Until a wait is this old, all of the `FRONT` look often, since telling each when it has moved up
/// would slow a busy queue.
const SETTLED: u64 = 100 * MILLISECOND;
/// From this many records on, a look is dear enough to be skipped while nobody ahead has died.
const LARGE_TABLE: u64 = 1024;
/// For how long, for each record. A look takes up to a thousandth of that.
const SKIP_PER_RECORD: u64 = 200_000;
/// A look asks the kernel about no more members than this.
const MOST_WATCHED: usize = 32;

pub(super) struct Pace {
    pub look_at: u64,
    /// A member for the next look to reap.
    pub dead: Option<u32>,
    since: u64,
    interval: u64,
    /// Until then it only asks whether the `watched` members live, unless its gate has changed.
    skips_until: u64,
    watched: SmallVec<u32, 4>,
    asked: usize,
    /// The blocked claim, and the [`front`] of its gate.
    gate: (Id, [u32; 2]),
}

/// Changes with the first holder and the first waiter at the gate of `claim`.
fn front(table: &Table, claim: Id) -> [u32; 2] {
    let gate = table.map.gate_of(claim);
    [table.map.read(&gate.word), table.map.read(&gate.waiters)]
}

impl Latched<'_> {
    /// How many wait ahead of `request`, up to `most`.
    fn place(&self, request: Id, most: usize) -> usize {
        let ahead = |claim| self.walk_back(&self.gate_of(claim).waiters, claim).take(most).count();
        self.claims(request).map(ahead).min().unwrap_or(0)
    }

    /// The place of a new waiter, up to `FRONT`. From there on it is marked `FAR_BACK`.
    pub(super) fn note_place(&self, request: Id) -> usize {
        let place = self.place(request, FRONT);
        self.set(request, flag::FAR_BACK, place == FRONT);
        place
    }
}

impl Pace {
    pub fn new(place: usize) -> Self {
        let (since, interval) = (machine::now(), if place < FRONT { OFTEN } else { SELDOM });
        Self {
            look_at: since + interval,
            since,
            interval,
            skips_until: 0,
            watched: SmallVec::new(),
            asked: 0,
            dead: None,
            gate: Default::default(),
        }
    }

    /// After a look that found the waiter's `claim` blocked by `blocker`.
    pub fn plan(&mut self, latched: &Latched, request: Id, (claim, blocker): (Id, Id)) {
        let now = machine::now();
        let is_settled = now - self.since >= SETTLED;
        let mut place = latched.place(request, if is_settled { 8 * FRONT } else { FRONT });
        let is_behind_waiter = is_settled && latched.state(blocker) == state::WAITING;
        if is_behind_waiter {
            // Those between the two may wait for other names, so this can only be estimated.
            let between = latched.arrival(claim).saturating_sub(latched.arrival(blocker));
            place = place.max(between.min(3 * FRONT as u64) as usize);
        }
        let is_far_back = place >= FRONT || (is_settled && place >= 2) || is_behind_waiter;
        latched.set(request, flag::FAR_BACK, is_far_back);
        // By the square, so that a queue of any length looks only some 700 times a second.
        let by_place = SELDOM * place.max(FRONT).pow(2) as u64 / FRONT.pow(2) as u64;
        self.interval = if is_far_back { by_place.min(AT_LEAST_EVERY) } else { OFTEN };
        self.look_at = now + self.interval;

        let records = u64::from(*latched.ids().end());
        let is_dear = is_far_back || latched.mode(claim).has_permits();
        // Only its own looks find that a nested waiter may pass, or is deadlocked.
        let can_wait = !latched.has(request, flag::NESTED) || latched.wide_claims() != 0;
        let may_skip = is_settled && is_dear && can_wait && records >= LARGE_TABLE;
        self.skips_until = if may_skip { now + records * SKIP_PER_RECORD } else { 0 };
        self.gate = (claim, if may_skip { front(latched.table, claim) } else { [0; 2] });
        self.watched = if may_skip && is_far_back {
            let lane = latched.own_lane(claim);
            let watched = latched.in_lane(&lane, state::WAITING).take(2).chain([blocker]);
            watched.map(|id| latched.member_of(id)).collect()
        } else {
            latched.suspects((claim, blocker))
        };
    }

    /// One of the watched members that has died. Of very many, each call asks about the next few.
    pub fn find_dead(&mut self, table: &Table, thorough: bool) -> Option<u32> {
        let count = self.watched.len();
        let most = if thorough || count <= MOST_WATCHED { count } else { MOST_WATCHED / 8 };
        self.asked += most;
        let mut turn = (self.asked..self.asked + most).map(|at| self.watched[at % count]);
        turn.find(
            |&member| !if thorough { table.is_alive(member) } else { table.seems_alive(member) },
        )
    }

    /// After a look that did not get the latch, and so may have missed what it was woken for.
    pub fn look_again(&mut self) {
        (self.look_at, self.skips_until) = (0, 0);
    }

    /// For a look that is due: whether it can be left out, in which case the next is planned.
    pub fn skips_look(&mut self, table: &Table) -> bool {
        let now = machine::now();
        if now >= self.skips_until
            || front(table, self.gate.0) != self.gate.1
            || table.map.header().latched.0.has_abandoned.load(Relaxed) != 0
        {
            return false;
        }
        self.dead = self.find_dead(table, false);
        if self.dead.is_none() {
            self.look_at = now + self.interval;
        }
        self.dead.is_none()
    }
}
