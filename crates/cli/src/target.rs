//! Where the command looks for locks: the host's table, or a Redis.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use baton_core::monitor::{self, Status};
use baton_core::{Error, Kind, Limits, Lock, MAX_NAME, Settings};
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
    /// The prefix of the keys on Redis
    #[arg(long, global = true, env = "BATON_PREFIX", default_value = "baton:")]
    prefix: OsString,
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

    pub fn prefix(&self) -> &[u8] {
        self.prefix.as_encoded_bytes()
    }

    pub fn locks(&self) -> baton_core::Result<Vec<Status>> {
        let keyspace = self.redis().map(|url| Keyspace::new(url, self.prefix(), Duration::ZERO));
        monitor::locks(keyspace.transpose()?.map(|it| Rc::new(it) as _))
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
