//! Who holds a lock and who waits for it, found without taking it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::backend::Place;
use crate::claim::{Claim, Mode};
use crate::error::{Result, escape};
use crate::lock::Lock;
use crate::redis::{Keyspace, Primary, Url};
use crate::registry::Registry;
use crate::table;

#[derive(Debug, Clone)]
pub struct Process {
    pub pid: u32,
    pub host: Vec<u8>,
    /// The application's file and line.
    pub site: Option<(Vec<u8>, u32)>,
    /// How long it has held, or waited.
    pub time: Option<Duration>,
}

impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "pid {} on {}", self.pid, escape(&self.host))?;
        match &self.site {
            Some((program, 0)) => write!(out, " ({})", escape(program)),
            Some((file, line)) => write!(out, " ({}:{line})", escape(file)),
            None => Ok(()),
        }
    }
}

/// One claim of a holder or a waiter.
#[derive(Debug, Clone)]
pub struct Party {
    pub(crate) claim: Claim,
    pub is_holder: bool,
    /// `None` for another program's hold on Redis.
    pub process: Option<Process>,
    /// What is left of a hold on Redis, if it expires.
    pub lease: Option<Duration>,
    /// Orders the waiters, and tells a process's holds on one name apart.
    pub serial: u64,
}

impl Party {
    pub fn name(&self) -> &[u8] {
        &self.claim.name
    }

    pub fn mode(&self) -> &'static str {
        match self.claim.mode {
            Mode::SHARED => "shared",
            Mode::EXCLUSIVE => "exclusive",
            _ => "permit",
        }
    }

    pub fn permits(&self) -> u32 {
        self.claim.mode.0.max(1)
    }

    pub fn is_wide(&self) -> bool {
        self.claim.wide
    }

    pub fn time(&self) -> Option<Duration> {
        self.process.as_ref()?.time
    }
}

#[derive(Debug, Clone, Default)]
pub struct Status {
    pub name: Vec<u8>,
    pub holders: Vec<Party>,
    /// In order of arrival.
    pub waiters: Vec<Party>,
}

impl Status {
    fn new(name: &[u8], mut parties: Vec<Party>) -> Self {
        parties.sort_by_key(|party| party.serial);
        let (holders, waiters) = parties.into_iter().partition(|party| party.is_holder);
        Self { name: name.into(), holders, waiters }
    }
}

fn by_name(parties: Vec<Party>) -> Vec<Status> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    parties
        .into_iter()
        .for_each(|party| names.entry(party.name().to_vec()).or_default().push(party));
    names.into_iter().map(|(name, parties)| Status::new(&name, parties)).collect()
}

fn survey_table(wanted: Option<&Claim>) -> Result<Vec<Party>> {
    table::survey(&Registry::with(|registry| registry.settings().table.clone()), wanted)
}

/// Every name that is held or awaited in the host's table.
pub fn local_locks() -> Result<Vec<Status>> {
    survey_table(None).map(by_name).map_err(|error| error.after("Cannot list the locks"))
}

/// Every name that Baton holds or awaits under a prefix.
pub fn redis_locks(url: Url, prefix: &[u8]) -> Result<Vec<Status>> {
    let keyspace = Keyspace::new(url, prefix, Duration::ZERO)?;
    keyspace.survey_all().map(by_name).map_err(|error| error.after("Cannot list the locks"))
}

/// The servers that locks under a prefix can be on.
pub fn redis_primaries(url: Url, prefix: &[u8]) -> Result<Vec<Primary>> {
    Keyspace::new(url, prefix, Duration::ZERO)?.primaries()
}

impl Lock {
    /// The claims on this lock's name, and the wide or narrow ones that overlap it.
    pub fn status(&self) -> Result<Status> {
        self.refuse_files("status()")?;
        let (place, claim) = (&self.parts[0].place, &self.parts[0].claims[0]);
        let parties = match place {
            Place::Redis(keyspace) => keyspace.survey(claim),
            _ => survey_table(Some(claim)),
        };
        let lead = || format!("Cannot tell the status of {}", self.label());
        Ok(Status::new(&claim.name, parties.map_err(|error| error.after(&lead()))?))
    }
}
