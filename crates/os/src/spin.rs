//! Polling for a reply without sleeping. A server on the same host answers sooner than a process
//! can sleep and be woken. For any other, and on a busy host, it is tried ever more rarely.

use std::time::{Duration, Instant};

const MOST_SKIPPED: u32 = 256;

#[derive(Default, Clone, Copy)]
pub struct Spin {
    /// How many waits go without it after a miss. A hit halves it.
    penalty: u32,
    skips_left: u32,
}

impl Spin {
    /// Whether `is_ready` comes true within `limit`.
    pub fn poll(limit: Duration, mut is_ready: impl FnMut() -> bool) -> bool {
        let start = Instant::now();
        let polls = std::iter::repeat_with(&mut is_ready);
        polls.take_while(|&is_ready| is_ready || start.elapsed() < limit).any(|is_ready| is_ready)
    }

    /// For how long the next wait may poll: `longest`, or not at all.
    pub fn budget(&mut self, longest: Duration) -> Duration {
        let budget = if self.skips_left == 0 { longest } else { Duration::ZERO };
        self.skips_left = self.skips_left.saturating_sub(1);
        budget
    }

    pub fn learn(&mut self, was_hit: bool) {
        self.penalty =
            if was_hit { self.penalty / 2 } else { (self.penalty * 2 + 1).min(MOST_SKIPPED) };
        self.skips_left = if was_hit { 0 } else { self.penalty };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distant_server_is_seldom_polled_for_and_a_near_one_always() {
        let mut spin = Spin::default();
        let mut tries = |was_hit| {
            (0..1000)
                .filter(|_| {
                    !spin.budget(Duration::MAX).is_zero() && {
                        spin.learn(was_hit);
                        true
                    }
                })
                .count()
        };
        assert!(tries(false) < 12);
        assert!(tries(true) > 700);
        assert_eq!(tries(true), 1000);
    }
}
