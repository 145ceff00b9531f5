//! Taking a lock: its parts in order, the wait for each, the deadline and the retries.
//!
//! The registry is never borrowed while the [`Caller`] runs code, for that code may take and
//! release locks, switch to another owner or fork.

mod turn;

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use contract::backend::Ticket;
use contract::error::{Error, Kind, Result, fail, quote};
use contract::time::{Deadline, show};

use crate::caller::Caller;
use crate::lock::{Lock, Part};
use crate::meter::Stamp;
use crate::registry::{Asked, Guard, HoldId, Registry, Taken, take_fast};

/// A signal that lands just before a sleep does not end it, so no sleep is longer than this,
/// or in a long wait, than its age and a second.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// How long a single try waits out a stall, as when the latch's holder was preempted.
const GRACE: Duration = Duration::from_millis(500);
/// A suspended waiter cannot be woken. It polls after this long for each waiter ahead of it.
const POLL_PER_PLACE: Duration = Duration::from_micros(500);
const LONGEST_POLL_IN_FRONT: Duration = Duration::from_millis(10);

/// The timeout of a call that gives none.
pub fn timeout_of(lock: &Lock) -> Duration {
    lock.timeout(|| Registry::with(|registry| registry.settings().timeout))
}

/// Takes `lock`, waiting for at most `timeout`, or for the lock's own.
#[inline]
pub fn acquire(lock: &Lock, timeout: Option<Duration>, caller: &impl Caller) -> Result<Guard> {
    take_fast(lock, caller).map_or_else(|| Acquisition::run(lock, caller, timeout, true), Ok)
}

/// Takes `lock` unless it is busy.
#[inline]
pub fn try_acquire(lock: &Lock, caller: &impl Caller) -> Result<Option<Guard>> {
    match take_fast(lock, caller)
        .map_or_else(|| Acquisition::run(lock, caller, Some(Duration::ZERO), false), Ok)
    {
        Err(error) if error.kind() == Kind::Timeout => Ok(None),
        other => other.map(Some),
    }
}

/// Whether taking `lock` would only re-enter what the caller holds.
pub fn holds(lock: &Lock, caller: &impl Caller) -> Result<bool> {
    let owner = caller.owner();
    let covers = |part: &Rc<Part>| {
        if !Registry::with(|registry| registry.holds_any(part.place.kind().0, Some(owner))) {
            return Ok(false);
        }
        let part = part.connected(caller)?;
        Registry::with(|registry| registry.covers(&part, owner))
    };
    lock.parts.iter().try_fold(true, |all, part| Ok(all && covers(part)?))
}

/// Pauses before another attempt: a random time around `first`, doubled for each earlier
/// `round`, of a second at most and not beyond `deadline`.
pub fn back_off(
    first: Duration,
    round: u32,
    deadline: Deadline,
    caller: &impl Caller,
) -> Result<()> {
    let typical = first.saturating_mul(1 << round.min(16)).min(Duration::from_millis(660));
    // Seeded afresh: forked workers would share a generator's state, and so their jitter.
    let jitter = 0.5 + fastrand::Rng::with_seed(os::random()).f64();
    let end = Deadline::after(typical.mul_f64(jitter).min(deadline.left()));
    if caller.can_suspend() {
        return caller.suspend(end.left());
    }
    while !end.has_passed() {
        os::sleep(end.left().min(LONGEST_SLEEP));
        caller.serve_interrupts()?;
    }
    Ok(())
}

struct Acquisition<'a, C> {
    lock: &'a Lock,
    caller: &'a C,
    timeout: Option<Duration>,
    /// Whether a timeout's message is worth finding out who holds the lock.
    explain: bool,
    /// Started on first need: an uncontended table lock never reads the precise clock.
    clock: OnceCell<Deadline>,
}

