//! One request: its [`Wait`], and then its [`Hold`].

use std::time::Duration;

use contract::backend::{self, Entry, Request};
use contract::error::{Result, fail};
use redis_client::watchdog::{self, Watched};

use crate::Keyspace;
use crate::hold::Hold;
use crate::wait::Wait;

pub struct Ticket(pub Wait);

impl Ticket {
    pub fn enter(keyspace: &Keyspace, request: &Request) -> Result<Entry<Self>> {
        let client = keyspace.server.client();
        let keys = keyspace.keys(request.claims, client.io_deadline())?;
        // Anew, since finding the servers may have meant waiting for them.
        let deadline = client.io_deadline();
        let hold = Hold::new(client, keys, request.claims, keyspace.ttl);
        if keyspace.lease_owner.is_none() {
            watchdog::start(&*hold)?;
        }
        let mut wait = Wait::new(keyspace, hold, request);
        let entry = wait.beat(deadline);
        if !matches!(entry, Ok(Entry::Queued(()))) {
            wait.stop_listening();
        }
        if entry.is_err() && wait.is_in_doubt {
            wait.hold.release_unseen();
        }
        Ok(entry?.map(|()| Self(wait)))
    }
}

impl backend::Ticket for Ticket {
    fn wait(&mut self, limit: Duration) -> Result<bool> {
        Ok(self.0.advance(limit))
    }

    fn last_look(&mut self) -> Result<bool> {
        self.0.last_look()
    }

    fn check(&mut self, ask: bool) -> Result<()> {
        self.0.hold.check(ask)
    }

    fn time_left(&self) -> Duration {
        self.0.hold.time_left()
    }

    fn fence(&mut self) -> Result<u64> {
        self.0.fence.ok_or_else(|| fail!(Unsupported, "A waiter has no fence."))
    }

    fn leave(&mut self) -> Result<()> {
        self.0.stop_listening();
        self.0.hold.end(self.0.is_in_doubt)
    }
}
