//! Getting script calls to the right primary, within the I/O timeout.
//!
//! A thread and the watchdog use one client at the same time, and so the same connections.

mod discovery;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use contract::error::{Error, Kind, Result};
use contract::time::Deadline;

use super::connection::Timeouts;
use super::failure::{Cause, Failure, Outcome};
use super::node::{Node, Redirection, Reply};
use super::script_call::{Effect, ScriptCall};
use super::topology::{self, Topology};
use super::url::{Address, Endpoint};

pub(crate) const CALLS_PER_ROUND_TRIP: usize = 128;
const SHORTEST_CONNECT: Duration = Duration::from_millis(100);
const TRIES_ON_BROKEN_CONNECTIONS: u32 = 3;
/// The pause between tries while the servers settle grows by this each time, up to ten times it.
const SETTLING_PAUSE: Duration = Duration::from_millis(20);

/// One thread's connections to one Redis.
pub struct Client {
    pub endpoint: Arc<Endpoint>,
    /// Never locked during I/O.
    routes: Mutex<Routes>,
}

#[derive(Default)]
struct Routes {
    /// Whom to ask for the topology; the last to answer comes first.
    seeds: Vec<Address>,
    topology: Option<Arc<Topology>>,
    is_stale: bool,
    nodes: BTreeMap<Address, Arc<Node>>,
    /// How long the latest connection took to make.
    time_to_open: Duration,
}

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// Until when a reply is waited for.
    pub deadline: Deadline,
    /// How long a connection may owe a reply before another is tried.
    pub silence: Duration,
    /// When the first hold ends that depends on getting through.
    pub hold_ends: Deadline,
}

