//! The host's statistics: a shared file of counters, with a row for each pattern.
//!
//! It lies beside the lock table, and no lock depends on it. Every change is one atomic
//! operation, so there is nothing to latch and nothing to repair.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use contract::backend::Class;
use contract::error::Result;
use contract::settings::Settings;
use os::{Format, Mapped, SharedFile, SharedMemory, Text};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::alert::AlertKind;
use super::pattern;
use super::statistics::{Histogram, Statistics};

const FORMAT: Format = Format {
    title: "statistics file",
    magic: *b"BATONSTA",
    version: 1,
    fixed_size: 4096,
    entry_size: size_of::<Row>() as u64,
    prepare: |_, _| (),
};
const ROWS: u64 = 1024;
/// Processes spread over this many sets of counters, so that they seldom share a cache line.
pub const SHARDS: usize = 4;
pub const BUCKETS: usize = 30;
const PROBES: u64 = 16;
const ROWS_PER_FAMILY: u64 = 64;
/// A pattern without a row asks for one each time that it has had this many more uses.
const BUSY: u64 = 32;
/// The first rows take what finds no other: one each for the first three classes, and the last of
/// them also for any later class. Their number moves every other row, so it is part of the format.
const RESERVED: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Counter {
    Acquisitions,
    /// Acquisitions that had to queue.
    Contended,
    Timeouts,
    /// Tries of a busy lock, full queues and outages.
    Refusals,
    Deadlocks,
    Losses,
    /// Locks taken back from dead holders.
    Recoveries,
}

impl Counter {
    pub const NAMES: [&str; 7] =
        ["acquisitions", "contended", "timeouts", "refusals", "deadlocks", "losses", "recoveries"];
}

#[repr(C, align(64))]
pub struct Row {
    /// The hash of the class and the pattern; 0 while the row is free.
    key: AtomicU64,
    class: AtomicU64,
    pattern: Text<{ pattern::MOST_BYTES / 8 }>,
    /// For a family's row, how many rows its members have.
    members: AtomicU64,
    /// For each kind of alert, the state of its rate limit.
    pub alerts: [AtomicU64; AlertKind::NAMES.len()],
    /// Half the key of a pattern that has no row, and its uses.
    challenger: AtomicU64,
    pub shards: [Shard; SHARDS],
}

const _: () = assert!(std::mem::offset_of!(Row, shards) == 192, "part of the format");

#[repr(C, align(64))]
pub struct Shard {
    counters: [AtomicU64; Counter::NAMES.len()],
    /// Of contended acquisitions only.
    pub wait: Buckets,
    pub hold: Buckets,
}

#[repr(C)]
pub struct Buckets {
    nanoseconds: AtomicU64,
    counts: [AtomicU64; BUCKETS],
}

impl Shard {
    pub fn count(&self, counter: Counter, times: u64) {
        self.counters[counter as usize].fetch_add(times, Relaxed);
    }
}

impl Buckets {
    pub fn record(&self, nanoseconds: u64, times: u64) {
        let bucket = nanoseconds.div_ceil(1000).next_power_of_two().ilog2() as usize;
        self.counts[bucket.min(BUCKETS - 1)].fetch_add(times, Relaxed);
        self.nanoseconds.fetch_add(nanoseconds.saturating_mul(times), Relaxed);
    }
}

impl Histogram {
    fn add(&mut self, buckets: &Buckets) {
        self.total += Duration::from_nanos(buckets.nanoseconds.load(Relaxed));
        self.counts
            .iter_mut()
            .zip(&buckets.counts)
            .for_each(|(sum, count)| *sum = sum.wrapping_add(count.load(Relaxed)));
    }
}

impl Statistics {
    fn absorb(&mut self, other: &Self) {
        let add = |sums: &mut [u64], more: &[u64]| {
            sums.iter_mut().zip(more).for_each(|(sum, count)| *sum = sum.wrapping_add(*count));
        };
        add(&mut self.counters, &other.counters);
        for (times, more) in [(&mut self.wait, &other.wait), (&mut self.hold, &other.hold)] {
            add(&mut times.counts, &more.counts);
            times.total += more.total;
        }
    }
}

