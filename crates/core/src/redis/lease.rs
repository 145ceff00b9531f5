//! Locks with a fixed TTL that belong to a token, not to a process.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use super::Keyspace;
use super::script::{self, Call, Command, Token};
use crate::acquire::{Caller, acquire, try_acquire};
use crate::backend::Place;
use crate::claim::Mode;
use crate::error::{Result, fail};
use crate::lock::Lock;
use crate::os;

pub struct Lease {
    lock: Lock,
    keyspace: Keyspace,
    owner: Rc<[u8]>,
}

impl Lease {
    /// A lease on the name of `lock`. `Duration::MAX` never expires; no `owner` is a random one.
    pub fn new(lock: &Lock, ttl: Duration, owner: Option<&[u8]>) -> Result<Self> {
        let mut lock = lock.clone();
        let label = lock.label();
        let part = Rc::make_mut(&mut lock.parts[0]);
        let is_plain = part.claims.iter().all(|claim| claim.mode == Mode::EXCLUSIVE && !claim.wide);
        let (Place::Redis(keyspace), true) = (&mut part.place, is_plain) else {
            return Err(fail!(
                Unsupported,
                "A lease on {label} cannot be shared, wide or one of several permits."
            ));
        };
        let random = || format!("{:016x}{:016x}", os::random(), os::random()).into_bytes().into();
        let owner: Rc<[u8]> = owner.map_or_else(random, Rc::from);
        (keyspace.ttl, keyspace.lease_owner) = (ttl, Some(Rc::clone(&owner)));
        Ok(Self { keyspace: keyspace.clone(), lock, owner })
    }

    pub fn owner(&self) -> &[u8] {
        &self.owner
    }

    pub fn acquire(&self, timeout: Option<Duration>, caller: &impl Caller) -> Result<()> {
        acquire(&self.lock, timeout, caller).map(|guard| guard.detach())
    }

    pub fn try_acquire(&self, caller: &impl Caller) -> Result<bool> {
        Ok(try_acquire(&self.lock, caller)?.map(|guard| guard.detach()).is_some())
    }

    /// Starts the TTL anew, if the owner has the lease.
    pub fn refresh(&self) -> Result<bool> {
        self.run("refresh", Command::RefreshKey, &self.owner)
    }

    /// Returns whether the owner had the lease.
    pub fn release(&self) -> Result<bool> {
        self.run("release", Command::ReleaseKey, &self.owner)
    }

    /// Frees the name, whoever holds it. Returns whether anybody did.
    pub fn force_release(&self) -> Result<bool> {
        self.run("release", Command::ForceRelease, b"")
    }

    fn run(&self, verb: &str, command: Command, owner: &[u8]) -> Result<bool> {
        let run = || {
            let claims = &self.lock.parts[0].claims;
            let deadline = self.keyspace.server.client().allowance();
            let keys = Arc::new(self.keyspace.keys(claims, deadline)?);
            let arguments =
                (claims[0].name.as_slice(), owner, script::milliseconds(self.keyspace.ttl));
            let mut client = self.keyspace.server.client();
            client.notice_hang_up(keys.slot);
            let unanswered = client.unanswered;
            let reply = client.run(
                keys.slot,
                Call::new(command, &keys, Token::default()).with(arguments),
                deadline,
            )?;
            // After a lost reply, the first try may be what removed the key.
            Ok(reply == Value::Int(1)
                || (command == Command::ReleaseKey && client.unanswered != unanswered))
        };
        run().map_err(|error: crate::Error| {
            error.after(&format!("Cannot {verb} {}", self.lock.label()))
        })
    }
}
