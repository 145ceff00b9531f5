//! The fast path: a thread that holds nothing takes a free name in the table.
//!
//! That hold stays out of the registry's lists until anything else happens there.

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

pub(super) struct FastHold {
    guard: Guard,
    part: Rc<Part>,
    owner: u64,
    ticket: baton_table::Ticket,
    since: Stamp,
}

#[inline(always)]
pub(crate) fn take_fast(lock: &Lock, caller: &impl Caller) -> Option<Guard> {
    let [part] = lock.parts.as_slice() else { return None };
    if !part.place.is_table() {
        return None;
    }
    let (owner, site, now) = (caller.owner(), caller.site(), os::coarse_now());
    Registry::with_unlisted(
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
            registry.fast_hold =
                Some(FastHold { guard, part: Rc::clone(part), owner, ticket, since });
            Some(guard)
        },
    )
}

/// `None` unless `guard` has the hold of the fast path.
#[inline(always)]
pub(super) fn release(guard: Guard) -> Option<Result<()>> {
    Registry::with_unlisted(
        #[inline(always)]
        |registry| {
            let mut fast_hold = registry.fast_hold.take_if(|fast_hold| fast_hold.guard == guard)?;
            let now = os::coarse_now();
            let left = fast_hold.ticket.leave_at(now);
            registry.guards.remove(guard);
            registry.meter.released(
                &fast_hold.part,
                fast_hold.since,
                now,
                &registry.backends.settings,
            );
            Some(left.map_err(|loss| registry.count_loss(&fast_hold.part, loss)))
        },
    )
}

impl Registry {
    pub(super) fn list_fast_hold(&mut self) {
        if let Some(FastHold { guard, part, owner, ticket, since }) = self.fast_hold.take() {
            let ticket = AnyTicket::Table(ticket);
            let hold = Hold {
                part,
                owner,
                ticket,
                note: None,
                granted: true,
                since,
                guards: 1,
                arrival: 0,
            };
            self.guards[guard].push(self.holds.insert(hold));
        }
    }
}
