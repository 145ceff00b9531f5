//! The latch: the right to change the table's lists. It names its holder, so that whoever finds
//! the holder dead can take it over and repair what was left half done.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use contract::error::{Result, fail};
use os::machine::{self, futex};
use smallvec::SmallVec;

use super::Table;
use super::layout::{Id, LatchedFields, wake_state};
use super::mapping::Mapping;
use super::members::NOBODY;
use super::seal::Sealed;

const SLEEPERS: u32 = 1 << 31;
const PROBE_EVERY: Duration = Duration::from_millis(2);

/// The table, while this member has the latch.
pub struct Latched<'a> {
    pub(super) table: &'a Table,
    /// Woken after the latch is given up, so that they do not take the CPU from its holder.
    to_wake: RefCell<SmallVec<Id, 4>>,
}

impl Table {
    /// Fails with `Stalled` if a live member keeps the latch for all of `timeout`, and with
    /// `Unavailable` if the table is damaged.
    pub(super) fn latch(&self, timeout: Duration) -> Result<Latched<'_>> {
        let fields = &self.map.header().latched.0;
        let take = || {
            self.map.is(&fields.latch, 0, Relaxed)
                && self.map.exchange(&fields.latch, 0, self.me, AcqRel)
        };
        let from_the_dead =
            !take() && !futex::spin_until(take) && self.await_latch(&fields.latch, timeout)?;
        let latched = Latched { table: self, to_wake: RefCell::default() };
        self.map.verify(self.map.wide_claims() < self.map.capacity());
        if from_the_dead && !self.map.is_damaged() {
            latched.repair();
        }
        if self.map.is_damaged() {
            return Err(self.damaged());
        }
        if fields.has_abandoned.load(Relaxed) != 0 && fields.has_abandoned.swap(0, Acquire) != 0 {
            latched.reap(|member| member == NOBODY);
        }
        Ok(latched)
    }

    /// Returns whether the latch was taken from a dead member.
    #[cold]
    fn await_latch(&self, latch: &Sealed, timeout: Duration) -> Result<bool> {
        let deadline = machine::now() + timeout.as_nanos() as u64;
        let swap = |from, to| self.map.exchange(latch, from, to | SLEEPERS, AcqRel);
        loop {
            // Whoever reads a member's id here must see that it has joined, or it looks dead.
            let word = self.map.read_with(latch, Acquire);
            let holder = word & !SLEEPERS;
            let is_free = word == 0 || holder == self.me || !self.seems_alive(holder);
            if self.map.is_damaged() {
                return Err(self.damaged());
            } else if is_free {
                if swap(word, self.me) {
                    return Ok(word != 0);
                }
            } else if machine::now() >= deadline {
                let pid = self.map.member(holder).newest_pid.load(Relaxed);
                return Err(fail!(
                    Stalled,
                    "pid {pid} has stopped, or is starved of CPU, while it changes the lock table"
                ));
            } else if swap(word, word) {
                futex::wait(&latch.0, word | SLEEPERS, PROBE_EVERY);
            }
        }
    }
}

impl Latched<'_> {
    pub(super) fn fields(&self) -> &LatchedFields {
        &self.header().latched.0
    }

    /// Makes the waiter `id` look at its request.
    pub(super) fn wake(&self, id: Id) {
        if self.record(id).wake_state.swap(wake_state::NOTIFIED, SeqCst) == wake_state::ASLEEP {
            self.to_wake.borrow_mut().push(id);
        }
    }
}

impl Deref for Latched<'_> {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        &self.table.map
    }
}

impl Drop for Latched<'_> {
    fn drop(&mut self) {
        // After a panic the lists are suspect: leave the latch as a dead member would.
        let next = if std::thread::panicking() { NOBODY } else { 0 };
        let latch = &self.fields().latch;
        if self.swap(latch, next, Release) & SLEEPERS != 0 {
            futex::wake_one(&latch.0);
        }
        for &id in self.to_wake.borrow().iter() {
            futex::wake_one(&self.record(id).wake_state);
        }
    }
}
