//! Passing a lock on within a host. `docs/cohorts.md` has the rules.
//!
//! Redis grants a name to several requests of one [group](host) at once, and tells each *member*
//! those that are ahead of it. A member enters when the host file shows that they have all finished.

use std::time::{Duration, Instant};

use host::{Id, Slot};
use redis_client::Token;

use crate::dead::{self, Reaper};
use crate::hold::{Hold, Members};

/// Only a hold that was shorter than this passes the lock to a cohort.
pub const BRIEF: Duration = Duration::from_millis(10);
/// How often a member looks whether those ahead make progress.
const TICK: Duration = Duration::from_millis(5);
/// It gives up if they take this long each. With `TICK`, no brief hold does, and any of 20 ms does.
const STALL: Duration = Duration::from_millis(12);

/// After this long the queue would have dropped a waiter that does not ask.
pub const SILENCE: Duration = Duration::from_secs(2);

/// A member that waits for those ahead of it.
pub struct Follower {
    /// Those that have not finished, oldest first.
    ahead: Vec<Id>,
    progress_at: Instant,
    interrupts: u64,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Wait,
    Enter,
    /// It must go back to its place in the queue.
    Leave,
}

impl Follower {
    pub fn new(slot: &Slot, mut ahead: Vec<Id>) -> Self {
        ahead.retain(|&id| !slot.has_finished(id));
        ahead.sort_unstable_by_key(|id| id << 2);
        Self { ahead, progress_at: Instant::now(), interrupts: slot.interrupts() }
    }

    pub fn is_first(&self) -> bool {
        self.ahead.is_empty()
    }

    /// Waits for up to `limit`.
    pub fn step(&mut self, slot: &Slot, limit: Duration) -> Step {
        if let Some(&last) = self.ahead.last().filter(|_| !limit.is_zero()) {
            slot.wait_for(last, limit.min(TICK));
        }
        let (before, now) = (self.ahead.len(), Instant::now());
        self.ahead.retain(|&id| !slot.has_finished(id));
        let finished = (before - self.ahead.len()) as u32;
        if slot.interrupts() != self.interrupts {
            return Step::Leave;
        }
        if now - self.progress_at >= STALL * finished.max(1) {
            // Those behind would otherwise wait for this one until they stall too.
            slot.interrupt_group();
            return Step::Leave;
        }
        if finished > 0 {
            self.progress_at = now;
        }
        if self.is_first() { Step::Enter } else { Step::Wait }
    }
}

/// Ends the requests of the dead among the `members` that are left, unless the last of those lives
/// and will do it. The last living member to leave a cohort thus takes the dead with it.
pub fn drop_dead(slot: &Slot, members: &[Id], hold: &Hold, reaper: &Reaper) {
    if members.last().is_some_and(|&last| reaper.host.dead(slot.group, last).is_some()) {
        reaper.end_if_dead(&hold.keys, members.iter().map(|&id| Token(slot.group, id)));
    }
}

/// After a hold of `SILENCE`: ends the requests of members that should long have gone back to the
/// queue, as their process is paused. They cannot enter any more, but can become members anew.
pub fn drop_silent(slot: &Slot, members: &Members, Hold { client, keys, .. }: &Hold) {
    let last_fence = members.at.saturating_sub(SILENCE.as_millis() as u64 / 2) * 1000;
    let barred = members.ids.iter().filter(|&&id| slot.bar(id));
    let tokens = Vec::from_iter(barred.map(|&id| Token(slot.group, id)));
    if !client.has_hung(keys.slot) {
        let _ = dead::evict(client, keys, &tokens, Some(last_fence), client.io_deadline());
    }
}
