//! One thread's counting and timing.
//!
//! Reading the precise clock twice would cost more than a lock. So a thread that takes very many
//! locks within one tick of the coarse clock times only a sample of them, assumes that the other
//! short holds last as long, and adds them to the shared counters in batches.

mod alert;
mod pattern;
mod statistics;
mod stats_file;

pub use pattern::of as pattern_of;

use std::time::Duration;

pub use alert::{Alert, AlertKind, has_alerts};
use contract::dead_holders::{self, DeadHolder};
use contract::error::{Error, Kind, Result, quote};
use contract::settings::Settings;
use contract::time::show;
pub use statistics::{Histogram, Statistics};
pub use stats_file::{Counter, StatsFile};

use self::alert::Alerts;
use self::stats_file::{SHARDS, Shard};
use crate::lock::Part;
use crate::stand_in;

/// This many holds in each tick are timed, and then one in this many.
const TIMED: u32 = 64;
/// In nanoseconds: holds that look longer than this on the coarse clock are longer than a tick.
const LONG_HOLD: u64 = 10_000_000;
const CHECK_FILE_EVERY: u64 = 1_000_000_000;

/// When a wait or a hold began.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    nanoseconds: u64,
    is_precise: bool,
}

impl Stamp {
    pub fn precise() -> Self {
        Self { nanoseconds: os::now(), is_precise: true }
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    file: Option<StatsFile>,
    /// Grows with each file that is attached, so that a row cached for an earlier one is not used.
    generation: u32,
    check_file_at: u64,
    shard: usize,
    tick: u64,
    in_tick: u32,
    /// The latest precise time of a short hold.
    sample: u64,
    batch: Batch,
    pub alerts: Alerts,
}

/// Untimed acquisitions and releases of one row.
#[derive(Default)]
struct Batch {
    row: u32,
    acquisitions: u64,
    releases: u64,
}

impl Meter {
    /// A child starts without its parent's batch and alerts.
    pub fn forget_parent(&mut self) {
        *self = Self { generation: self.generation, ..Self::default() };
        dead_holders::take();
    }

    /// An acquisition that did not wait. `now` is the coarse clock.
    #[inline(always)]
    pub fn acquired(&mut self, part: &Part, now: u64, settings: &Settings) -> Stamp {
        self.in_tick =
            if std::mem::replace(&mut self.tick, now) == now { self.in_tick + 1 } else { 0 };
        if self.in_tick > TIMED && !self.in_tick.is_multiple_of(TIMED) && self.joins_batch(part) {
            self.batch.acquisitions += 1;
            return Stamp { nanoseconds: now, is_precise: false };
        }
        self.acquired_precisely(part, settings)
    }

    #[inline(never)]
    fn acquired_precisely(&mut self, part: &Part, settings: &Settings) -> Stamp {
        self.count(part, Counter::Acquisitions, settings);
        Stamp::precise()
    }

    #[inline]
    fn joins_batch(&mut self, part: &Part) -> bool {
        part.claims.len() == 1
            && (part.row.get() == (self.generation, self.batch.row) || self.switch_batch(part))
    }

    #[inline(never)]
    fn switch_batch(&mut self, part: &Part) -> bool {
        let row = self.rows(part).next();
        if let Some(row) = row.filter(|&row| row != self.batch.row as usize) {
            self.flush();
            self.batch.row = row as u32;
        }
        true
    }

    pub fn acquired_after(&mut self, part: &Part, queued: Stamp, settings: &Settings) -> Stamp {
        let granted = Stamp::precise();
        let waited = granted.nanoseconds.saturating_sub(queued.nanoseconds);
        self.count(part, Counter::Acquisitions, settings);
        self.each_shard(part, |shard| {
            shard.count(Counter::Contended, 1);
            shard.wait.record(waited, 1);
        });
        let waited = Duration::from_nanos(waited);
        if waited >= settings.slow_wait {
            self.alert(
                part,
                AlertKind::SlowWait,
                Some(waited),
                format!("Waited {} for {}.", show(waited), part.label()),
            );
        }
        granted
    }

    #[inline(always)]
    pub fn released(&mut self, part: &Part, granted: Stamp, now: u64, settings: &Settings) {
        if !granted.is_precise && now - granted.nanoseconds <= LONG_HOLD && self.joins_batch(part) {
            self.batch.releases += 1;
        } else {
            self.time_hold(part, granted, settings);
        }
    }

    #[inline(never)]
    fn time_hold(&mut self, part: &Part, granted: Stamp, settings: &Settings) {
        let held = os::now().saturating_sub(granted.nanoseconds);
        if held < LONG_HOLD / u64::from(TIMED) {
            self.sample = held;
        }
        self.each_shard(part, |shard| shard.hold.record(held, 1));
        self.flush();
        let held = Duration::from_nanos(held);
        if held >= settings.slow_hold {
            self.alert(
                part,
                AlertKind::SlowHold,
                Some(held),
                format!("Held {} for {}.", part.label(), show(held)),
            );
        }
    }

