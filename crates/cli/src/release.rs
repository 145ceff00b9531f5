//! `baton release`

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use anyhow::{Result, bail};
use baton_core::{Lease, Limits, quote};
use baton_redis::Keyspace;

use crate::show;
use crate::target::Target;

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
        (Some(host), Some(pid)) => {
            let keyspace = Keyspace::new(url, target.prefix(), Duration::ZERO)?;
            by_holder(&keyspace, host.as_encoded_bytes(), pid)
        }
        _ => by_name(target, options.name.as_deref().unwrap_or_default()),
    }
}

fn by_name(target: &Target, name: &OsStr) -> Result<()> {
    let lock = target.lock(name, Duration::MAX, Limits::default())?;
    let holders = lock.status()?.holders;
    if !Lease::new(&lock, Duration::MAX, None)?.force_release()? {
        bail!("nobody holds {}", quote(name.as_encoded_bytes()));
    }
    let from: Vec<_> =
        holders.iter().filter(|it| it.name() == name.as_encoded_bytes()).map(show::who).collect();
    show::print(format_args!("Released {}, held by {}.", lock.label(), from.join(" and ")))
}

fn by_holder(keyspace: &Keyspace, host: &[u8], pid: u32) -> Result<()> {
    let claims = keyspace.release_process(host, pid)?;
    if claims.is_empty() {
        bail!("pid {pid} on {} holds no lock. A lease is released by its name", quote(host));
    }
    claims.iter().try_for_each(|it| show::print(format_args!("Released {}.", quote(&it.name))))
}
