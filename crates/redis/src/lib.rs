//! Locks on Redis or Valkey. The rules run on the server, in the script under `lua/`.

mod arguments;
mod cohort;
mod dead;
mod describe;
mod ending;
mod grant;
mod hold;
mod keys;
mod lease;
mod pace;
mod reply;
mod script;
mod server;
mod survey;
mod sweeper;
#[cfg(test)]
mod tests;
mod ticket;
mod token;
mod wait;

use std::any::Any;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use contract::backend::{self, Backend, Class, Entry, Feature, Leases, RankField, Request};
use contract::claim::Claim;
use contract::error::{Result, fail};
use contract::party::{Obstacle, Party};
use contract::settings::Settings;
use contract::time::Deadline;
pub use host::{Voucher, host_file_problem};
pub use redis_client::{Eviction, Primary, Url};
use redis_client::{Keys, ScriptCall, Token};

use self::arguments::Arguments;
pub use self::ending::{Ending, LONGEST_DELAY, release_and_end};
use self::server::Server;
use self::ticket::Ticket;

/// The seconds that a hold may last between renewals: 10 ms to ten years.
pub const TTL: RangeInclusive<f64> = 0.01..=315_360_000.0;
/// Lua passes a request's entries to one command, and takes at most 8,000 arguments.
const MOST_CLAIMS: usize = 1000;
/// Naming the holder in a timeout's message is not worth a longer wait.
const INSPECT_TIMEOUT: Duration = Duration::from_millis(250);

/// The names under one prefix on one Redis, and the terms on which they are asked for.
#[derive(Clone)]
pub struct Keyspace {
    server: Rc<Server>,
    prefix: Rc<[u8]>,
    ttl: Duration,
    lease_owner: Option<Rc<[u8]>>,
    is_fair: bool,
    max_hold: Option<Duration>,
}

impl Keyspace {
    /// Nothing connects until it is used.
    pub fn new(url: Url, prefix: &[u8], ttl: Duration) -> Result<Self> {
        Ok(Self {
            server: Server::at(url)?,
            prefix: prefix.into(),
            ttl,
            lease_owner: None,
            is_fair: false,
            max_hold: None,
        })
    }

    /// With `is_fair` its requests pass nobody, and no cohort passes them.
    pub fn fair(self, is_fair: bool) -> Self {
        Self { is_fair, ..self }
    }

    /// Its holds end after `max_hold`.
    pub fn max_hold(self, max_hold: Option<Duration>) -> Self {
        Self { max_hold, ..self }
    }

    /// Frees what the dead of this host have left on its server, as any lock there does first.
    pub fn reap(&self, settings: &Settings) {
        self.server.reap(settings);
    }

    fn keys(&self, claims: &[Claim], deadline: Deadline) -> Result<Keys> {
        if claims.len() > MOST_CLAIMS {
            return Err(fail!(Invalid, "all() takes at most {MOST_CLAIMS} locks from one Redis"));
        }
        keys::of_claims(&self.prefix, claims, self.server.client().topology(deadline)?.is_cluster)
    }

    fn keys_of(&self, claim: &Claim) -> Result<Keys> {
        self.keys(std::slice::from_ref(claim), self.server.client().io_deadline())
    }

    fn database(&self) -> Result<(String, u32)> {
        let client = self.server.client();
        let (deadline, database) = (client.io_deadline(), client.endpoint.database);
        Ok((client.topology(deadline)?.identity.clone(), database))
    }
}

impl Backend for Keyspace {
    fn kind(&self) -> (Class, &[Feature]) {
        (Class::Redis, &Feature::ALL)
    }

    fn enter(
        self: Rc<Self>,
        request: &Request,
        settings: &Settings,
    ) -> Result<Entry<Box<dyn backend::Ticket>>> {
        Ticket::enter(&self, request, settings).map(Entry::boxed)
    }

    fn is(&self, held: &dyn Any) -> Result<bool> {
        let Some(held) = held.downcast_ref::<Self>() else { return Ok(false) };
        Ok(self.prefix == held.prefix
            && (Rc::ptr_eq(&self.server, &held.server) || self.database()? == held.database()?))
    }

    fn rank(&self, claim: &Claim) -> Result<Vec<RankField>> {
        let (identity, database) = self.database()?;
        Ok(vec![
            RankField::Number(self.keys_of(claim)?.slot.into()),
            RankField::Bytes(identity.into()),
            RankField::Number(database.into()),
            RankField::Bytes(self.prefix.to_vec()),
        ])
    }

    fn is_stricter_than(&self, other: &dyn Any) -> bool {
        let terms = |it: &Self| (it.max_hold.unwrap_or(Duration::MAX), it.ttl, !it.is_fair);
        other.downcast_ref::<Self>().is_some_and(|other| terms(self) < terms(other))
    }

    fn inspect(&self, claims: &[Claim]) -> Option<Obstacle> {
        let deadline = Deadline::after(INSPECT_TIMEOUT);
        let keys = self.keys(claims, deadline).ok()?;
        let arguments = Arguments::default().with("claims", (claims, &keys));
        let mut call = ScriptCall::new(&script::INSPECT, keys, Token::default(), arguments);
        reply::parse_obstacle(self.server.client().run(&mut call, deadline).ok()?.value).ok()
    }

    fn parties(&self, wanted: Option<&Claim>) -> Result<Vec<Party>> {
        wanted.map_or_else(|| self.survey_all(), |claim| self.survey(claim))
    }

    fn leased(&self, ttl: Duration, owner: Rc<[u8]>) -> Option<Rc<dyn Leases>> {
        Some(Rc::new(Self { ttl, lease_owner: Some(owner), max_hold: None, ..self.clone() }))
    }

    fn is_lease(&self) -> bool {
        self.lease_owner.is_some()
    }
}
