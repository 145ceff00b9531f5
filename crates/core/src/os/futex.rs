//! Sleeping on a word of memory, which other processes may share.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

/// Sleeps while `word` is `expected`, until a wake-up, a signal or the end of `limit`.
pub(crate) fn wait(word: &AtomicU32, expected: u32, limit: Duration) {
    // Every outcome means the same to the caller: look again.
    let _ = futex::wait(word, Flags::empty(), expected, Some(&super::timespec(limit)));
}

pub(crate) fn wake_one(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::empty(), 1);
}

/// Spins for a few microseconds, which is cheaper than a sleep; returns whether `done` came true.
pub(crate) fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    (0..7).any(|round| {
        (0..1 << round).for_each(|_| std::hint::spin_loop());
        done()
    })
}
