//! Alerts: raised where they happen, and handed out once their lock is no longer held.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::stats_file::Row;

/// For each pattern and kind, the host raises this many at once, and then one in each interval.
const BURST: u64 = 10;
const INTERVAL: u64 = 6_000_000_000;
const MOST_PENDING: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AlertKind {
    SlowWait,
    SlowHold,
    Timeout,
    Deadlock,
    Lost,
    DeadHolder,
}

impl AlertKind {
    pub const NAMES: [&str; 6] =
        ["slow_wait", "slow_hold", "timeout", "deadlock", "lost", "dead_holder"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Debug)]
pub struct Alert {
    pub kind: AlertKind,
    /// The lock's name, or its file's path.
    pub name: Vec<u8>,
    /// How long the wait or the hold lasted, where that is known.
    pub time: Option<Duration>,
    pub message: String,
    pub(super) hash: u64,
}

thread_local! {
    static PENDING: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub fn has_alerts() -> bool {
    PENDING.get()
}

#[derive(Default)]
pub(crate) struct Alerts {
    pending: Vec<Alert>,
    /// The rate limits where there are no statistics to keep them.
    limits: [AtomicU64; AlertKind::NAMES.len()],
}

impl Alerts {
    /// Leaves those for later whose name, by its hash, `is_held`.
    pub fn take(&mut self, mut is_held: impl FnMut(u64) -> bool) -> Vec<Alert> {
        let due = self.pending.extract_if(.., |alert| !is_held(alert.hash)).collect();
        PENDING.set(!self.pending.is_empty());
        due
    }

    pub fn raise(&mut self, alert: Alert, row: Option<&Row>) {
        let limit = &row.map_or(&self.limits, |row| &row.alerts)[alert.kind as usize];
        // The limit is the time at which all that was raised is paid off. One beyond any that a
        // burst could reach comes from before a reboot.
        let now = os::now();
        let owed = |paid_at: u64| {
            Some(paid_at.saturating_sub(now)).filter(|&owed| owed <= BURST * INTERVAL).unwrap_or(0)
        };
        let borrow = |paid_at| {
            (owed(paid_at) <= (BURST - 1) * INTERVAL).then(|| now + owed(paid_at) + INTERVAL)
        };
        if self.pending.len() < MOST_PENDING && limit.try_update(Relaxed, Relaxed, borrow).is_ok() {
            self.pending.push(alert);
            PENDING.set(true);
        }
    }
}
