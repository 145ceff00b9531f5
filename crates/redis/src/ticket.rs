//! One request: its [`Wait`], and then its [`Hold`].

use std::time::Duration;

use contract::backend::{self, Entry, Request};
use contract::error::{Result, fail};
use contract::settings::Settings;
use host::{Slot, Subject};
use redis_client::Token;
use redis_client::watchdog::{self, Watched};

use crate::arguments::is_plain;
use crate::hold::{Hold, Members};
use crate::wait::Wait;
use crate::{Keyspace, cohort, dead, ending, token};

pub struct Ticket(pub Wait);

impl Ticket {
    pub fn enter(
        keyspace: &Keyspace,
        request: &Request,
        settings: &Settings,
    ) -> Result<Entry<Self>> {
        let client = keyspace.server.client();
        let keys = keyspace.keys(request.claims, client.io_deadline())?;
        let reaper = keyspace.server.reap(settings);
        // Anew, since finding the servers may have meant waiting for them.
        let deadline = client.io_deadline();
        let subject = match request.claims {
            [claim] if request.queue && is_plain(claim) => {
                Some(Subject { hash: claim.hash, is_fair: keyspace.is_fair })
            }
            _ => None,
        };
        let slot = (reaper.as_ref().filter(|_| keyspace.lease_owner.is_none()))
            .and_then(|it| it.host.slot(it.server, &dead::place_of(&keys), subject));
        let token = slot.as_ref().map_or_else(token::fresh, |slot| Token(slot.group, slot.id));
        let hold = Hold::new(client, keys, request.claims, token, keyspace.ttl, keyspace.max_hold);
        if keyspace.lease_owner.is_none() {
            watchdog::start(&*hold)?;
            ending::list(&hold);
        }
        let mut wait = Wait::new(keyspace, hold, slot, reaper, request);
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
        self.0
            .entered
            .map(|(fence, _)| fence)
            .ok_or_else(|| fail!(Unsupported, "A waiter has no fence."))
    }

    fn leave(&mut self) -> Result<()> {
        let Wait { hold, slot, reaper, entered, is_in_doubt, .. } = &mut self.0;
        let (slot, mut members) = (slot.take(), Members::default());
        // The next member enters at once, unless the hold is known to be lost.
        if let Some(slot) = &slot {
            if entered.is_some() && hold.time_left().is_zero() {
                slot.interrupt_group();
            }
            slot.finish();
        }
        let held = entered.map(|(_, since)| since.elapsed());
        let was_brief = held.is_some_and(|held| held < cohort::BRIEF);
        let outcome = hold.end(hold.release_call(*is_in_doubt, was_brief), &mut members);
        if let (Some(slot), Some(reaper)) = (slot.filter(Slot::is_in_group), reaper) {
            // Whatever ended this hold may have ended theirs.
            outcome.is_err().then(|| slot.interrupt_group());
            if held >= Some(cohort::SILENCE) {
                cohort::drop_silent(&slot, &members, hold);
            }
            cohort::drop_dead(&slot, &members.ids, hold, reaper);
        }
        self.0.stop_listening();
        outcome
    }
}
