//! Taking a part whose waiters queue on their own host: first the turn, then a connection, then
//! the lock. The turn ends with the grant, so the next waiter is at the server before the release.

use std::rc::Rc;
use std::time::Duration;

use contract::backend::{Link, queue_full};
use contract::claim::Mode;
use contract::error::{Kind, Result};
use contract::time::Deadline;

use super::{Acquisition, GRACE, back_off};
use crate::caller::Caller;
use crate::lock::Part;
use crate::meter::Stamp;
use crate::registry::{Guard, Registry, Taken};

/// A waiter that others may be waiting for goes to the server after this long, turn or not.
const LONGEST_UNSEEN: Duration = Duration::from_secs(1);

impl<C: Caller> Acquisition<'_, C> {
    #[inline(never)]
    pub(super) fn take_in_turn(&self, part: &Rc<Part>, guard: Option<Guard>) -> Result<Guard> {
        let (guard, turn) = Registry::with(|registry| {
            (guard.unwrap_or_else(|| registry.open_guard()), registry.open_guard())
        });
        let mut part = Rc::clone(part);
        let granted = self.queue_and_take(&mut part, guard, turn);
        if matches!(granted, Ok(true)) {
            let site = self.caller.site();
            Registry::with(|registry| registry.note_holder(guard, site));
        }
        // The table's own message would show the turn's name and limit.
        let limited = part.claims.iter().filter(|claim| claim.max_waiters.is_some());
        let granted = granted.map_err(|error| match limited.min_by_key(|it| it.max_waiters) {
            Some(claim) if error.kind() == Kind::QueueFull => queue_full(claim),
            _ => error,
        });
        // The table has no part in the exclusion.
        let _ = turn.release();
        self.conclude(&part, guard, granted)
    }

    /// `part` is replaced as it gets its connection.
    fn queue_and_take(&self, part: &mut Rc<Part>, guard: Guard, turn: Guard) -> Result<bool> {
        let may_wait = !self.timeout().is_zero();
        let unqueued = part.claims.iter().find(|claim| claim.max_waiters == Some(0)).cloned();
        let only_tries = !may_wait || unqueued.is_some();
        let owner = (!may_wait || self.caller.can_suspend()).then(|| self.caller.owner());
        let is_nested = Registry::with(|registry| registry.holds_any(part.place.kind().0, owner));
        let mut queued = None;
        let is_unconnected = part.place.link() == Link::ToBeMade && !only_tries && !is_nested;
        // Until it has connected, it queues with all others who have not, whatever their place.
        if is_unconnected
            && !self.await_turn(part.turns(true), turn, self.deadline(), &mut queued)?
        {
            return Ok(false);
        }
        *part = part.connected(self.caller)?;
        let turns = part.turns(!is_unconnected && !only_tries);

        // It passes those that it may be holding up, and readers need not ask one after another.
        let are_readers = part.claims.iter().all(|claim| claim.mode == Mode::SHARED);
        let passes = is_nested || (are_readers && queued.is_none());
        if passes || only_tries {
            let may_try = passes || self.ask_for_turn(&turns, turn, false)? != Taken::Busy;
            if may_try && self.ask(part, Some(guard), false, None).1? == Taken::Held {
                return Ok(true);
            }
        }
        if only_tries {
            return unqueued
                .filter(|_| may_wait)
                .map_or(Ok(false), |claim| Err(queue_full(&claim)));
        }
        let may_be_awaited =
            is_nested || part.place.backend().is_some_and(|it| it.may_be_awaited());
        let patience = if may_be_awaited { LONGEST_UNSEEN } else { Duration::MAX };
        let end = Deadline::after(self.deadline().left().min(patience));
        Ok((self.await_turn(turns, turn, end, &mut queued)? || !self.deadline().has_passed())
            && self.await_grant(self.ask(part, Some(guard), true, queued).1)?)
    }

    /// Sets `queued` if it has to wait, and has not before.
    fn await_turn(
        &self,
        turns: Rc<Part>,
        turn: Guard,
        end: Deadline,
        queued: &mut Option<Stamp>,
    ) -> Result<bool> {
        let Taken::Queued(place) = self.ask_for_turn(&turns, turn, true)? else { return Ok(true) };
        queued.get_or_insert_with(Stamp::precise);
        self.wait(place, end)
    }

    /// Without a usable table, it is everybody's turn.
    fn ask_for_turn(&self, turns: &Rc<Part>, turn: Guard, queue: bool) -> Result<Taken> {
        let grace = Deadline::after(GRACE);
        loop {
            match self.ask(turns, Some(turn), queue, None).1 {
                Err(error) if error.kind() == Kind::Stalled && !grace.has_passed() => {
                    back_off(Duration::from_millis(2), 0, grace, self.caller)?;
                }
                Err(error) if matches!(error.kind(), Kind::Stalled | Kind::Unavailable) => {
                    return Ok(Taken::Held);
                }
                outcome => return outcome,
            }
        }
    }
}
