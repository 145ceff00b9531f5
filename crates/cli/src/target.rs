//! Where the command looks for locks: the host's table, or a Redis.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use baton_core::monitor::{self, Status};
use baton_core::{Error, Kind, Limits, Lock, MAX_NAME, Settings, quote};
use baton_redis::{Keyspace, Url};

use crate::php;

#[derive(clap::Args)]
pub struct Target {
    /// The lock table, instead of baton.table
    #[arg(long, global = true, value_name = "PATH")]
    table: Option<PathBuf>,
    /// Use this Redis, not the table. The variable keeps a password out of the process list
    #[arg(long, global = true, value_name = "URL", env = "BATON_REDIS", hide_env_values = true)]
    redis: Option<OsString>,
    /// The prefix of the keys on Redis. The default is baton:, and for looking, every one in use
    #[arg(long, global = true, env = "BATON_PREFIX")]
    prefix: Option<OsString>,
    #[arg(skip)]
    search: Mutex<Search>,
}

/// A search walks all the keys of Redis, so it gets one part in so many of a command's time.
const SEARCH_SHARE: u32 = 50;

#[derive(Default)]
struct Search {
    /// A prefix shows only while it has locks, so these are kept.
    found: BTreeSet<Vec<u8>>,
    next: Option<Instant>,
    has_failed: bool,
}

pub struct Found {
    /// `None` in the table.
    pub prefix: Option<Vec<u8>>,
    pub lock: Status,
}

fn list(url: Url, prefix: &[u8]) -> baton_core::Result<Vec<Status>> {
    monitor::locks(Some(Rc::new(Keyspace::new(url, prefix, Duration::ZERO)?)))
}

impl Target {
    /// A command that locks must be `sure` of the table: in another it would exclude nobody.
    pub fn settings(&self, sure: bool) -> Result<Settings> {
        let from_php = php::settings(OsStr::new("php")).unwrap_or_default();
        if sure && from_php.is_empty() && self.table.is_none() && self.redis().is_none() {
            bail!(
                "the PATH has no php with the extension, to tell which table PHP uses. Mend the \
                 PATH, or give --table"
            );
        }
        let mut settings = Settings::parse(|name| from_php.get(&*name.to_string_lossy()).cloned())?;
        if let Some(table) = &self.table {
            settings.table = std::path::absolute(table)?;
        }
        Ok(settings)
    }

    pub fn redis(&self) -> Option<Url<'_>> {
        let text = self.redis.as_deref().map(OsStr::as_encoded_bytes).filter(|url| !url.is_empty());
        text.map(|text| Url { text, ini: &php::ini_value })
    }

    fn search(&self) -> MutexGuard<'_, Search> {
        self.search.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn use_table(&mut self, table: &Path) {
        self.table = Some(table.into());
    }

    /// For a command that locks.
    pub fn prefix(&self) -> &[u8] {
        self.prefix.as_deref().map_or(b"baton:", OsStr::as_encoded_bytes)
    }

    /// For a command that looks: the one that was given, or else all that have been seen in use.
    pub fn prefixes(&self) -> baton_core::Result<Vec<Vec<u8>>> {
        let Some(url) = self.redis().filter(|_| self.prefix.is_none()) else {
            return Ok(vec![self.prefix().into()]);
        };
        let mut search = self.search();
        if search.next.is_none_or(|next| next <= Instant::now()) {
            let start = Instant::now();
            match Keyspace::new(url, self.prefix(), Duration::ZERO)?.prefixes() {
                Ok(mut found) => {
                    // SCAN also shows the keys that an ACL keeps from this user.
                    found.retain(|it| search.found.contains(it) || list(url, it).is_ok());
                    search.found.extend(found);
                    search.has_failed = false;
                }
                Err(_) => search.has_failed = true,
            }
            search.next = Some(start + start.elapsed() * SEARCH_SHARE);
        }
        search.found.insert(self.prefix().into());
        Ok(search.found.iter().cloned().collect())
    }

    pub fn table(&self) -> String {
        let path = self.table.as_deref().unwrap_or(Path::new("")).as_os_str();
        format!("the table {}", quote(path.as_encoded_bytes()))
    }

    /// The place in words, without its password.
    pub fn place(&self, prefixes: &[Vec<u8>]) -> String {
        let Some(endpoint) = self.redis().and_then(|url| url.endpoint().ok()) else {
            return format!("{} of this host", self.table());
        };
        let prefixes = Vec::from_iter(prefixes.iter().map(quote)).join(" and ");
        let (server, database) = (&endpoint.addresses[0], endpoint.database);
        let advice = match self.search().has_failed {
            true => " (it cannot be searched for other prefixes, so give --prefix)",
            false => "",
        };
        format!("database {database} of the Redis at {server}, under {prefixes}{advice}")
    }

    /// For output that has no place for words: false, after a warning, if prefixes may be missing.
    pub fn has_seen_all(&self) -> bool {
        let has_failed = self.search().has_failed;
        if has_failed {
            eprintln!("baton: Looked only in {}.", self.place(&[self.prefix().into()]));
        }
        !has_failed
    }

    /// Where `locks` looks.
    pub fn scope(&self) -> baton_core::Result<String> {
        let known = Vec::from_iter(self.search().found.iter().cloned());
        Ok(self.place(&if known.is_empty() { self.prefixes()? } else { known }))
    }

    pub fn locks(&self) -> baton_core::Result<Vec<Found>> {
        let Some(url) = self.redis() else {
            return Ok(monitor::locks(None)?
                .into_iter()
                .map(|lock| Found { prefix: None, lock })
                .collect());
        };
        let mut found = Vec::new();
        for prefix in self.prefixes()? {
            let locks = list(url, &prefix)?.into_iter();
            found.extend(locks.map(|lock| Found { prefix: Some(prefix.clone()), lock }));
        }
        Ok(found)
    }

    pub fn lock(&self, name: &OsStr, ttl: Duration, limits: Limits) -> baton_core::Result<Lock> {
        let name = name.as_encoded_bytes();
        match self.redis() {
            _ if !(1..=MAX_NAME).contains(&name.len()) => {
                Err(Error::new(Kind::Invalid, format!("A name has 1 to {MAX_NAME} bytes.")))
            }
            Some(url) => {
                Lock::on(Rc::new(Keyspace::new(url, self.prefix(), ttl)?.fair(true)), name, limits)
            }
            None => Ok(Lock::local(name, true, limits)),
        }
    }
}
