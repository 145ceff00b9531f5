//! When a waiter looks. A release wakes it, so a look only finds blockers that have died, and
//! waiters that it may pass. The first two answer for the holder, and the rest for those two.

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
/// For how long, for each record. A look takes up to a two-thousandth of that.
const SKIP_PER_RECORD: u64 = 100_000;

pub(super) struct Pace {
    pub look_at: u64,
    since: u64,
    interval: u64,
    /// Until then it only asks whether the `watched` members live, unless its gate has changed.
    skips_until: u64,
    watched: SmallVec<[u32; 3]>,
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
            gate: Default::default(),
        }
    }

    /// After a look that found the waiter's `claim` blocked by `blocker`.
    pub fn plan(&mut self, latched: &Latched, request: Id, (claim, blocker): (Id, Id)) {
        let now = machine::now();
        let is_settled = now - self.since >= SETTLED;
        let place = latched.place(request, if is_settled { 8 * FRONT } else { FRONT });
        let is_behind_waiter = latched.state(blocker) == state::WAITING;
        let is_far_back = place >= FRONT || (is_settled && (place >= 2 || is_behind_waiter));
        latched.set(request, flag::FAR_BACK, is_far_back);
        // By the square, so that a queue of any length looks only some 700 times a second.
        let by_place = SELDOM * place.max(FRONT).pow(2) as u64 / FRONT.pow(2) as u64;
        self.interval = if is_far_back { by_place.min(AT_LEAST_EVERY) } else { OFTEN };
        self.look_at = now + self.interval;

        let records = u64::from(*latched.ids().end());
        let may_skip = is_settled && is_far_back && records >= LARGE_TABLE;
        self.skips_until = if may_skip { now + records * SKIP_PER_RECORD } else { 0 };
        if may_skip {
            let lane = latched.own_lane(claim);
            let watched = latched.in_lane(&lane, state::WAITING).take(2).chain([blocker]);
            self.watched = watched.map(|id| latched.member_of(id)).collect();
            self.gate = (claim, front(latched.table, claim));
        }
    }

    /// After a look that did not get the latch, and so may have missed what it was woken for.
    pub fn look_again(&mut self) {
        (self.look_at, self.skips_until) = (0, 0);
    }

    /// For a look that is due: whether it can be left out, in which case the next is planned.
    pub fn skips_look(&mut self, table: &Table) -> bool {
        let now = machine::now();
        let skips = now < self.skips_until
            && front(table, self.gate.0) == self.gate.1
            && self.watched.iter().all(|&it| table.seems_alive(it));
        if skips {
            self.look_at = now + self.interval;
        }
        skips
    }
}
