//! What code on shared memory takes from the machine: atomics, futexes and the precise clock.
//!
//! Tests build `machine_hooks.rs` instead, which lets them kill, schedule and time that code.

pub(crate) use std::sync::atomic::{AtomicU64, fence};

pub(crate) use super::{futex, now};

/// A `SeqCst` fence, right after a read-modify-write. On x86 that was one already.
#[inline]
pub(crate) fn fence_after_swap() {
    use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
    if cfg!(target_arch = "x86_64") { compiler_fence(SeqCst) } else { fence(SeqCst) }
}
