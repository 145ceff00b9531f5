//! A connection to one primary: the greeting, and keeping what is known of it current.

mod acknowledge;
mod calls;
mod describe;
mod facts;
mod replicas;
mod sharding;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use contract::time::Deadline;
use redis::{Cmd, Value, cmd};

pub(crate) use self::calls::Redirection;
pub use self::calls::Reply;
pub use self::describe::Primary;
pub use self::facts::Eviction;
use self::facts::{Clock, Facts, Question};
use super::connection::{CLOSED, Connection, Timeouts};
use super::failure::{Cause, Outcome, permitted, read};
use super::url::{Acknowledgement, Address, Endpoint};

/// Notifications count as working for this long after one came, and are tested before it ends.
const HEARD_FOR: Duration = Duration::from_secs(15);
const TEST_AFTER: Duration = Duration::from_secs(10);
/// How long waiters poll after another client has failed to notify one.
const POLL_FOR: Duration = Duration::from_secs(60);

pub struct Node {
    pub address: Address,
    pub connection: Connection,
    pub is_cluster: bool,
    /// The same for every address of the server, if it tells.
    pub identity: Arc<str>,
    endpoint: Arc<Endpoint>,
    /// Where scripts notify this connection's waiters.
    channel: String,
    /// It knows no `HELLO`, as proxies do not.
    may_be_sharded: bool,
    facts: Mutex<Facts>,
    next_count: Mutex<Option<Deadline>>,
    /// By the first key of a call: whether all keys that begin as it does are on one server, and until when that is known.
    prefixes: Mutex<HashMap<Vec<u8>, (bool, Deadline)>>,
    polls_until: Mutex<Deadline>,
}

impl Node {
    pub fn open(address: &Address, endpoint: &Arc<Endpoint>, deadline: Deadline) -> Outcome<Self> {
        let Endpoint { tls, credentials, database, is_proxy, .. } = &**endpoint;
        let mut node = Self {
            address: address.clone(),
            connection: Connection::open(address, tls.as_ref(), credentials, deadline)?,
            is_cluster: false,
            identity: address.to_string().into(),
            endpoint: Arc::clone(endpoint),
            channel: format!("baton:wake:{:016x}", os::random()),
            may_be_sharded: true,
            facts: Facts::new(endpoint).into(),
            next_count: None.into(),
            prefixes: Mutex::default(),
            polls_until: Deadline::now().into(),
        };
        let timeouts = Timeouts::until(deadline);
        if *database != 0 {
            read::<()>(node.ask_all(&[cmd("SELECT").arg(database).take()], timeouts)?.remove(0))?;
        }
        if !is_proxy {
            node.greet(timeouts)?;
        }
        Ok(node)
    }

    fn greet(&mut self, timeouts: Timeouts) -> Outcome<()> {
        let questions = self.facts().questions(&self.endpoint, true);
        let mut commands = vec![cmd("HELLO").arg(3).take(), cmd("TIME")];
        commands.extend(self.commands_for(&questions, b""));
        let mut replies = self.ask_all(&commands, timeouts)?.into_iter();
        let mut next = || replies.next().unwrap_or(Value::Nil);
        let hello = permitted(next())?.and_then(|it| read::<HashMap<String, Value>>(it).ok());
        let said = |field: &str| read::<String>(hello.as_ref()?.get(field)?.clone()).ok();

        let mut facts = self.facts();
        facts.mode = said("mode");
        // Without it, the first call is told that it is late, and what the time is.
        facts.clock = read::<(u64, u64)>(next()).ok().map(|(seconds, microseconds)| Clock {
            time: seconds.saturating_mul(1000).saturating_add(microseconds / 1000),
            seen: Instant::now(),
        });
        facts.learn_all(&questions, replies)?;
        if facts.mode.as_deref() == Some("sentinel") {
            let text = "it is a Sentinel. Use redis+sentinel://host:port/primary-name";
            return Err(Cause::Refused.because(text));
        }
        facts.check_role(said("role"))?;
        // In RESP2 a subscriber can send nothing else.
        let is_resp3 = said("proto").as_deref() == Some("3");
        if is_resp3 {
            facts.ask_after(Question::Subscribe, Duration::ZERO);
        }
        let (is_cluster, run_id) = (facts.is_cluster(), facts.run_id.clone());
        drop(facts);
        (self.is_cluster, self.may_be_sharded) = (is_cluster, !is_resp3 && !is_cluster);
        run_id.into_iter().for_each(|id| self.identity = id.into());
        // Also waits for the subscription, which a proxy may make after the next script.
        self.ask_questions(b"", false, timeouts)?;
        self.count_replicas(timeouts)
    }

