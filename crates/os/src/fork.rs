//! Keeping a forked child away from its parent's locks.
//!
//! A kernel lock lasts while any process has its open file, and a Redis waiter counts as alive
//! while any has its socket. So a child closes these descriptors before `fork` returns. All other
//! state is marked with a *generation*, which changes in the child.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::lent_socket::Lent;
use super::lock;

static GENERATION: AtomicU32 = AtomicU32::new(0);
/// Opening or closing a file can hang, as on NFS. That must not keep a lock on Redis from being
/// renewed, so sockets have a list of their own.
static FILES: List = Mutex::new(BTreeSet::new());
static SOCKETS: List = Mutex::new(BTreeSet::new());
pub(super) static LENT: Mutex<Lent> = Mutex::new(Lent::new());

/// Whether the process is ending. Threads have it locked for reading while they are in a library.
static IS_ENDING: RwLock<bool> = RwLock::new(false);

/// The standard locks are only futex words, so the child can unlock its own copies.
type List = Mutex<BTreeSet<RawFd>>;
type Descriptors = MutexGuard<'static, BTreeSet<RawFd>>;
type Forking =
    ([Descriptors; 2], MutexGuard<'static, Lent>, RwLockWriteGuard<'static, bool>, Blocked);

/// Keeps signals back until it is dropped. A handler that ran within a fork would find `malloc` locked,
/// or take the child for its parent.
struct Blocked(nix::Result<SigSet>);

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = self.0.and_then(|earlier| earlier.thread_set_mask());
    }
}

thread_local! {
    static FORKING: Cell<Option<Forking>> = const { Cell::new(None) };
}

/// Differs between a process and its ancestors.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// Not a `Once`, on which a child would wait for ever if it was forked in the middle. Threads that
/// race here register twice, which the handlers allow.
pub(super) fn watch_forks() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(Ordering::Acquire) {
        // SAFETY: the handlers are plain functions, in a library that is never unloaded.
        let failed = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        assert_eq!(failed, 0, "no memory for a fork handler");
        IS_WATCHING.store(true, Ordering::Release);
    }
}

/// No other thread can fork in the middle of `work`.
pub(super) fn between_forks<T>(work: impl FnOnce() -> T) -> T {
    watch_forks();
    let _files = lock(&FILES);
    work()
}

/// Runs `work` in a C library that has locks and exit handlers of its own. A fork waits for it,
/// since the child would find those locks taken for ever. So does the end of the process, after
/// which it is `None`. `work` must not nest this, and `set_up` makes the library register its
/// handlers.
pub fn in_library<T>(set_up: fn(), work: impl FnOnce() -> T) -> Option<T> {
    static IS_SET_UP: AtomicBool = AtomicBool::new(false);
    extern "C" fn at_exit() {
        *exclude_library() = true;
    }
    watch_forks();
    let is_ending = IS_ENDING.read().unwrap_or_else(PoisonError::into_inner);
    if !IS_SET_UP.load(Ordering::Acquire) {
        set_up();
        // SAFETY: it is a plain function, in a library that is never unloaded. Handlers run last
        // to first, so this one runs before the library's. To run twice does it no harm.
        unsafe { libc::atexit(at_exit) };
        IS_SET_UP.store(true, Ordering::Release);
    }
    (!*is_ending).then(work)
}

fn exclude_library() -> RwLockWriteGuard<'static, bool> {
    IS_ENDING.write().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before() {
    // In this order, since a library may close a socket.
    let lock_all = || {
        let files = lock(&FILES);
        let blocked = Blocked(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK));
        let library = exclude_library();
        Some(([files, lock(&SOCKETS)], lock(&LENT), library, blocked))
    };
    let _ = FORKING.try_with(|held| held.set(held.take().or_else(lock_all)));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(Cell::take);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    if let Ok(Some(mut forking)) = FORKING.try_with(Cell::take) {
        for descriptor in forking.0.iter_mut().flat_map(|list| std::mem::take(&mut **list)) {
            // SAFETY: it is open, since it is listed. Its `PrivateFd` is now of an earlier
            // generation, and will neither lend it nor close it again.
            unsafe { rustix::io::close(descriptor) };
        }
        forking.1.replace_all();
    }
}

/// A descriptor that no child process keeps. It must be opened with `O_CLOEXEC`.
#[derive(Debug)]
pub struct PrivateFd {
    file: ManuallyDrop<File>,
    generation: u32,
    list: &'static List,
}

impl PrivateFd {
    pub fn open(open: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> rustix::io::Result<Self> {
        Self::listed_in(&FILES, open)
    }

    /// As `open`, for a call that never blocks.
    pub fn socket(open: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> rustix::io::Result<Self> {
        Self::listed_in(&SOCKETS, open)
    }

    /// No fork can come between `open` and the listing of its result.
    fn listed_in(
        list: &'static List,
        open: impl FnOnce() -> rustix::io::Result<OwnedFd>,
    ) -> rustix::io::Result<Self> {
        watch_forks();
        let mut private = lock(list);
        let mut opened = open()?;
        // A daemon closes its standard streams, and its `echo` would then write to this file.
        if opened.as_raw_fd() < 3 {
            opened = rustix::io::fcntl_dupfd_cloexec(&opened, 3)?;
        }
        private.insert(opened.as_raw_fd());
        Ok(Self { file: ManuallyDrop::new(opened.into()), generation: generation(), list })
    }

    pub fn file(&self) -> &File {
        assert!(!self.is_inherited(), "a descriptor of the parent process was used");
        &self.file
    }

    /// Whether it was opened by an ancestor, and so is closed here.
    pub fn is_inherited(&self) -> bool {
        self.generation != generation()
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file().as_fd()
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if !self.is_inherited() {
            let mut private = lock(self.list);
            private.remove(&self.file.as_raw_fd());
            // SAFETY: the file is not used again, and no fork has closed it.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

/// A global that each process makes for itself. A child never touches its parent's, which a
/// thread that the child lacks may have locked.
pub struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Sync> PerProcess<T> {
    #[expect(clippy::new_without_default, reason = "it is only for statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn get(&self) -> &'static T {
        loop {
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null or comes from the `Box::leak` below.
            match unsafe { current.as_ref() } {
                Some((made_in, value)) if *made_in == generation() => return value,
                _ => {
                    watch_forks();
                    let fresh = Box::leak(Box::new((generation(), T::default())));
                    let _ = self.0.compare_exchange(
                        current,
                        fresh,
                        Ordering::AcqRel,
                        Ordering::Acquire,
                    );
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use rustix::io::Errno;
    use rustix::net::{AddressFamily, SocketType};

    use super::*;

    #[test]
    fn a_socket_opens_and_closes_while_the_opening_of_a_file_hangs() {
        let (tell, done) = channel();
        let _ = PrivateFd::open(|| {
            std::thread::spawn(move || {
                let open = || rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None);
                tell.send(PrivateFd::socket(open).map(drop))
            });
            assert_eq!(done.recv_timeout(Duration::from_secs(30)), Ok(Ok(())));
            Err(Errno::IO)
        });
    }
}
