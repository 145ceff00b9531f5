//! What `baton doctor` says of a server: the verdict that a lock gets, and the facts behind it.

use std::time::Duration;

use redis::cmd;

use super::{Eviction, Node};
use crate::connection::Timeouts;
use crate::failure::{Cause, Outcome, read};
use crate::script_call::Effect;
use crate::url::Acknowledgement;

/// The two steps by which a release reaches a waiter.
const NOTIFY: &str = "redis.pcall('PUBLISH', ARGV[1], 'test')
    return redis.pcall('PUBSUB', 'NUMSUB', ARGV[1])[2] ~= 0 and 1 or 0";
const DELIVERY: Duration = Duration::from_millis(200);

/// What locks know about one primary.
pub struct Primary {
    pub address: String,
    /// Why it grants no locks.
    pub refusal: Option<String>,
    pub eviction: Eviction,
    /// Whether keys there have no TTL, so that they are not evicted.
    pub pins_keys: bool,
    pub notifies: bool,
    /// How many replicas must acknowledge each grant.
    pub replicas: u32,
}

impl Node {
    pub fn describe(&self, key: &[u8], timeouts: Timeouts) -> Outcome<Primary> {
        let refusal = match self.prepare(Effect::Creates, key, timeouts) {
            Err(failure) if failure.cause != Cause::Refused => return Err(failure),
            outcome => outcome.err().map(|failure| failure.at(&self.address).message()),
        };
        let notify = cmd("EVAL").arg((NOTIFY, 1, key, &self.channel)).take();
        let is_subscribed = self.facts().is_subscribed;
        let notifies = is_subscribed
            && read(self.connection.ask(notify, timeouts)?).unwrap_or(false)
            && !self.connection.listen(DELIVERY).is_empty();
        let facts = self.facts();
        Ok(Primary {
            address: self.address.to_string(),
            refusal,
            eviction: facts.eviction.clone(),
            pins_keys: facts.pins_keys(&self.endpoint),
            notifies,
            replicas: match self.endpoint.replicas {
                Acknowledgement::Optional => 0,
                _ => facts.replicas_required(&self.endpoint),
            },
        })
    }
}
