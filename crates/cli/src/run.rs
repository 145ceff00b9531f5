//! `baton run`
//!
//! The program runs in a process group of its own, led by a *sentry*: a shell that waits for the
//! end of a pipe from this process and then kills the group. So neither the program nor its
//! children go on without the lock, even if this process is killed.

use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal, stdin};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use baton_core::{Caller, Deadline, Error, Guard, Kind, Limits, Lock, Site, TTL, quote};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use signal_hook::consts::*;
use signal_hook::iterator::Signals;

use crate::seconds;
use crate::target::Target;

const PASSED_ON: [i32; 8] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];
const SENTRY: &str =
    "trap '' HUP INT QUIT TERM USR1 USR2 ALRM TSTP TTIN TTOU; echo; read -r _; kill -KILL 0";
const TICK: Duration = Duration::from_millis(20);
const ASK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    name: OsString,
    /// Wait this long for the lock, instead of baton.timeout
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// If the lock is busy, do nothing and succeed
    #[arg(long, conflicts_with = "timeout")]
    skip: bool,
    /// Take it as a reader
    #[arg(long)]
    shared: bool,
    /// Also take every name beneath it
    #[arg(long)]
    wide: bool,
    /// Let this many hold it at once
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    permits: u32,
    /// On Redis, how long the lock outlasts a dead host
    #[arg(long, value_name = "SECONDS", value_parser = ttl, default_value = "30")]
    ttl: Duration,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn ttl(text: &str) -> Result<Duration, &'static str> {
    seconds(text)
        .ok()
        .filter(|ttl| ttl.as_secs() >= 1 && TTL.contains(&ttl.as_secs_f64()))
        .ok_or("expected 1 second to 10 years")
}

/// Shows the program's name where PHP's holders show their file.
struct Runner<'a>(&'a [u8]);

impl Caller for Runner<'_> {
    fn site(&self) -> Site<'_> {
        Site { file: self.0, line: 0 }
    }
}

pub fn run(target: &Target, options: &Options) -> Result<ExitCode> {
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
    let Some(guard) = guard else { return Ok(ExitCode::SUCCESS) };
    let outcome = supervise(&options.command, &lock, guard);
    let released = guard.release();
    baton_core::end_request();
    outcome.and_then(|code| Ok(released.map(|()| code)?))
}

fn supervise(command: &[OsString], lock: &Lock, guard: Guard) -> Result<ExitCode> {
    let (sender, signals) = mpsc::channel();
    let mut caught = Signals::new(PASSED_ON.iter().chain(&[SIGCHLD]))?;
    std::thread::spawn(move || caught.forever().try_for_each(|signal| sender.send(signal)));
    let group = Group::new()?;
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).process_group(group.id.as_raw());
    program.envs(guard.fence(lock).map(|fence| ("BATON_FENCE", fence.to_string())));
    let mut child = match program.spawn() {
        Ok(child) => child,
        Err(cause) => {
            eprintln!("baton: cannot run {}: {cause}", quote(command[0].as_encoded_bytes()));
            return Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let mut next_question = Deadline::after(ASK_EVERY);
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(ExitCode::from(
                status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
            ));
        }
        match signals.recv_timeout(TICK) {
            Ok(SIGCHLD) | Err(_) => {}
            Ok(signal) => killpg(group.id, Signal::try_from(signal)?)?,
        }
        // A question can hang until Redis's allowance is used up, so it is not asked near the end.
        let left = guard.time_left().unwrap_or_default();
        let held = match left {
            _ if left < 5 * TICK => Err(Error::new(
                Kind::Lost,
                format!("Lost {}: its key is gone, or Redis could not renew it.", lock.label()),
            )),
            _ if next_question.has_passed() && left > 10 * ASK_EVERY => {
                next_question = Deadline::after(ASK_EVERY);
                guard.check(lock)
            }
            _ => Ok(()),
        };
        held.context("killed the program")?;
    }
}

/// Dropping it kills all that is left in it.
struct Group {
    id: Pid,
    sentry: Child,
    has_terminal: bool,
}

impl Group {
    fn new() -> Result<Self> {
        let mut sentry = Command::new("/bin/sh");
        let mut sentry = sentry
            .args(["-c", SENTRY])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()?;
        // Its line says that it ignores the signals.
        sentry
            .stdout
            .take()
            .map(|mut line| std::io::Read::read_exact(&mut line, &mut [0]))
            .transpose()?;
        let id = Pid::from_raw(sentry.id() as i32);
        let has_terminal = stdin().is_terminal()
            && tcgetpgrp(stdin()) == Ok(getpgrp())
            && tcsetpgrp(stdin(), id).is_ok();
        Ok(Self { id, sentry, has_terminal })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = (killpg(self.id, Signal::SIGKILL), self.sentry.wait());
        if self.has_terminal {
            // Taking the terminal back from the background would otherwise stop this process.
            let _ = (SigSet::from(Signal::SIGTTOU).thread_block(), tcsetpgrp(stdin(), getpgrp()));
        }
    }
}
