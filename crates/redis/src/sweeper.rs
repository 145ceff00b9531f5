//! Clearing what has expired out of an index, in the background and a little at a time.
//!
//! A lease's key goes by its TTL, but its record does not. So a process that has taken leases sweeps
//! when they are due, and so does one that finds more expired than a lock should clear on its way.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use contract::dead_holders::{self, DeadHolder};
use redis_client::watchdog::{self, Watched};
use redis_client::{Client, Keys, Reply, ScriptCall, Token};

use crate::arguments::Arguments;
use crate::{reply, script, token};

/// Between two calls while there is more, which leaves Redis nine tenths of its time.
const PAUSE: Duration = Duration::from_millis(50);
/// Between two calls while leases are yet to expire, and between tries while Redis is down.
const IDLE: Duration = Duration::from_secs(5);
const MOST_REPORTS: usize = 100;

pub struct Sweeper {
    client: Arc<Client>,
    pub index: Keys,
    token: Token,
    state: Mutex<State>,
}

struct State {
    /// When the watchdog next sweeps, if it does.
    due: Option<Instant>,
    /// When the last lease that this thread took has expired.
    wanted_until: Instant,
    /// Pinned keys whose time is up, which the next call declares.
    overdue: Vec<Vec<u8>>,
    dead_holders: Vec<DeadHolder>,
}

impl Sweeper {
    pub fn new(client: Arc<Client>, index: Keys) -> Arc<Self> {
        let (overdue, dead_holders) = Default::default();
        let state = State { due: None, wanted_until: Instant::now(), overdue, dead_holders };
        Arc::new(Self { client, index, token: token::fresh(), state: state.into() })
    }

    /// Makes sure of a sweep soon after `time` has gone by.
    pub fn sweep_after(self: &Arc<Self>, time: Duration) {
        let (mut state, due) = (os::lock(&self.state), Instant::now() + time + PAUSE.min(time));
        state.wanted_until = state.wanted_until.max(due);
        // One that is long past was planned just as the watchdog ended the last.
        if state.due.is_none_or(|planned| due + IDLE < planned || planned.elapsed() > IDLE) {
            state.due = Some(due);
            drop(state);
            watchdog::renew(self.clone(), due, IDLE);
        }
    }

    /// For the thread that it belongs to, which alone can count them.
    pub fn report_dead_holders(&self) {
        os::lock(&self.state).dead_holders.drain(..).for_each(dead_holders::report);
    }
}

impl Watched for Sweeper {
    fn id(&self) -> (u64, Token) {
        // Not that of the holds, whose renewals must not wait for it.
        (!(Arc::as_ptr(&self.client).addr() as u64), self.token)
    }

    fn place(&self) -> (&Client, u16) {
        (&self.client, self.index.slot)
    }

    fn ttl(&self) -> Duration {
        IDLE
    }

    fn time_left(&self) -> Duration {
        Duration::ZERO
    }

    fn renewal(&self) -> ScriptCall {
        let names = [&self.index.names[..], &os::lock(&self.state).overdue].concat().into();
        let keys = Keys { names, ..self.index };
        ScriptCall::new(&script::SWEEP, keys, Token::default(), Arguments::default())
    }

    fn renewed(&self, reply: Option<&Reply>) -> Option<Instant> {
        let (mut state, now) = (os::lock(&self.state), Instant::now());
        let swept = reply.and_then(|reply| reply::parse_sweep(reply.value.clone()).ok());
        let is_empty = swept.as_ref().is_some_and(|(_, next_expiry)| next_expiry.is_zero());
        let (findings, next_expiry) = swept.unwrap_or_default();
        let has_more = findings.has_backlog || !findings.overdue.is_empty();
        state.overdue = findings.overdue;
        state.dead_holders.extend(findings.dead_holders);
        state.dead_holders.truncate(MOST_REPORTS);
        let pause = next_expiry.max(IDLE).min(state.wanted_until.saturating_duration_since(now));
        state.due = if has_more {
            Some(now + PAUSE)
        } else {
            (!is_empty && !pause.is_zero()).then(|| now + pause)
        };
        state.due
    }

    fn late_release(&self) -> ScriptCall {
        self.renewal()
    }
}
