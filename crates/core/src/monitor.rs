//! Seeing the locks without taking them: who holds and who waits, statistics and alerts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

pub use contract::backend::Class;
use contract::backend::{Backend, Feature};
use contract::dead_holders;
use contract::error::Result;
pub use contract::party::{Party, Process};

use crate::blockers;
pub use crate::blockers::request_of;
use crate::lock::Lock;
use crate::meter::{self, StatsFile};
pub use crate::meter::{Alert, AlertKind, Counter, Histogram, Statistics, pattern_of};
use crate::place::Place;
use crate::registry::Registry;
use crate::stand_in;

#[derive(Debug, Clone, Default)]
pub struct Status {
    pub name: Vec<u8>,
    pub holders: Vec<Party>,
    /// In order of arrival.
    pub waiters: Vec<Party>,
    /// In a whole listing: the requests, also for other names, that its holders keep out.
    pub blocked: usize,
}

impl Status {
    fn new(name: &[u8], mut parties: Vec<Party>) -> Self {
        parties.sort_by_key(|party| party.serial);
        let (holders, waiters) = parties.into_iter().partition(|party| party.is_holder);
        Self { name: name.into(), holders, waiters, blocked: 0 }
    }

    /// Whether the age of this hold tells of trouble. A lease is meant to outlast its work.
    pub fn is_notable(&self, holder: &Party) -> bool {
        !holder.is_lease || self.blocked > 0
    }
}

impl Lock {
    /// The claims on this lock's name, and the wide or narrow ones that overlap it.
    pub fn status(&self) -> Result<Status> {
        self.require(Feature::Listing, "status()")?;
        let (place, claim) = (&self.parts[0].place, &self.parts[0].claims[0]);
        let parties = Registry::with(|registry| place.parties(Some(claim), registry.settings()))
            .map_err(|error| error.after(&format!("Cannot tell the status of {}", self.label())))?;
        Ok(Status::new(&claim.name, parties))
    }
}

/// Every name that is held or awaited in `place`, or else in the host's table.
pub fn locks(place: Option<Rc<dyn Backend>>) -> Result<Vec<Status>> {
    let place = place.map_or(Place::Table { fair: false }, Place::Other);
    let parties = Registry::with(|registry| place.parties(None, registry.settings()));
    let mut names = BTreeMap::<_, Vec<_>>::new();
    let mut parties = parties.map_err(|error| error.after("Cannot list the locks"))?;
    parties.retain(|party| stand_in::parse(party.name()).is_none());
    blockers::mark(&mut parties);
    let mut blocked = HashMap::<_, HashSet<_>>::new();
    for party in parties {
        if let Some(name) = &party.blocked_by {
            blocked.entry(name.clone()).or_default().insert(request_of(&party));
        }
        names.entry(party.name().to_vec()).or_default().push(party);
    }
    let status = |(name, parties): (Vec<u8>, _)| Status {
        blocked: blocked.get(&name).map_or(0, HashSet::len),
        ..Status::new(&name, parties)
    };
    Ok(names.into_iter().map(status).collect())
}

/// The host's statistics, busiest pattern first.
pub fn statistics() -> Result<Vec<Statistics>> {
    Registry::with(|registry| {
        registry.meter.flush();
        StatsFile::read(registry.settings())
    })
}

#[inline]
pub fn has_alerts() -> bool {
    meter::has_alerts() || dead_holders::any()
}

/// The alerts about locks that this thread does not hold now.
pub fn take_alerts() -> Vec<Alert> {
    Registry::with(Registry::take_alerts)
}