impl<C: Caller> Acquisition<'_, C> {
    #[inline(never)]
    fn run(lock: &Lock, caller: &C, timeout: Option<Duration>, explain: bool) -> Result<Guard> {
        let this = Acquisition { lock, caller, timeout, explain, clock: OnceCell::new() };
        this.attempt().or_else(|error| this.retry(error))
    }

    fn timeout(&self) -> Duration {
        self.timeout.unwrap_or_else(|| timeout_of(self.lock))
    }

    fn deadline(&self) -> Deadline {
        *self.clock.get_or_init(|| Deadline::after(self.timeout()))
    }

    #[inline]
    fn attempt(&self) -> Result<Guard> {
        match self.lock.parts.as_slice() {
            [part] => self.take(part, None),
            _ => self.take_in_order(),
        }
    }

    fn take_in_order(&self) -> Result<Guard> {
        self.deadline();
        let route = self.lock.route(self.caller)?;
        let guard = Registry::with(Registry::open_guard);
        for part in &route {
            self.take(part, Some(guard))?;
        }
        Ok(guard)
    }

    /// Adds `part` to `guard`, or to a new one. On failure the whole guard is released.
    #[inline]
    fn take(&self, part: &Rc<Part>, guard: Option<Guard>) -> Result<Guard> {
        if !part.place.is_table() {
            self.deadline();
        }
        if part.place.host_queue().is_some() {
            return self.take_in_turn(part, guard);
        }
        match self.ask(part, guard, !self.timeout().is_zero(), None) {
            (guard, Ok(Taken::Held)) => Ok(guard),
            (guard, taken) => self.conclude(part, guard, self.await_grant(taken)),
        }
    }

    /// `queued` is when the request began to wait, if that was earlier.
    #[inline]
    fn ask(
        &self,
        part: &Rc<Part>,
        guard: Option<Guard>,
        queue: bool,
        queued: Option<Stamp>,
    ) -> (Guard, Result<Taken>) {
        let asked = Asked {
            owner: self.caller.owner(),
            site: self.caller.site(),
            queue,
            queued,
            blocks: &|| queue && !self.caller.can_suspend(),
        };
        Registry::with(|registry| {
            let guard = guard.unwrap_or_else(|| registry.open_guard());
            (guard, registry.take(guard, part, &asked))
        })
    }

    #[cold]
    fn await_grant(&self, taken: Result<Taken>) -> Result<bool> {
        match taken? {
            Taken::Held => Ok(true),
            Taken::Queued(hold) => self.wait(hold, self.deadline()),
            Taken::Busy => Ok(false),
        }
    }

    #[cold]
    fn conclude(&self, part: &Part, guard: Guard, granted: Result<bool>) -> Result<Guard> {
        if matches!(granted, Ok(true)) {
            return Ok(guard);
        }
        // The code did not run, so the loss of a part taken earlier is of no interest.
        let _ = guard.release();
        granted?;
        Err(self.counted(Some(part), self.timed_out(part)))
    }

    /// Whether `hold` was granted in time.
    fn wait(&self, hold: HoldId, deadline: Deadline) -> Result<bool> {
        let mut may_block = false;
        let started = Instant::now();
        let mut progress = (usize::MAX, started);
        loop {
            let left = deadline.left();
            if left.is_zero() {
                return Registry::with(|registry| {
                    registry.advance(hold, |ticket| ticket.last_look())
                });
            }
            let suspends = self.caller.can_suspend();
            if !suspends && !std::mem::replace(&mut may_block, true) {
                Registry::with(|registry| registry.refuse_to_block(hold))?;
            }
            let longest = started.elapsed().clamp(LONGEST_SLEEP, 10 * LONGEST_SLEEP);
            let sleep = |ticket: &mut dyn Ticket| {
                let limit = left.min(ticket.longest_wait().unwrap_or(longest));
                ticket.wait(if suspends { Duration::ZERO } else { limit })
            };
            if Registry::with(|registry| registry.advance(hold, sleep))? {
                return Ok(true);
            }
            if suspends {
                self.caller.suspend(poll_interval(hold, &mut progress).min(left))?;
            } else {
                self.caller.serve_interrupts()?;
            }
        }
    }

    fn timed_out(&self, part: &Part) -> Error {
        if !self.explain {
            return Error::new(Kind::Timeout, "");
        }
        let obstacle = Registry::with(|registry| registry.inspect(part));
        let is_only = |name: &[u8]| matches!(&part.claims[..], [claim] if *claim.name == *name);
        let detail = obstacle.map(|obstacle| match obstacle.name.as_deref() {
            Some(name) if !is_only(name) && !part.is_turn => {
                format!(": {} is {obstacle}", quote(name))
            }
            _ => format!(": {obstacle}"),
        });
        let detail = detail.unwrap_or_default();
        fail!(
            Timeout,
            "Timed out after {} waiting for {}{detail}.",
            show(self.timeout()),
            part.label()
        )
    }

    fn counted(&self, part: Option<&Part>, error: Error) -> Error {
        let timeout = self.timeout();
        part.inspect(|part| {
            Registry::with(|registry| registry.count_failure(part, &error, timeout))
        });
        error
    }

    #[cold]
    fn retry(&self, mut error: Error) -> Result<Guard> {
        let (mut retries, grace) = (0, Deadline::after(GRACE));
        loop {
            let deadline = self.deadline();
            let in_time = !deadline.has_passed();
            match error.kind() {
                Kind::Stalled if in_time => {
                    back_off(Duration::from_millis(2), 0, deadline, self.caller)?
                }
                Kind::Stalled if self.timeout().is_zero() && !grace.has_passed() => {
                    back_off(Duration::from_millis(2), 0, grace, self.caller)?
                }
                Kind::QueueFull | Kind::Unavailable | Kind::Refused
                    if in_time && retries < self.lock.retries =>
                {
                    back_off(Duration::from_millis(25), retries, deadline, self.caller)?;
                    retries += 1;
                }
                Kind::Timeout | Kind::Interrupted => return Err(error),
                _ => {
                    let error = error.after(&format!("Cannot acquire {}", self.lock.label()));
                    return Err(self.counted(self.lock.parts.first().map(Rc::as_ref), error));
                }
            }
            match self.attempt() {
                Ok(guard) => return Ok(guard),
                Err(next) => error = next,
            }
        }
    }
}

/// How long a suspended waiter sleeps: longer the more of its own thread's waiters are ahead of
/// it, and the longer that number has not changed.
fn poll_interval(hold: HoldId, (ahead, since): &mut (usize, Instant)) -> Duration {
    let now_ahead = Registry::with(|registry| registry.waiters_ahead(hold));
    if now_ahead != *ahead {
        (*ahead, *since) = (now_ahead, Instant::now());
    }
    let by_place = POLL_PER_PLACE.saturating_mul(now_ahead as u32 + 1).min(LONGEST_SLEEP);
    by_place.max((since.elapsed() / 16).min(LONGEST_POLL_IN_FRONT))
}
