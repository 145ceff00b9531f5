//! The statistics of one pattern, as read from the statistics file.

use std::time::Duration;

use contract::backend::Class;

use super::stats_file::{BUCKETS, Counter};

#[derive(Debug, Clone)]
pub struct Statistics {
    pub class: Class,
    pub pattern: Vec<u8>,
    /// In the order of [`Counter::NAMES`].
    pub counters: [u64; Counter::NAMES.len()],
    pub wait: Histogram,
    pub hold: Histogram,
}

#[derive(Debug, Clone, Default)]
pub struct Histogram {
    pub total: Duration,
    /// How many took longer than the previous bucket's bound, up to this one's.
    pub counts: [u64; BUCKETS],
}

impl Histogram {
    /// In seconds: a microsecond, doubled for each bucket. The last has no end.
    fn bound(bucket: usize) -> f64 {
        if bucket + 1 < BUCKETS { f64::from(1 << bucket) / 1e6 } else { f64::INFINITY }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The bound below which `share` of the times fall; 0 if there are none.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut left = (self.count() as f64 * share).ceil();
        let mut reached = |&count: &u64| {
            left -= count as f64;
            count > 0 && left <= 0.0
        };
        self.counts.iter().position(&mut reached).map_or(0.0, Self::bound)
    }

    /// Each bucket's bound and count.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        self.counts.into_iter().enumerate().map(|(at, count)| (Self::bound(at), count))
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            total: self.total.saturating_sub(earlier.total),
            counts: difference(self.counts, earlier.counts),
        }
    }
}

impl Statistics {
    /// What has happened after `earlier` was read.
    pub fn since(&self, earlier: &Self) -> Self {
        let (wait, hold) = (self.wait.since(&earlier.wait), self.hold.since(&earlier.hold));
        Self { counters: difference(self.counters, earlier.counters), wait, hold, ..self.clone() }
    }
}

fn difference<const N: usize>(now: [u64; N], earlier: [u64; N]) -> [u64; N] {
    std::array::from_fn(|at| now[at].saturating_sub(earlier[at]))
}
