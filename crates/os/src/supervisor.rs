//! Giving a supervisor's workers time to act on SIGTERM.
//!
//! Told to stop, FPM's master sends its workers SIGTERM and, by default, SIGKILL microseconds later.
//! So its handler gets a prelude that sends the SIGTERM, and waits a little for them to end.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};

static PATIENCE: OnceLock<Duration> = OnceLock::new();
/// The children that it had from the start, such as the logger of `logger & exec php-fpm`.
static STRANGERS: OnceLock<Vec<Pid>> = OnceLock::new();
static OWN_HANDLER: OnceLock<extern "C" fn(c_int)> = OnceLock::new();

/// For a process that will set its handlers later, before it forks workers that reset them.
pub fn spare_workers_for(patience: Duration) {
    if PATIENCE.set(patience).is_ok() {
        let mut strangers = Vec::new();
        each_running_worker(|child| strangers.push(child));
        let _ = STRANGERS.set(strangers);
        // SAFETY: it is a plain function, in a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, Some(add_prelude), None) };
    }
}

/// The plain handler of `signal`, if it has one.
fn handler_of(signal: Signal) -> Option<usize> {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills in the old.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as c_int, std::ptr::null(), &mut action);
        action
    };
    let is_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
    (is_function && action.sa_flags & libc::SA_SIGINFO == 0).then_some(action.sa_sigaction)
}

/// Only the supervisor has one plain handler for these three. Workers fork too.
extern "C" fn add_prelude() {
    let handlers = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD].map(handler_of);
    let Some(own) = handlers[0].filter(|_| handlers == [handlers[0]; 3]) else { return };
    // SAFETY: the kernel was to call it with that signature.
    let own = unsafe { std::mem::transmute::<usize, extern "C" fn(c_int)>(own) };
    if OWN_HANDLER.set(own).is_ok() {
        let action = SigAction::new(SigHandler::Handler(on_stop), SaFlags::empty(), SigSet::all());
        for stop in [Signal::SIGTERM, Signal::SIGINT] {
            // SAFETY: `on_stop` makes only system calls, and calls the handler that it replaces.
            let _ = unsafe { signal::sigaction(stop, &action) };
        }
    }
}

extern "C" fn on_stop(number: c_int) {
    let (errno, start) = (Errno::last_raw(), Instant::now());
    each_running_worker(|child| _ = kill_process(child, rustix::process::Signal::TERM));
    while PATIENCE.get().is_some_and(|&patience| start.elapsed() < patience) && any_worker_runs() {
        super::sleep(Duration::from_millis(2));
    }
    Errno::set_raw(errno);
    OWN_HANDLER.get().inspect(|own| own(number));
}

fn any_worker_runs() -> bool {
    let mut any = false;
    each_running_worker(|_| any = true);
    any
}

/// Allocates nothing, and reaps nobody. The file has each id followed by a space.
fn each_running_worker(mut visit: impl FnMut(Pid)) {
    // This also leaves out the ids in a `/proc` of another PID namespace.
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let runs = |child: &Pid| {
        STRANGERS.get().is_none_or(|strangers| !strangers.contains(child))
            && matches!(waitid(WaitId::Pid(*child), options), Ok(None))
    };
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let Ok(file) = rustix::fs::open(c"/proc/thread-self/children", flags, Mode::empty()) else {
        return;
    };
    let (mut buffer, mut pid) = ([0; 1024], 0);
    while let Ok(length @ 1..) = rustix::io::read(&file, &mut buffer) {
        for byte in &buffer[..length] {
            match char::from(*byte).to_digit(10) {
                Some(digit) => pid = 10 * pid + digit as i32,
                None => Pid::from_raw(std::mem::take(&mut pid))
                    .filter(runs)
                    .into_iter()
                    .for_each(&mut visit),
            }
        }
    }
}
