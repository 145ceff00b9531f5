//! Asking for a request's claims, until they are granted.
//!
//! A waiter repeats its `acquire` call as a heartbeat, and listens in between. A release hands it
//! the lock. It enters on that notice alone only if the notice promises the whole `ttl`, and no
//! replica has to acknowledge it. Otherwise it asks again, which does both. If it is granted a
//! place in a cohort, it then follows the members ahead of it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use contract::backend::{Entry, Nesting, Request, queue_full};
use contract::error::{Error, Result, fail};
use contract::time::Deadline;
use host::{Id, Search, Slot};
use redis_client::{Keys, Node, ScriptCall, Token};

use crate::arguments::Arguments;
use crate::cohort::{Follower, Step};
use crate::dead::Reaper;
use crate::describe::describe;
use crate::grant::{self, Grant, Stamp};
use crate::hold::Hold;
use crate::pace::{HEARTBEAT, Pace};
use crate::reply::{Answer, Findings, Notice};
use crate::server::Server;
use crate::{Keyspace, script, token};

/// How often a waiter has the script test whether notifications reach it, while that is in doubt.
const TEST_EVERY: Duration = Duration::from_secs(1);

pub struct Wait {
    pub server: Rc<Server>,
    pub hold: Arc<Hold>,
    /// Its entry in the host file. A lease has none.
    pub slot: Option<Slot>,
    pub reaper: Option<Reaper>,
    /// The request in its way, at the latest heartbeat.
    blocker: Option<Token>,
    /// Once it may enter: its fence, and since when.
    pub entered: Option<(u64, Instant)>,
    /// A call may have been carried out unseen, or may still be on its way.
    pub is_in_doubt: bool,
    /// The arguments that are the same in every heartbeat.
    arguments: Arguments,
    /// What the script stores of the request as it is.
    fields: Arguments,
    _listed: token::Listed,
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
    /// While it waits in a cohort, with its fence.
    following: Option<(Follower, u64)>,
    leaves_cohort: bool,
    pace: Pace,
    next_beat: Deadline,
    next_test: Deadline,
    outage: Option<Error>,
}

impl Wait {
    pub fn new(
        keyspace: &Keyspace,
        hold: Arc<Hold>,
        slot: Option<Slot>,
        reaper: Option<Reaper>,
        request: &Request,
    ) -> Self {
        let (arguments, fields) = describe(keyspace, &hold, slot.as_ref(), request);
        Self {
            server: Rc::clone(&keyspace.server),
            entered: None,
            following: None,
            leaves_cohort: false,
            is_in_doubt: false,
            arguments,
            fields,
            slot,
            reaper,
            blocker: None,
            _listed: token::Listed::new(token::of_owner(request.owner), hold.token),
            may_queue: request.queue,
            is_lease: keyspace.lease_owner.is_some(),
            margin: grant::usual_margin(hold.ttl),
            arrival: None,
            lease_key: None,
            serial: 0,
            heartbeat: None,
            pace: Pace::new(request.nesting != Nesting::None),
            next_beat: Deadline::NEVER,
            next_test: Deadline::now(),
            outage: None,
            hold,
        }
    }

    /// Listens for up to `limit`, and asks again if that is due. Returns whether it is granted.
    /// A waiter rides out an outage, such as a failover, and then takes its old place.
    pub fn advance(&mut self, limit: Duration) -> bool {
        let must_ask = match (self.following.take(), &self.slot) {
            (Some((mut follower, fence)), Some(slot)) => match follower.step(slot, limit) {
                Step::Wait => {
                    self.following = Some((follower, fence));
                    false
                }
                Step::Enter => !self.enter_in_turn(fence),
                Step::Leave => {
                    self.leaves_cohort = true;
                    true
                }
            },
            _ => match self.listen(limit) {
                Some(notice) => !self.accept(notice),
                None => {
                    let is_cut = |(node, _): &(Arc<Node>, _)| !node.connection.is_open();
                    self.reaper.iter().for_each(|reaper| reaper.search(Search::WhileWaiting));
                    self.heartbeat.as_ref().is_some_and(is_cut)
                        || self.next_beat.has_passed()
                        || self.ends_dead_blocker()
                }
            },
        };
        if must_ask {
            self.outage = self.beat(self.hold.client.io_deadline()).err();
            if self.outage.is_some() {
                self.next_beat = Deadline::after(HEARTBEAT / 5);
            }
        }
        self.entered.is_some()
    }

