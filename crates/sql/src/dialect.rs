//! What differs between the servers: which of their locks make up a claim, and the statements.
//!
//! A request becomes a *plan*, a list of steps that all hosts order alike. One statement runs the
//! steps in turn, and answers with the number of those that succeeded.

use std::time::Duration;

use contract::claim::Claim;
use contract::error::{Error, Result, fail};

use crate::connection::{Engine, Failure, Row};
use crate::mysql::MySql;
use crate::postgres::Postgres;

/// One of the server's locks, in one mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub hash: u64,
    pub is_shared: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Take(Key),
    /// Succeeds once nobody holds the key, or its part of that number. It takes nothing.
    Drain(Key, u8),
    Drop(Key),
}

impl Step {
    pub fn key(self) -> Key {
        let (Self::Take(key) | Self::Drain(key, _) | Self::Drop(key)) = self;
        key
    }
}

/// What a server has said of itself.
#[derive(Debug, PartialEq)]
pub struct Facts {
    /// Tells it from other servers, under whatever address.
    pub server: String,
    pub database: String,
    /// A condition that is true on any server that these facts do not describe.
    pub mismatch: String,
    /// As `mismatch`, for a server that is no longer the primary.
    pub demoted: String,
    /// After this long it ends an idle session, and so its locks.
    pub idle_limit: Option<Duration>,
    /// It cannot wait for a fraction of a second without a hint.
    pub has_whole_timeouts: bool,
}

pub enum Cause {
    Deadlock,
    /// A time limit or an operator ended the statement.
    Interrupted,
    Other,
}

/// Runs a statement for a dialect.
pub type Ask<'a> = &'a dyn Fn(&str) -> Result<Vec<Row>>;

pub trait Dialect {
    /// Fails on a server, or through a proxy, that would grant a lock to two. `session` is the
    /// number from the login.
    fn describe(&self, ask: Ask, session: u64) -> Result<Facts>;

    /// The slower checks of the same kind.
    fn vet(&self, _ask: Ask) -> Result<()> {
        Ok(())
    }

    /// Keeps the server from ending this session for being idle.
    fn lift_idle_limit(&self) -> &'static str;

    /// `join` adds a key that the owner has already to the request, or returns `false`.
    fn plan(
        &self,
        claims: &[Claim],
        facts: &Facts,
        join: &mut dyn FnMut(Key) -> bool,
    ) -> Result<Vec<Step>>;

    /// What to hold while waiting long for `key`, so that those who share it and come later stay behind.
    fn turnstile(&self, _key: Key) -> Option<Key> {
        None
    }

    /// What to run in place of taking a `key` that the session has for another owner.
    fn join(&self, _key: Key) -> Option<Step> {
        None
    }

    /// Whether `step` can fail only because another session is running the same step.
    fn can_collide(&self, _step: Step) -> bool {
        false
    }

    /// The keys that `step` may have left behind if its statement failed.
    fn leftovers(&self, step: Step) -> Vec<Key>;

    /// Runs `steps`, with a wait for the first. The last row is how many succeeded, or -1 for a mismatch.
    fn attempt(&self, steps: &[Step], wait: Duration, facts: &Facts) -> String;

    /// A condition that releases `key`, and is true if it was held.
    fn release(&self, key: Key) -> String;

    /// A condition that is true if the session has all of `keys`.
    fn has(&self, keys: &[Key]) -> String;

    /// Describes a session that keeps one of `steps` from succeeding.
    fn blocker(&self, ask: Ask, steps: &[Step]) -> Result<Option<String>>;

    fn cause(&self, failure: &Failure) -> Cause;
}

impl Engine {
    pub(crate) fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::MySql => &MySql,
            Self::Postgres => &Postgres,
        }
    }
}

/// The only row of an answer.
pub fn row<const COLUMNS: usize>(mut rows: Vec<Row>) -> Result<[String; COLUMNS]> {
    let row = rows.pop().and_then(|row| row.try_into().ok());
    row.ok_or_else(unexpected)
}

pub fn unexpected() -> Error {
    fail!(Unavailable, "the database gave an unexpected answer")
}

pub fn refuse_proxy(remedy: &str) -> Error {
    fail!(
        Refused,
        "the connection goes through a pooler or a proxy, which may lend one session to several \
         clients. Connect to the server directly. If each client keeps its session, {remedy}"
    )
}

pub fn refuse_replica(what: &str) -> Error {
    fail!(
        Refused,
        "the database is {what}, whose locks no other server sees. Lock on the only primary, or \
         use a RedisMutex"
    )
}
