//! What a lock is: an immutable description of claims and of the places that grant them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use contract::backend::{Backend, Feature, Link};
use contract::claim::{self, Claim, Mode};
use contract::error::{Result, fail, quote};
use smallvec::SmallVec;

use crate::caller::Caller;
use crate::place::Place;
use crate::stand_in;

/// The options of a lock.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub permits: u32,
    pub max_waiters: Option<u32>,
    pub retries: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: None, permits: 1, max_waiters: None, retries: 0 }
    }
}

/// Claims that one place grants together.
#[derive(Clone)]
pub(crate) struct Part {
    pub place: Place,
    pub claims: SmallVec<Claim, 1>,
    /// For the meter: the generation of the statistics file, and in it the row of the first claim.
    pub row: Cell<(u32, u32)>,
    /// Its claims are turns. The wait counts for the part that they stand in for.
    pub is_turn: bool,
}

pub(crate) type Parts = SmallVec<Rc<Part>, 1>;

#[derive(Clone)]
pub struct Lock {
    pub(crate) parts: Parts,
    /// The shortest timeout that a member set.
    timeout: Option<Duration>,
    /// Whether a member left its timeout to the settings.
    has_default_timeout: bool,
    pub(crate) retries: u32,
}

impl Lock {
    /// A lock in the host's table. `name` has 1 to [`contract::claim::MAX_NAME`] bytes.
    pub fn local(name: &[u8], fair: bool, limits: Limits) -> Self {
        Self::single(Place::Table { fair }, name, limits)
    }

    /// A lock of any other back end.
    pub fn on(backend: Rc<dyn Backend>, name: &[u8], limits: Limits) -> Result<Self> {
        let lock = Self::single(Place::Other(backend), name, limits);
        (limits.permits > 1).then(|| lock.require(Feature::Permits, "permits")).transpose()?;
        limits.max_waiters.map(|_| lock.require(Feature::Queue, "maxWaiters")).transpose()?;
        Ok(lock)
    }

    fn single(place: Place, name: &[u8], limits: Limits) -> Self {
        let mut claim = Claim::new(name, Mode(limits.permits));
        claim.max_waiters = limits.max_waiters;
        Self {
            parts: SmallVec::inline([Rc::new(Part::new(place, SmallVec::inline([claim])))]),
            timeout: limits.timeout,
            has_default_timeout: limits.timeout.is_none(),
            retries: limits.retries,
        }
    }

    /// Every one of `locks`, or none.
    pub fn all(locks: &[&Self]) -> Self {
        let parts = locks.iter().flat_map(|lock| lock.parts.iter().cloned());
        let (local, others): (Vec<_>, Vec<_>) = parts.partition(|part| part.place.is_table());
        Self {
            parts: Part::join(&local).into_iter().chain(others).collect(),
            timeout: locks.iter().filter_map(|lock| lock.timeout).min(),
            has_default_timeout: locks.iter().any(|lock| lock.has_default_timeout),
            retries: locks.iter().map(|lock| lock.retries).max().unwrap_or(0),
        }
    }

    /// Fails unless all its places have the `feature` that `method` needs.
    pub fn require(&self, feature: Feature, method: &str) -> Result<()> {
        let mut kinds = self.parts.iter().map(|part| part.place.kind());
        kinds.find(|(_, features)| !features.contains(&feature)).map_or(Ok(()), |(class, _)| {
            let (class, name) = (class.name(), self.label());
            Err(fail!(
                Unsupported,
                "The {class} {name} has no {method}. Use a Mutex or a RedisMutex."
            ))
        })
    }

    /// The same lock, for readers.
    pub fn shared(&self) -> Result<Self> {
        self.changed(Feature::Shared, "shared()", |claim| claim.mode = Mode::SHARED)
    }

    /// The same lock, and every name beneath it.
    pub fn wide(&self) -> Result<Self> {
        self.changed(Feature::Wide, "wide()", |claim| claim.wide = true)
    }

    fn changed(&self, feature: Feature, method: &str, change: impl Fn(&mut Claim)) -> Result<Self> {
        self.require(feature, method)?;
        self.refuse_permits(method)?;
        let mut lock = self.clone();
        for part in &mut lock.parts {
            Rc::make_mut(part).claims.iter_mut().for_each(&change);
        }
        Ok(lock)
    }

