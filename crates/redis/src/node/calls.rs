//! Script calls on one server, each sent only once the server is known to be fit for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use contract::time::Deadline;
use redis::{Value, cmd};

use super::Node;
use super::facts::Clock;
use crate::connection::Timeouts;
use crate::failure::{Cause, Failure, Outcome, error_in, is_interrupted};
use crate::reply;
use crate::script::{self, Call, Command, Terms};

/// What the script answered to a call.
pub(crate) struct Reply {
    pub value: Value,
    pub node: Arc<Node>,
    pub sent: Instant,
    /// The server's clock, in milliseconds.
    pub time: u64,
    /// Why what it reports might not survive a failover, or not come from the primary.
    pub doubt: Option<Failure>,
    pub is_on_a_replica: bool,
}

/// Where a Cluster sends a call instead.
pub(crate) enum Redirection {
    Ask(String),
    Moved,
}

type Answer = Outcome<Result<Reply, Redirection>>;

impl Node {
    /// Fails if the server is not fit for `call`. A hold is renewed and released on any.
    fn check(&self, call: &Call) -> Outcome<()> {
        let facts = self.facts();
        match call.command {
            Command::Renew | Command::Release => Ok(()),
            Command::Acquire => facts.check_version().and(facts.check_safety(&self.endpoint)),
            _ => facts.check_version(),
        }
    }

    /// Learns what must be known before `call` writes anything.
    pub(super) fn prepare(&self, call: &Call, timeouts: Timeouts) -> Outcome<()> {
        let index = &call.keys.index;
        if self.endpoint.is_proxy {
            self.facts().turn_to(index);
        }
        // A refusal may be out of date.
        self.ask_questions(index, self.check(call).is_ok(), timeouts)?;
        self.check(call)?;
        if self.may_be_sharded && call.command.starts_from_a_name() {
            self.check_sharding(index, timeouts)?;
        }
        self.count_replicas(timeouts)
    }

    /// Runs `calls`, mostly in one round trip, and waits for the replicas if a reply must last.
    /// Each call has its own answer. `asking` follows a Cluster's `ASK`.
    pub fn run(
        self: &Arc<Self>,
        calls: &mut [Call],
        asking: bool,
        timeouts: Timeouts,
    ) -> Outcome<Vec<Answer>> {
        self.prepare(&calls[0], timeouts)?;
        let mut answers: Vec<Option<Answer>> = calls.iter().map(|_| None).collect();
        let mut lacks_script = false;
        while answers.iter().any(Option::is_none) {
            let open = calls.iter_mut().zip(&mut answers).filter(|(_, answer)| answer.is_none());
            lacks_script = self.exchange(open.collect(), asking, lacks_script, timeouts)?;
            if timeouts.deadline.has_passed() && answers.iter().any(Option::is_none) {
                return Err(Cause::Broken.because("it did not answer in time"));
            }
        }
        let mut answers: Vec<Answer> = answers.into_iter().flatten().collect();
        let mut acknowledged = None;
        for (call, answer) in calls.iter().zip(&mut answers) {
            if let Ok(Ok(reply)) = answer
                && call.must_last(&reply.value)
            {
                match acknowledged.get_or_insert_with(|| self.acknowledge(timeouts)) {
                    Ok(by_any) => reply.is_on_a_replica = *by_any,
                    Err(failure) => reply.doubt = Some(failure.clone().at(&self.address)),
                }
            }
        }
        Ok(answers)
    }

    /// One round trip, with the questions that are due. It leaves a call without an answer if
    /// that must be sent again, and returns whether the server lacks the script.
    fn exchange(
        self: &Arc<Self>,
        mut calls: Vec<(&mut Call, &mut Option<Answer>)>,
        asking: bool,
        with_source: bool,
        timeouts: Timeouts,
    ) -> Outcome<bool> {
        let questions = self.facts().questions(&self.endpoint, false);
        let terms = self.terms(timeouts.deadline);
        let mut commands = self.commands_for(&questions, &calls[0].0.keys.index);
        for (at, (call, _)) in calls.iter_mut().enumerate() {
            commands.extend(asking.then(|| cmd("ASKING")));
            commands.push(call.next_copy(&terms, with_source && at == 0));
        }
        let sent = Instant::now();
        let replies = self.connection.send(&commands, Duration::ZERO).replies(timeouts);
        let replies = replies.map(Vec::into_iter).and_then(|mut replies| {
            let mut facts = self.facts();
            questions
                .iter()
                .zip(&mut replies)
                .try_for_each(|(&it, reply)| facts.learn(it, reply))?;
            drop(facts);
            self.check(calls[0].0).map(|()| replies)
        });
        let replies = replies.inspect_err(|_| {
            calls.iter_mut().for_each(|(call, _)| call.went_unseen());
        })?;

        let must_pin = !terms.pins_keys && self.facts().pins_keys(&self.endpoint);
        let (step, mut lacks_script) = (usize::from(asking), false);
        for ((call, answer), value) in calls.into_iter().zip(replies.skip(step).step_by(1 + step)) {
            if is_interrupted(&value) {
                call.went_unseen();
            }
            *answer = match error_in(&value) {
                Some(("NOSCRIPT", _)) => {
                    lacks_script = true;
                    None
                }
                Some(("ASK", target)) if self.is_cluster => {
                    Some(Ok(Err(Redirection::Ask(target.into()))))
                }
                Some(("MOVED", _)) if self.is_cluster => Some(Ok(Err(Redirection::Moved))),
                None if must_pin && call.command.sets_an_expiry() => {
                    call.is_in_doubt = true;
                    None
                }
                _ => self.reply(value, sent).map(|reply| reply.map(Ok)).transpose(),
            };
        }
        Ok(lacks_script)
    }

    /// `None` if the script found the call late.
    fn reply(self: &Arc<Self>, value: Value, sent: Instant) -> Outcome<Option<Reply>> {
        let (time, value) = reply::unwrap(value)?;
        self.facts().clock = Some(Clock { time, seen: Instant::now() });
        let node = Arc::clone(self);
        Ok(value.map(|value| Reply {
            value,
            node,
            sent,
            time,
            doubt: None,
            is_on_a_replica: false,
        }))
    }

    fn terms(&self, deadline: Deadline) -> Terms<'_> {
        let facts = self.facts();
        let life = deadline.left().min(script::CALL_LIFE);
        let end =
            |Clock { time, seen }| time.saturating_add((seen.elapsed() + life).as_millis() as u64);
        Terms {
            channel: if facts.is_subscribed { &self.channel } else { "" },
            not_after: facts.clock.map_or(0, end),
            pins_keys: facts.pins_keys(&self.endpoint),
        }
    }

    /// Sends `call` behind all that was sent before, and does not wait for the outcome.
    pub fn post(&self, mut call: Call) {
        let command = call.next_copy(&self.terms(Deadline::NEVER), false);
        self.connection.send(&[command], Duration::ZERO);
    }
}
