//! The `baton` command.

mod doctor;
mod list;
mod php;
mod prometheus;
mod release;
mod run;
mod show;
mod stats;
mod target;
mod top;
mod watch;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use baton_core::Kind;
use clap::{Parser, Subcommand};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::target::Target;

/// See, watch and take the locks of the Baton extension for PHP.
///
/// The baton.* settings are those of the php on the PATH.
#[derive(Parser)]
#[command(name = "baton", version)]
struct Arguments {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show who holds each lock and who waits for it
    List {
        #[arg(long)]
        json: bool,
    },
    /// Show this host's statistics, by pattern
    Stats(stats::Options),
    /// Show the hottest locks, live
    Top,
    /// Report holds that last too long, while they last
    Watch(watch::Options),
    /// Run a program under a lock
    Run(run::Options),
    /// Free a stuck lock or lease on Redis, or all that one process holds there
    Release(release::Options),
    /// Check the set-up, and say what to change
    Doctor,
}

/// The exit statuses of `sysexits.h`.
pub mod status {
    pub const USAGE: u8 = 64;
    pub const UNAVAILABLE: u8 = 69;
    pub const LOST: u8 = 70;
    pub const BUSY: u8 = 75;
}

fn main() -> ExitCode {
    execute(Arguments::parse()).unwrap_or_else(|error| {
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("baton: {error:#}");
        ExitCode::from(
            match error.downcast_ref::<baton_core::Error>().map(baton_core::Error::kind) {
                Some(Kind::Timeout | Kind::QueueFull) => status::BUSY,
                Some(Kind::Lost) => status::LOST,
                Some(Kind::Invalid | Kind::Unsupported) => status::USAGE,
                Some(_) => status::UNAVAILABLE,
                None => 1,
            },
        )
    })
}

fn execute(Arguments { mut target, command }: Arguments) -> Result<ExitCode> {
    // SAFETY: it sets no handler. While the signal is ignored, no child can be waited for.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let settings = target.settings(matches!(command, Command::Run(_)))?;
    target.use_table(&settings.table);
    baton_core::configure(settings.clone());
    match command {
        Command::List { json } => list::print(&target, json)?,
        Command::Stats(options) => stats::print(&target, &options)?,
        Command::Top => top::show(&target)?,
        Command::Watch(options) => watch::watch(&target, &options, &settings)?,
        Command::Run(options) => {
            // Cron would mail it.
            if std::io::stderr().is_terminal() {
                eprintln!("baton: Locking in {}.", target.place(&[target.prefix().into()]));
            }
            return run::run(&target, &options, &settings);
        }
        Command::Release(options) => release::release(&target, &options)?,
        Command::Doctor => return doctor::examine(&target, &settings),
    }
    Ok(ExitCode::SUCCESS)
}

/// For clap: `2.5`, `0` or `inf`.
fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.trim()
        .parse()
        .ok()
        .and_then(baton_core::seconds)
        .ok_or("expected a number of seconds, or inf")
}
