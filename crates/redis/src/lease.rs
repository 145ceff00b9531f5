//! Locks with a fixed TTL that belong to a token, not to a process.

use contract::backend::Leases;
use contract::claim::Claim;
use contract::error::Result;
use redis::Value;
use redis_client::{Keys, Operation, ScriptCall};

use crate::arguments::Arguments;
use crate::{Keyspace, reply, script, token};

impl Leases for Keyspace {
    fn refresh(&self, claim: &Claim) -> Result<bool> {
        self.ask(&script::REFRESH_KEY, claim)
    }

    fn convert(&self, claim: &Claim) -> Result<bool> {
        self.ask(&script::CONVERT_KEY, claim)
    }

    fn is_held(&self, claim: &Claim) -> Result<bool> {
        self.ask(&script::HAS_KEY, claim)
    }

    fn release(&self, claim: &Claim) -> Result<bool> {
        let arguments = Arguments::plain(std::slice::from_ref(claim))
            .with("name", claim.name.as_slice())
            .with("owner", self.lease_owner.as_deref());
        let (result, was_lost) = self.run(&script::RELEASE_KEY, self.keys_of(claim)?, arguments)?;
        // After a lost reply, an earlier copy may be what removed the key.
        Ok(result == Value::Int(1) || was_lost)
    }

    /// It first finds the holders and then names them, so that a copy of the call that comes late
    /// cannot hit the next one.
    fn force_release(&self, claim: &Claim) -> Result<bool> {
        let mut keys = self.keys_of(claim)?;
        let (found, _) = self.run(&script::FIND_HOLDERS, keys.clone(), named(claim))?;
        let Some((value, last_fence, other_keys)) = reply::parse_holders(found)? else {
            return Ok(false);
        };
        keys.names = [&keys.names, &*other_keys].concat().into();
        let arguments = named(claim).with("value", &*value).with("last_fence", last_fence);
        self.run(&script::FORCE_RELEASE, keys, arguments).map(|_| true)
    }
}

fn named(claim: &Claim) -> Arguments {
    Arguments::default().with("name", claim.name.as_slice())
}

impl Keyspace {
    fn ask(&self, operation: &'static Operation, claim: &Claim) -> Result<bool> {
        let arguments = named(claim)
            .with("owner", self.lease_owner.as_deref())
            .with("ttl", self.ttl)
            .with("mode", u64::from(claim.mode.0));
        Ok(self.run(operation, self.keys_of(claim)?, arguments)?.0 == Value::Int(1))
    }

    /// Returns the result, and whether an earlier copy of the call went unanswered.
    fn run(
        &self,
        operation: &'static Operation,
        keys: Keys,
        arguments: Arguments,
    ) -> Result<(Value, bool)> {
        let client = self.server.client();
        // A connection that the server has closed would otherwise pass for a lost reply.
        client.node(keys.slot).inspect(|node| node.connection.catch_up());
        let mut call = ScriptCall::new(operation, keys, token::fresh(), arguments);
        Ok((client.run(&mut call, client.io_deadline())?.value, call.was_lost))
    }
}
