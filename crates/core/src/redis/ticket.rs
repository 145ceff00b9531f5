//! One request's wait and hold.
//!
//! A waiter repeats its `acquire` call as a heartbeat, and listens in between. A release hands
//! it the lock for the rest of its life in the queue; the watchdog then renews it to its TTL.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;

use super::script::{self, Answer, Call, Command, Notice, WAITER_LIFE};
use super::server::Server;
use super::tenure::{KEY_GONE, Tenure};
use super::{Keyspace, watchdog};
use crate::backend::{self, Entry, Nesting, Request, queue_full};

use crate::error::{Error, Result, fail};
use crate::os;
use crate::time::Deadline;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// How often the first in line asks when its blocker may go unannounced; the second, half as often.
const LOOK: Duration = Duration::from_millis(20);
/// As `LOOK`, for a waiter that cannot be notified at all.
const POLL: Duration = Duration::from_millis(4);
/// A hand-off is renewed this soon. Most holds are over by then.
const CONFIRM_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Ticket {
    pub(super) server: Rc<Server>,
    pub(super) tenure: Arc<Tenure>,
    /// A lease's owner. A lease is not renewed, so its hand-off is confirmed before it counts.
    value: Option<Vec<u8>>,
    fence: Option<u64>,
    /// The client's count of unanswered calls before this request.
    unanswered: u64,
    /// The identity of the server that granted it.
    granted_by: Option<String>,
    waiting: Waiting,
}

struct Waiting {
    owner: u64,
    nesting: Nesting,
    queue: bool,
    site: (Vec<u8>, u32),
    arrival: Option<u64>,
    lease_key: Option<Vec<u8>>,
    /// The number of the latest heartbeat, when it was sent, and on which channel.
    beat: u64,
    sent: Instant,
    channel: String,
    next_beat: Deadline,
    outage: Option<Error>,
}

pub(super) enum Progress {
    Granted,
    Queued,
    Busy,
}

impl Ticket {
    pub(super) fn enter(keyspace: &Keyspace, request: &Request) -> Result<Entry<Self>> {
        let deadline = keyspace.server.client().allowance();
        let keys = keyspace.keys(request.claims, deadline)?;
        if keyspace.lease_owner.is_none() {
            watchdog::start()?;
        }
        let Request { claims, owner, nesting, queue, site } = *request;
        let unanswered = keyspace.server.client().unanswered;
        let mut ticket = Self {
            server: Rc::clone(&keyspace.server),
            tenure: Arc::new(Tenure::new(
                &keyspace.server.client().endpoint,
                keys,
                claims,
                keyspace.ttl,
            )),
            value: keyspace.lease_owner.as_deref().map(Vec::from),
            fence: None,
            unanswered,
            granted_by: None,
            waiting: Waiting {
                owner,
                nesting,
                queue,
                site: (site.file.into(), site.line),
                arrival: None,
                lease_key: None,
                beat: 0,
                sent: Instant::now(),
                channel: String::new(),
                next_beat: deadline,
                outage: None,
            },
        };

        let progress = ticket.beat(deadline);
        if !matches!(progress, Ok(Progress::Queued)) {
            ticket.server.client().inbox.remove(&ticket.tenure.token);
        }
        if progress.is_err() && (ticket.is_in_doubt() || ticket.waiting.beat > 1) {
            watchdog::release_later(&ticket.tenure);
        }
        Ok(match progress? {
            Progress::Granted => Entry::Granted(ticket),
            Progress::Queued => Entry::Queued(ticket),
            Progress::Busy => Entry::Busy,
        })
    }

    fn is_in_doubt(&self) -> bool {
        self.server.client().unanswered != self.unanswered
    }

    fn current_server(&self) -> Option<String> {
        self.server.client().node(self.tenure.keys.slot).map(|node| node.identity.clone())
    }

    fn acquire_call(&self) -> Call {
        let Self { tenure, waiting, .. } = self;
        let arrival = waiting.arrival.map(|arrival| arrival.to_string()).unwrap_or_default();
        let nesting = match waiting.nesting {
            Nesting::None => "",
            Nesting::Owner => "owner",
            Nesting::Thread => "thread",
        };
        let mut call = (tenure.call(Command::Acquire))
            .with((waiting.beat, script::milliseconds(tenure.ttl), waiting.queue, arrival, nesting))
            .with((
                tenure.token.owner(waiting.owner).text(),
                self.value.as_deref().unwrap_or_default(),
            ))
            .with((os::host_name(), std::process::id(), &waiting.site))
            .with(script::claim_arguments(&tenure.claims));
        call.is_in_doubt = self.is_in_doubt();
        call.extra_key.clone_from(&waiting.lease_key);
        call
    }

