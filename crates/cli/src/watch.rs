//! `baton watch`

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use baton_core::monitor::{Party, request_of};
use baton_core::{Kind, Settings, quote};

use crate::target::{Found, Target};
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
    let (mut reported, mut outage, mut scope) = (HashSet::new(), None, String::new());
    loop {
        match target.locks() {
            Ok(locks) => {
                if scope != target.scope()? {
                    scope = target.scope()?;
                    eprintln!("baton: Watching {scope}.");
                }
                let mut holds = Vec::from_iter(locks.iter().flat_map(|found| {
                    let is_long = move |it: &&Party| {
                        found.lock.is_notable(it) && it.time().is_some_and(|time| time >= limit)
                    };
                    found.lock.holders.iter().filter(is_long).map(move |holder| (found, holder))
                }));
                // Of the claims of one request, the one that does the most harm is reported.
                holds.sort_by_key(|(it, holder)| {
                    (Reverse(it.lock.blocked), holder.mode() == "shared")
                });
                let mut long = HashSet::new();
                for (found, holder) in holds {
                    let request = (found.prefix.clone(), request_of(holder));
                    if long.insert(request.clone()) && !reported.contains(&request) {
                        report(found, holder, options)?;
                    }
                }
                (reported, outage) = (long, None);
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

fn report(Found { prefix, lock }: &Found, holder: &Party, options: &Options) -> Result<()> {
    let (name, time, waiting) = (quote(&lock.name), show::time(holder.time()), lock.blocked);
    let message =
        format!("{name} has been held for {time} by {}, {waiting} waiting.", show::who(holder));
    let mut json = show::party(holder);
    (json["waiting"], json["message"]) = (waiting.into(), message.as_str().into());
    json["prefix"] = prefix.as_deref().map(show::text).into();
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
