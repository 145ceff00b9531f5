//! `baton watch`

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use baton_core::monitor::{Party, Status};
use baton_core::{Kind, Settings, quote};

use crate::target::Target;
use crate::{seconds, show};

#[derive(clap::Args)]
pub struct Options {
    /// Report holds longer than this, instead of baton.slow_hold
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    hold: Option<Duration>,
    /// How often to look
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "1")]
    interval: Duration,
    /// Run this through sh for each report, which it gets as JSON on its input and in $BATON_MESSAGE
    #[arg(long, value_name = "COMMAND")]
    exec: Option<OsString>,
}

/// Reports each hold once. It goes on through an outage, since that is when it is needed.
pub fn watch(target: &Target, options: &Options, settings: &Settings) -> Result<()> {
    let limit = options.hold.unwrap_or(settings.slow_hold);
    let identity = |holder: &Party| (holder.name().to_vec(), holder.serial, show::who(holder));
    let (mut reported, mut outage) = (HashSet::new(), None);
    loop {
        match target.locks() {
            Ok(locks) => {
                let holds = locks
                    .iter()
                    .flat_map(|lock| lock.holders.iter().map(move |holder| (lock, holder)));
                let long: Vec<_> = holds
                    .filter(|(_, holder)| holder.time().is_some_and(|time| time >= limit))
                    .collect();
                for &(lock, holder) in
                    long.iter().filter(|(_, holder)| !reported.contains(&identity(holder)))
                {
                    report(lock, holder, options)?;
                }
                (reported, outage) =
                    (long.iter().map(|(_, holder)| identity(holder)).collect(), None);
            }
            Err(error) if error.kind() == Kind::Invalid => return Err(error.into()),
            Err(error) if outage.replace(error.to_string()) != Some(error.to_string()) => {
                eprintln!("baton: {error}")
            }
            Err(_) => {}
        }
        std::thread::sleep(options.interval.max(Duration::from_millis(10)));
    }
}

fn report(lock: &Status, holder: &Party, options: &Options) -> Result<()> {
    let (name, time, waiting) = (quote(&lock.name), show::time(holder.time()), lock.waiters.len());
    let message =
        format!("{name} has been held for {time} by {}, {waiting} waiting.", show::who(holder));
    let mut json = show::party(holder);
    (json["waiting"], json["message"]) = (waiting.into(), message.as_str().into());
    let Some(command) = &options.exec else { return show::print(json) };
    let mut child = Command::new("sh")
        .arg("-c")
        .arg(command)
        .env("BATON_MESSAGE", message)
        .stdin(Stdio::piped())
        .spawn()?;
    // The command need not read it.
    let _ = child.stdin.take().map(|mut input| writeln!(input, "{json}"));
    let status = child.wait()?;
    if !status.success() {
        eprintln!("baton: the command failed: {status}");
    }
    Ok(())
}
