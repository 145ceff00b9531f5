//! Script calls on one server, each sent only once the server is known to be fit for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use contract::time::Deadline;
use redis::{Value, cmd};

use super::Node;
use super::facts::Clock;
use crate::connection::Timeouts;
use crate::failure::{Cause, Failure, Outcome, error_in, fields, is_interrupted, read};
use crate::script_call::{CALL_LIFE, Effect, ScriptCall, Terms};

/// What the script answered to a call.
pub struct Reply {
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
    /// Fails if the server is not fit for a call with this `effect`.
    fn check(&self, effect: Effect) -> Outcome<()> {
        let facts = self.facts();
        match effect {
            Effect::Extends | Effect::Ends => Ok(()),
            Effect::Creates => facts.check_version().and(facts.check_safety(&self.endpoint)),
            Effect::Harmless | Effect::Changes => facts.check_version(),
        }
    }

    /// Learns what must be known before a call with this first `key` writes anything.
    pub(super) fn prepare(&self, effect: Effect, key: &[u8], timeouts: Timeouts) -> Outcome<()> {
        if self.endpoint.is_proxy {
            self.facts().turn_to(key);
        }
        // A refusal may be out of date.
        self.ask_questions(key, self.check(effect).is_ok(), timeouts)?;
        self.check(effect)?;
        if self.may_be_sharded && effect.has_deadline() {
            self.check_sharding(key, timeouts)?;
        }
        self.count_replicas(timeouts)
    }

    /// Runs `calls`, mostly in one round trip, and waits for the replicas if a reply must last.
    /// Each call has its own answer. `asking` follows a Cluster's `ASK`.
    pub(crate) fn run(
        self: &Arc<Self>,
        calls: &mut [ScriptCall],
        asking: bool,
        timeouts: Timeouts,
    ) -> Outcome<Vec<Answer>> {
        self.prepare(calls[0].operation.effect, &calls[0].keys.names[0], timeouts)?;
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
                && (call.operation.must_last)(&reply.value)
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
        mut calls: Vec<(&mut ScriptCall, &mut Option<Answer>)>,
        asking: bool,
        with_source: bool,
        timeouts: Timeouts,
    ) -> Outcome<bool> {
        let questions = self.facts().questions(&self.endpoint, false);
        let terms = self.terms(timeouts.deadline);
        let mut commands = self.commands_for(&questions, &calls[0].0.keys.names[0]);
        for (at, (call, _)) in calls.iter_mut().enumerate() {
            commands.extend(asking.then(|| cmd("ASKING")));
            commands.push(call.next_copy(&terms, with_source && at == 0));
        }
        let sent = Instant::now();
        let replies = self.connection.send(&commands, Duration::ZERO).replies(timeouts);
        let replies = replies.map(Vec::into_iter).and_then(|mut replies| {
            self.facts().learn_all(&questions, &mut replies)?;
            self.check(calls[0].0.operation.effect).map(|()| replies)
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
                None if must_pin && call.operation.sets_expiry => {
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
        let mut next = fields(value)?;
        let (time, value) = (read(next())?, Some(next()).filter(|value| *value != Value::Nil));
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
        let life = deadline.left().min(CALL_LIFE);
        let end =
            |Clock { time, seen }| time.saturating_add((seen.elapsed() + life).as_millis() as u64);
        Terms {
            channel: if facts.is_subscribed { &self.channel } else { "" },
            not_after: facts.clock.map_or(0, end),
            pins_keys: facts.pins_keys(&self.endpoint),
        }
    }

    /// Sends `call` behind all that was sent before, and does not wait for the outcome.
    pub fn post(&self, mut call: ScriptCall) {
        let command = call.next_copy(&self.terms(Deadline::NEVER), false);
        self.connection.send(&[command], Duration::ZERO);
    }
}
