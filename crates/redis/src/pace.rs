//! When a waiter asks again. A release notifies it, so asking only shows that it lives, and finds
//! blockers that have died. The more wait and the less moves, the less often each asks.

use std::time::{Duration, Instant};

use crate::reply::Queued;

pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// How often the first in line asks when its blocker may go unannounced; the second, half as often.
const LOOK: Duration = Duration::from_millis(20);
/// As `LOOK`, for a waiter that cannot be notified at all.
const POLL: Duration = Duration::from_millis(4);
/// With this pause for each of them, all waiters under a prefix ask 100 times a second.
const PER_WAITER: Duration = Duration::from_millis(10);
/// Those ahead may leave unseen, so the front of a queue never asks seldom.
const PER_PLACE: Duration = Duration::from_millis(200);
/// A waiter that holds other locks may come to pass the waiter ahead, which only it can find out.
const LONGEST_NESTED: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// A waiter is taken for gone when it is this late.
const GRACE: Duration = Duration::from_millis(1500);

pub struct Pace {
    since: Instant,
    longest: Duration,
    /// The longest pause that the latest call has announced.
    announced: Duration,
    crowd: u32,
    /// Its place at the latest answer.
    last: Option<(u32, Instant)>,
}

impl Pace {
    pub fn new(is_nested: bool) -> Self {
        let longest = if is_nested { LONGEST_NESTED } else { LONGEST_PAUSE };
        Self { since: Instant::now(), longest, announced: HEARTBEAT, crowd: 0, last: None }
    }

    /// For how long the server is to keep the waiter without another call, if longer than usual.
    pub fn announce(&mut self) -> Option<Duration> {
        let wanted = PER_WAITER.saturating_mul(self.crowd).min(self.since.elapsed() * 2);
        self.announced = wanted.clamp(HEARTBEAT, LONGEST_PAUSE);
        self.is_slow().then_some(self.announced + GRACE)
    }

    pub fn is_slow(&self) -> bool {
        self.announced > HEARTBEAT
    }

    pub fn pause(&mut self, queued: &Queued, is_notified: bool) -> Duration {
        let &Queued { place, quiet_for, crowd, is_behind_waiter, .. } = queued;
        let last = self.last.replace((place, Instant::now()));
        self.crowd = crowd;
        if !is_notified {
            return POLL.saturating_mul(place + 1).min(HEARTBEAT);
        }
        let until_expiry = quiet_for + Duration::from_millis(1);
        let usual = if quiet_for.is_zero() { LOOK.saturating_mul(place + 1) } else { until_expiry };
        // The first two answer for the holder.
        if place < 2 && !is_behind_waiter && (quiet_for.is_zero() || usual < self.announced) {
            return usual;
        }
        // One that nears the front asks in time, as a hand-off to a silent waiter takes a round trip more.
        let moved = last.and_then(|(then, at)| at.elapsed().checked_div(then.checked_sub(place)?));
        let half_way = moved.map_or(Duration::MAX, |per_place| per_place.saturating_mul(place / 2));
        let calm = PER_WAITER.saturating_mul(crowd).min(self.since.elapsed() * 2).min(half_way);
        let longest = if is_behind_waiter { self.longest } else { PER_PLACE.saturating_mul(place) };
        usual.min(HEARTBEAT).max(calm.min(longest)).min(self.announced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause of a waiter that has waited for a minute, and has moved up by `moved` in the last second.
    fn pause(queued: Queued, moved: u32) -> Duration {
        let ago = |seconds| Instant::now() - Duration::from_secs(seconds);
        let last = Some((queued.place + moved, ago(1)));
        let mut pace = Pace { since: ago(60), crowd: queued.crowd, last, ..Pace::new(false) };
        let life = pace.announce().unwrap_or(HEARTBEAT + GRACE);
        let pause = pace.pause(&queued, true);
        assert!(pause + GRACE <= life);
        pause
    }

    fn queued(place: u32, crowd: u32, quiet_for: u64) -> Queued {
        Queued { place, crowd, quiet_for: Duration::from_millis(quiet_for), ..Queued::default() }
    }

    #[test]
    fn a_crowd_asks_no_more_often_than_fifty_do() {
        assert_eq!(pause(queued(40, 50, 30_000), 0), HEARTBEAT);
        assert_eq!(pause(queued(50, 1000, 30_000), 0), Duration::from_secs(10));
        let behind_wide = Queued { is_behind_waiter: true, ..queued(0, 200, 0) };
        assert_eq!(pause(behind_wide, 0), Duration::from_secs(2));
    }

    #[test]
    fn the_front_of_a_crowd_still_finds_a_dead_holder_at_once() {
        assert_eq!(pause(queued(0, 1000, 0), 0), LOOK);
        assert_eq!(pause(queued(1, 1000, 700), 0), Duration::from_millis(701));
    }

    #[test]
    fn the_third_of_a_crowd_asks_as_usual() {
        assert_eq!(pause(queued(2, 1000, 30_000), 0), HEARTBEAT);
    }

    #[test]
    fn a_waiter_that_nears_the_front_asks_as_usual() {
        assert_eq!(pause(queued(50, 1000, 30_000), 100), HEARTBEAT);
    }
}
