//! What is known of a server, the questions that keep it current, and whether locks are safe there.

use std::time::{Duration, Instant};

use contract::error::quote;
use contract::time::Deadline;
use redis::{Cmd, InfoDict, Value, cmd};

use super::replicas::Replicas;
use crate::failure::{Cause, Outcome, permitted, read};
use crate::url::{Acknowledgement, Endpoint};

const OLDEST_VERSION: u32 = 6;
pub(super) const ASK_EVERY: Duration = Duration::from_secs(1);
/// A server logs what it denies, so that is asked for less often.
const ASK_AFTER_DENIAL: Duration = Duration::from_secs(10);

/// Which keys the server deletes when its memory is full.
#[derive(Clone, PartialEq)]
pub enum Eviction {
    None,
    /// Those with a TTL.
    Volatile,
    /// Any, under this policy.
    AnyKey(String),
    /// The server does not say.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Question {
    Server,
    Memory,
    Replication,
    Wait,
    Subscribe,
}

const QUESTIONS: [Question; 5] = [
    Question::Server,
    Question::Memory,
    Question::Replication,
    Question::Wait,
    Question::Subscribe,
];

/// A reading of the server's clock, in milliseconds. It showed at least that at the time `seen`.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub time: u64,
    pub seen: Instant,
}

pub(super) struct Facts {
    version: Option<String>,
    pub run_id: Option<String>,
    pub mode: Option<String>,
    pub eviction: Eviction,
    pub replicas: Replicas,
    /// Whether `WAIT` works, once that has mattered.
    pub can_wait: Option<bool>,
    pub is_subscribed: bool,
    pub clock: Option<Clock>,
    /// For each question, when to ask it; `None` if it was never answered.
    due: [Option<Deadline>; QUESTIONS.len()],
    /// Behind a proxy, the key that led to the server that answered.
    shard_key: Vec<u8>,
}

impl Question {
    /// A proxy passes on only scripts, each to the server that has its `key`.
    pub fn command(self, endpoint: &Endpoint, key: &[u8], channel: &str) -> Cmd {
        let section = match self {
            Self::Server => "server",
            Self::Memory => "memory",
            Self::Replication => "replication",
            Self::Wait => return cmd("WAIT").arg(0).arg(0).take(),
            Self::Subscribe => return cmd("SUBSCRIBE").arg(channel).take(),
        };
        if endpoint.is_proxy {
            cmd("EVAL").arg(("return redis.pcall('INFO', ARGV[1])", 1, key, section)).take()
        } else {
            cmd("INFO").arg(section).take()
        }
    }
}

impl Facts {
    pub fn new(endpoint: &Endpoint) -> Self {
        let mut facts = Self {
            version: None,
            run_id: None,
            mode: None,
            eviction: Eviction::Unknown,
            replicas: Replicas::default(),
            can_wait: None,
            is_subscribed: false,
            clock: None,
            due: [None; QUESTIONS.len()],
            shard_key: Vec::new(),
        };
        facts.ask_after(Question::Subscribe, Duration::MAX);
        if endpoint.is_proxy && !matches!(endpoint.replicas, Acknowledgement::Exactly(_)) {
            facts.can_wait = Some(false);
            facts.ask_after(Question::Wait, Duration::MAX);
        }
        facts
    }

    pub fn ask_after(&mut self, question: Question, time: Duration) {
        self.due[question as usize] = Some(Deadline::after(time));
    }

    /// Behind a proxy, another `key` may lead to another server.
    pub fn turn_to(&mut self, key: &[u8]) {
        if self.shard_key != key {
            self.shard_key = key.into();
            for question in [Question::Server, Question::Memory, Question::Replication] {
                self.due[question as usize].iter_mut().for_each(|due| *due = Deadline::now());
            }
        }
    }

    /// The questions that are due, or with `only_new`, those that were never answered.
    pub fn questions(&self, endpoint: &Endpoint, only_new: bool) -> Vec<Question> {
        let is_due = |&question: &Question| {
            self.due[question as usize].is_none_or(|due| !only_new && due.has_passed())
                && (question != Question::Wait || self.replicas_required(endpoint) > 0)
        };
        QUESTIONS.into_iter().filter(is_due).collect()
    }

    pub fn learn_all(
        &mut self,
        questions: &[Question],
        replies: impl IntoIterator<Item = Value>,
    ) -> Outcome<()> {
        questions.iter().zip(replies).try_for_each(|(&question, reply)| self.learn(question, reply))
    }

