//! A timed wait for `flock`, which has no timeout: a thread blocks in the caller's place.
//!
//! The thread takes no signals, and cannot be cancelled. If the caller gives up, it stays in the
//! kernel's queue and unlocks as soon as it is granted, unless a later wait for that file has
//! adopted it.

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use contract::error::{Result, fail};
use fs2::FileExt;
use os::{FileId, PrivateFd, futex};

use super::file::Open;

const WANTED: u64 = 0;
const ABANDONED: u64 = 1;
const RETURNED: u64 = 2;

thread_local! {
    static ORPHANS: RefCell<Vec<Weak<Wait>>> = const { RefCell::new(Vec::new()) };
}

struct Wait {
    descriptor: Arc<PrivateFd>,
    file: FileId,
    shared: bool,
    state: AtomicU64,
}

pub(super) struct Helper(Arc<Wait>);

impl Helper {
    /// Begins to wait for the lock on `open`, whose descriptor it may exchange.
    pub fn start(open: &mut Open, shared: bool) -> Result<Self> {
        if let Some(wait) = adopt(open.id, shared) {
            open.descriptor = Arc::clone(&wait.descriptor);
            return Ok(Self(wait));
        }
        let descriptor = Arc::clone(&open.descriptor);
        let wait =
            Arc::new(Wait { descriptor, file: open.id, shared, state: AtomicU64::new(WANTED) });
        let helper = Self(Arc::clone(&wait));
        os::spawn("baton-flock", move || wait.run()).map_err(|cause| {
            fail!(Unavailable, "no thread can be started to wait for it: {cause}")
        })?;
        Ok(helper)
    }

    /// Whether `flock` has returned.
    pub fn wait(&self, limit: Duration) -> bool {
        futex::wait(&self.0.state, WANTED as u32, limit);
        self.0.state.load(SeqCst) == RETURNED
    }

    /// Returns `true` if the thread now owns the open file, and `false` if it had just finished.
    pub fn abandon(self) -> bool {
        let abandoned = self.0.state.compare_exchange(WANTED, ABANDONED, SeqCst, SeqCst).is_ok();
        if abandoned {
            ORPHANS.with_borrow_mut(|orphans| orphans.push(Arc::downgrade(&self.0)));
        }
        abandoned
    }
}

fn adopt(file: FileId, shared: bool) -> Option<Arc<Wait>> {
    ORPHANS.with_borrow_mut(|orphans| {
        orphans.retain(|wait| wait.upgrade().is_some_and(|wait| !wait.descriptor.is_inherited()));
        let fits = |wait: Arc<Wait>| wait.file == file && wait.shared == shared;
        let at = orphans.iter().position(|wait| wait.upgrade().is_some_and(fits))?;
        let wait = orphans.swap_remove(at).upgrade()?;
        wait.state.compare_exchange(ABANDONED, WANTED, SeqCst, SeqCst).is_ok().then_some(wait)
    })
}

impl Wait {
    fn run(&self) {
        let lock = if self.shared { FileExt::lock_shared } else { FileExt::lock_exclusive };
        // The caller repeats the call without blocking, and so meets any error itself.
        let _ = lock(self.descriptor.file());
        if self.state.swap(RETURNED, SeqCst) == ABANDONED {
            let _ = FileExt::unlock(self.descriptor.file());
        } else {
            futex::wake_one(&self.state);
        }
    }
}
