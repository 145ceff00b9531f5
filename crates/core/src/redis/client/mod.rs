//! Getting a script call to the right primary, within the I/O allowance.

mod discovery;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::Value;

use super::connection::{Failure, Outcome, accepted, error_in};
use super::node::Node;
use super::script::{Call, Notice, Token};
use super::topology::{self, Topology};
use super::url::{Address, Endpoint};
use crate::error::{Error, Result, fail};
use crate::os;
use crate::time::Deadline;

const SETTLING_PAUSE: Duration = Duration::from_millis(20);

/// One thread's connections to one Redis.
pub(super) struct Client {
    pub endpoint: Arc<Endpoint>,
    /// Whether its connections subscribe to notifications.
    listens: bool,
    /// Whom to ask for the topology; the last to answer comes first.
    seeds: Vec<Address>,
    topology: Option<Topology>,
    is_topology_stale: bool,
    nodes: HashMap<Address, Node>,
    /// The server that was last spoken to, for a message.
    latest: Address,
    /// The waiters, each with the news for it.
    pub inbox: HashMap<Token, Option<Notice>>,
    /// How many calls were sent to a server that may have carried them out unseen.
    pub unanswered: u64,
    outage: Option<(Address, Deadline)>,
}

impl Client {
    pub fn new(endpoint: Arc<Endpoint>, listens: bool) -> Self {
        Self {
            listens,
            seeds: endpoint.addresses.clone(),
            topology: None,
            is_topology_stale: false,
            nodes: HashMap::new(),
            latest: endpoint.addresses[0].clone(),
            inbox: HashMap::new(),
            unanswered: 0,
            outage: None,
            endpoint,
        }
    }

    pub fn allowance(&self) -> Deadline {
        Deadline::after(self.endpoint.allowance)
    }

    pub fn unavailable(&self, failure: &Failure) -> Error {
        fail!(Unavailable, "Redis at {}: {}", self.latest, failure.cause())
    }

    /// What is known of the servers; connects if nothing is.
    pub fn topology(&mut self, deadline: Deadline) -> Result<&Topology> {
        if self.topology.is_none() {
            self.persevere(deadline, |client, _| client.discover(deadline))?;
        }
        Ok(self.topology.as_ref().expect("discovery succeeded"))
    }

    /// The server that calls for `slot` go to first.
    pub fn primary(&self, slot: u16) -> Option<&Address> {
        self.topology.as_ref()?.primary(slot)
    }

    /// The open connection for `slot`.
    pub fn node(&self, slot: u16) -> Option<&Node> {
        self.nodes.get(self.primary(slot)?)
    }

    pub fn run(&mut self, slot: u16, call: Call, deadline: Deadline) -> Result<Value> {
        Ok(self.run_all(slot, &mut [call], deadline)?.remove(0))
    }

    /// Runs calls whose keys are in `slot`, and waits for the replicas if a reply must last.
    pub fn run_all(
        &mut self,
        slot: u16,
        calls: &mut [Call],
        deadline: Deadline,
    ) -> Result<Vec<Value>> {
        let (unanswered, started) = (self.unanswered, Instant::now());
        let replies = self.persevere(deadline, |client, tries_left| {
            if client.unanswered != unanswered {
                if !calls.iter().all(Call::is_repeatable) {
                    return Err(Failure::Refused(
                        "its reply was lost, so the outcome is unknown".into(),
                    ));
                }
                calls.iter_mut().for_each(|call| call.is_in_doubt = true);
            }
            client.deliver(slot, calls, deadline, tries_left)
        });
        if replies.is_err() && started.elapsed() >= self.endpoint.allowance / 2 {
            self.outage = self.primary(slot).cloned().map(|address| (address, self.allowance()));
        } else if self.is_down(slot) {
            self.outage = None;
        }
        replies
    }

    /// Lends the connection for `slot`, for commands other than the script.
    pub fn with_node<T>(
        &mut self,
        slot: u16,
        work: impl Fn(&Address, &mut Node, Deadline) -> Outcome<T>,
    ) -> Result<T> {
        let deadline = self.allowance();
        self.persevere(deadline, |client, _| {
            let address = client.route(slot, deadline)?;
            let outcome = work(&address, client.connect(&address, deadline)?, deadline);
            client.is_topology_stale = false;
            client.collect(&address, outcome.is_ok());
            outcome
        })
    }

    /// Whether the server for `slot` has just hung, so that another try would only take time.
    pub fn is_down(&self, slot: u16) -> bool {
        (self.outage.as_ref())
            .is_some_and(|(address, end)| self.primary(slot) == Some(address) && !end.has_passed())
    }

