//! Ending by a signal. All of this may be called in a handler.

use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::getpid;

/// Does nothing for 0.
pub fn send_to_self(number: i32) {
    let _ = signal::kill(getpid(), Signal::try_from(number).ok());
}

/// Whether a signal without a handler ends this process. The kernel spares the first of a PID namespace.
pub fn can_end_process() -> bool {
    getpid().as_raw() != 1
}

/// Lets the signal do what it does without a handler.
pub fn take_default_action(number: i32) {
    let Ok(number) = Signal::try_from(number) else { return };
    // SAFETY: the default action runs no code of the process.
    let _ = unsafe { signal::signal(number, SigHandler::SigDfl) };
    let _ = signal::raise(number);
    let _ = SigSet::from(number).thread_unblock();
}

/// As `take_default_action`, also if a debugger keeps the signal back.
pub fn end_by(number: i32) -> ! {
    take_default_action(number);
    // SAFETY: it ends the process at once, and runs none of its code.
    unsafe { libc::_exit(128 + number) }
}

/// Tells threads apart, and stays the same through a fork.
pub fn thread() -> usize {
    nix::sys::pthread::pthread_self() as usize
}
