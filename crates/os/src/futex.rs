//! Sleeping on a word of memory, which other processes may share.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

fn low_half(word: &AtomicU64) -> &AtomicU32 {
    const { assert!(cfg!(target_endian = "little")) };
    // SAFETY: it is aligned and lives as long as `word`. Only the kernel reads through it, so no
    // accesses of two sizes race in Rust.
    unsafe { AtomicU32::from_ptr(word.as_ptr().cast()) }
}

/// Sleeps while the low half of `word` is `expected`, until a wake-up, a signal or the end of `limit`.
pub fn wait(word: &AtomicU64, expected: u32, limit: Duration) {
    // Every outcome means the same to the caller: look again.
    let _ = futex::wait(low_half(word), Flags::empty(), expected, Some(&super::timespec(limit)));
}

pub fn wake_one(word: &AtomicU64) {
    let _ = futex::wake(low_half(word), Flags::empty(), 1);
}

pub fn wake_all(word: &AtomicU64) {
    let _ = futex::wake(low_half(word), Flags::empty(), i32::MAX as u32);
}

/// Spins for a few microseconds, which is cheaper than a sleep; returns whether `done` came true.
pub fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    (0..7).any(|round| {
        (0..1 << round).for_each(|_| std::hint::spin_loop());
        done()
    })
}
