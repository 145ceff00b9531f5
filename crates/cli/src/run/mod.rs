//! `baton run`
//!
//! The command forks. The *keeper* holds the lock and is the program's parent. The *front* is the
//! process that the user knows: it passes on signals and the exit status. The program stays in the
//! front's process group, so job control and the terminal work as without `baton`, while the keeper
//! has its own and is neither stopped nor killed with them. If either of the two dies, the other
//! kills the program and all that it started.

mod family;
mod keeper;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use baton_core::Settings;
use baton_redis::{Keyspace, TTL, Voucher};
use nix::libc::SI_KERNEL;
use nix::sys::prctl;
use nix::sys::signal::{self, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork};

use crate::seconds;
use crate::target::Target;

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

pub fn run(target: &Target, options: &Options, settings: &Settings) -> Result<ExitCode> {
    use Signal::*;
    // Blocked, not caught, so that the program inherits those that are ignored, as under nohup.
    let awaited =
        SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD]);
    awaited.thread_block()?;
    let signals = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC)?;
    let (front_is_gone, _front_lives) = std::io::pipe()?;
    // Such as the logger of `baton run ... > >(logger)`.
    let inherited = family::children()?;
    prctl::set_child_subreaper(true)?;
    let voucher = Voucher::require();
    // SAFETY: the process has one thread, so the child may do all that it could.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => front(child, &signals, &inherited, || {
            // The keeper may have been killed, and nothing that it guarded runs any more.
            if let Some(url) = target.redis().filter(|_| voucher.vouch(settings)) {
                Keyspace::new(url, target.prefix(), options.ttl)
                    .inspect(|it| it.reap(settings))
                    .ok();
                baton_core::end_request();
            }
        }),
        ForkResult::Child => {
            drop(_front_lives);
            keeper::keep(target, options, settings, signals, front_is_gone)
        }
    }
}

fn front(
    keeper: Pid,
    signals: &SignalFd,
    inherited: &[Pid],
    free_lock: impl FnOnce(),
) -> Result<ExitCode> {
    let mut interrupt = None;
    let status = loop {
        if let Some(status) = family::exit_status(keeper) {
            break status;
        }
        let Some(caught) = signals.read_signal()? else { continue };
        match Signal::try_from(caught.ssi_signo as i32)? {
            Signal::SIGCHLD => {}
            // The terminal sent it to the program too, if that has started.
            number @ (Signal::SIGINT | Signal::SIGQUIT) if caught.ssi_code == SI_KERNEL => {
                interrupt = Some(number);
                signal::kill(keeper, keeper::STOP_WAITING)?;
            }
            number => signal::kill(keeper, number)?,
        }
    };
    // The keeper has done this, unless a signal ended it.
    if status > 128 {
        family::kill_all(inherited)?;
        free_lock();
    }
    // A shell ends its script only if the command died of the Ctrl-C.
    if interrupt == Some(Signal::SIGINT) && status == 128 + Signal::SIGINT as u8 {
        signal::raise(Signal::SIGINT)?;
        SigSet::from(Signal::SIGINT).thread_unblock()?;
    }
    Ok(ExitCode::from(status))
}
