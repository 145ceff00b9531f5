//! The commonest case, kept short: a thread that holds nothing takes a free name in the table.
//!
//! That *sole* hold stays out of the registry's lists until anything else happens there.

use std::rc::Rc;

use contract::backend::{Nesting, Request};
use contract::error::Result;
use smallvec::SmallVec;

use super::holds::Hold;
use super::{Guard, Registry};
use crate::caller::Caller;
use crate::lock::{Lock, Part};
use crate::meter::Stamp;
use crate::place::AnyTicket;

pub(super) struct Sole {
    guard: Guard,
    part: Rc<Part>,
    owner: u64,
    ticket: baton_table::Ticket,
    since: Stamp,
}

#[inline(always)]
pub(crate) fn take_sole(lock: &Lock, caller: &impl Caller) -> Option<Guard> {
    let [part] = lock.parts.as_slice() else { return None };
    if !part.place.is_table() {
        return None;
    }
    let (owner, site, now) = (caller.owner(), caller.site(), os::coarse_now());
    Registry::with_sole(
        #[inline(always)]
        |registry| {
            if !registry.guards.is_empty() {
                return None;
            }
            let request =
                Request { claims: &part.claims, owner, nesting: Nesting::None, queue: false, site };
            let ticket = registry.backends.table.enter_fast(&request, now)?;
            let since = registry.meter.acquired(part, now, &registry.backends.settings);
            let guard = registry.guards.insert_with_key(|_| SmallVec::new());
            registry.sole = Some(Sole { guard, part: Rc::clone(part), owner, ticket, since });
            Some(guard)
        },
    )
}

/// `None` unless `guard` has the sole hold.
#[inline(always)]
pub(super) fn release(guard: Guard) -> Option<Result<()>> {
    Registry::with_sole(
        #[inline(always)]
        |registry| {
            let mut sole = registry.sole.take_if(|sole| sole.guard == guard)?;
            let now = os::coarse_now();
            let left = sole.ticket.leave_at(now);
            registry.guards.remove(guard);
            registry.meter.released(&sole.part, sole.since, now, &registry.backends.settings);
            Some(left.map_err(|loss| registry.count_loss(&sole.part, loss)))
        },
    )
}

impl Registry {
    pub(super) fn list_sole(&mut self) {
        if let Some(Sole { guard, part, owner, ticket, since }) = self.sole.take() {
            let ticket = AnyTicket::Table(ticket);
            let hold = Hold { part, owner, ticket, granted: true, since, guards: 1, arrival: 0 };
            self.guards[guard].push(self.holds.insert(hold));
        }
    }
}