impl Client {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        let routes = Routes { seeds: endpoint.addresses.clone(), ..Routes::default() };
        Self { routes: routes.into(), endpoint }
    }

    fn routes(&self) -> MutexGuard<'_, Routes> {
        os::lock(&self.routes)
    }

    pub fn io_deadline(&self) -> Deadline {
        Deadline::after(self.endpoint.io_timeout)
    }

    /// How long a connection may owe a reply before another is tried.
    pub fn silence(&self) -> Duration {
        self.endpoint.io_timeout / 2
    }

    /// What is known of the servers; connects if nothing is.
    pub fn topology(&self, deadline: Deadline) -> Result<Arc<Topology>> {
        let known = self.routes().topology.clone();
        let discover = || with_retries(deadline, || self.discover(deadline, self.silence()));
        known.map_or_else(discover, Ok).map_err(Error::from)
    }

    /// Stands for the server that calls for `slot` go to first.
    pub fn server_id(&self, slot: u16) -> u64 {
        let routes = self.routes();
        let cluster = routes.topology.as_ref().filter(|topology| topology.is_cluster);
        let (own, primary) =
            (std::ptr::from_ref(self).addr(), cluster.and_then(|it| it.primary(slot)));
        primary
            .map_or(own as u64, |it| BuildHasherDefault::<DefaultHasher>::new().hash_one((own, it)))
    }

    /// The open connection that calls for `slot` last went to.
    pub fn node(&self, slot: u16) -> Option<Arc<Node>> {
        let routes = self.routes();
        let node = routes.nodes.get(routes.topology.as_ref()?.primary(slot)?)?;
        node.connection.is_open().then(|| Arc::clone(node))
    }

    /// Whether the server has left a call unanswered, so that another would only take time.
    pub fn has_hung(&self, slot: u16) -> bool {
        // A connection that the server has closed would otherwise pass for a lost reply.
        let node = self.node(slot).inspect(|node| node.connection.catch_up());
        node.is_some_and(|node| {
            node.connection.is_open() && !node.connection.is_responsive(self.silence())
        })
    }

    /// Runs `call`, and tries again where that may help. Only one that `Ends` succeeds with a doubt.
    pub fn run(&self, call: &mut ScriptCall, deadline: Deadline) -> Result<Reply> {
        let pace = Pace { deadline, silence: self.silence(), hold_ends: Deadline::NEVER };
        let outcome = with_retries(deadline, || {
            let mut reply = self.attempt(std::slice::from_mut(call), pace)?.remove(0)?;
            match reply.doubt.take_if(|_| call.operation.effect != Effect::Ends) {
                Some(doubt) => {
                    call.went_unseen();
                    Err(doubt)
                }
                None => Ok(reply),
            }
        });
        outcome.map_err(|failure| match failure.cause {
            Cause::Refused if call.is_in_doubt => Error::new(Kind::Unavailable, failure.message()),
            _ => failure.into(),
        })
    }

    /// Runs calls of one kind in few round trips, and repeats them all after a failure. Returns whether
    /// each was answered in the end.
    pub fn run_all(&self, calls: &mut [ScriptCall], deadline: Deadline) -> bool {
        let pace = Pace { deadline, silence: self.silence(), hold_ends: Deadline::NEVER };
        let mut run = |batch: &mut [ScriptCall]| {
            let attempt = || self.attempt(batch, pace)?.into_iter().try_for_each(|it| it.map(drop));
            with_retries(deadline, attempt).is_ok()
        };
        calls.chunks_mut(CALLS_PER_ROUND_TRIP).map(&mut run).filter(|&is_done| !is_done).count()
            == 0
    }

    /// Lends the connection for `slot`, for commands other than the script.
    pub fn with_node<T>(
        &self,
        slot: u16,
        work: impl Fn(&Node, Timeouts) -> Outcome<T>,
    ) -> Result<T> {
        let deadline = self.io_deadline();
        let outcome = with_retries(deadline, || {
            let node = self.route(slot, deadline, self.silence())?;
            work(&node, Timeouts::until(deadline)).map_err(|failure| self.blame(&node, failure))
        });
        outcome.map_err(Error::from)
    }

    /// Tries once to run calls of one kind that go to one primary. Each has its own outcome.
    ///
    /// After a silence it goes on waiting, and also tries new connections, one of which takes the
    /// old one's place only once it works.
    pub(crate) fn attempt(
        &self,
        calls: &mut [ScriptCall],
        pace: Pace,
    ) -> Outcome<Vec<Outcome<Reply>>> {
        let (slot, Pace { deadline, silence, .. }) = (calls[0].keys.slot, pace);
        // A follow-up goes where the earlier call went, if no better way is found.
        let known = calls[0].operation.effect.follows_up().then(|| self.node(slot)).flatten();
        let limit = self.time_to_connect(pace, deadline.share(1 + known.iter().len()));
        let (node, doubt) = match self.route(slot, limit, silence) {
            Ok(node) => (node, None),
            Err(failure) => match known.filter(|node| node.connection.is_open()) {
                Some(node) => (node, Some(failure)),
                None => return Err(failure),
            },
        };
        let on_silence = || {
            self.routes().is_stale = true;
            let limit = self.time_to_connect(pace, deadline);
            let _ = self.route(slot, limit, silence);
            limit
        };
        let timeouts = Timeouts { deadline, silence, on_silence: &on_silence };
        let answers = node.run(calls, false, timeouts).map_err(|it| self.blame(&node, it))?;

        let judge = |(call, answer): (&mut ScriptCall, Outcome<_>)| {
            let reply = answer.and_then(|it: std::result::Result<_, _>| {
                it.or_else(|redirection| self.follow(&node, redirection, call, pace, timeouts))
            });
            let mut reply = reply.map_err(|failure| self.blame(&node, failure))?;
            // A primary that its replicas still follow has not been deposed.
            if doubt.is_some() && (!reply.is_on_a_replica || self.has_moved(&node)) {
                reply.doubt = reply.doubt.or_else(|| doubt.clone());
            }
            reply.doubt = reply.doubt.map(|doubt| self.blame(&node, doubt));
            Ok(reply)
        };
        Ok(calls.iter_mut().zip(answers).map(judge).collect())
    }

    /// A try that the network swallows is wasted time, even after the network has recovered. So
    /// tries get shorter as the end of a hold nears, down to what connecting has taken before.
    fn time_to_connect(&self, pace: Pace, deadline: Deadline) -> Deadline {
        let routes = self.routes();
        let needed = routes.time_to_open * 3 * routes.seeds.len().min(3) as u32;
        let hurried = match pace.hold_ends.left() {
            Duration::ZERO => Duration::MAX,
            left => (left / 4).max(needed).max(SHORTEST_CONNECT),
        };
        Deadline::after(hurried.min(self.endpoint.io_timeout).min(deadline.left()))
    }

    fn follow(
        &self,
        from: &Node,
        redirection: Redirection,
        call: &mut ScriptCall,
        pace: Pace,
        timeouts: Timeouts,
    ) -> Outcome<Reply> {
        let slot = call.keys.slot;
        let moving = || Cause::Busy.because(format!("slot {slot} is moving"));
        let Redirection::Ask(target) = redirection else { return Err(moving()) };
        let target = topology::redirection(&target, &from.address).ok_or_else(moving)?;
        let node =
            self.connect(&target, self.time_to_connect(pace, pace.deadline), pace.silence)?;
        let answer = node.run(std::slice::from_mut(call), true, timeouts);
        let answer = answer.and_then(|mut answers| answers.remove(0));
        answer.map_err(|failure| failure.at(&target))?.map_err(|_| moving())
    }

    /// After any failure but a refusal, the primary is found anew.
    fn distrust(&self, failure: &Failure) {
        let mut routes = self.routes();
        routes.is_stale |= failure.cause != Cause::Refused;
        // The seed that was asked may be out of touch with the rest of its Cluster.
        if failure.cause == Cause::Busy && routes.topology.as_ref().is_some_and(|it| it.is_cluster)
        {
            routes.seeds.rotate_left(1);
        }
    }

    fn blame(&self, node: &Node, failure: Failure) -> Failure {
        if failure.cause == Cause::Replica {
            node.connection.close();
        }
        self.distrust(&failure);
        failure.at(&node.address)
    }
}

/// Tries again after a broken connection, and while the servers settle.
fn with_retries<T>(deadline: Deadline, mut attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let (mut broken, mut pauses, mut unsettled) = (0, 0, None);
    loop {
        let failure = match attempt() {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        match failure.cause {
            // That the last try ran out of time says less than why there was more than one.
            Cause::Broken if deadline.has_passed() => return Err(unsettled.unwrap_or(failure)),
            Cause::Broken if broken + 1 < TRIES_ON_BROKEN_CONNECTIONS => broken += 1,
            // It fails at once and each time, as when nothing listens or a proxy hangs up.
            Cause::Broken => return Err(Failure { cause: Cause::Refused, ..failure }),
            Cause::Refused => return Err(failure),
            _ if deadline.left() <= 2 * SETTLING_PAUSE => return Err(failure),
            _ => {
                os::sleep((SETTLING_PAUSE * pauses).min(deadline.left() / 2));
                (pauses, unsettled) = ((pauses + 1).min(10), Some(failure));
            }
        }
    }
}
