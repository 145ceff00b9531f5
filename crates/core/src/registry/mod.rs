//! What this thread holds and waits for: ownership and re-entry.
//!
//! A *hold* is one request to a backend. A *guard* is one successful `acquire`, and keeps alive
//! every hold that covers its claims. Both live here, not on any stack, so that they can be
//! released by id however their stack ends.

mod fast_path;
mod guard;
mod holds;
mod notes;
mod reentry;
mod siblings;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use contract::backend::{Entry, Nesting, Request, Site, Ticket};
use contract::error::{Error, Result, fail};
use contract::settings::Settings;
use fast_path::FastHold;
pub(crate) use fast_path::take_fast;
pub use guard::Guard;
pub(crate) use holds::HoldId;
use holds::{Hold, Holds};
use slotmap::SlotMap;
use smallvec::SmallVec;

use crate::lock::Part;
use crate::meter::{Alert, Meter, Stamp};
use crate::place::Backends;

thread_local! {
    static REGISTRY: RefCell<Registry> = RefCell::default();
}

/// Sets this thread's settings. A table that is attached already stays attached.
pub fn configure(settings: Settings) {
    Registry::with(|registry| registry.backends.settings = settings);
}

/// Releases all that this thread still holds or waits for.
pub fn end_request() {
    Registry::with(|registry| {
        while let Some(guard) = registry.guards.keys().next() {
            // No code is left to tell of a loss.
            let _ = registry.release(guard);
        }
        registry.backends.table.go_idle();
        registry.count_dead_holders();
        registry.meter.flush();
    });
}

#[derive(Default)]
pub(crate) struct Registry {
    generation: u32,
    guards: SlotMap<Guard, SmallVec<HoldId, 2>>,
    holds: Holds,
    fast_hold: Option<FastHold>,
    backends: Backends,
    pub meter: Meter,
}

/// Who asks for a part, and how.
pub(crate) struct Asked<'a> {
    pub owner: u64,
    pub site: Site<'a>,
    pub queue: bool,
    /// When it began to wait for its turn, if it had to.
    pub queued: Option<Stamp>,
    /// Whether a wait would block the thread.
    pub blocks: &'a dyn Fn() -> bool,
}

#[derive(PartialEq)]
pub(crate) enum Taken {
    Held,
    Queued(HoldId),
    Busy,
}

/// An id is gone when the process forked during a wait. The child starts over.
fn forked() -> Error {
    fail!(Stalled, "the process forked while it waited")
}

impl Registry {
    pub fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        Self::with_unlisted(|registry| {
            registry.list_fast_hold();
            work(registry)
        })
    }

    /// As `with`, but leaves the hold of the fast path out of the lists.
    #[inline(always)]
    fn with_unlisted<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        REGISTRY.with_borrow_mut(|registry| {
            if registry.generation != os::generation() {
                registry.forget_parent();
            }
            work(registry)
        })
    }

    #[cold]
    fn forget_parent(&mut self) {
        self.generation = os::generation();
        self.guards.clear();
        self.holds.clear();
        self.fast_hold = None;
        self.backends.table = Default::default();
        self.meter.forget_parent();
    }

    pub fn settings(&self) -> &Settings {
        &self.backends.settings
    }

    #[inline]
    pub fn open_guard(&mut self) -> Guard {
        self.guards.insert(SmallVec::new())
    }

    /// Adds `part` to `guard`: re-enters what the owner holds, and asks the backend for the rest.
    #[inline]
    pub fn take(&mut self, guard: Guard, part: &Rc<Part>, asked: &Asked) -> Result<Taken> {
        if !self.guards.contains_key(guard) {
            return Err(forked());
        }
        let (part, nesting) = if self.holds.is_empty() {
            (Rc::clone(part), Nesting::None)
        } else {
            match self.reenter(guard, part, asked.owner)? {
                Some(lacking) => (lacking, self.nesting(asked)),
                None => return Ok(Taken::Held),
            }
        };
        let Asked { owner, site, queue, .. } = *asked;
        let request = Request { claims: &part.claims, owner, nesting, queue, site };
        let now = os::coarse_now();
        let entry = match asked.queued.and_then(|_| part.place.enqueue(&request)) {
            Some(ticket) => Entry::Queued(ticket),
            None => part.place.enter(&request, now, &mut self.backends)?,
        };
        let settings = &self.backends.settings;
        let (ticket, granted, since) = match (entry, asked.queued) {
            (Entry::Granted(ticket), _) if part.is_turn => (ticket, true, Stamp::precise()),
            (Entry::Granted(ticket), None) => {
                (ticket, true, self.meter.acquired(&part, now, settings))
            }
            (Entry::Granted(ticket), Some(queued)) => {
                (ticket, true, self.meter.acquired_after(&part, queued, settings))
            }
            (Entry::Queued(ticket), queued) => {
                (ticket, false, queued.unwrap_or_else(Stamp::precise))
            }
            (Entry::Busy, _) => return Ok(Taken::Busy),
        };
        let hold = Hold { part, owner, ticket, note: None, granted, since, guards: 1, arrival: 0 };
        let id = self.holds.insert(hold);
        self.guards[guard].push(id);
        Ok(if granted { Taken::Held } else { Taken::Queued(id) })
    }

    fn nesting(&self, asked: &Asked) -> Nesting {
        match ((asked.blocks)(), self.holds.has_owner(asked.owner)) {
            (true, _) => Nesting::Thread,
            (false, true) => Nesting::Owner,
            (false, false) => Nesting::None,
        }
    }

    /// Lets `wait` tell whether the queued `id` is granted by now.
    pub fn advance(
        &mut self,
        id: HoldId,
        wait: impl FnOnce(&mut dyn Ticket) -> Result<bool>,
    ) -> Result<bool> {
        let hold = self.holds.get(id).ok_or_else(forked)?;
        hold.granted = wait(hold.ticket.get())?;
        if hold.granted && !hold.part.is_turn {
            hold.since = self.meter.acquired_after(&hold.part, hold.since, &self.backends.settings);
        }
        Ok(hold.granted)
    }

    pub fn count_failure(&mut self, part: &Part, error: &Error, timeout: Duration) {
        self.meter.failed(part, error, Some(timeout), &self.backends.settings);
    }

    pub fn count_dead_holders(&mut self) {
        self.meter.count_dead_holders(&self.backends.settings);
    }

    pub fn take_alerts(&mut self) -> Vec<Alert> {
        self.count_dead_holders();
        self.meter.alerts.take(|hash| self.holds.has_hash(hash))
    }
}