    /// Asks for the lock, or for the place in its queue.
    pub(super) fn beat(&mut self, deadline: Deadline) -> Result<Progress> {
        loop {
            (self.waiting.beat, self.waiting.sent) = (self.waiting.beat + 1, Instant::now());
            let (call, slot) = (self.acquire_call(), self.tenure.keys.slot);
            let mut client = self.server.client();
            client.inbox.insert(self.tenure.token, None);
            let answer = Answer::parse(client.run(slot, call, deadline)?)
                .map_err(|failure| client.unavailable(&failure))?;
            let waiting = &mut self.waiting;
            waiting.channel =
                client.node(slot).map(|node| node.channel.clone()).unwrap_or_default();
            drop(client);
            let is_unchecked = |key: &Option<Vec<u8>>| {
                *key != waiting.lease_key
                    && key.as_ref().is_some_and(|key| !self.tenure.keys.locks.contains(key))
            };
            match answer {
                Answer::Granted { fence } => {
                    if self.begin(fence, self.tenure.ttl, self.tenure.ttl / 3) {
                        return Ok(Progress::Granted);
                    }
                    if deadline.has_passed() {
                        return Err(fail!(
                            Unavailable,
                            "Redis answers too slowly for a $ttl this short"
                        ));
                    }
                }
                Answer::Queued { arrival, place, quiet_for, lease_key } => {
                    let pause = match (waiting.channel.is_empty(), quiet_for.is_zero()) {
                        (true, _) => POLL.saturating_mul(place + 1),
                        (false, true) => LOOK.saturating_mul(place + 1),
                        (false, false) => {
                            quiet_for.min(self.tenure.ttl / 2) + Duration::from_millis(1)
                        }
                    };
                    (waiting.arrival, waiting.lease_key) = (Some(arrival), lease_key);
                    waiting.next_beat = Deadline::after(pause.min(HEARTBEAT));
                    return Ok(Progress::Queued);
                }
                Answer::Busy { lease_key } if waiting.beat == 1 && is_unchecked(&lease_key) => {
                    waiting.lease_key = lease_key
                }
                Answer::Busy { .. } => return Ok(Progress::Busy),
                Answer::Full(at) => {
                    return Err(queue_full(&self.tenure.claims[at % self.tenure.claims.len()]));
                }
            }
        }
    }

    /// Starts the hold, unless so much of its `lease` went by on the way that it must be checked.
    fn begin(&mut self, fence: u64, lease: Duration, renew_after: Duration) -> bool {
        let age = self.waiting.sent.elapsed();
        if age > lease / 2 {
            return false;
        }
        (self.fence, self.granted_by) = (Some(fence), self.current_server());
        self.server.client().inbox.remove(&self.tenure.token);
        if self.value.is_none() {
            self.tenure.begin(self.waiting.sent, lease);
            watchdog::renew_from(Instant::now() + renew_after.min((lease - age) / 3), &self.tenure);
        }
        true
    }

    /// Listens for up to `limit`. Returns the news, and whether a heartbeat is called for anyway.
    fn listen(&self, limit: Duration) -> (Option<Notice>, bool) {
        let (Tenure { token, keys, .. }, waiting) = (&*self.tenure, &self.waiting);
        let mut client = self.server.client();
        if client.inbox.get(token) == Some(&None) {
            client.listen(keys.slot, limit.min(waiting.next_beat.left()));
        }
        let notice = client
            .inbox
            .insert(*token, None)
            .flatten()
            .filter(|notice| notice.beat == waiting.beat);
        let node = client.node(keys.slot).filter(|node| node.channel == waiting.channel);
        let is_enough = self.value.is_none() && node.is_some_and(|node| node.replicas == 0);
        let is_due = notice.is_some()
            || (node.is_none() && waiting.outage.is_none())
            || waiting.next_beat.has_passed();
        (notice.filter(|_| is_enough), is_due)
    }
}

impl backend::Ticket for Ticket {
    /// A waiter rides out an outage, such as a failover, and then takes its old place.
    fn wait(&mut self, limit: Duration) -> Result<bool> {
        let (notice, is_due) = self.listen(limit);
        if let Some(Notice { fence: Some(fence), .. }) = notice
            && self.begin(fence, self.tenure.ttl.min(WAITER_LIFE), CONFIRM_AFTER)
        {
            return Ok(true);
        }
        if is_due {
            let deadline = self.server.client().allowance();
            self.waiting.outage = self.beat(deadline).err();
            if self.waiting.outage.is_some() {
                self.waiting.next_beat = Deadline::after(HEARTBEAT / 5);
            }
        }
        Ok(self.fence.is_some())
    }

    fn last_look(&mut self) -> Result<bool> {
        if self.waiting.outage.is_none() {
            self.wait(Duration::ZERO)?;
        }
        self.waiting.outage.clone().map_or(Ok(self.fence.is_some()), Err)
    }

    fn check(&mut self, ask: bool) -> Result<()> {
        self.tenure.check()?;
        if ask {
            let (mut client, sent) = (self.server.client(), Instant::now());
            let deadline = client.allowance();
            // If Redis cannot be reached, the lease still stands.
            if let Ok(reply) =
                client.run(self.tenure.keys.slot, self.tenure.call(Command::Renew), deadline)
            {
                return self.tenure.renewed(sent, &reply);
            }
        }
        self.tenure.check()
    }

    fn time_left(&self) -> Duration {
        self.tenure.time_left()
    }

    fn fence(&mut self) -> Result<u64> {
        self.fence.ok_or_else(|| fail!(Unsupported, "A waiter has no fence."))
    }

    fn leave(&mut self) -> Result<()> {
        let (tenure, slot) = (&self.tenure, self.tenure.keys.slot);
        let covered = self.fence.map(|_| tenure.check());
        watchdog::forget(tenure.token);
        let mut call = tenure.call(Command::Release);
        call.is_in_doubt = self.is_in_doubt();
        let mut client = self.server.client();
        client.inbox.remove(&tenure.token);

        client.notice_hang_up(slot);
        let (unanswered, deadline) = (client.unanswered, client.allowance());
        let reply = if client.is_down(slot) { None } else { client.run(slot, call, deadline).ok() };
        if reply.is_none() || !client.replicate(slot, deadline) {
            watchdog::release_later(tenure);
        }
        let was_resent = client.unanswered != unanswered;
        drop(client);
        // The key may also have gone after the code ended: by the first try, or by its TTL.
        let was_gone = reply == Some(Value::Int(0))
            && !(was_resent && self.granted_by == self.current_server())
            && tenure.check().is_ok();
        match covered {
            Some(Ok(())) if was_gone => Err(fail!(Lost, "{KEY_GONE}")),
            covered => covered.unwrap_or(Ok(())),
        }
    }
}
