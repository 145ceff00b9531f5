//! The host's lock table: shared memory that every process maps.
//!
//! A lone narrow claim takes the *fast path*: one compare-and-swap on its name's gate in, and one
//! out. Anything else closes the gate and goes through the lists, under the latch.

mod attachment;
mod deadlock;
mod fence;
mod inspect;
mod latch;
mod layout;
mod lists;
mod mapping;
mod members;
mod pace;
mod queue;
mod record;
mod repair;
mod rule;
mod seal;
mod survey;
#[cfg(test)]
mod tests;
mod ticket;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

pub use attachment::Attachment;
use contract::backend::{Entry, Nesting, Request, queue_full};
use contract::claim::{Claim, Mode};
use contract::error::{Error, Result};
use contract::settings::Settings;
use os::machine::{fence, fence_after_swap, futex};
use os::{Mapped, PrivateFd, SharedFile};
use smallvec::SmallVec;
pub use survey::survey;
pub use ticket::Ticket;

use self::attachment::Location;
use self::latch::Latched;
use self::layout::{CLOSING, Id, flag, state};
use self::mapping::Mapping;
use self::members::NOBODY;
use self::seal::Sealed;

/// How long one try waits for the latch.
const LATCH_TIMEOUT: Duration = Duration::from_millis(20);
/// How often, in nanoseconds, a member that wide claims slow down checks that they are alive.
const CHECK_WIDE_EVERY: u64 = 1_000_000_000;
/// How often a member that makes wide claims tries to shorten their search.
const COMPACT_EVERY: u64 = 100_000_000;
/// How many records a member keeps for the fast path.
const SPARES: usize = 3;

/// One member's view of the table.
pub(crate) struct Table {
    map: Mapping,
    locks: PrivateFd,
    location: Location,
    me: u32,
    spares: RefCell<SmallVec<Id, SPARES>>,
    check_wide_at: Cell<u64>,
    compact_at: Cell<u64>,
}

fn file(path: &Path) -> SharedFile<'_> {
    SharedFile { format: &layout::FORMAT, path }
}

impl Table {
    pub(crate) fn attach(settings: &Settings) -> Result<Rc<Self>> {
        let file = file(&settings.table);
        let failed = |cause| file.unusable(cause);
        let Mapped { id, memory, capacity, locks } =
            file.open_or_create(settings.table_size, settings.group.as_deref())?;
        let map = Mapping::new(memory, capacity);
        let location = Location::new(&settings.table, id).map_err(failed)?;
        let (me, predecessor) = members::join(&map, &locks).map_err(failed)?;
        let table = Self {
            map,
            locks,
            location,
            me,
            spares: RefCell::default(),
            check_wide_at: Cell::new(0),
            compact_at: Cell::new(0),
        };
        table.take_over_slot(predecessor)?;
        Ok(Rc::new(table))
    }

    pub(crate) fn enter(
        self: &Rc<Self>,
        request: &Request,
        fair: bool,
        now: u64,
    ) -> Result<Entry<Ticket>> {
        match self.enter_fast(request, !fair && request.queue, now) {
            Some(ticket) => Ok(Entry::Granted(ticket)),
            None => self.enter_listed(request, fair, now),
        }
    }

    #[inline(always)]
    fn enter_fast(self: &Rc<Self>, request: &Request, spin: bool, now: u64) -> Option<Ticket> {
        let [claim @ Claim { wide: false, .. }] = request.claims else { return None };
        let gate = &self.map.gate(claim.hash).word;
        let is_open = self.map.is(gate, 0, Relaxed);
        if !is_open && (!spin || self.map.read(gate) >= CLOSING) {
            return None;
        }
        let id = self.spares.borrow_mut().pop()?;
        self.fill(id, claim, request, now);
        let wide_claims = &self.map.header().wide_claims.0;
        let is_taken = self.map.is(wide_claims, 0, Relaxed)
            && ((is_open && self.map.exchange(gate, 0, id, SeqCst))
                || (spin && self.spin_for_gate(gate, id)));
        if !is_taken {
            self.keep(id);
            return None;
        }
        fence_after_swap();
        if self.map.is(wide_claims, 0, SeqCst) {
            return Some(Ticket::new(self, id));
        }
        // A wide claim came meanwhile, and may or may not have seen this one; or damage was found.
        self.leave(id);
        None
    }

