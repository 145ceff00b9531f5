//! Waiting for replicas, and counting them where the server does not list them.

use std::time::Duration;

use contract::time::Deadline;
use redis::{Cmd, cmd};

use super::Node;
use super::facts::{ASK_EVERY, Question};
use super::replicas::PROMPT;
use crate::connection::Timeouts;
use crate::failure::{Cause, Outcome, read};
use crate::url::Acknowledgement;

/// `WAIT` holds up the other thread's commands, so a long wait is made of several.
const LONGEST_WAIT: Duration = Duration::from_millis(400);
/// How long to give a replica that is not known of: on a new connection, and then each second.
const FIRST_COUNT: Duration = Duration::from_millis(100);
const RECOUNT: Duration = Duration::from_millis(10);
/// By then each replica has acknowledged the connection's last write unasked.
const SETTLED: Duration = Duration::from_millis(1200);

fn wait_command(replicas: u32, time: Duration) -> Cmd {
    cmd("WAIT").arg(replicas).arg((time.as_millis() as u64).max(1)).take()
}

impl Node {
    /// How many replicas have all that this connection wrote, once `wanted` do or `time` is up.
    /// `None` if the server does not allow the question.
    fn wait(&self, wanted: u32, time: Duration, timeouts: Timeouts) -> Outcome<Option<u32>> {
        let pending = self.connection.send(&[wait_command(wanted, time)], time);
        let soon = (time + Duration::from_millis(2)).min(timeouts.deadline.left());
        let mut replies = match pending.within(soon) {
            Some(replies) => replies,
            None => {
                // An idle server looks at its timers ten times a second, or when a command comes.
                self.connection.send(&[wait_command(0, time)], Duration::ZERO);
                pending.replies(timeouts)?
            }
        };
        let (reply, mut facts) = (replies.remove(0), self.facts());
        facts.learn(Question::Wait, reply.clone())?;
        (facts.can_wait == Some(true)).then(|| read(reply)).transpose()
    }

    /// `WAIT` counts only the replicas that have caught up, and asks them only if too few have.
    /// So on a connection that is in use, it takes a wait for one more than there are.
    pub(super) fn count_replicas(&self, timeouts: Timeouts) -> Outcome<()> {
        let facts = self.facts();
        let due = *os::lock(&self.next_count);
        if facts.replicas.is_listed()
            || facts.can_wait == Some(false)
            || matches!(self.endpoint.replicas, Acknowledgement::Exactly(_))
            || due.is_some_and(|due| !due.has_passed())
        {
            return Ok(());
        }
        let (wanted, time) = match due {
            None => (facts.replicas.count + 1, FIRST_COUNT),
            Some(_) if self.connection.last_reply().elapsed() >= SETTLED => (0, RECOUNT),
            Some(_) => (facts.replicas.count + 1, RECOUNT),
        };
        drop(facts);
        let answers = self.wait(wanted, time.min(timeouts.deadline.left() / 2), timeouts)?;
        self.facts().replicas.found(answers.unwrap_or(0));
        *os::lock(&self.next_count) = Some(Deadline::after(ASK_EVERY));
        Ok(())
    }

    /// Waits until the replicas have all that this connection wrote. Returns whether any has.
    pub(super) fn acknowledge(&self, timeouts: Timeouts) -> Outcome<bool> {
        let is_on_any = self.await_replicas(timeouts)?;
        // The other thread may have lowered the count meanwhile, as a replica left.
        self.facts_of_primary().map(|_| is_on_any)
    }

    fn await_replicas(&self, timeouts: Timeouts) -> Outcome<bool> {
        let policy = self.endpoint.replicas;
        let expected = match (policy, self.facts_of_primary()?) {
            (Acknowledgement::Exactly(count), _) => count,
            (_, facts) if facts.can_wait == Some(false) => facts.replicas_required(&self.endpoint),
            (_, facts) => facts.replicas.expected(),
        };
        if expected == 0 {
            return Ok(false);
        }
        let can_wait = self.facts().can_wait != Some(false);
        let first = PROMPT.min(timeouts.deadline.left() / 2);
        let prompt = if can_wait { self.wait(expected, first, timeouts)? } else { None };
        let Some(prompt) = prompt else {
            return self.facts().check_safety(&self.endpoint).map(|()| false);
        };
        if let Acknowledgement::Exactly(count) = policy {
            return self.keep_waiting(count, prompt, timeouts).map(|_| true);
        }
        let is_optional = policy == Acknowledgement::Optional;
        if self.facts().replicas.answered_promptly(prompt, expected, is_optional) {
            return Ok(prompt > 0);
        }
        // For all of them, or an excused follower would stand in for the one that is missing.
        let count = self.facts().replicas.count;
        let lateness = self.keep_waiting(count, prompt, timeouts)?;
        // Sentinels and a Cluster know of a replica that they can promote, however slow.
        let may_excuse_all = self.endpoint.service.is_none() && !self.is_cluster;
        self.facts().replicas.answered_late(prompt, lateness, may_excuse_all);
        Ok(true)
    }

    /// Returns how long the server waited in vain. A pause of this process is no part of that.
    fn keep_waiting(&self, wanted: u32, mut answers: u32, timeouts: Timeouts) -> Outcome<Duration> {
        // With the default timeouts, long enough for a follower that answers once a second.
        let time = timeouts.silence.saturating_add(timeouts.silence / 4);
        let end = Deadline::after(time.min(timeouts.deadline.left() / 4 * 3));
        let (mut slice, mut in_vain) = (PROMPT, Duration::ZERO);
        while answers < wanted {
            in_vain += slice;
            if end.has_passed() {
                self.facts().replicas.answered_too_few(answers);
                let text = format!("only {answers} of {wanted} replicas acknowledged the lock");
                return Err(Cause::Unsettled.because(text));
            }
            slice = (slice * 2).min(LONGEST_WAIT).min(end.left());
            let outcome = (self.examine(timeouts).and_then(|()| self.facts_of_primary().map(drop)))
                .and_then(|()| self.wait(wanted, slice, timeouts));
            match outcome {
                // Time can run out behind the other thread's waits for the same replicas.
                Err(failure)
                    if failure.cause == Cause::Broken && timeouts.deadline.has_passed() => {}
                outcome => answers = outcome?.unwrap_or(0),
            }
        }
        Ok(in_vain)
    }
}