    /// Whether the replicas have what was last written to `slot`.
    pub fn replicate(&mut self, slot: u16, deadline: Deadline) -> bool {
        let Some(address) = self.primary(slot).cloned() else { return false };
        let is_sound =
            self.nodes.get_mut(&address).is_some_and(|node| node.replicate(deadline).is_ok());
        self.collect(&address, is_sound);
        is_sound
    }

    /// Tries again once after a broken connection, and while the servers settle. The first try
    /// waits half the time for its reply, as a connection may have died unnoticed.
    fn persevere<T>(
        &mut self,
        deadline: Deadline,
        mut attempt: impl FnMut(&mut Self, usize) -> Outcome<T>,
    ) -> Result<T> {
        let (mut tries_left, mut unsettled) = (2, None);
        loop {
            let failure = match attempt(self, tries_left) {
                Ok(done) => return Ok(done),
                Err(failure) => failure,
            };
            match failure {
                Failure::Broken(_) if tries_left > 1 && !deadline.has_passed() => tries_left -= 1,
                Failure::Unsettled(_) if deadline.left() > 2 * SETTLING_PAUSE => {
                    if unsettled.replace(failure).is_some() {
                        os::sleep(SETTLING_PAUSE);
                    }
                }
                // That the last try ran out of time says less than why there was more than one.
                Failure::Broken(_) if deadline.has_passed() => {
                    return Err(self.unavailable(&unsettled.unwrap_or(failure)));
                }
                _ => return Err(self.unavailable(&failure)),
            }
        }
    }

    fn deliver(
        &mut self,
        slot: u16,
        calls: &[Call],
        deadline: Deadline,
        tries_left: usize,
    ) -> Outcome<Vec<Value>> {
        let mut address = self.route(slot, deadline)?;
        let is_cluster = self.topology.as_ref().is_some_and(|topology| topology.is_cluster);
        for asking in [false, true] {
            let replies = self.exchange(&address, calls, asking, deadline, tries_left)?;
            match replies.iter().find_map(error_in) {
                Some(("ASK", target)) if is_cluster => {
                    address = topology::redirection(target, &address).unwrap_or(address)
                }
                Some(("MOVED", _)) if is_cluster => break,
                _ => {
                    let replies: Outcome<_> = replies.into_iter().map(accepted).collect();
                    self.is_topology_stale = matches!(replies, Err(Failure::Unsettled(_)))
                        || !self.nodes.contains_key(&address);
                    if self.is_topology_stale && !is_cluster {
                        self.nodes.remove(&address);
                    }
                    return replies;
                }
            }
        }
        Err(Failure::Unsettled(format!("slot {slot} is moving")))
    }

    fn exchange(
        &mut self,
        address: &Address,
        calls: &[Call],
        asking: bool,
        deadline: Deadline,
        tries_left: usize,
    ) -> Outcome<Vec<Value>> {
        let node = self.connect(address, deadline)?;
        let patience = deadline.share(tries_left);
        let replies = node.run(calls, asking, patience).and_then(|replies| {
            if calls.iter().zip(&replies).any(|(call, reply)| call.must_last(reply)) {
                node.replicate(patience)?;
            }
            Ok(replies)
        });
        let is_sound = replies.is_ok() && !node.may_be_deposed;
        self.collect(address, is_sound);
        self.unanswered += u64::from(replies.is_err());
        replies
    }

    /// Drops a connection that the server has closed, which would otherwise pass for a lost reply.
    pub fn notice_hang_up(&mut self, slot: u16) {
        if self.node(slot).is_some_and(|node| node.connection.has_input()) {
            self.listen(slot, Duration::ZERO);
        }
    }

    /// Waits up to `limit` for news on the connection for `slot`. Notices if it was closed.
    pub fn listen(&mut self, slot: u16, limit: Duration) {
        let address = self.primary(slot).cloned();
        match address.as_ref().and_then(|address| Some((address, self.nodes.get_mut(address)?))) {
            Some((address, node)) => {
                let is_sound = node.connection.listen(limit).is_ok();
                self.collect(address, is_sound);
            }
            None => os::sleep(limit),
        }
    }

    /// Sorts a connection's messages into the inbox, and closes it unless it `is_sound`.
    fn collect(&mut self, address: &Address, is_sound: bool) {
        let messages = self
            .nodes
            .get_mut(address)
            .into_iter()
            .flat_map(|node| node.connection.messages.drain(..));
        for (token, notice) in messages.filter_map(|message| Notice::parse(&message)) {
            if let Some(news) = self.inbox.get_mut(&token) {
                *news = (*news).max(Some(notice));
            }
        }
        if !is_sound {
            self.nodes.remove(address).into_iter().for_each(|node| node.connection.abort());
            self.is_topology_stale = true;
        }
    }
}
