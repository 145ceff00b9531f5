//! How long a request is sure to hold its lock, as its process and the watchdog both see it.
//!
//! A lease is counted from the moment that its command was *sent*, so it ends here before it ends
//! on the server. A loss is final: no later reply takes it back.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redis::Value;

use super::keys::Keys;
use super::script::{Call, Command, Token};
use super::url::Endpoint;
use crate::claim::Claim;
use crate::error::{Result, fail};

pub(super) const KEY_GONE: &str = "its key was deleted, or Redis lost it";
const EXPIRED: &str = "its lease ran out before Redis could renew it";

pub(super) struct Tenure {
    pub endpoint: Arc<Endpoint>,
    pub keys: Arc<Keys>,
    pub claims: Vec<Claim>,
    pub token: Token,
    pub ttl: Duration,
    /// The end of the lease, or why it is lost.
    standing: Mutex<std::result::Result<Instant, &'static str>>,
}

/// Allows for a server's clock that runs a little fast, and counts whole milliseconds.
fn surely_before(sent: Instant, lease: Duration) -> Instant {
    sent + (lease - lease / 100).saturating_sub(Duration::from_millis(1))
}

impl Tenure {
    pub fn new(endpoint: &Arc<Endpoint>, keys: Keys, claims: &[Claim], ttl: Duration) -> Self {
        let (endpoint, keys, claims) = (Arc::clone(endpoint), Arc::new(keys), claims.to_vec());
        Self {
            endpoint,
            keys,
            claims,
            token: Token::fresh(),
            ttl,
            standing: Mutex::new(Err(EXPIRED)),
        }
    }

    pub fn call(&self, command: Command) -> Call {
        let mut call = Call::new(command, &self.keys, self.token);
        call.is_in_doubt = command == Command::LateRelease;
        match command {
            Command::Release | Command::LateRelease => {
                self.claims.iter().fold(call, |call, claim| call.with(&*claim.name))
            }
            _ => call,
        }
    }

    fn standing(&self) -> MutexGuard<'_, std::result::Result<Instant, &'static str>> {
        let mut standing = self.standing.lock().unwrap_or_else(PoisonError::into_inner);
        if standing.is_ok_and(|end| end <= Instant::now()) {
            *standing = Err(EXPIRED);
        }
        standing
    }

    /// Starts the hold, with a `lease` from a command `sent` then.
    pub fn begin(&self, sent: Instant, lease: Duration) {
        *self.standing() = Ok(surely_before(sent, lease));
    }

    /// Takes in the `reply` to a renewal.
    pub fn renewed(&self, sent: Instant, reply: &Value) -> Result<()> {
        let mut standing = self.standing();
        *standing = standing.and_then(|end| match reply {
            Value::Int(1) => Ok(end.max(surely_before(sent, self.ttl))),
            _ => Err(KEY_GONE),
        });
        drop(standing);
        self.check()
    }

    pub fn time_left(&self) -> Duration {
        self.standing().map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now()))
    }

    pub fn check(&self) -> Result<()> {
        self.standing().map(drop).map_err(|reason| fail!(Lost, "{reason}"))
    }
}
