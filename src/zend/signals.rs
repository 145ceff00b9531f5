//! The signals that end a process, and whether PHP code can still run once one is handled.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::sys;

/// The thread that has run every request so far: 0 before the first, and `SEVERAL` after another's.
static ONLY_THREAD: AtomicUsize = AtomicUsize::new(0);
const SEVERAL: usize = usize::MAX;

thread_local! {
    static HAS_REPLACED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn start() {
    // SAFETY: the module is starting, on the only thread.
    unsafe { sys::baton_watch_pcntl_signal() };
}

pub(super) fn begin_request() {
    HAS_REPLACED.set(false);
    let own = os::signal::thread();
    if ONLY_THREAD.compare_exchange(0, own, SeqCst, SeqCst).is_err_and(|only| only != own) {
        ONLY_THREAD.store(SEVERAL, SeqCst);
    }
}

/// Whether no other thread runs PHP code. It may be called in a signal handler.
pub fn is_only_thread() -> bool {
    ONLY_THREAD.load(SeqCst) == os::signal::thread()
}

/// For this request, calls `handler` in place of the default action of SIGHUP, SIGINT, SIGQUIT and SIGTERM.
/// A signal that is ignored, or that the program handles, stays so.
///
/// # Safety
/// `handler` must be async-signal-safe.
#[inline]
pub unsafe fn replace_default_actions(handler: extern "C" fn(c_int)) {
    if !HAS_REPLACED.replace(true) && is_only_thread() {
        // SAFETY: a request runs on this thread, no other has run one, and the caller vouches for `handler`.
        unsafe { sys::baton_replace_default_actions(handler) };
    }
}