    /// An acquisition that failed after `waited`, or a hold that was lost.
    #[cold]
    pub fn failed(
        &mut self,
        part: &Part,
        error: &Error,
        waited: Option<Duration>,
        settings: &Settings,
    ) {
        let (counter, alert) = match error.kind() {
            Kind::Timeout if waited != Some(Duration::ZERO) => {
                (Counter::Timeouts, Some(AlertKind::Timeout))
            }
            Kind::Timeout | Kind::QueueFull | Kind::Unavailable | Kind::Stalled | Kind::Refused => {
                (Counter::Refusals, None)
            }
            Kind::Deadlock => (Counter::Deadlocks, Some(AlertKind::Deadlock)),
            Kind::Lost => (Counter::Losses, Some(AlertKind::Lost)),
            Kind::Unsupported | Kind::Invalid | Kind::Interrupted => return,
        };
        self.count(part, counter, settings);
        if let Some(kind) = alert {
            self.alert(
                part,
                kind,
                waited.filter(|_| kind == AlertKind::Timeout),
                error.to_string(),
            );
        }
    }

    pub fn count_dead_holders(&mut self, settings: &Settings) {
        for DeadHolder { class, name, process: holder, fate } in dead_holders::take() {
            let (class, name) = match stand_in::parse(&name) {
                Some((stand_in::Kind::Turn, ..)) => continue,
                Some((stand_in::Kind::Note, class, name)) => (class, name.into()),
                None => (class, name),
            };
            self.attach(settings);
            let row = self.file.as_ref().map(|file| &file.rows()[file.row_for(class, &name)]);
            row.inspect(|row| row.shards[self.shard].count(Counter::Recoveries, 1));
            let message = format!("Took {} back from {holder}, {fate}.", quote(&name));
            let hash = contract::claim::hash_name(&name);
            self.alerts.raise(
                Alert { kind: AlertKind::DeadHolder, name, time: holder.time, message, hash },
                row,
            );
        }
    }

    pub fn flush(&mut self) {
        let Batch { row, acquisitions, releases } = self.batch;
        if let Some(file) = self.file.as_ref().filter(|_| acquisitions | releases != 0) {
            let shard = &file.rows()[row as usize].shards[self.shard];
            shard.count(Counter::Acquisitions, acquisitions);
            shard.hold.record(self.sample, releases);
            self.batch = Batch { row, ..Batch::default() };
        }
    }

    fn count(&mut self, part: &Part, counter: Counter, settings: &Settings) {
        self.attach(settings);
        self.each_shard(part, |shard| shard.count(counter, 1));
    }

    /// Locks work without statistics, so a failure is only tried again later.
    fn attach(&mut self, settings: &Settings) {
        let now = os::coarse_now();
        if now < self.check_file_at {
            return;
        }
        self.check_file_at = now + CHECK_FILE_EVERY;
        if self.file.as_ref().is_some_and(StatsFile::is_current) {
            return;
        }
        // Each try waits a little for another process that is making the file.
        let is_final = |attached: &Result<StatsFile>| {
            attached.as_ref().err().is_none_or(|it| it.kind() != Kind::Stalled)
        };
        let attached =
            (0..10).map(|_| StatsFile::attach(settings)).find(is_final).and_then(Result::ok);
        (self.file, self.batch, self.generation) =
            (attached, Batch::default(), self.generation + 1);
        self.shard = os::random() as usize % SHARDS;
    }

    fn rows<'a>(&'a self, part: &'a Part) -> impl Iterator<Item = usize> {
        self.file.iter().flat_map(move |file| {
            part.claims.iter().enumerate().map(move |(at, claim)| {
                let find = || file.row_for(part.place.kind().0, part.subject(claim));
                if at == 0 && part.row.get().0 != self.generation {
                    // A pattern without a row of its own has to keep asking for one.
                    let (row, is_own) = file.place_of(part.place.kind().0, part.subject(claim));
                    part.row.set((if is_own { self.generation } else { 0 }, row as u32));
                }
                if at == 0 { part.row.get().1 as usize } else { find() }
            })
        })
    }

    fn each_shard(&self, part: &Part, record: impl Fn(&Shard)) {
        if let Some(file) = &self.file {
            self.rows(part).for_each(|row| record(&file.rows()[row].shards[self.shard]));
        }
    }

    fn alert(&mut self, part: &Part, kind: AlertKind, time: Option<Duration>, message: String) {
        let (claim, row) = (&part.claims[0], self.rows(part).next());
        let alert =
            Alert { kind, name: part.subject(claim).into(), time, message, hash: claim.hash };
        self.alerts.raise(alert, self.file.as_ref().zip(row).map(|(file, row)| &file.rows()[row]));
    }
}
