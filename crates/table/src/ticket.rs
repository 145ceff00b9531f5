//! One request's wait and hold.
//!
//! A waiter sleeps on its own futex. Nobody wakes it when a process dies, so it also wakes now and
//! then to *look*: whether it can be granted, whether its blocker lives, whether it is deadlocked.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use contract::backend;
use contract::error::{Error, Kind, Result};
use os::machine::{self, futex};

use super::layout::{CLOSING, Id, flag, state, wake_state};
use super::pace::Pace;
use super::{LATCH_TIMEOUT, Table};

const MILLISECOND: u64 = 1_000_000;
/// The request that closes a cycle finds it in its first search, so later ones can be rare.
const FIRST_DEADLOCK_SEARCH: u64 = 20 * MILLISECOND;
const NEXT_DEADLOCK_SEARCH: u64 = 1000 * MILLISECOND;

pub struct Ticket {
    table: Rc<Table>,
    id: Id,
    /// 0 until asked for. Any moment within the hold is late enough to draw it.
    fence: u64,
    waiting: Option<Box<Waiting>>,
}

struct Waiting {
    /// Whether to spin before the next sleep, which pays only for the next in line.
    spins: bool,
    pace: Pace,
    search_at: u64,
}

impl Ticket {
    #[inline]
    pub(super) fn new(table: &Rc<Table>, id: Id) -> Self {
        Self { table: Rc::clone(table), id, fence: 0, waiting: None }
    }

    pub(super) fn queued(table: &Rc<Table>, id: Id, place: usize) -> Self {
        let search_at = machine::now() + FIRST_DEADLOCK_SEARCH;
        let waiting = Waiting { spins: place == 0, pace: Pace::new(place), search_at };
        Self { waiting: Some(Box::new(waiting)), ..Self::new(table, id) }
    }

    /// `leave`, for a caller that has read the coarse clock.
    #[inline]
    pub fn leave_at(&mut self, now: u64) -> Result<()> {
        if self.id != 0 {
            self.table.leave(self.id);
        }
        if self.table.map.is_damaged() {
            return Err(self.lost());
        }
        self.table.location.check_hold(now)
    }

    #[cold]
    fn lost(&self) -> Error {
        Error::new(Kind::Lost, self.table.damaged().to_string())
    }

    fn is_listed_as_held(&self) -> bool {
        let map = &self.table.map;
        map.read_with(&map.record(self.id).state, Acquire) == state::HELD
    }

    /// Fails unless the table shows this hold.
    fn check_table(&self) -> Result<()> {
        let map = &self.table.map;
        // The gate first: a fast holder becomes `HELD` before its gate stops naming it.
        let is_fast = map.read_with(&map.gate_of(self.id).word, Acquire) & !CLOSING == self.id;
        if map.verify(is_fast || self.is_listed_as_held()) { Ok(()) } else { Err(self.lost()) }
    }

    /// Returns whether the request is granted. Fails, having left the queue, on a deadlock.
    fn look(&mut self, thorough: bool) -> Result<bool> {
        let Self { table, id, waiting: Some(waiting), .. } = self else { return Ok(true) };
        let record = table.map.record(*id);
        let mut dead = waiting.pace.dead.take();
        loop {
            let latched = match table.latch(LATCH_TIMEOUT) {
                Err(error) if error.kind() == Kind::Stalled => {
                    waiting.pace.look_again();
                    return Ok(false);
                }
                other => other?,
            };
            if let Some(dead) = dead {
                latched.reap(|member| member == dead);
            }
            if latched.state(*id) == state::HELD {
                return Ok(true);
            }
            let obstacle = latched.obstacle(*id);
            if table.map.is_damaged() {
                return Err(table.damaged());
            }
            let Some(obstacle) = obstacle else {
                return if latched.grant(*id) { Ok(true) } else { Err(table.damaged()) };
            };
            if record.woken.load(Relaxed) != 0 {
                // It was woken to take the free lock, but another process got there first. As
                // `FAIR` it cannot be overtaken again: the next release grants it the lock.
                latched.set(*id, flag::FAIR, true);
                waiting.spins = true;
            }
            if latched.has(*id, flag::NESTED) && machine::now() >= waiting.search_at {
                waiting.search_at = machine::now() + NEXT_DEADLOCK_SEARCH;
                if let Some(cycle) = latched.find_deadlock(*id) {
                    // Leaving under the same latch makes this request the cycle's only victim.
                    latched.remove(*id);
                    table.recycle(&latched, std::mem::take(id));
                    return Err(Error::new(Kind::Deadlock, cycle));
                }
            }
            waiting.pace.plan(&latched, *id, obstacle);
            drop(latched);
            dead = waiting.pace.find_dead(table, thorough);
            if dead.is_none() {
                return Ok(false);
            }
        }
    }
}

impl backend::Ticket for Ticket {
    fn wait(&mut self, limit: Duration) -> Result<bool> {
        let Some(waiting) = &mut self.waiting else { return Ok(true) };
        let word = &self.table.map.record(self.id).wake_state;
        let look_at = waiting.pace.look_at;
        let sleep = limit.min(Duration::from_nanos(look_at.saturating_sub(machine::now())));
        if !sleep.is_zero() && std::mem::take(&mut waiting.spins) {
            futex::spin_until(|| word.load(Relaxed) == wake_state::NOTIFIED);
        }
        if !sleep.is_zero()
            && word.compare_exchange(wake_state::AWAKE, wake_state::ASLEEP, SeqCst, SeqCst).is_ok()
        {
            futex::wait(word, wake_state::ASLEEP as u32, sleep);
        }
        let is_notified = word.swap(wake_state::AWAKE, SeqCst) == wake_state::NOTIFIED;
        let must_look =
            is_notified || (machine::now() >= look_at && !waiting.pace.skips_look(&self.table));
        Ok(self.is_listed_as_held() || (must_look && self.look(false)?))
    }

    fn last_look(&mut self) -> Result<bool> {
        self.look(true)
    }

    fn check(&mut self, ask: bool) -> Result<()> {
        if ask {
            self.check_table()?;
            self.table.location.check_directory()
        } else {
            self.table.location.check_hold(os::coarse_now())
        }
    }

    fn fence(&mut self) -> Result<u64> {
        if self.fence == 0 {
            self.fence = self.table.map.next_fence().ok_or_else(|| self.lost())?;
        }
        Ok(self.fence)
    }

    fn leave(&mut self) -> Result<()> {
        self.leave_at(os::coarse_now())
    }
}