pub struct StatsFile {
    path: PathBuf,
    id: os::FileId,
    memory: SharedMemory,
    capacity: u32,
}

fn path(settings: &Settings) -> PathBuf {
    let mut path = settings.table.clone().into_os_string();
    path.push(".stats");
    path.into()
}

fn key_of(class: Class, pattern: &[u8]) -> u64 {
    xxh3_64_with_seed(pattern, class as u64) | 1
}

fn overflow_row(class: Class) -> usize {
    (class as usize).min(RESERVED - 1)
}

impl StatsFile {
    fn new(path: PathBuf, Mapped { id, memory, capacity, .. }: Mapped) -> Self {
        Self { path, id, memory, capacity }
    }

    pub fn attach(settings: &Settings) -> Result<Self> {
        let (path, size) = (path(settings), FORMAT.fixed_size + ROWS * FORMAT.entry_size);
        let mapped = SharedFile { format: &FORMAT, path: &path }
            .open_or_create(size, settings.group.as_deref())?;
        Ok(Self::new(path, mapped))
    }

    /// Deleting or emptying the file starts the statistics anew.
    pub fn is_current(&self) -> bool {
        !self.memory.was_cut()
            && rustix::fs::lstat(&self.path).is_ok_and(|stat| self.id == stat.into())
    }

    #[inline]
    pub fn rows(&self) -> &[Row] {
        // SAFETY: the mapping has `capacity` rows at this offset, which is a multiple of their
        // alignment. They hold only atomics, so any content is valid and others may write it.
        unsafe {
            std::slice::from_raw_parts(
                self.memory.start().add(FORMAT.fixed_size as usize).cast(),
                self.capacity as usize,
            )
        }
    }

    /// The index of the row that counts for `name`.
    pub fn row_for(&self, class: Class, name: &[u8]) -> usize {
        self.place_of(class, name).0
    }

    /// That row, and whether it is its pattern's own.
    pub fn place_of(&self, class: Class, name: &[u8]) -> (usize, bool) {
        let pattern = pattern::of(name);
        if let Some(own) = self.find(class, &pattern, false) {
            return (own, true);
        }
        let family = pattern::family(&pattern);
        let shared = self.find(class, &family, true);
        let has_room = |row: usize| {
            family == pattern || self.rows()[row].members.fetch_add(1, Relaxed) < ROWS_PER_FAMILY
        };
        let own = shared.is_some_and(has_room).then(|| self.find(class, &pattern, true)).flatten();
        match own.or_else(|| self.challenge(class, &pattern)) {
            Some(own) => (own, true),
            None => (shared.unwrap_or(overflow_row(class)), false),
        }
    }

    /// Counts a use of a pattern that has no row. Once it has proved busier than the least used of
    /// the rows that it could have, it takes that one, whose figures go to the overflow row.
    fn challenge(&self, class: Class, pattern: &[u8]) -> Option<usize> {
        let (key, rows) = (key_of(class, pattern), self.rows());
        let (tally, mark) = (&rows[self.probes(key).next()?].challenger, key << 32);
        // A majority vote among the patterns that start their search at this row.
        let vote = |old: u64| match (old >> 32 << 32 == mark, old as u32) {
            (true, count) => Some(mark | u64::from(count.saturating_add(1))),
            (false, 0) => Some(mark | 1),
            (false, _) => Some(old - 1),
        };
        let old = tally.try_update(Relaxed, Relaxed, vote).ok()?;
        let uses = u64::from(old as u32);
        if old >> 32 << 32 != mark || uses == 0 || uses % BUSY != 0 {
            return None;
        }
        self.find(class, pattern, true).or_else(|| {
            let at = self.probes(key).min_by_key(|&at| rows[at].uses())?;
            let (row, loser) = (&rows[at], rows[at].key.load(Relaxed));
            (row.uses() < uses && loser != key).then_some(())?;
            row.key.compare_exchange(loser, key, Relaxed, Relaxed).ok()?;
            let loser = Class::ALL.get(row.class.swap(class as u64, Relaxed) as usize);
            row.pattern.store(pattern);
            row.move_to(&rows[overflow_row(*loser.unwrap_or(&class))]);
            Some(at)
        })
    }