    /// Returns whether the request in its way was a holder of this host that had died.
    fn ends_dead_blocker(&mut self) -> bool {
        let Some((reaper, blocker)) = self.reaper.as_ref().zip(self.blocker) else { return false };
        // After a failure, the next heartbeat names it again.
        reaper.host.dead(blocker.0, blocker.1).is_some()
            && reaper.end_if_dead(&self.hold.keys, self.blocker.take())
    }

    pub fn last_look(&mut self) -> Result<bool> {
        if self.pace.is_slow() {
            self.next_beat = Deadline::now();
        }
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
            (self.heartbeat, self.following) = (None, None);
            let reply = self.hold.client.run(&mut call, deadline);
            (self.serial, self.is_in_doubt) = (call.serial, call.is_in_doubt);
            let reply = reply?;
            let (stamp, node) = (Stamp::of(&reply), reply.node);
            let (answer, findings) =
                Answer::parse(reply.value).map_err(|it| it.at(&node.address))?;
            self.pass_on(findings, &node);
            let is_clearing = matches!(answer, Answer::Again);
            if let Some(entry) = self.take_in(answer, node, stamp)? {
                return Ok(entry);
            }
            if deadline.has_passed() {
                self.is_in_doubt = true;
                return Err(match is_clearing {
                    true => fail!(Stalled, "Redis is still clearing expired locks out of its way"),
                    false => fail!(Unavailable, "Redis answers too slowly for a $ttl this short"),
                });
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
            .with("life", self.pace.announce())
            .with("wants_test", wants_test)
            .with("leaves_cohort", self.leaves_cohort);
        let mut keys = keys.clone();
        if let Some(key) = &self.lease_key {
            keys.names = keys.names.iter().chain([key]).cloned().collect();
        }
        let mut call =
            ScriptCall::new(&script::ACQUIRE, keys, *token, arguments.and_fields(&self.fields));
        (call.serial, call.is_in_doubt) = (self.serial, self.is_in_doubt);
        call
    }

    fn pass_on(&self, Findings { dead_holders, overdue, has_backlog }: Findings, node: &Node) {
        self.server.report_swept_holders();
        if has_backlog {
            self.server.sweep_after(&self.hold.keys, Duration::ZERO);
        }
        dead_holders.into_iter().for_each(contract::dead_holders::report);
        if !overdue.is_empty() {
            let Keys { slot, names } = &self.hold.keys;
            let keys = Keys { slot: *slot, names: [&names[..1], &overdue].concat().into() };
            node.post(ScriptCall::new(
                &script::SWEEP,
                keys,
                Token::default(),
                Arguments::default().with("only_pins", true),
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
        self.leaves_cohort = false;
        Ok(match answer {
            Answer::Granted { fence, missed_notice, ahead } => {
                if missed_notice {
                    node.missed_a_notice();
                }
                self.heartbeat = Some((node, stamp));
                if self.take_grant(fence, ahead) {
                    return Ok(Some(
                        self.entered.map_or(Entry::Queued(()), |_| Entry::Granted(())),
                    ));
                }
                if self.leaves_cohort {
                    return Ok(None);
                }
                self.margin = self.margin.saturating_mul(2).min(self.hold.ttl).max(self.margin);
                // From here on, giving up must release what was granted.
                self.is_in_doubt = true;
                None
            }
            Answer::Again => None,
            Answer::Queued(queued) => {
                self.slot.iter().for_each(|slot| slot.note_grant(false));
                self.next_beat = Deadline::after(
                    self.pace.pause(&queued, queued.is_subscribed && node.is_notified()),
                );
                (self.arrival, self.lease_key) = (Some(queued.arrival), queued.lease_key);
                (self.heartbeat, self.blocker) = (Some((node, stamp)), queued.blocker);
                if self.ends_dead_blocker() {
                    self.next_beat = Deadline::now();
                }
                Some(Entry::Queued(()))
            }
            // Another program may have deleted the key of the lease that is in the way.
            Answer::Busy { lease_key: Some(key), .. }
                if self.lease_key.is_none() && !self.hold.keys.names.contains(&key) =>
            {
                self.lease_key = Some(key);
                None
            }
            Answer::Busy { blocker, .. } => {
                self.blocker = blocker;
                (!self.ends_dead_blocker()).then_some(Entry::Busy)
            }
            Answer::Full(at) => {
                return Err(queue_full(&self.hold.claims[at % self.hold.claims.len()]));
            }
        })
    }

    /// Acts on a grant to the latest heartbeat. Returns false if that is of no use.
    fn take_grant(&mut self, fence: u64, ahead: Option<Vec<Id>>) -> bool {
        self.slot.iter().for_each(|slot| slot.note_grant(true));
        match (ahead, &self.slot) {
            (Some(ahead), Some(slot)) => {
                let follower = Follower::new(slot, ahead);
                if follower.is_first() {
                    return self.begin(fence);
                }
                self.following = Some((follower, fence));
                true
            }
            (Some(_), None) => false,
            (None, _) => {
                self.begin(fence).then(|| self.slot.as_ref().map(Slot::leave_group)).is_some()
            }
        }
    }

    /// Starts the hold, unless more than the margin of it has gone by since it was asked for.
    fn begin(&mut self, fence: u64) -> bool {
        let Some((_, stamp)) = self.heartbeat.take() else { return false };
        let (ttl, age) = (self.hold.ttl, stamp.sent.elapsed());
        let grant = (!self.is_lease).then(|| Grant::new(ttl, self.margin, stamp));
        match grant {
            Some(grant) if grant.time_left() >= ttl => {
                self.leaves_cohort = !self.slot.as_ref().is_none_or(Slot::enter);
                if self.leaves_cohort {
                    return false;
                }
                self.hold.begin(grant);
            }
            None if age <= self.margin.min(ttl / 2) => {
                (ttl < Duration::MAX).then(|| self.server.sweep_after(&self.hold.keys, ttl));
            }
            _ => return false,
        }
        self.entered = Some((fence, Instant::now()));
        self.stop_listening();
        true
    }

    /// As `begin`, for a member that has waited, during which its server may have gone.
    fn enter_in_turn(&mut self, fence: u64) -> bool {
        let Some((node, _)) = &self.heartbeat else { return false };
        node.connection.catch_up();
        node.connection.is_open()
            && self.hold.client.is_primary(node, self.hold.keys.slot)
            && self.begin(fence)
    }

    /// Listens for up to `limit`. Returns the news about the latest heartbeat.
    fn listen(&self, limit: Duration) -> Option<Notice> {
        let pause =
            self.reaper.as_ref().map_or(limit, |it| it.host.pause(it.server, self.slot.is_some()));
        let (token, limit) = (self.hold.token, limit.min(pause).min(self.next_beat.left()));
        let has_news = self.server.inbox.borrow().get(&token) != Some(&None);
        match &self.heartbeat {
            _ if has_news => {}
            Some((node, _)) => self.server.sort(&node.connection.listen(limit)),
            None => os::sleep(limit),
        }
        let notice = self.server.inbox.borrow_mut().insert(token, None).flatten();
        notice.filter(|notice| notice.serial == self.serial)
    }

    /// Whether `notice` alone is enough to act on.
    fn accept(&mut self, Notice { fence, ahead, .. }: Notice) -> bool {
        let Some((fence, (node, _))) = fence.zip(self.heartbeat.as_ref()) else { return false };
        node.replicas_required() == 0
            && self.hold.client.is_primary(node, self.hold.keys.slot)
            && self.take_grant(fence, ahead)
    }
}
