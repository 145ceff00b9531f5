//! Staying with the right table when its file is deleted.
//!
//! A member marks its table as in use (see [`Presence`]) from its first lock to the end of its
//! request. Those who find a new file wait until no old one is marked. Members check their path
//! ten times a second, and move to the new table when they hold nothing in the old.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use contract::backend::{Entry, Request};
use contract::claim::Claim;
use contract::error::{Result, fail, quote_path};
use contract::party::Obstacle;
use contract::settings::Settings;
use os::{FileId, Presence};

use super::{Table, Ticket, file};

const CHECK_EVERY: u64 = 100_000_000;

/// The table that a thread uses, attached on first need.
#[derive(Default)]
pub struct Attachment {
    table: Option<Rc<Table>>,
    /// Until then, requests need no check of the path. 0 while the table is not marked.
    trusted_until: u64,
}

impl Attachment {
    #[inline]
    pub fn enter(
        &mut self,
        request: &Request,
        fair: bool,
        now: u64,
        settings: &Settings,
    ) -> Result<Entry<Ticket>> {
        match &self.table {
            Some(table) if now < self.trusted_until => table.enter(request, fair, now),
            _ => self.check_path(settings)?.enter(request, fair, now),
        }
    }

    /// The fast path alone.
    #[inline(always)]
    pub fn enter_fast(&self, request: &Request, now: u64) -> Option<Ticket> {
        self.table.as_ref().filter(|_| now < self.trusted_until)?.enter_fast(request, false, now)
    }

    #[cold]
    fn check_path(&mut self, settings: &Settings) -> Result<&Rc<Table>> {
        loop {
            let table = match self.table.take() {
                Some(table) => table,
                None => Table::attach(settings)?,
            };
            let is_in_use = Rc::strong_count(&table) > 1;
            let was_marked = std::mem::take(&mut self.trusted_until) != 0;
            let location = &table.location;
            let failed = |cause| file(&location.path).unusable(cause);
            location.presence.mark(Some(location.file)).map_err(failed)?;
            if location.leads_here() {
                if !was_marked && location.presence.has_others(location.file).map_err(failed)? {
                    let path = quote_path(&location.path);
                    self.table = Some(table);
                    return Err(fail!(
                        Stalled,
                        "the lock table {path} was deleted, and processes still use the old one. \
                         They move at their next lock or request; restart those that are idle"
                    ));
                }
            } else if !is_in_use || location.check_directory().is_err() {
                location.presence.unmark(Some(location.file));
                continue;
            }
            table.free_high_spares();
            self.trusted_until = os::coarse_now() + CHECK_EVERY;
            return Ok(self.table.insert(table));
        }
    }

    /// Takes the mark off the table, for a thread that holds nothing and may be idle for long.
    pub fn go_idle(&mut self) {
        if let Some(table) = &self.table {
            self.trusted_until = 0;
            table.location.presence.unmark(Some(table.location.file));
        }
    }

    pub fn inspect(&self, claims: &[Claim]) -> Option<Obstacle> {
        self.table.as_ref()?.inspect(claims)
    }
}

/// Where a table was found.
pub(super) struct Location {
    pub path: PathBuf,
    file: FileId,
    presence: Presence,
    next_check: Cell<u64>,
    is_cut_off: Cell<bool>,
}

impl Location {
    pub fn new(path: &Path, file: FileId) -> io::Result<Self> {
        let presence = Presence::of(path)?;
        let (next_check, is_cut_off) = Default::default();
        Ok(Self { path: path.into(), file, presence, next_check, is_cut_off })
    }

    fn leads_here(&self) -> bool {
        rustix::fs::lstat(&self.path).is_ok_and(|stat| self.file == stat.into())
    }

    /// Fails once newcomers can no longer see this member's mark.
    #[inline]
    pub fn check_hold(&self, now: u64) -> Result<()> {
        if now >= self.next_check.get() { self.check_directory() } else { Ok(()) }
    }

    #[cold]
    pub fn check_directory(&self) -> Result<()> {
        if self.is_cut_off.get() || !self.presence.is_in_place() {
            self.is_cut_off.set(true);
            self.next_check.set(0);
            return Err(fail!(
                Lost,
                "the directory of the lock table {} was removed",
                quote_path(&self.path)
            ));
        }
        self.next_check.set(os::coarse_now() + CHECK_EVERY);
        Ok(())
    }
}