    /// For commands on which a proxy, or a port for TLS, may hang up.
    fn ask_all(&self, commands: &[Cmd], timeouts: Timeouts) -> Outcome<Vec<Value>> {
        self.connection.send(commands, Duration::ZERO).replies(timeouts).map_err(|mut failure| {
            if failure.text == CLOSED || failure.text.starts_with("Connection reset") {
                failure.text += match (self.endpoint.is_proxy, &self.endpoint.tls) {
                    (true, _) => ". A proxy may lack SELECT and WAIT, which a database and replicas above 0 need",
                    (false, Some(_)) => ". If it is a proxy that knows no HELLO, add ?proxy=1 to the URL",
                    (false, None) => ". If it wants TLS, use rediss://. If it is a proxy that knows no HELLO, add ?proxy=1 to the URL",
                };
            }
            failure
        })
    }

    fn facts(&self) -> MutexGuard<'_, Facts> {
        os::lock(&self.facts)
    }

    /// The facts, unless a replica has left since the primary was last found.
    fn facts_of_primary(&self) -> Outcome<MutexGuard<'_, Facts>> {
        let facts = self.facts();
        let is_fixed = matches!(self.endpoint.replicas, Acknowledgement::Exactly(_));
        match facts.replicas.has_lost_one && !is_fixed {
            true => Err(Cause::Unsettled.because("a replica has left it")),
            false => Ok(facts),
        }
    }

    /// Only a server that tells its id is known by it.
    pub fn is_same_server(&self, other: &Self) -> bool {
        self.identity == other.identity && self.facts().run_id.is_some()
    }

    pub fn may_be_deposed(&self) -> bool {
        self.facts_of_primary().is_err()
    }

    /// Takes note that it has been found to be the primary, unless it lacks a replica that it
    /// `should_have`. Returns whether it does not.
    pub fn confirm_as_primary(&self, should_have: bool) -> bool {
        let replicas = &mut self.facts().replicas;
        replicas.has_lost_one = should_have && replicas.count == 0;
        !replicas.has_lost_one
    }

    pub fn replicas_required(&self) -> u32 {
        self.facts().replicas_required(&self.endpoint)
    }

    /// Whether notifications are known to arrive.
    pub fn is_notified(&self) -> bool {
        self.connection.last_message().is_some_and(|last| last.elapsed() < HEARD_FOR)
            && os::lock(&self.polls_until).has_passed()
    }

    pub fn wants_test_message(&self) -> bool {
        self.connection.last_message().is_none_or(|last| last.elapsed() >= TEST_AFTER)
    }

    /// Takes note that another client could not notify a waiter.
    pub fn missed_a_notice(&self) {
        *os::lock(&self.polls_until) = Deadline::after(POLL_FOR);
    }

    fn commands_for(&self, questions: &[Question], key: &[u8]) -> Vec<Cmd> {
        questions.iter().map(|it| it.command(&self.endpoint, key, &self.channel)).collect()
    }

    /// Asks afresh for the role and the replicas.
    pub fn examine(&self, timeouts: Timeouts) -> Outcome<()> {
        if self.facts().replicas.is_listed() && !self.endpoint.is_proxy {
            self.facts().ask_after(Question::Replication, Duration::ZERO);
            self.ask_questions(b"", false, timeouts)?;
        }
        Ok(())
    }

    fn ask_questions(&self, key: &[u8], only_new: bool, timeouts: Timeouts) -> Outcome<()> {
        let questions = self.facts().questions(&self.endpoint, only_new);
        if questions.is_empty() {
            return Ok(());
        }
        let replies = self.ask_all(&self.commands_for(&questions, key), timeouts)?;
        self.facts().learn_all(&questions, replies)
    }
}