    #[inline(always)]
    fn fill(&self, id: Id, claim: &Claim, request: &Request, now: u64) {
        let (record, details) = (self.map.record(id), self.map.details(id));
        let nesting = match request.nesting {
            Nesting::None => 0,
            Nesting::Owner => flag::NESTED,
            Nesting::Thread => flag::NESTED | flag::BLOCKS,
        };
        let flags = if claim.wide { nesting | flag::WIDE } else { nesting };
        // A wide claim that reads the new name must see the end of the hold on the old one.
        fence(Release);
        self.map.write(&record.leader, id);
        self.map.write(&record.sibling, 0);
        self.map.write(&record.mode, claim.mode.0);
        self.map.write(&record.flags, flags);
        self.map.write(&record.hash, claim.hash as u32);
        self.map.write_long(&record.owner, request.owner);
        record.since.store(now, Relaxed);
        details.name.store(&claim.name);
        details.file.store(request.site.file);
        details.line.store(request.site.line.into(), Relaxed);
    }

    /// Takes `gate` after a holder that came the same way, if that is soon and no queue forms.
    #[inline(never)]
    fn spin_for_gate(&self, gate: &Sealed, id: Id) -> bool {
        let mut taken = false;
        futex::spin_until(|| {
            let seen = self.map.read(gate);
            taken = seen == 0 && self.map.exchange(gate, 0, id, SeqCst);
            taken || seen >= CLOSING
        });
        taken
    }

    #[inline(never)]
    fn enter_listed(
        self: &Rc<Self>,
        request: &Request,
        fair: bool,
        now: u64,
    ) -> Result<Entry<Ticket>> {
        let is_plain = matches!(request.claims, [Claim { wide: false, mode: Mode::EXCLUSIVE, .. }]);
        let is_fair = fair || !is_plain;
        let latched = self.latch(LATCH_TIMEOUT)?;
        if now >= self.check_wide_at.get() && self.map.wide_claims() != 0 {
            self.check_wide_at.set(now + CHECK_WIDE_EVERY);
            latched.reap_wide();
        }
        if now >= self.compact_at.get() && request.claims.iter().any(|claim| claim.wide) {
            self.compact_at.set(now + COMPACT_EVERY);
            latched.compact();
        }
        let records = self.records(&latched, request.claims.len())?;
        for (&id, claim) in records.iter().zip(request.claims) {
            self.fill(id, claim, request, now);
        }
        if !is_fair && latched.overtake(records[0]) {
            return Ok(Entry::Granted(Ticket::new(self, records[0])));
        }
        let id = latched.enqueue(&records, is_fair);
        let full = || {
            request
                .claims
                .iter()
                .zip(&records)
                .find(|&(claim, &id)| latched.is_full(id, claim.max_waiters))
        };
        let entry = loop {
            let obstacle = latched.obstacle(id);
            if self.map.is_damaged() {
                break Err(self.damaged());
            }
            let Some(obstacle) = obstacle else {
                if !latched.grant(id) {
                    break Err(self.damaged());
                }
                return Ok(Entry::Granted(Ticket::new(self, id)));
            };
            let full = if request.queue { full() } else { None };
            if request.queue && full.is_none() {
                if is_fair {
                    latched.protect_turn(id);
                }
                return Ok(Entry::Queued(Ticket::queued(self, id, latched.note_place(id))));
            }
            // Before a refusal, make sure that the blockers and the waiters are alive.
            let mut suspects = latched.suspects(obstacle);
            let dead = suspects.drain(..).find(|&member| !self.is_alive(member)).or_else(|| {
                let lane = latched.own_lane(*full?.1);
                let mut waiters =
                    latched.in_lane(&lane, state::WAITING).map(|id| latched.member_of(id));
                waiters.find(|&member| !self.seems_alive(member))
            });
            match (dead, full) {
                (Some(dead), _) => latched.reap(|member| member == dead),
                (None, Some((claim, _))) => break Err(queue_full(claim)),
                (None, None) => break Ok(Entry::Busy),
            }
            if latched.state(id) == state::HELD {
                return Ok(Entry::Granted(Ticket::new(self, id)));
            }
        };
        latched.remove(id);
        self.recycle(&latched, id);
        entry
    }

