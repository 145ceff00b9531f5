//! What code on shared memory takes from the machine: atomics, futexes and the precise clock.
//!
//! With the feature `hooks`, tests build `machine_hooks.rs` instead, which lets them kill,
//! schedule and time that code.

pub use std::sync::atomic::{AtomicU64, fence};

pub use super::{futex, now};

/// A `SeqCst` fence, right after a read-modify-write. On x86 that was one already.
#[inline]
pub fn fence_after_swap() {
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::compiler_fence;
    if cfg!(target_arch = "x86_64") { compiler_fence(SeqCst) } else { fence(SeqCst) }
}
