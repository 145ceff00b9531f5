//! The process that holds the lock and watches over the program.
//!
//! The lock has a thread of its own, since a call to Redis can hang. The main thread only reacts
//! to events, and kills the program if the hold nears its end without news of a renewal.

use std::ffi::OsString;
use std::io::{self, ErrorKind, PipeReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use baton_core::{Caller, Deadline, Error, Kind, Limits, Settings, Site, quote};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, getpgrp, setpgid};

use super::{Options, family};
use crate::target::Target;

/// From the front: the terminal's interrupt, which only matters before the program has started.
pub const STOP_WAITING: Signal = Signal::SIGURG;
/// The program is killed this long before the hold could end.
const MARGIN: Duration = Duration::from_millis(150);

enum Event {
    Granted {
        fence: Option<u64>,
    },
    SafeUntil(Deadline),
    /// The lock's thread has ended: with no lock, after a loss, or after the release.
    Ended(baton_core::Result<()>),
    Signal(Signal),
    FrontIsGone,
}

pub fn keep(
    target: &Target,
    options: &Options,
    settings: &Settings,
    signals: SignalFd,
    mut front: PipeReader,
) -> Result<ExitCode> {
    let group = getpgrp();
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    prctl::set_child_subreaper(true)?;
    // So that `killall -9 baton` leaves it to clear up.
    prctl::set_name(c"lock-keeper")?;
    let awaited = SigSet::thread_get_mask()? | STOP_WAITING | Signal::SIGTTOU;
    awaited.thread_block()?;
    signals.set_mask(&awaited)?;

    let (tell, events) = mpsc::channel();
    let (release, released) = mpsc::channel();
    let (on_signal, on_front) = (tell.clone(), tell.clone());
    thread::spawn(move || {
        signals
            .filter_map(|it| Signal::try_from(it.ssi_signo as i32).ok())
            .try_for_each(|it| on_signal.send(Event::Signal(it)))
    });
    thread::spawn(move || {
        (io::copy(&mut front, &mut io::sink()), on_front.send(Event::FrontIsGone))
    });
    thread::scope(|scope| {
        scope.spawn(move || {
            baton_core::configure(settings.clone());
            let _ = tell.send(Event::Ended(hold(target, options, &tell, released)));
            // After a loss, only once the program's end is under way.
            baton_core::end_request();
        });
        let fence = loop {
            match events.recv()? {
                Event::Granted { fence } => break fence,
                Event::Ended(outcome) => return Ok(outcome.map(|()| ExitCode::SUCCESS)?),
                Event::SafeUntil(_) | Event::Signal(Signal::SIGCHLD) => {}
                Event::Signal(STOP_WAITING) | Event::FrontIsGone => stop_waiting(Signal::SIGINT),
                Event::Signal(signal) => stop_waiting(signal),
            }
        };
        let status = supervise(&options.command, fence, group, &events);
        family::kill_all(&[])?;
        drop(release);
        let status = status.context("killed the program")?;
        let released = events
            .iter()
            .find_map(|event| if let Event::Ended(outcome) = event { Some(outcome) } else { None });
        Ok(released.transpose().map(|_| ExitCode::from(status))?)
    })
}

/// The lock may be on its way, but the program has not started.
fn stop_waiting(signal: Signal) -> ! {
    baton_redis::release_and_end(None, None);
    std::process::exit(128 + signal as i32)
}

/// Shows the program's name where PHP's holders show their file.
struct Runner<'a>(&'a [u8]);

impl Caller for Runner<'_> {
    fn site(&self) -> Site<'_> {
        Site { file: self.0, line: 0 }
    }
}

/// Holds the lock until `released` is closed.
fn hold(
    target: &Target,
    options: &Options,
    tell: &Sender<Event>,
    released: Receiver<()>,
) -> baton_core::Result<()> {
    let mut lock = target.lock(
        &options.name,
        options.ttl,
        Limits { permits: options.permits, ..Limits::default() },
    )?;
    lock = if options.shared { lock.shared()? } else { lock };
    lock = if options.wide { lock.wide()? } else { lock };
    let caller = Runner(options.command[0].as_encoded_bytes());
    let guard = match options.skip {
        true => baton_core::try_acquire(&lock, &caller)?,
        false => Some(baton_core::acquire(&lock, options.timeout, &caller)?),
    };
    let Some(guard) = guard else { return Ok(()) };
    let mut events = vec![Event::Granted { fence: guard.fence(&lock).ok() }];
    loop {
        guard.check(&lock)?;
        events.push(Event::SafeUntil(Deadline::after(
            guard.time_left().unwrap_or_default().saturating_sub(MARGIN),
        )));
        events.drain(..).for_each(|event| drop(tell.send(event)));
        if released.recv_timeout((options.ttl / 4).min(Duration::from_secs(1)))
            != Err(RecvTimeoutError::Timeout)
        {
            return guard.release();
        }
    }
}

/// Returns the program's exit status, or why it must not go on.
fn supervise(
    command: &[OsString],
    fence: Option<u64>,
    group: Pid,
    events: &Receiver<Event>,
) -> Result<u8> {
    let mut program = Command::new(&command[0]);
    program
        .args(&command[1..])
        .process_group(group.as_raw())
        .envs(fence.map(|fence| ("BATON_FENCE", fence.to_string())));
    let prepare = || {
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)
            .and_then(|()| SigSet::empty().thread_set_mask())?)
    };
    // SAFETY: `prepare` makes two system calls, and neither allocates nor locks.
    let pid = match unsafe { program.pre_exec(prepare) }.spawn() {
        Ok(child) => Pid::from_raw(child.id() as i32),
        Err(cause) => {
            eprintln!("baton: cannot run {}: {cause}", quote(command[0].as_encoded_bytes()));
            return Ok(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    let mut safe_until = Deadline::NEVER;
    loop {
        match events.recv_timeout(safe_until.left()) {
            Ok(Event::SafeUntil(deadline)) => safe_until = deadline,
            Ok(Event::Signal(Signal::SIGCHLD)) => {
                if let Some(status) = family::exit_status(pid) {
                    return Ok(status);
                }
            }
            Ok(Event::Signal(STOP_WAITING) | Event::Granted { .. }) => {}
            Ok(Event::Signal(signal)) => drop(kill(pid, signal)),
            Ok(Event::FrontIsGone) => return Ok(1),
            Ok(Event::Ended(loss)) => return Ok(loss.map(|()| 1)?),
            Err(_) => {
                return Err(
                    Error::new(Kind::Lost, "Redis could not renew the lock in time.").into()
                );
            }
        }
    }
}
