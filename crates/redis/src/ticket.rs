//! One request's wait and hold.
//!
//! A waiter repeats its `acquire` call as a heartbeat, and listens in between. A release hands it
//! the lock. It enters on that notice alone only if the notice promises the whole `ttl`, and no
//! replica has to acknowledge it. Otherwise it asks again, which does both.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use contract::backend::{self, Entry, Nesting, Request, queue_full};
use contract::error::{Error, Kind, Result, fail};
use contract::time::Deadline;

use super::client::unavailable;
use super::keys::Keys;
use super::node::{Node, Reply};
use super::reply::{Answer, Findings, Notice};
use super::script::{self, Call, Command, Token};
use super::server::Server;
use super::tenure::{self, Stamp, Tenure};
use super::{Keyspace, topology, watchdog};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// How often the first in line asks when its blocker may go unannounced; the second, half as often.
const LOOK: Duration = Duration::from_millis(20);
/// As `LOOK`, for a waiter that cannot be notified at all.
const POLL: Duration = Duration::from_millis(4);
/// How often a waiter has the script test whether notifications reach it, while that is in doubt.
const TEST_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Ticket {
    pub(super) server: Rc<Server>,
    pub(super) tenure: Arc<Tenure>,
    /// A lease's owner. A lease is not renewed, so its hand-off is confirmed before it counts.
    value: Option<Vec<u8>>,
    fence: Option<u64>,
    /// How much of a grant may go by on its way here. It grows on a link that is too slow for it.
    margin: Duration,
    /// A call may have been carried out unseen, or may still be on its way.
    is_in_doubt: bool,
    waiting: Waiting,
}

struct Waiting {
    owner: u64,
    nesting: Nesting,
    queue: bool,
    site: (Vec<u8>, u32),
    arrival: Option<u64>,
    lease_key: Option<Vec<u8>>,
    /// The serial number of the latest call.
    serial: u64,
    /// Where and when the latest heartbeat was answered.
    heartbeat: Option<(Arc<Node>, Stamp)>,
    next_beat: Deadline,
    next_test: Deadline,
    outage: Option<Error>,
}

pub(super) enum Progress {
    Granted,
    Queued,
    Busy,
}

impl Ticket {
    pub(super) fn enter(keyspace: &Keyspace, request: &Request) -> Result<Entry<Self>> {
        let client = keyspace.server.client();
        let keys = keyspace.keys(request.claims, client.io_deadline())?;
        // Anew, since finding the servers may have meant waiting for them.
        let deadline = client.io_deadline();
        if keyspace.lease_owner.is_none() {
            watchdog::start(client.server_id(keys.slot))?;
        }
        let Request { claims, owner, nesting, queue, site } = *request;
        let mut ticket = Self {
            server: Rc::clone(&keyspace.server),
            tenure: Arc::new(Tenure::new(client, keys, claims, keyspace.ttl)),
            value: keyspace.lease_owner.as_deref().map(Vec::from),
            fence: None,
            margin: tenure::usual_margin(keyspace.ttl),
            is_in_doubt: false,
            waiting: Waiting {
                owner,
                nesting,
                queue,
                site: (site.file.into(), site.line),
                arrival: None,
                lease_key: None,
                serial: 0,
                heartbeat: None,
                next_beat: deadline,
                next_test: Deadline::now(),
                outage: None,
            },
        };

        let progress = ticket.beat(deadline);
        if !matches!(progress, Ok(Progress::Queued)) {
            ticket.server.inbox.borrow_mut().remove(&ticket.tenure.token);
        }
        if progress.is_err() && ticket.is_in_doubt {
            ticket.release_unseen();
        }
        Ok(match progress? {
            Progress::Granted => Entry::Granted(ticket),
            Progress::Queued => Entry::Queued(ticket),
            Progress::Busy => Entry::Busy,
        })
    }

    /// How long the server is asked to keep the hold.
    fn grant(&self) -> Duration {
        self.tenure.ttl + if self.value.is_some() { Duration::ZERO } else { self.margin }
    }

