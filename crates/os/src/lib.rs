//! The calls to Linux that the back ends share.

mod fork;
pub mod futex;
mod lent_socket;
#[cfg_attr(feature = "hooks", path = "machine_hooks.rs")]
pub mod machine;
mod presence;
pub mod range_lock;
mod shared_file;
mod shared_memory;
mod shared_text;
mod sharing;
pub mod signal;
mod spin;
pub mod supervisor;
mod text;

use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use fork::{PerProcess, PrivateFd, generation, in_library};
pub use lent_socket::{LentSocket, is_cut};
use nix::sys::signal::{SigSet, SigmaskHow};
pub use presence::Presence;
use rustix::fs::Stat;
use rustix::time::{ClockId, Timespec};
pub use shared_file::{DAMAGED, Format, Mapped, SharedFile};
pub use shared_memory::{ALARM, SharedMemory};
pub use shared_text::Text;
pub use sharing::{share, user_name};
pub use spin::Spin;
pub use text::{escape, quote, quote_path};

/// Why a file cannot be used, in words for its user.
#[derive(Debug)]
pub enum Failure {
    Lasting(String),
    /// Worth another try.
    Passing(String),
}

/// A file, however its path is spelled. The inode comes first, because hosts that mount one file
/// system agree on its order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub inode: u64,
    pub device: u64,
}

impl From<Stat> for FileId {
    fn from(stat: Stat) -> Self {
        Self { inode: stat.st_ino, device: stat.st_dev }
    }
}

/// The path through which the file behind a descriptor can be opened anew.
pub fn path_of(descriptor: impl std::os::fd::AsFd) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&descriptor.as_fd()))
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(512 << 10);
    without_signals(|| thread.spawn(work)).map(drop)
}

fn without_signals<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let previous = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let outcome = work();
    previous.thread_set_mask()?;
    outcome
}

/// Locks `mutex`, also after a panic in another thread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sleeps until `condvar` is notified, for `limit` at most.
pub fn wait<'a, T>(
    condvar: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Duration,
) -> MutexGuard<'a, T> {
    condvar.wait_timeout(guard, limit).unwrap_or_else(PoisonError::into_inner).0
}

pub fn timespec(time: Duration) -> Timespec {
    Timespec {
        tv_sec: time.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: time.subsec_nanos().into(),
    }
}

/// Sleeps for `time`, or until a signal arrives.
pub fn sleep(time: Duration) {
    let _ = rustix::thread::nanosleep(&timespec(time));
}

/// Nanoseconds on the clock that the host's processes share.
pub fn now() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

/// As [`now`], a few milliseconds behind and several times as fast to read.
#[inline]
pub fn coarse_now() -> u64 {
    nanoseconds(ClockId::MonotonicCoarse)
}

#[inline]
fn nanoseconds(clock: ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn random() -> u64 {
    getrandom::u64().expect("Linux has a random number generator")
}

pub fn host_name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_vec()
}
