//! `machine.rs` for tests. It behaves the same until a thread installs a [`Machine`] of its own.

use std::cell::Cell;
use std::sync::atomic::{self as real, Ordering};
use std::time::Duration;

/// A word of shared memory.
pub type Word<'a> = &'a real::AtomicU64;

/// A read-modify-write.
#[derive(Clone, Copy)]
pub enum Change {
    Exchange { from: u64, to: u64 },
    Swap(u64),
}

impl Change {
    /// The new value, or `None` for an exchange that fails.
    pub fn of(self, old: u64) -> Option<u64> {
        match self {
            Self::Exchange { from, to } => (old == from).then_some(to),
            Self::Swap(value) => Some(value),
        }
    }

    pub fn apply(self, word: Word, [set, fetch]: [Ordering; 2]) -> Result<u64, u64> {
        word.try_update(set, fetch, |old| self.of(old))
    }
}

pub trait Machine {
    fn load(&self, word: Word, order: Ordering) -> u64;
    fn store(&self, word: Word, value: u64, order: Ordering);
    /// `orders` are those for success and for failure.
    fn update(&self, word: Word, orders: [Ordering; 2], change: Change) -> Result<u64, u64>;
    fn fence(&self, order: Ordering);
    fn wait(&self, word: Word, expected: u32, limit: Duration);
    fn wake_one(&self, word: Word);
    fn now(&self) -> u64;
}

thread_local! {
    static INSTALLED: Cell<Option<&'static dyn Machine>> = const { Cell::new(None) };
}

/// For the rest of this thread's life.
pub fn install<M: Machine + 'static>(machine: M) -> &'static M {
    let machine = Box::leak(Box::new(machine));
    INSTALLED.set(Some(machine));
    machine
}

#[repr(transparent)]
pub struct AtomicU64(real::AtomicU64);

impl AtomicU64 {
    #[inline]
    pub fn load(&self, order: Ordering) -> u64 {
        match INSTALLED.get() {
            Some(machine) => machine.load(&self.0, order),
            None => self.0.load(order),
        }
    }

    #[inline]
    pub fn store(&self, value: u64, order: Ordering) {
        match INSTALLED.get() {
            Some(machine) => machine.store(&self.0, value, order),
            None => self.0.store(value, order),
        }
    }

    fn update(&self, orders: [Ordering; 2], change: Change) -> Result<u64, u64> {
        match INSTALLED.get() {
            Some(machine) => machine.update(&self.0, orders, change),
            None => change.apply(&self.0, orders),
        }
    }

    pub fn compare_exchange(
        &self,
        from: u64,
        to: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        self.update([success, failure], Change::Exchange { from, to })
    }

    pub fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.update([order, Ordering::Relaxed], Change::Swap(value)).unwrap()
    }
}

pub fn fence(order: Ordering) {
    INSTALLED.get().map_or_else(|| real::fence(order), |machine| machine.fence(order));
}

/// As on every processor but x86.
pub fn fence_after_swap() {
    fence(Ordering::SeqCst);
}

pub fn now() -> u64 {
    INSTALLED.get().map_or_else(super::now, Machine::now)
}

pub mod futex {
    use super::{AtomicU64, Duration, INSTALLED};
    use crate::futex as real;

    pub fn wait(word: &AtomicU64, expected: u32, limit: Duration) {
        match INSTALLED.get() {
            Some(machine) => machine.wait(&word.0, expected, limit),
            None => real::wait(&word.0, expected, limit),
        }
    }

    pub fn wake_one(word: &AtomicU64) {
        match INSTALLED.get() {
            Some(machine) => machine.wake_one(&word.0),
            None => real::wake_one(&word.0),
        }
    }

    /// To a machine that schedules, one more look is as good as many.
    pub fn spin_until(mut done: impl FnMut() -> bool) -> bool {
        if INSTALLED.get().is_some() { done() } else { real::spin_until(done) }
    }
}