    fn acquire_call(&mut self) -> Call {
        let (grant, tenure, waiting) = (self.grant(), &self.tenure, &mut self.waiting);
        let arrival = waiting.arrival.map(|arrival| arrival.to_string()).unwrap_or_default();
        let nesting = match waiting.nesting {
            Nesting::None => "",
            Nesting::Owner => "owner",
            Nesting::Thread => "thread",
        };
        let wants_test = waiting.queue
            && waiting.next_test.has_passed()
            && tenure.client.node(tenure.keys.slot).is_none_or(|node| node.wants_test_message());
        if wants_test {
            waiting.next_test = Deadline::after(TEST_EVERY);
        }
        let mut call = Call::new(Command::Acquire, &tenure.keys, tenure.token)
            .with((script::milliseconds(grant), waiting.queue, wants_test, arrival, nesting))
            .with((
                tenure.token.owner(waiting.owner).text(),
                self.value.as_deref().unwrap_or_default(),
            ))
            .with((os::host_name(), std::process::id(), &waiting.site))
            .with(script::claim_arguments(&tenure.claims));
        (call.serial, call.is_in_doubt) = (waiting.serial, self.is_in_doubt);
        call.extra_key.clone_from(&waiting.lease_key);
        call
    }

    /// Asks for the lock, or for the place in its queue.
    pub(super) fn beat(&mut self, deadline: Deadline) -> Result<Progress> {
        loop {
            let mut call = self.acquire_call();
            self.server.inbox.borrow_mut().insert(self.tenure.token, None);
            self.waiting.heartbeat = None;
            let reply = self.tenure.client.run(&mut call, deadline);
            (self.waiting.serial, self.is_in_doubt) = (call.serial, call.is_in_doubt);
            let reply = reply?;
            let (stamp, node) = (Stamp::of(&reply), reply.node);
            let (answer, Findings { dead_holders, overdue }) = Answer::parse(reply.value)
                .map_err(|failure| unavailable(&failure.at(&node.address)))?;
            dead_holders.into_iter().for_each(contract::dead_holders::report);
            if !overdue.is_empty() {
                let Keys { slot, index, .. } = &*self.tenure.keys;
                let keys = Arc::new(Keys { slot: *slot, index: index.clone(), locks: overdue });
                node.post(Call::new(Command::Sweep, &keys, Token::default()));
            }
            if let Some(progress) = self.take_in(answer, node, stamp)? {
                return Ok(progress);
            }
            if deadline.has_passed() {
                self.is_in_doubt = true;
                return Err(fail!(Unavailable, "Redis answers too slowly for a $ttl this short"));
            }
        }
    }

    /// `None` if it must ask again.
    fn take_in(
        &mut self,
        answer: Answer,
        node: Arc<Node>,
        stamp: Stamp,
    ) -> Result<Option<Progress>> {
        let (waiting, claims) = (&mut self.waiting, &self.tenure.claims);
        Ok(match answer {
            Answer::Granted { fence, missed_notice } => {
                if missed_notice {
                    node.missed_a_notice();
                }
                if self.begin(fence, stamp) {
                    return Ok(Some(Progress::Granted));
                }
                self.margin = self.margin.saturating_mul(2).min(self.tenure.ttl).max(self.margin);
                // From here on, giving up must release what was granted.
                self.is_in_doubt = true;
                None
            }
            Answer::Queued { arrival, place, quiet_for, is_subscribed, lease_key } => {
                let pause = match (is_subscribed && node.is_notified(), quiet_for.is_zero()) {
                    (false, _) => POLL.saturating_mul(place + 1),
                    (true, true) => LOOK.saturating_mul(place + 1),
                    (true, false) => quiet_for + Duration::from_millis(1),
                };
                (waiting.arrival, waiting.lease_key) = (Some(arrival), lease_key);
                waiting.next_beat = Deadline::after(pause.min(HEARTBEAT));
                waiting.heartbeat = Some((node, stamp));
                Some(Progress::Queued)
            }
            // Another program may have deleted the key of the lease that is in the way.
            Answer::Busy { lease_key: Some(key) }
                if waiting.lease_key.is_none() && !self.tenure.keys.locks.contains(&key) =>
            {
                waiting.lease_key = Some(key);
                None
            }
            Answer::Busy { .. } => Some(Progress::Busy),
            Answer::Full(at) => return Err(queue_full(&claims[at % claims.len()])),
        })
    }

    /// Starts the hold, unless more than the margin of it went by on the way.
    fn begin(&mut self, fence: u64, stamp: Stamp) -> bool {
        let is_whole = match self.value {
            Some(_) => stamp.sent.elapsed() <= self.margin.min(self.tenure.ttl / 2),
            None => tenure::surely_left(self.grant(), stamp.sent) >= self.tenure.ttl,
        };
        if !is_whole {
            return false;
        }
        self.fence = Some(fence);
        self.server.inbox.borrow_mut().remove(&self.tenure.token);
        if self.value.is_none() {
            let sent = stamp.sent;
            self.tenure.begin(stamp, self.margin);
            watchdog::renew(&self.tenure, sent);
        }
        true
    }

