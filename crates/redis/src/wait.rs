//! Asking for a request's claims, until they are granted.
//!
//! A waiter repeats its `acquire` call as a heartbeat, and listens in between. A release hands it
//! the lock. It enters on that notice alone only if the notice promises the whole `ttl`, and no
//! replica has to acknowledge it. Otherwise it asks again, which does both.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use contract::backend::{Entry, Nesting, Request, queue_full};
use contract::error::{Error, Result, fail};
use contract::time::Deadline;
use redis_client::{Keys, Node, ScriptCall, Token};

use crate::arguments::Arguments;
use crate::grant::{self, Grant, Stamp};
use crate::hold::Hold;
use crate::reply::{Answer, Findings, Notice};
use crate::server::Server;
use crate::{Keyspace, script};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// How often the first in line asks when its blocker may go unannounced; the second, half as often.
const LOOK: Duration = Duration::from_millis(20);
/// As `LOOK`, for a waiter that cannot be notified at all.
const POLL: Duration = Duration::from_millis(4);
/// How often a waiter has the script test whether notifications reach it, while that is in doubt.
const TEST_EVERY: Duration = Duration::from_secs(1);

pub struct Wait {
    pub server: Rc<Server>,
    pub hold: Arc<Hold>,
    /// Set once it is granted.
    pub fence: Option<u64>,
    /// A call may have been carried out unseen, or may still be on its way.
    pub is_in_doubt: bool,
    /// The arguments that are the same in every heartbeat.
    arguments: Arguments,
    may_queue: bool,
    /// A lease is not renewed, so its hand-off is confirmed before it counts.
    is_lease: bool,
    /// How much of a grant may go by on its way here. It grows on a link that is too slow for it.
    margin: Duration,
    arrival: Option<u64>,
    /// The key of the lease that is in the way.
    lease_key: Option<Vec<u8>>,
    /// The serial number of the latest call.
    serial: u64,
    /// Where and when the latest heartbeat was answered.
    heartbeat: Option<(Arc<Node>, Stamp)>,
    next_beat: Deadline,
    next_test: Deadline,
    outage: Option<Error>,
}

impl Wait {
    pub fn new(keyspace: &Keyspace, hold: Arc<Hold>, request: &Request) -> Self {
        let owner = Token(hold.token.0, request.owner).to_string();
        let frozen = match request.nesting {
            Nesting::None => None,
            Nesting::Owner => Some(&*owner),
            Nesting::Thread => Some(&owner[..owner.len() / 2]),
        };
        let stored = Arguments::default()
            .with("claims", request.claims)
            .with("owner", &*owner)
            .with("frozen", frozen)
            .with("value", keyspace.lease_owner.as_deref())
            .with("host", &*os::host_name())
            .with("pid", u64::from(std::process::id()))
            .with("file", request.site.file)
            .with("line", u64::from(request.site.line));
        Self {
            server: Rc::clone(&keyspace.server),
            fence: None,
            is_in_doubt: false,
            arguments: Arguments::default()
                .with("request", stored)
                .with("may_queue", request.queue),
            may_queue: request.queue,
            is_lease: keyspace.lease_owner.is_some(),
            margin: grant::usual_margin(hold.ttl),
            arrival: None,
            lease_key: None,
            serial: 0,
            heartbeat: None,
            next_beat: Deadline::NEVER,
            next_test: Deadline::now(),
            outage: None,
            hold,
        }
    }

    /// Listens for up to `limit`, and asks again if that is due. Returns whether it is granted.
    /// A waiter rides out an outage, such as a failover, and then takes its old place.
    pub fn advance(&mut self, limit: Duration) -> bool {
        let notice = self.listen(limit);
        if notice.is_some_and(|notice| self.accept(notice)) {
            return true;
        }
        let is_cut = self.heartbeat.as_ref().is_some_and(|(node, _)| !node.connection.is_open());
        if notice.is_some() || is_cut || self.next_beat.has_passed() {
            self.outage = self.beat(self.hold.client.io_deadline()).err();
            if self.outage.is_some() {
                self.next_beat = Deadline::after(HEARTBEAT / 5);
            }
        }
        self.fence.is_some()
    }

    pub fn last_look(&mut self) -> Result<bool> {
        let is_granted = self.outage.is_none() && self.advance(Duration::ZERO);
        // Whatever its last call met, a request that has waited was not refused at once.
        self.outage.as_ref().map_or(Ok(is_granted), |error| Err(fail!(Unavailable, "{error}")))
    }

    pub fn stop_listening(&self) {
        self.server.inbox.borrow_mut().remove(&self.hold.token);
    }

