//! How long a grant is sure to last, and the verdict on whether and why it was lost.
//!
//! A hold must outlast being cut off for its `ttl` at any moment, also just before a renewal. So
//! the server is asked for the `ttl` and a *margin*, and is asked again before the margin is used.
//!
//! That time is counted from the moment that a command was *sent*, so it ends here before it ends
//! on the server. Renewals go on beyond it, since the code does. The script never brings a hold
//! back, so one that it still finds was never lost. But what the holder has been told is final.

use std::sync::Arc;
use std::time::{Duration, Instant};

use contract::error::{Result, fail};
use contract::time::show;
use redis::Value;
use redis_client::Reply;

const KEY_GONE: &str = "it was released by force, its key was deleted, or Redis lost it";
const REPLACED: &str = "Redis lost it: the server has restarted, or another has taken its place";
const EXPIRED: &str = "its TTL ran out before Redis could renew it";
const SHORTEST_MARGIN: Duration = Duration::from_millis(250);
/// The least part of the margin that is kept for getting through again after a cut.
const RECOVERY: Duration = Duration::from_millis(150);

/// When a grant or a renewal was asked for, and by which server's clock it began.
#[derive(Clone)]
pub struct Stamp {
    pub sent: Instant,
    time: u64,
    server: Arc<str>,
}

#[derive(Clone)]
pub struct Grant {
    ttl: Duration,
    margin: Duration,
    latest: Stamp,
    /// The `maxHold`, and when that is reached.
    limit: Option<(Duration, Instant)>,
    /// Why it is lost.
    loss: Option<String>,
}

impl Stamp {
    pub fn of(reply: &Reply) -> Self {
        Self { sent: reply.sent, time: reply.time, server: Arc::clone(&reply.node.identity) }
    }
}

pub fn usual_margin(ttl: Duration) -> Duration {
    (ttl / 8).max(SHORTEST_MARGIN)
}

fn verdict(loss: Option<&str>) -> Result<()> {
    loss.map_or(Ok(()), |reason| Err(fail!(Lost, "{reason}")))
}

impl Grant {
    pub fn new(ttl: Duration, margin: Duration, stamp: Stamp) -> Self {
        Self { ttl, margin, latest: stamp, limit: None, loss: None }
    }

    /// Counted from now.
    pub fn limited_to(self, max_hold: Option<Duration>) -> Self {
        Self { limit: max_hold.map(|time| (time, Instant::now() + time)), ..self }
    }

    /// The most that a renewal may ask for, which is zero once the limit is reached.
    pub fn time_to_limit(&self) -> Option<Duration> {
        let left = self.limit?.1.saturating_duration_since(Instant::now());
        // As in `surely_left`, the server must not be first.
        Some(if left.is_zero() { left } else { left + left / 99 + Duration::from_millis(1) })
    }

    fn why_over(&self) -> String {
        match self.limit {
            Some((time, end)) if end <= Instant::now() => {
                format!("it reached its maxHold of {}", show(time))
            }
            _ => EXPIRED.into(),
        }
    }

    pub fn next_renewal(&self) -> Instant {
        let due = self.latest.sent + self.period();
        self.limit.map_or(due, |(_, end)| end.min(due))
    }

    /// The time from one renewal to the next.
    pub fn period(&self) -> Duration {
        self.margin - (self.margin / 5).max(RECOVERY)
    }

    /// Allows for a server's clock that runs a little fast, and counts whole milliseconds.
    fn surely_left(&self) -> Duration {
        let asked = self.ttl + self.margin;
        let left = (asked - asked / 100)
            .saturating_sub(self.latest.sent.elapsed() + Duration::from_millis(1));
        self.limit.map_or(left, |(_, end)| left.min(end.saturating_duration_since(Instant::now())))
    }

    pub fn time_left(&self) -> Duration {
        if self.loss.is_none() { self.surely_left() } else { Duration::ZERO }
    }

    /// Whether only the server can tell if the hold lasts.
    pub fn has_run_out(&self) -> bool {
        self.loss.is_none() && self.surely_left().is_zero()
    }

    /// Takes in the `reply` to a renewal. Returns whether the server still has the hold.
    pub fn renewed(&mut self, reply: &Reply) -> bool {
        let is_there = reply.value == Value::Int(1);
        if !is_there && self.loss.is_none() {
            self.loss = Some(self.why_gone(reply));
        } else if reply.doubt.is_none() && reply.sent > self.latest.sent {
            self.latest = Stamp::of(reply);
        }
        is_there
    }

    fn why_gone(&self, reply: &Reply) -> String {
        let by_server = Duration::from_millis(reply.time.saturating_sub(self.latest.time));
        let step = by_server.saturating_sub(self.latest.sent.elapsed());
        if self.surely_left().is_zero() {
            self.why_over()
        } else if by_server >= self.ttl + self.margin {
            format!("the clock of Redis jumped {} ahead, which ended its TTL", show(step))
        } else if reply.node.identity != self.latest.server {
            REPLACED.into()
        } else {
            KEY_GONE.into()
        }
    }

    /// Judges whether the hold lasted until now, by the reply to the `release` that this makes, if
    /// there is one. That also says whether an earlier copy of it went unanswered.
    pub fn end_with(self, release: impl FnOnce() -> (Option<Reply>, bool)) -> Result<()> {
        let had_time = !self.surely_left().is_zero();
        let (reply, was_lost) = release();
        self.check_loss()?;
        match reply {
            Some(Reply { value: Value::Int(1), doubt: None, .. }) => Ok(()),
            // The key may also have gone after the code ended: by an earlier copy, or by its TTL.
            Some(reply)
                if reply.value == Value::Int(0)
                    && !(was_lost && reply.node.identity == self.latest.server)
                    && !self.surely_left().is_zero() =>
            {
                verdict(Some(&self.why_gone(&reply)))
            }
            _ => verdict((!had_time).then(|| self.why_over()).as_deref()),
        }
    }

    /// Fails if the hold is known to be lost. One whose time has run out may yet be found.
    pub fn check_loss(&self) -> Result<()> {
        verdict(self.loss.as_deref())
    }

    /// Fails unless the hold is sure to last, and then fails from now on.
    pub fn check(&mut self) -> Result<()> {
        if self.has_run_out() {
            self.loss = Some(self.why_over());
        }
        self.check_loss()
    }
}
