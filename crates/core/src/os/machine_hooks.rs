//! `machine.rs` for tests. It behaves the same until a thread installs a [`Machine`] of its own.

use std::cell::Cell;
use std::sync::atomic::{self as real, Ordering};
use std::time::Duration;

/// A word of shared memory, of either size.
#[derive(Clone, Copy)]
pub(crate) enum Word<'a> {
    Narrow(&'a real::AtomicU32),
    Wide(&'a real::AtomicU64),
}

impl Word<'_> {
    pub fn address(self) -> usize {
        match self {
            Self::Narrow(word) => word.as_ptr().addr(),
            Self::Wide(word) => word.as_ptr().addr(),
        }
    }

    #[inline]
    pub fn load(self, order: Ordering) -> u64 {
        match self {
            Self::Narrow(word) => word.load(order).into(),
            Self::Wide(word) => word.load(order),
        }
    }

    pub fn store(self, value: u64, order: Ordering) {
        match self {
            Self::Narrow(word) => word.store(value as u32, order),
            Self::Wide(word) => word.store(value, order),
        }
    }

    pub fn update(self, [set, fetch]: [Ordering; 2], change: Change) -> Result<u64, u64> {
        match self {
            Self::Narrow(word) => word
                .fetch_update(set, fetch, |old| change.of(old.into()).map(|new| new as u32))
                .map(u64::from)
                .map_err(u64::from),
            Self::Wide(word) => word.fetch_update(set, fetch, |old| change.of(old)),
        }
    }
}

/// A read-modify-write.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Exchange { from: u64, to: u64 },
    Swap(u64),
    Add(u64),
    Subtract(u64),
    Or(u64),
    Max(u64),
}

impl Change {
    /// The new value, or `None` for an exchange that fails.
    pub fn of(self, old: u64) -> Option<u64> {
        match self {
            Self::Exchange { from, to } => (old == from).then_some(to),
            Self::Swap(value) => Some(value),
            Self::Add(value) => Some(old.wrapping_add(value)),
            Self::Subtract(value) => Some(old.wrapping_sub(value)),
            Self::Or(value) => Some(old | value),
            Self::Max(value) => Some(old.max(value)),
        }
    }
}

pub(crate) trait Machine {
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
pub(crate) fn install<M: Machine + 'static>(machine: M) -> &'static M {
    let machine = Box::leak(Box::new(machine));
    INSTALLED.set(Some(machine));
    machine
}

macro_rules! atomic {
    ($name:ident, $number:ty, $size:ident) => {
        #[repr(transparent)]
        pub struct $name(real::$name);

        // The two sizes do not use the same operations.
        #[allow(dead_code, clippy::useless_conversion, clippy::unnecessary_cast)]
        impl $name {
            #[inline]
            pub fn load(&self, order: Ordering) -> $number {
                match INSTALLED.get() {
                    Some(machine) => machine.load(Word::$size(&self.0), order) as $number,
                    None => self.0.load(order),
                }
            }

            pub fn store(&self, value: $number, order: Ordering) {
                match INSTALLED.get() {
                    Some(machine) => machine.store(Word::$size(&self.0), value.into(), order),
                    None => self.0.store(value, order),
                }
            }

            fn update(&self, orders: [Ordering; 2], change: Change) -> Result<$number, $number> {
                let outcome = match INSTALLED.get() {
                    Some(machine) => machine.update(Word::$size(&self.0), orders, change),
                    None => Word::$size(&self.0).update(orders, change),
                };
                outcome.map(|old| old as $number).map_err(|old| old as $number)
            }

            fn modify(&self, order: Ordering, change: Change) -> $number {
                self.update([order, Ordering::Relaxed], change).unwrap()
            }

            pub fn compare_exchange(
                &self,
                from: $number,
                to: $number,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$number, $number> {
                self.update(
                    [success, failure],
                    Change::Exchange { from: from.into(), to: to.into() },
                )
            }

            pub fn swap(&self, value: $number, order: Ordering) -> $number {
                self.modify(order, Change::Swap(value.into()))
            }

            pub fn fetch_add(&self, value: $number, order: Ordering) -> $number {
                self.modify(order, Change::Add(value.into()))
            }

            pub fn fetch_sub(&self, value: $number, order: Ordering) -> $number {
                self.modify(order, Change::Subtract(value.into()))
            }

            pub fn fetch_or(&self, value: $number, order: Ordering) -> $number {
                self.modify(order, Change::Or(value.into()))
            }

            pub fn fetch_max(&self, value: $number, order: Ordering) -> $number {
                self.modify(order, Change::Max(value.into()))
            }
        }
    };
}

atomic!(AtomicU32, u32, Narrow);
atomic!(AtomicU64, u64, Wide);

pub(crate) fn fence(order: Ordering) {
    INSTALLED.get().map_or_else(|| real::fence(order), |machine| machine.fence(order));
}

/// As on every processor but x86.
pub(crate) fn fence_after_swap() {
    fence(Ordering::SeqCst);
}

pub(crate) fn now() -> u64 {
    INSTALLED.get().map_or_else(super::now, Machine::now)
}

pub(crate) mod futex {
    use super::{AtomicU32, Duration, INSTALLED, Word};
    use crate::os::futex as real;

    pub fn wait(word: &AtomicU32, expected: u32, limit: Duration) {
        match INSTALLED.get() {
            Some(machine) => machine.wait(Word::Narrow(&word.0), expected, limit),
            None => real::wait(&word.0, expected, limit),
        }
    }

    pub fn wake_one(word: &AtomicU32) {
        match INSTALLED.get() {
            Some(machine) => machine.wake_one(Word::Narrow(&word.0)),
            None => real::wake_one(&word.0),
        }
    }

    /// To a machine that schedules, one more look is as good as many.
    pub fn spin_until(mut done: impl FnMut() -> bool) -> bool {
        if INSTALLED.get().is_some() { done() } else { real::spin_until(done) }
    }
}
