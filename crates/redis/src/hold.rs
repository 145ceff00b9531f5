//! A request as its thread and the watchdog share it: renewing it, and releasing it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use contract::claim::Claim;
use contract::error::{Kind, Result};
use contract::time::Deadline;
use host::Id;
use redis::Value;
use redis_client::watchdog::{self, Watched};
use redis_client::{Client, Keys, RECONNECTION, Reply, ScriptCall, Token};

use crate::arguments::Arguments;
use crate::grant::Grant;
use crate::{ending, reply, script};

/// Those of a cohort, at a time on the server's clock, in milliseconds.
#[derive(Default)]
pub struct Members {
    pub ids: Vec<Id>,
    pub at: u64,
}

pub struct Hold {
    pub client: Arc<Client>,
    pub keys: Keys,
    pub claims: Vec<Claim>,
    pub token: Token,
    pub ttl: Duration,
    max_hold: Option<Duration>,
    /// Stands for the server that was first asked.
    server: u64,
    /// `None` while it waits, and for a lease.
    grant: Mutex<Option<Grant>>,
}

impl Hold {
    pub fn new(
        client: Arc<Client>,
        keys: Keys,
        claims: &[Claim],
        token: Token,
        ttl: Duration,
        max_hold: Option<Duration>,
    ) -> Arc<Self> {
        let (server, claims) = (client.server_id(keys.slot), claims.to_vec());
        // So that the server ends the hold about in time, also if the process is paused from the start.
        let ttl = max_hold.map_or(ttl, |limit| limit.min(ttl));
        Arc::new(Self { client, keys, claims, token, ttl, max_hold, server, grant: None.into() })
    }

    fn grant(&self) -> MutexGuard<'_, Option<Grant>> {
        os::lock(&self.grant)
    }

    pub fn begin(self: &Arc<Self>, grant: Grant) {
        let grant = grant.limited_to(self.max_hold);
        let (due, period) = (grant.next_renewal(), grant.period());
        *self.grant() = Some(grant);
        watchdog::renew(self.clone(), due, period);
    }

    /// Fails if the hold is lost. With `ask`, finds out afresh.
    pub fn check(&self, ask: bool) -> Result<()> {
        self.grant().as_ref().map_or(Ok(()), Grant::check_loss)?;
        if ask {
            self.renew();
        }
        self.grant().as_mut().map_or(Ok(()), Grant::check)
    }

    fn has_run_out(&self) -> bool {
        self.grant().as_ref().is_some_and(Grant::has_run_out)
    }

    /// If Redis cannot be reached, the hold lasts for its TTL. Once that has run out, it is worth
    /// waiting for Sentinels to settle whether the primary still is one.
    fn renew(&self) {
        let settled = Deadline::after(RECONNECTION);
        loop {
            match self.client.run(&mut self.renewal(), self.client.io_deadline()) {
                Ok(reply) => {
                    self.renewed(Some(&reply));
                    return;
                }
                Err(error)
                    if error.kind() == Kind::Stalled
                        && self.has_run_out()
                        && !settled.has_passed() => {}
                Err(_) => return,
            }
        }
    }

    /// Ends the hold or the wait. Fails if the hold had ended already. Fills in the `members` that
    /// are left of its group's cohort.
    pub fn end(self: &Arc<Self>, call: ScriptCall, members: &mut Members) -> Result<()> {
        // A release cannot be repeated until its answer counts, but a renewal can.
        if self.has_run_out() && !self.client.has_hung(self.keys.slot) {
            self.renew();
        }
        watchdog::forget(&**self);
        // A renewal may be on its way, and find the hold gone because of the release. So from here
        // on the watchdog's findings do not count.
        let Some(grant) = self.grant().clone() else {
            self.release(call, members);
            return Ok(());
        };
        grant.end_with(|| self.release(call, members))
    }

    /// Returns the reply, and whether an earlier copy of the call went unanswered.
    fn release(
        self: &Arc<Self>,
        mut call: ScriptCall,
        members: &mut Members,
    ) -> (Option<Reply>, bool) {
        let client = &self.client;
        let is_worth_asking = !client.has_hung(self.keys.slot);
        let mut reply =
            is_worth_asking.then(|| client.run(&mut call, client.io_deadline()).ok()).flatten();
        if let Some(reply) = &mut reply
            && let Value::BulkString(ids) = &reply.value
        {
            let (ids, was_there) = ids.strip_prefix(b"-").map_or((&ids[..], 1), |ids| (ids, 0));
            (*members, reply.value) = (
                Members { ids: reply::parse_ids(ids).unwrap_or_default(), at: reply.time },
                Value::Int(was_there),
            );
        }
        if reply.as_ref().is_none_or(|reply| reply.doubt.is_some()) {
            self.release_unseen();
        }
        (reply, call.was_lost)
    }

    /// Releases without waiting: behind the call that is in doubt, as the process may be about
    /// to end, and again through the watchdog.
    pub fn release_unseen(self: &Arc<Self>) {
        self.client.node(self.keys.slot).inspect(|node| node.post(self.late_release()));
        watchdog::release_later(self.clone());
    }

    pub fn release_call(&self, is_in_doubt: bool, was_brief: bool) -> ScriptCall {
        let fields = Arguments::default().with("claims", (&*self.claims, &self.keys));
        let arguments =
            Arguments::plain(&self.claims).with("was_brief", was_brief).and_fields(&fields);
        let mut call = ScriptCall::new(&script::RELEASE, self.keys.clone(), self.token, arguments);
        call.is_in_doubt = is_in_doubt;
        call
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        ending::unlist(self.token);
    }
}

impl Watched for Hold {
    fn id(&self) -> (u64, Token) {
        (self.server, self.token)
    }

    fn place(&self) -> (&Client, u16) {
        (&self.client, self.keys.slot)
    }

    fn ttl(&self) -> Duration {
        self.ttl
    }

    fn time_left(&self) -> Duration {
        self.grant().as_ref().map_or(Duration::ZERO, Grant::time_left)
    }

    fn renewal(&self) -> ScriptCall {
        let ttl = self.grant().as_ref().and_then(Grant::time_to_limit);
        ScriptCall::new(
            &script::RENEW,
            self.keys.clone(),
            self.token,
            Arguments::default().with("ttl", ttl),
        )
    }

    fn renewed(&self, reply: Option<&Reply>) -> Option<Instant> {
        let mut grant = self.grant();
        let grant = grant.as_mut()?;
        reply.is_none_or(|reply| grant.renewed(reply)).then(|| grant.next_renewal())
    }

    fn late_release(&self) -> ScriptCall {
        self.release_call(true, false)
    }
}