    /// Asks for the lock, or for the place in its queue.
    pub fn beat(&mut self, deadline: Deadline) -> Result<Entry<()>> {
        loop {
            let mut call = self.acquire_call();
            self.server.inbox.borrow_mut().insert(self.hold.token, None);
            self.heartbeat = None;
            let reply = self.hold.client.run(&mut call, deadline);
            (self.serial, self.is_in_doubt) = (call.serial, call.is_in_doubt);
            let reply = reply?;
            let (stamp, node) = (Stamp::of(&reply), reply.node);
            let (answer, findings) =
                Answer::parse(reply.value).map_err(|it| it.at(&node.address))?;
            self.pass_on(findings, &node);
            if let Some(entry) = self.take_in(answer, node, stamp)? {
                return Ok(entry);
            }
            if deadline.has_passed() {
                self.is_in_doubt = true;
                return Err(fail!(Unavailable, "Redis answers too slowly for a $ttl this short"));
            }
        }
    }

    fn acquire_call(&mut self) -> ScriptCall {
        let Hold { client, keys, token, ttl, .. } = &*self.hold;
        let wants_test = self.may_queue
            && self.next_test.has_passed()
            && client.node(keys.slot).is_none_or(|node| node.wants_test_message());
        if wants_test {
            self.next_test = Deadline::after(TEST_EVERY);
        }
        let arguments = (self.arguments.clone())
            .with("ttl", if self.is_lease { *ttl } else { *ttl + self.margin })
            .with("arrival", self.arrival)
            .with("wants_test", wants_test);
        let mut keys = keys.clone();
        if let Some(key) = &self.lease_key {
            keys.names = keys.names.iter().chain([key]).cloned().collect();
        }
        let mut call = ScriptCall::new(&script::ACQUIRE, keys, *token, arguments);
        (call.serial, call.is_in_doubt) = (self.serial, self.is_in_doubt);
        call
    }

    fn pass_on(&self, Findings { dead_holders, overdue }: Findings, node: &Node) {
        dead_holders.into_iter().for_each(contract::dead_holders::report);
        if !overdue.is_empty() {
            let Keys { slot, names } = &self.hold.keys;
            let keys = Keys { slot: *slot, names: [&names[..1], &overdue].concat().into() };
            node.post(ScriptCall::new(
                &script::SWEEP,
                keys,
                Token::default(),
                Arguments::default(),
            ));
        }
    }

    /// `None` if it must ask again.
    fn take_in(
        &mut self,
        answer: Answer,
        node: Arc<Node>,
        stamp: Stamp,
    ) -> Result<Option<Entry<()>>> {
        Ok(match answer {
            Answer::Granted { fence, missed_notice } => {
                if missed_notice {
                    node.missed_a_notice();
                }
                if self.begin(fence, stamp) {
                    return Ok(Some(Entry::Granted(())));
                }
                self.margin = self.margin.saturating_mul(2).min(self.hold.ttl).max(self.margin);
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
                (self.arrival, self.lease_key) = (Some(arrival), lease_key);
                self.next_beat = Deadline::after(pause.min(HEARTBEAT));
                self.heartbeat = Some((node, stamp));
                Some(Entry::Queued(()))
            }
            // Another program may have deleted the key of the lease that is in the way.
            Answer::Busy { lease_key: Some(key) }
                if self.lease_key.is_none() && !self.hold.keys.names.contains(&key) =>
            {
                self.lease_key = Some(key);
                None
            }
            Answer::Busy { .. } => Some(Entry::Busy),
            Answer::Full(at) => {
                return Err(queue_full(&self.hold.claims[at % self.hold.claims.len()]));
            }
        })
    }

    /// Starts the hold, unless more than the margin of it went by on the way.
    fn begin(&mut self, fence: u64, stamp: Stamp) -> bool {
        let (ttl, age) = (self.hold.ttl, stamp.sent.elapsed());
        let grant = (!self.is_lease).then(|| Grant::new(ttl, self.margin, stamp));
        match grant {
            Some(grant) if grant.time_left() >= ttl => self.hold.begin(grant),
            None if age <= self.margin.min(ttl / 2) => {}
            _ => return false,
        }
        self.fence = Some(fence);
        self.stop_listening();
        true
    }

    /// Listens for up to `limit`. Returns the news about the latest heartbeat.
    fn listen(&self, limit: Duration) -> Option<Notice> {
        let (token, limit) = (self.hold.token, limit.min(self.next_beat.left()));
        let has_news = self.server.inbox.borrow().get(&token) != Some(&None);
        match &self.heartbeat {
            _ if has_news => {}
            Some((node, _)) => self.server.sort(&node.connection.listen(limit)),
            None => os::sleep(limit),
        }
        let notice = self.server.inbox.borrow_mut().insert(token, None).flatten();
        notice.filter(|notice| notice.serial == self.serial)
    }

    /// Whether the hold has begun on the strength of `notice` alone.
    fn accept(&mut self, notice: Notice) -> bool {
        let Some((fence, (node, stamp))) = notice.fence.zip(self.heartbeat.take()) else {
            return false;
        };
        node.replicas_required() == 0
            && self.hold.client.is_primary(&node, self.hold.keys.slot)
            && self.begin(fence, stamp)
    }
}