    fn probes(&self, key: u64) -> impl Iterator<Item = usize> {
        let spread = self.rows().len() - RESERVED;
        (0..PROBES).map(move |probe| RESERVED + ((key >> 32) + probe) as u32 as usize % spread)
    }

    fn find(&self, class: Class, pattern: &[u8], create: bool) -> Option<usize> {
        let key = key_of(class, pattern);
        for at in self.probes(key) {
            let row = &self.rows()[at];
            let found = match row.key.load(Relaxed) {
                0 if create => row
                    .key
                    .compare_exchange(0, key, Relaxed, Relaxed)
                    .map_or_else(|taken| taken, |_| key),
                0 => return None,
                found => found,
            };
            if found == key {
                // Also if its creator died before this.
                if row.pattern.is_empty() {
                    row.class.store(class as u64, Relaxed);
                    row.pattern.store(pattern);
                }
                return Some(at);
            }
        }
        None
    }

    pub fn read(settings: &Settings) -> Result<Vec<Statistics>> {
        let path = path(settings);
        let Some(mapped) = (SharedFile { format: &FORMAT, path: &path }).open()? else {
            return Ok(Vec::new());
        };
        let file = Self::new(path, mapped);
        let mut all: Vec<_> =
            file.rows().iter().enumerate().filter_map(|(at, row)| row.read(at)).collect();
        // A pattern can have two rows, after a race for one or while it moves.
        all.sort_by(|a, b| (a.class, &a.pattern).cmp(&(b.class, &b.pattern)));
        all.dedup_by(|other, kept| {
            let is_same = (other.class, &other.pattern) == (kept.class, &kept.pattern);
            is_same.then(|| kept.absorb(other)).is_some()
        });
        all.sort_by(|a, b| b.counters.cmp(&a.counters).then_with(|| a.pattern.cmp(&b.pattern)));
        Ok(all)
    }
}

impl Row {
    fn uses(&self) -> u64 {
        let counters = self.shards.iter().flat_map(|shard| &shard.counters);
        counters.fold(0, |sum, count| sum.saturating_add(count.load(Relaxed)))
    }

    fn figures(&self) -> impl Iterator<Item = &AtomicU64> {
        self.shards.iter().flat_map(|Shard { counters, wait, hold }| {
            let times = [wait, hold].into_iter();
            counters.iter().chain(times.flat_map(|it| it.counts.iter().chain([&it.nanoseconds])))
        })
    }

    fn move_to(&self, other: &Self) {
        self.members.store(0, Relaxed);
        for (from, to) in self.figures().zip(other.figures()) {
            to.fetch_add(from.swap(0, Relaxed), Relaxed);
        }
    }

    fn read(&self, at: usize) -> Option<Statistics> {
        let (class, pattern) = match Class::ALL[..RESERVED].get(at) {
            // No pattern has digits.
            Some(&class) => (class, b"(beyond 1024 rows)".to_vec()),
            None if self.pattern.is_empty() => return None,
            None => {
                (*Class::ALL.get(self.class.load(Relaxed) as usize)?, self.pattern.load().to_vec())
            }
        };
        let (counters, wait, hold) = Default::default();
        let mut read = Statistics { class, pattern, counters, wait, hold };
        for shard in &self.shards {
            read.counters
                .iter_mut()
                .zip(&shard.counters)
                .for_each(|(sum, count)| *sum = sum.wrapping_add(count.load(Relaxed)));
            read.wait.add(&shard.wait);
            read.hold.add(&shard.hold);
        }
        let at_once =
            read.counters[Counter::Acquisitions as usize].saturating_sub(read.wait.count());
        read.wait.counts[0] += at_once;
        read.counters.iter().any(|&count| count != 0).then_some(read)
    }
}