    pub fn learn(&mut self, question: Question, reply: Value) -> Outcome<()> {
        let answer = permitted(reply)?;
        let is_permitted = answer.is_some();
        let info = || answer.and_then(|answer| read::<InfoDict>(answer).ok());
        match question {
            Question::Server => self.learn_of_server(info()),
            Question::Memory => self.eviction = eviction(info()),
            Question::Replication => self.learn_of_replication(info())?,
            Question::Wait => self.can_wait = Some(is_permitted),
            Question::Subscribe => self.is_subscribed = is_permitted,
        }
        let again = match question {
            _ if !is_permitted => ASK_AFTER_DENIAL,
            Question::Memory | Question::Replication => ASK_EVERY,
            Question::Server | Question::Wait | Question::Subscribe => Duration::MAX,
        };
        self.ask_after(question, again);
        Ok(())
    }

    fn learn_of_server(&mut self, info: Option<InfoDict>) {
        let field = |name| info.as_ref()?.get::<String>(name);
        self.version = field("redis_version");
        // Some services give all their servers a placeholder.
        self.run_id = field("run_id").filter(|id| id.len() == 40 && id.contains(|it| it != '0'));
        self.mode = self.mode.take().or_else(|| field("redis_mode").or(field("server_mode")));
    }

    fn learn_of_replication(&mut self, info: Option<InfoDict>) -> Outcome<()> {
        self.check_role(info.as_ref().and_then(|info| info.get("role")))?;
        self.replicas.list(info.as_ref());
        Ok(())
    }

    /// A Cluster's replica redirects by itself.
    pub fn check_role(&self, role: Option<String>) -> Outcome<()> {
        match role.as_deref() {
            Some("slave" | "replica") if !self.is_cluster() => {
                Err(Cause::Replica.because("it is a replica, not the primary"))
            }
            _ => Ok(()),
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.mode.as_deref() == Some("cluster")
    }

    /// How many replicas must acknowledge a grant.
    pub fn replicas_required(&self, endpoint: &Endpoint) -> u32 {
        match endpoint.replicas {
            Acknowledgement::Exactly(count) => count,
            Acknowledgement::Optional if self.can_wait == Some(false) => 0,
            Acknowledgement::Optional | Acknowledgement::All => self.replicas.required(),
        }
    }

    /// Whether keys must do without a TTL, so that the server does not evict them.
    pub fn pins_keys(&self, endpoint: &Endpoint) -> bool {
        !endpoint.allows_eviction && matches!(self.eviction, Eviction::Volatile | Eviction::Unknown)
    }

    pub fn check_version(&self) -> Outcome<()> {
        let major = |version: &str| version.split('.').next()?.parse::<u32>().ok();
        match &self.version {
            Some(version) if major(version).is_some_and(|major| major < OLDEST_VERSION) => {
                Err(Cause::Refused.because(format!(
                    "it is version {}, and Baton needs {OLDEST_VERSION}.0 or later",
                    contract::error::escape(version)
                )))
            }
            _ => Ok(()),
        }
    }

    /// Fails if a lock that is granted there could be lost under its holder.
    pub fn check_safety(&self, endpoint: &Endpoint) -> Outcome<()> {
        if let (Eviction::AnyKey(policy), false) = (&self.eviction, endpoint.allows_eviction) {
            return Err(Cause::Refused.because(format!(
                "its maxmemory-policy {} can evict a held lock. Set it to volatile-lru or \
                 noeviction, or add ?allow_eviction=1 to the URL to accept that risk",
                quote(policy)
            )));
        }
        if self.can_wait == Some(false) && self.replicas_required(endpoint) > 0 {
            return Err(Cause::Refused.because(
                "it does not allow WAIT, so a failover to a replica could lose a held lock. Allow \
                 WAIT, or add ?replicas=0 to the URL to accept that risk",
            ));
        }
        Ok(())
    }
}

/// A server that gives no `maxmemory` may have a limit all the same.
fn eviction(memory: Option<InfoDict>) -> Eviction {
    let field = |name| memory.as_ref()?.get::<String>(name);
    match field("maxmemory_policy") {
        None => Eviction::Unknown,
        Some(policy) if policy == "noeviction" || field("maxmemory").as_deref() == Some("0") => {
            Eviction::None
        }
        Some(policy) if policy.starts_with("volatile-") => Eviction::Volatile,
        Some(policy) => Eviction::AnyKey(policy),
    }
}