    /// Listens for up to `limit`. Returns the news about the latest heartbeat.
    fn listen(&self, limit: Duration) -> Option<Notice> {
        let (token, waiting) = (self.tenure.token, &self.waiting);
        let limit = limit.min(waiting.next_beat.left());
        let has_news = self.server.inbox.borrow().get(&token) != Some(&None);
        match &waiting.heartbeat {
            _ if has_news => {}
            Some((node, _)) => self.server.sort(&node.connection.listen(limit)),
            None => os::sleep(limit),
        }
        let notice = self.server.inbox.borrow_mut().insert(token, None).flatten();
        notice.filter(|notice| notice.serial == waiting.serial)
    }

    /// Whether the hold has begun on the strength of `notice` alone.
    fn accept(&mut self, notice: Notice) -> bool {
        let Some((fence, (node, stamp))) = notice.fence.zip(self.waiting.heartbeat.take()) else {
            return false;
        };
        node.replicas_required() == 0
            && self.tenure.client.is_primary(&node, self.tenure.keys.slot)
            && self.begin(fence, stamp)
    }

    /// Releases without waiting: behind the call that is in doubt, as the process may be about
    /// to end, and again through the watchdog.
    fn release_unseen(&self) {
        let Tenure { client, keys, .. } = &*self.tenure;
        client.node(keys.slot).inspect(|node| node.post(self.tenure.release(true)));
        watchdog::release_later(&self.tenure);
    }

    /// If Redis cannot be reached, the hold lasts for its TTL. Once that has run out, it is worth
    /// waiting for Sentinels to settle whether the primary still is one.
    fn renew(&self) {
        let (tenure, settled) = (&self.tenure, Deadline::after(topology::RECONNECTION));
        loop {
            match tenure.client.run(&mut tenure.renewal(), tenure.client.io_deadline()) {
                Ok(reply) => {
                    tenure.renewed(&reply);
                    return;
                }
                Err(error)
                    if error.kind() == Kind::Stalled
                        && tenure.has_run_out()
                        && !settled.has_passed() => {}
                Err(_) => return,
            }
        }
    }

    /// Whether the server has left a call unanswered, so that another would only take time.
    fn has_hung(&self) -> bool {
        let Tenure { client, keys, .. } = &*self.tenure;
        // A connection that the server has closed would otherwise pass for a lost reply.
        let node = client.node(keys.slot).inspect(|node| node.connection.catch_up());
        node.is_some_and(|node| {
            node.connection.is_open() && !node.connection.is_responsive(client.silence())
        })
    }

    /// Returns the reply, and whether an earlier copy of the call went unanswered.
    fn release(&self) -> (Option<Reply>, bool) {
        let (client, mut call) = (&self.tenure.client, self.tenure.release(self.is_in_doubt));
        let reply =
            if self.has_hung() { None } else { client.run(&mut call, client.io_deadline()).ok() };
        if reply.as_ref().is_none_or(|reply| reply.doubt.is_some()) {
            self.release_unseen();
        }
        (reply, call.was_lost)
    }
}

impl backend::Ticket for Ticket {
    /// A waiter rides out an outage, such as a failover, and then takes its old place.
    fn wait(&mut self, limit: Duration) -> Result<bool> {
        let notice = self.listen(limit);
        if notice.is_some_and(|notice| self.accept(notice)) {
            return Ok(true);
        }
        let Waiting { heartbeat, next_beat, .. } = &self.waiting;
        let is_cut = heartbeat.as_ref().is_some_and(|(node, _)| !node.connection.is_open());
        if notice.is_some() || is_cut || next_beat.has_passed() {
            self.waiting.outage = self.beat(self.tenure.client.io_deadline()).err();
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
        // Whatever its last call met, a request that has waited was not refused at once.
        let outage = self.waiting.outage.as_ref().map(|error| fail!(Unavailable, "{error}"));
        outage.map_or(Ok(self.fence.is_some()), Err)
    }

    fn check(&mut self, ask: bool) -> Result<()> {
        self.tenure.check_loss()?;
        if ask {
            self.renew();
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
        // A release cannot be repeated until its answer counts, but a renewal can.
        if self.tenure.has_run_out() && !self.has_hung() {
            self.renew();
        }
        watchdog::forget(&self.tenure);
        self.server.inbox.borrow_mut().remove(&self.tenure.token);
        self.tenure.end_with(|| self.release())
    }
}
