//! Timeouts and deadlines. `Duration::MAX` stands for "for ever".

use std::time::{Duration, Instant};

/// Float seconds as a duration; `None` if negative or NaN.
pub fn seconds(value: f64) -> Option<Duration> {
    (value >= 0.0).then(|| Duration::try_from_secs_f64(value).unwrap_or(Duration::MAX))
}

/// A duration for a message: `3 s`, `0.25 s`.
pub fn show(duration: Duration) -> String {
    format!("{} s", (duration.as_secs_f64() * 1e3).round() / 1e3)
}

/// A point on the monotonic clock, or never.
#[derive(Debug, Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    pub fn now() -> Self {
        Self(Some(Instant::now()))
    }

    pub fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    pub fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    /// The end of the first of `parts` equal shares of the time left.
    pub fn share(self, parts: usize) -> Self {
        Self::after(self.left() / parts as u32)
    }

    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }
}