    /// `count` records for a request, spares first.
    fn records(&self, latched: &Latched, count: usize) -> Result<SmallVec<Id, 4>> {
        let mut records = SmallVec::new();
        while records.len() < count {
            let spare = self.spares.borrow_mut().pop();
            let swept = || {
                latched.sweep();
                latched.allocate()
            };
            let Some(id) = spare.or_else(|| latched.allocate()).or_else(swept) else {
                records.into_iter().for_each(|id| self.recycle(latched, id));
                let full = format_args!(
                    "all its {} entries are in use. Raise baton.table_size",
                    self.map.capacity() - 1
                );
                return Err(if self.map.is_damaged() {
                    self.damaged()
                } else {
                    file(&self.location.path).unusable(full).into()
                });
            };
            records.push(id);
        }
        Ok(records)
    }

    #[cold]
    fn damaged(&self) -> Error {
        file(&self.location.path).damaged().into()
    }

    /// Ends the request `id`, held or waiting.
    #[inline]
    fn leave(&self, id: Id) {
        let gate = self.map.gate_of(id);
        let was_fast =
            self.map.is(&gate.word, id, Relaxed) && self.map.exchange(&gate.word, id, 0, Release);
        if !(was_fast && self.keep(id)) {
            self.leave_listed(id, !was_fast);
        }
    }

    #[inline(never)]
    fn leave_listed(&self, id: Id, is_listed: bool) {
        let Ok(latched) = self.latch(LATCH_TIMEOUT) else {
            // The record is abandoned: whoever gets the latch next ends it as a dead member's.
            self.map.write_with(&self.map.record(id).member, NOBODY, SeqCst);
            self.map.header().latched.0.has_abandoned.store(1, SeqCst);
            return;
        };
        if is_listed {
            latched.remove(id);
        }
        self.recycle(&latched, id);
    }

    /// Gives back the spares that it got while the table was much fuller.
    fn free_high_spares(&self) {
        let free = self.map.read(&self.map.header().latched.0.free);
        let is_high = |id: Id| id > repair::COMPACT_ABOVE && free != 0 && free < id / 2;
        if self.spares.borrow().iter().any(|&id| is_high(id))
            && let Ok(latched) = self.latch(Duration::ZERO)
        {
            self.spares.borrow_mut().retain(|id| {
                !is_high(*id) || {
                    latched.free(*id);
                    false
                }
            });
        }
    }

    #[inline]
    fn keep(&self, id: Id) -> bool {
        let mut spares = self.spares.borrow_mut();
        let has_room = spares.len() < SPARES;
        if has_room {
            spares.push(id);
        }
        has_room
    }

    /// In a damaged table the record may still be listed, and so must stay as it is.
    fn recycle(&self, latched: &Latched, id: Id) {
        if !latched.is_damaged() && !self.keep(id) {
            // It keeps the lowest, since the highest record in use bounds a wide claim's search.
            let mut spares = self.spares.borrow_mut();
            let highest = spares.iter_mut().max().filter(|highest| **highest > id);
            latched.free(highest.map_or(id, |highest| std::mem::replace(highest, id)));
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if !self.locks.is_inherited()
            && let Ok(latched) = self.latch(Duration::ZERO)
        {
            self.spares.take().into_iter().for_each(|id| latched.free(id));
        }
    }
}
