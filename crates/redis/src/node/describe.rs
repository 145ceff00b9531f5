//! What `baton doctor` says of a server: the verdict that a lock gets, and the facts behind it.

use std::sync::Arc;
use std::time::Duration;

use redis::cmd;

use super::Node;
use crate::connection::Timeouts;
use crate::failure::{Cause, Outcome, read};
use crate::keys::Keys;
use crate::script::{Call, Command, Token};
use crate::survey::Primary;
use crate::url::Acknowledgement;

/// The two steps by which a release reaches a waiter.
const NOTIFY: &str = "redis.pcall('PUBLISH', ARGV[1], 'test')
    return redis.pcall('PUBSUB', 'NUMSUB', ARGV[1])[2] ~= 0 and 1 or 0";
const DELIVERY: Duration = Duration::from_millis(200);

impl Node {
    pub fn describe(&self, keys: &Arc<Keys>, timeouts: Timeouts) -> Outcome<Primary> {
        let refusal =
            match self.prepare(&Call::new(Command::Acquire, keys, Token::default()), timeouts) {
                Err(failure) if failure.cause != Cause::Refused => return Err(failure),
                outcome => outcome.err().map(|failure| failure.at(&self.address).message()),
            };
        let notify = cmd("EVAL").arg((NOTIFY, 1, &keys.index, &self.channel)).take();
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
