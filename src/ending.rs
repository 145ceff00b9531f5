//! Releasing Redis locks when the process is told to end. The kernel frees the others.

use std::ffi::c_int;

use baton_redis::{Ending, LONGEST_DELAY, release_and_end};

use crate::zend::signals::{self, is_only_thread};

pub fn start() {
    if ext_php_rs::zend::php_sapi_name().is_some_and(|name| name == "fpm-fcgi") {
        os::supervisor::spare_workers_for(LONGEST_DELAY);
    }
}

#[inline]
pub fn watch_signals() {
    // SAFETY: the handler makes only system calls and atomic accesses.
    unsafe { signals::replace_default_actions(on_signal) };
}

extern "C" fn on_signal(signal: c_int) {
    let is_sure = os::signal::can_end_process() && is_only_thread();
    match is_sure.then(|| release_and_end(Some(signal), Some(os::signal::thread()))) {
        Some(Ending::Released) => os::signal::end_by(signal),
        Some(Ending::Deferred) => {}
        Some(Ending::NothingReleased) | None => os::signal::take_default_action(signal),
    }
}

/// Apache shuts PHP down from its own signal handler, and exits.
pub fn on_shutdown_in_request() {
    if is_only_thread() {
        release_and_end(None, Some(os::signal::thread()));
    }
}