    pub(crate) fn refuse_permits(&self, method: &str) -> Result<()> {
        let mut claims = self.parts.iter().flat_map(|part| &part.claims);
        if claims.any(|claim| claim.mode.has_permits()) {
            let name = self.label();
            return Err(fail!(
                Unsupported,
                "{method} cannot be used with several permits, as {name} has."
            ));
        }
        Ok(())
    }

    pub(crate) fn timeout(&self, default: impl FnOnce() -> Duration) -> Duration {
        let default = self.has_default_timeout.then(default);
        default.into_iter().chain(self.timeout).min().unwrap_or(Duration::ZERO)
    }

    /// The lock's names, for a message.
    pub fn label(&self) -> String {
        list(self.parts.iter().flat_map(|part| part.claims.iter().map(|claim| part.name(claim))))
    }

    /// The parts in the order that all processes take them in, with those joined that one place
    /// can grant in one step.
    pub(crate) fn route(&self, caller: &impl Caller) -> Result<Parts> {
        let route = in_order(&self.parts)?;
        // Only their connections can tell whether two such parts are in one place, or which is first.
        if route.iter().filter(|part| part.place.link() != Link::Own).count() < 2 {
            return Ok(route);
        }
        in_order(&route.iter().map(|part| part.connected(caller)).collect::<Result<Parts>>()?)
    }
}

pub(crate) fn in_order(parts: &[Rc<Part>]) -> Result<Parts> {
    let mut ranked = Vec::with_capacity(parts.len());
    for part in parts {
        ranked.push((part.place.rank(&part.claims[0])?, Rc::clone(part)));
    }
    ranked.sort_by(|a, b| a.0.cmp(&b.0));
    let groups = ranked.chunk_by(|a, b| a.0 == b.0);
    let parts =
        |group: &[(_, Rc<Part>)]| group.iter().map(|(_, part)| Rc::clone(part)).collect::<Vec<_>>();
    Ok(groups.filter_map(|group| Part::join(&parts(group))).collect())
}

impl Part {
    #[inline]
    pub fn new(place: Place, claims: SmallVec<Claim, 1>) -> Self {
        Self { place, claims, row: Cell::default(), is_turn: false }
    }

    /// The same claims, at a place that has a connection. This runs the caller's code.
    pub fn connected(self: &Rc<Self>, caller: &impl Caller) -> Result<Rc<Self>> {
        match self.place.backend().filter(|backend| backend.link() != Link::Own) {
            Some(backend) => {
                Ok(Rc::new(Self::new(Place::Other(caller.connect(backend)?), self.claims.clone())))
            }
            None => Ok(Rc::clone(self)),
        }
    }

    /// What a waiter for this part queues for on its host, with or without its `maxWaiters`.
    pub fn turns(&self, has_limit: bool) -> Rc<Self> {
        let (class, queue) = (self.place.kind().0, self.place.host_queue().unwrap_or(0));
        let claims = stand_in::turns(class, queue, &self.claims, has_limit).collect();
        Rc::new(Self { is_turn: true, ..Self::new(Place::Table { fair: true }, claims) })
    }

    /// One part with the claims of `parts`, which are all in the same place.
    fn join(parts: &[Rc<Self>]) -> Option<Rc<Self>> {
        let place = parts.iter().map(|part| part.place.clone()).reduce(Place::stricter)?;
        let claims = parts.iter().flat_map(|part| part.claims.iter().cloned()).collect();
        Some(Rc::new(Self::new(place, claim::merge(claims).into())))
    }

    /// What people know `claim` by: its name, or the file's path.
    pub fn subject<'a>(&'a self, claim: &'a Claim) -> &'a [u8] {
        let stands_for = self.is_turn.then(|| stand_in::parse(&claim.name)).flatten();
        let own = || self.place.backend().and_then(Backend::subject).unwrap_or(&claim.name);
        stands_for.map_or_else(own, |(_, _, name)| name)
    }

    pub fn name(&self, claim: &Claim) -> String {
        quote(self.subject(claim))
    }

    pub fn label(&self) -> String {
        list(self.claims.iter().map(|claim| self.name(claim)))
    }
}

fn list(mut names: impl Iterator<Item = String>) -> String {
    let shown = names.by_ref().take(5).collect::<Vec<_>>().join(" and ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
