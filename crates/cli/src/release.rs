//! `baton release`

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use anyhow::{Result, bail};
use baton_core::{Lease, Limits, quote};
use baton_redis::{Keyspace, Url};

use crate::show;
use crate::target::{Found, Target};

#[derive(clap::Args)]
pub struct Options {
    #[arg(required_unless_present_any = ["host", "pid"], conflicts_with_all = ["host", "pid"])]
    name: Option<OsString>,
    /// In place of a name: the holder's host, as `baton list` shows it
    #[arg(long, requires = "pid")]
    host: Option<OsString>,
    /// The holder's process id. All its holds end, but not its leases
    #[arg(long, requires = "host")]
    pid: Option<u32>,
}

pub fn release(target: &Target, options: &Options) -> Result<()> {
    let Some(url) = target.redis() else {
        bail!(
            "release needs --redis. A local lock is free as soon as its holder ends: \
             find the pid with `baton list`"
        );
    };
    match (&options.host, options.pid) {
        (Some(host), Some(pid)) => by_holder(target, url, host.as_encoded_bytes(), pid),
        _ => by_name(target, options.name.as_deref().unwrap_or_default()),
    }
}

fn by_name(target: &Target, name: &OsStr) -> Result<()> {
    let lock = target.lock(name, Duration::MAX, Limits::default())?;
    let holders = lock.status()?.holders;
    let place = target.place(&[target.prefix().into()]);
    if !Lease::new(&lock, Duration::MAX, None)?.force_release()? {
        bail!("nobody holds {} in {place}.{}", lock.label(), suggestions(target, name)?);
    }
    let from: Vec<_> =
        holders.iter().filter(|it| it.name() == name.as_encoded_bytes()).map(show::who).collect();
    show::print(format_args!(
        "Released {} in {place}, held by {}.",
        lock.label(),
        from.join(" and ")
    ))
}

/// The held locks whose key has `name` in it: with a namespace, or under another prefix.
fn suggestions(target: &Target, name: &OsStr) -> Result<String> {
    let name = name.as_encoded_bytes();
    let mut locks = target.locks()?;
    locks.retain(|Found { prefix, lock }| {
        let key = [prefix.as_deref().unwrap_or_default(), &lock.name].concat();
        !lock.holders.is_empty() && key.windows(name.len()).any(|it| it.eq_ignore_ascii_case(name))
    });
    locks.sort_by_key(|it| (!it.lock.name.ends_with(name), std::cmp::Reverse(it.lock.blocked)));
    let line = |Found { prefix, lock }: &Found| {
        let (name, prefix) = (quote(&lock.name), quote(prefix.as_deref().unwrap_or_default()));
        format!(
            "\nDid you mean {name} with --prefix {prefix}, held by {}?",
            show::who(&lock.holders[0])
        )
    };
    Ok(locks.iter().take(5).map(line).collect())
}

fn by_holder(target: &Target, url: Url, host: &[u8], pid: u32) -> Result<()> {
    let mut claims = Vec::new();
    for prefix in target.prefixes()? {
        claims.extend(Keyspace::new(url, &prefix, Duration::ZERO)?.release_process(host, pid)?);
    }
    let place = target.scope()?;
    if claims.is_empty() {
        bail!(
            "pid {pid} on {} holds no lock in {place}. A lease is released by its name",
            quote(host)
        );
    }
    claims
        .iter()
        .try_for_each(|it| show::print(format_args!("Released {} in {place}.", quote(&it.name))))
}
