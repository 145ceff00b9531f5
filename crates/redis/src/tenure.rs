//! How long a request is sure to hold its lock, as its process and the watchdog both see it.
//!
//! A hold must outlast being cut off for its `ttl` at any moment, also just before a renewal. So
//! the server is asked for the `ttl` and a *margin*, and is asked again before the margin is used.
//!
//! That time is counted from the moment that a command was *sent*, so it ends here before it ends
//! on the server. Renewals go on beyond it, since the code does. The script never brings a hold
//! back, so one that it still finds was never lost. But what the holder has been told is final.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use contract::claim::Claim;
use contract::error::{Result, fail};
use contract::time::show;
use redis::Value;

use super::client::Client;
use super::keys::Keys;
use super::node::Reply;
use super::script::{Call, Command, Token};

const KEY_GONE: &str = "its key was deleted, or Redis lost it";
const REPLACED: &str = "Redis lost it: the server has restarted, or another has taken its place";
const EXPIRED: &str = "its TTL ran out before Redis could renew it";
const SHORTEST_MARGIN: Duration = Duration::from_millis(250);
/// The least part of the margin that is kept for getting through again after a cut.
const RECOVERY: Duration = Duration::from_millis(150);

pub(super) struct Tenure {
    pub client: Arc<Client>,
    /// Stands for the server that was first asked.
    pub server: u64,
    pub keys: Arc<Keys>,
    pub claims: Vec<Claim>,
    pub token: Token,
    pub ttl: Duration,
    hold: Mutex<Option<Hold>>,
}

/// When a grant or a renewal was asked for, and by which server's clock it began.
#[derive(Clone)]
pub(super) struct Stamp {
    pub sent: Instant,
    time: u64,
    server: Arc<str>,
}

#[derive(Clone)]
struct Hold {
    margin: Duration,
    latest: Stamp,
    /// Why it is lost.
    loss: Option<String>,
}

impl Stamp {
    pub fn of(reply: &Reply) -> Self {
        Self { sent: reply.sent, time: reply.time, server: Arc::clone(&reply.node.identity) }
    }
}

pub(super) fn usual_margin(ttl: Duration) -> Duration {
    (ttl / 8).max(SHORTEST_MARGIN)
}

/// How much of `ttl` is sure to be left. Allows for a server's clock that runs a little fast,
/// and counts whole milliseconds.
pub(super) fn surely_left(ttl: Duration, sent: Instant) -> Duration {
    (ttl - ttl / 100).saturating_sub(sent.elapsed() + Duration::from_millis(1))
}

impl Tenure {
    pub fn new(client: Arc<Client>, keys: Keys, claims: &[Claim], ttl: Duration) -> Self {
        let (server, keys, claims) = (client.server_id(keys.slot), Arc::new(keys), claims.to_vec());
        Self { client, server, keys, claims, token: Token::fresh(), ttl, hold: None.into() }
    }

    pub fn renewal(&self) -> Call {
        Call::new(Command::Renew, &self.keys, self.token)
    }

    pub fn release(&self, is_in_doubt: bool) -> Call {
        let mut call = Call::new(Command::Release, &self.keys, self.token);
        call.is_in_doubt = is_in_doubt;
        self.claims.iter().fold(call, |call, claim| call.with(&*claim.name))
    }

    fn hold(&self) -> MutexGuard<'_, Option<Hold>> {
        os::lock(&self.hold)
    }

    pub fn begin(&self, stamp: Stamp, margin: Duration) {
        *self.hold() = Some(Hold { margin, latest: stamp, loss: None });
    }

    /// The time from one renewal to the next.
    pub fn period(&self) -> Duration {
        let margin = self.hold().as_ref().map_or(usual_margin(self.ttl), |hold| hold.margin);
        margin - (margin / 5).max(RECOVERY)
    }

    fn left(&self, hold: &Hold) -> Duration {
        surely_left(self.ttl + hold.margin, hold.latest.sent)
    }

    /// Takes in the `reply` to a renewal. Returns whether the server still has the hold.
    pub fn renewed(&self, reply: &Reply) -> bool {
        let is_there = reply.value == Value::Int(1);
        match &mut *self.hold() {
            Some(hold) if !is_there && hold.loss.is_none() => {
                hold.loss = Some(self.why_gone(hold, reply))
            }
            Some(hold) if reply.doubt.is_none() && reply.sent > hold.latest.sent => {
                hold.latest = Stamp::of(reply)
            }
            _ => {}
        }
        is_there
    }

    fn why_gone(&self, hold: &Hold, reply: &Reply) -> String {
        let by_server = Duration::from_millis(reply.time.saturating_sub(hold.latest.time));
        let step = by_server.saturating_sub(hold.latest.sent.elapsed());
        if self.left(hold).is_zero() {
            EXPIRED.into()
        } else if by_server >= self.ttl + hold.margin {
            format!("the clock of Redis jumped {} ahead, which ended its TTL", show(step))
        } else if reply.node.identity != hold.latest.server {
            REPLACED.into()
        } else {
            KEY_GONE.into()
        }
    }

    /// Judges whether the hold lasted until now, by the reply to the `release` that this makes, if
    /// there is one. That also says whether an earlier copy of it went unanswered.
    ///
    /// A renewal may be on its way, and find the hold gone because of the release. So from here
    /// on the watchdog's findings do not count.
    pub fn end_with(&self, release: impl FnOnce() -> (Option<Reply>, bool)) -> Result<()> {
        let hold = self.hold().clone();
        let had_time = hold.as_ref().is_some_and(|hold| !self.left(hold).is_zero());
        let (reply, was_lost) = release();
        let Some(hold) = hold else { return Ok(()) };
        let loss = hold.loss.clone().or_else(|| match reply {
            Some(Reply { value: Value::Int(1), doubt: None, .. }) => None,
            // The key may also have gone after the code ended: by an earlier copy, or by its TTL.
            Some(reply)
                if reply.value == Value::Int(0)
                    && !(was_lost && reply.node.identity == hold.latest.server)
                    && !self.left(&hold).is_zero() =>
            {
                Some(self.why_gone(&hold, &reply))
            }
            _ => (!had_time).then(|| EXPIRED.into()),
        });
        loss.map_or(Ok(()), |reason| Err(fail!(Lost, "{reason}")))
    }

    pub fn time_left(&self) -> Duration {
        let hold = self.hold();
        hold.as_ref().filter(|it| it.loss.is_none()).map_or(Duration::ZERO, |it| self.left(it))
    }

    /// Whether only the server can tell if the hold lasts.
    pub fn has_run_out(&self) -> bool {
        self.hold().as_ref().is_some_and(|hold| hold.loss.is_none() && self.left(hold).is_zero())
    }

    /// Fails if the hold is known to be lost. One whose time has run out may yet be found.
    pub fn check_loss(&self) -> Result<()> {
        let hold = self.hold();
        let loss = hold.as_ref().and_then(|hold| hold.loss.as_ref());
        loss.map_or(Ok(()), |reason| Err(fail!(Lost, "{reason}")))
    }

    /// Fails unless the hold is sure to last, and then fails from now on.
    pub fn check(&self) -> Result<()> {
        if let Some(hold) = self.hold().as_mut().filter(|hold| self.left(hold).is_zero()) {
            hold.loss.get_or_insert_with(|| EXPIRED.into());
        }
        self.check_loss()
    }
}
