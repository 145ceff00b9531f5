//! Locks with a fixed TTL that belong to a token, not to a process.

use std::sync::Arc;

use contract::backend::Leases;
use contract::claim::Claim;
use contract::error::Result;
use redis::Value;

use super::client::unavailable;
use super::keys::Keys;
use super::script::{self, Call, Command, Token};
use super::{Keyspace, reply};

impl Leases for Keyspace {
    fn refresh(&self, claim: &Claim) -> Result<bool> {
        let call = call_on(claim, Command::RefreshKey, self.keys_of(claim)?);
        let mut call = call.with((self.owner(), script::milliseconds(self.ttl)));
        Ok(self.run(&mut call)? == Value::Int(1))
    }

    fn release(&self, claim: &Claim) -> Result<bool> {
        let mut call = call_on(claim, Command::ReleaseKey, self.keys_of(claim)?).with(self.owner());
        // After a lost reply, an earlier copy may be what removed the key.
        Ok(self.run(&mut call)? == Value::Int(1) || call.was_lost)
    }

    /// It first finds the holders and then names them, so that a copy of the call that comes late
    /// cannot hit the next one.
    fn force_release(&self, claim: &Claim) -> Result<bool> {
        let mut keys = self.keys_of(claim)?;
        let found = self.run(&mut call_on(claim, Command::FindHolders, keys.clone()))?;
        let found = reply::parse_holders(found).map_err(|failure| unavailable(&failure))?;
        let Some((value, last_fence, other_keys)) = found else { return Ok(false) };
        keys.locks.extend(other_keys);
        self.run(&mut call_on(claim, Command::ForceRelease, keys).with((value, last_fence)))?;
        Ok(true)
    }
}

fn call_on(claim: &Claim, command: Command, keys: Keys) -> Call {
    Call::new(command, &Arc::new(keys), Token::fresh()).with(claim.name.as_slice())
}

impl Keyspace {
    fn owner(&self) -> &[u8] {
        self.lease_owner.as_deref().unwrap_or_default()
    }

    fn run(&self, call: &mut Call) -> Result<Value> {
        let client = self.server.client();
        // A connection that the server has closed would otherwise pass for a lost reply.
        client.node(call.keys.slot).inspect(|node| node.connection.catch_up());
        Ok(client.run(call, client.io_deadline())?.value)
    }
}
