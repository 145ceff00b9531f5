//! Locks through `flock(2)`, on an open file of Baton's own.

mod directory;
mod file;
mod helper;
mod steps;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use contract::backend::{self, Backend, Class, Entry, Feature, RankField, Request};
use contract::claim::{Claim, Mode};
use contract::error::{Result, fail};
use contract::party::{Holder, Obstacle, Process};
use contract::settings::Settings;
pub use directory::Directory;
pub use file::LockFile;
use fs2::FileExt;

use self::file::{FileState, Open};
use self::helper::Helper;

/// The holders of a deleted file wake nobody, so they are polled for.
const DRAIN_POLL: Duration = Duration::from_millis(1);
/// How often one try follows a file that is being replaced under it.
const REOPENINGS: usize = 8;

struct Ticket {
    file: Rc<LockFile>,
    group: Option<String>,
    shared: bool,
    open: Option<Open>,
    helper: Option<Helper>,
    granted: bool,
}

#[derive(PartialEq)]
enum Attempt {
    Granted,
    /// The kernel has another holder.
    Blocked,
    /// An earlier file of this name still has holders.
    Draining,
}

impl Backend for LockFile {
    fn kind(&self) -> (Class, &[Feature]) {
        (Class::Flock, &[Feature::Shared])
    }

    fn enter(
        self: Rc<Self>,
        request: &Request,
        settings: &Settings,
    ) -> Result<Entry<Box<dyn backend::Ticket>>> {
        let shared = request.claims[0].mode == Mode::SHARED;
        let mut ticket = Ticket::new(self, settings.group.clone(), shared);
        Ok(match ticket.attempt()? {
            Attempt::Granted => Entry::Granted(ticket).boxed(),
            _ if request.queue => Entry::Queued(ticket).boxed(),
            _ => {
                ticket.file.keep_idle(ticket.open);
                Entry::Busy
            }
        })
    }

    fn is(&self, held: &dyn Any) -> Result<bool> {
        Ok(held.downcast_ref().is_some_and(|held| self.is_same_file(held)))
    }

    /// No two objects are joined into one request. Of two for one file the writer comes first, and
    /// the other then re-enters it.
    fn rank(&self, claim: &Claim) -> Result<Vec<RankField>> {
        let (directory, name) = self.directory_and_name();
        let number = |number: Option<u64>| number.map_or(RankField::Missing, RankField::Number);
        Ok(vec![
            number(directory.map(|id| id.inode)),
            number(directory.map(|id| id.device)),
            name.map_or(RankField::Missing, |name| RankField::Bytes(name.into_encoded_bytes())),
            RankField::Number((claim.mode == Mode::SHARED).into()),
            RankField::Number(std::ptr::from_ref(self).addr() as u64),
        ])
    }

    /// Files are told apart by their place, so all their claims carry the same, empty name.
    fn subject(&self) -> Option<&[u8]> {
        Some(self.path())
    }

    fn inspect(&self, _: &[Claim]) -> Option<Obstacle> {
        inspect(self)
    }
}

impl Ticket {
    fn new(file: Rc<LockFile>, group: Option<String>, shared: bool) -> Self {
        Self { group, shared, open: file.take_idle(), file, helper: None, granted: false }
    }

    fn size(&self) -> Option<u64> {
        Some(self.open.as_ref()?.descriptor.file().metadata().ok()?.len())
    }

    fn resize(&self, size: u64) -> Result<()> {
        let resized = self.open.as_ref().map(|open| open.descriptor.file().set_len(size));
        let failed = |cause| fail!(Unavailable, "its file cannot be written to: {cause}");
        resized.transpose().map(drop).map_err(failed)
    }

    fn attempt(&mut self) -> Result<Attempt> {
        let try_lock =
            if self.shared { FileExt::try_lock_shared } else { FileExt::try_lock_exclusive };
        for _ in 0..REOPENINGS {
            if self.open.is_none() {
                self.open = self.file.open(self.group.as_deref())?;
            }
            let Some(open) = &mut self.open else { break };
            match try_lock(open.descriptor.file()) {
                Ok(()) => {}
                Err(cause) if cause.kind() != ErrorKind::WouldBlock => {
                    return Err(fail!(Unavailable, "flock failed: {cause}"));
                }
                // A wait for a file that has lost its name could be a wait for nothing.
                Err(_) if self.file.is_current(open) => return Ok(Attempt::Blocked),
                Err(_) => {
                    self.open = None;
                    continue;
                }
            }
            let state = self.file.mark_locked(open);
            if matches!(state, Ok(FileState::Current)) {
                self.granted = true;
                return Ok(Attempt::Granted);
            }
            open.unlock();
            match state? {
                FileState::Replaced => self.open = None,
                _ => break,
            }
        }
        Ok(Attempt::Draining)
    }
}

impl backend::Ticket for Ticket {
    fn wait(&mut self, limit: Duration) -> Result<bool> {
        if let Some((helper, open)) = self.helper.as_ref().zip(self.open.as_ref()) {
            if helper.wait(limit) {
                // The open file has the lock now, so the attempt below succeeds.
                self.helper = None;
            } else if self.file.is_current(open) {
                return Ok(false);
            } else {
                self.leave()?;
            }
        }
        match (self.attempt()?, &mut self.open) {
            (Attempt::Granted, _) => return Ok(true),
            _ if limit.is_zero() => {}
            (Attempt::Blocked, Some(open)) => self.helper = Some(Helper::start(open, self.shared)?),
            _ => os::sleep(DRAIN_POLL.min(limit)),
        }
        Ok(false)
    }

    fn check(&mut self, _ask: bool) -> Result<()> {
        self.open.as_ref().map_or(Ok(()), |open| self.file.check_hold(open).map(drop))
    }

    fn fence(&mut self) -> Result<u64> {
        Err(fail!(Unsupported, "A file lock has no fence. Use Mutex or RedisMutex."))
    }

    fn leave(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        if self.helper.take().is_some_and(Helper::abandon) {
            return Ok(());
        }
        let is_current = if self.granted { self.file.check_hold(&open) } else { Ok(true) };
        open.unlock();
        if is_current? {
            self.file.keep_idle(Some(open));
        }
        Ok(())
    }
}

/// Reads `/proc/locks`, whose lines are `1: [->] FLOCK ADVISORY WRITE pid major:minor:inode ...`.
fn inspect(file: &LockFile) -> Option<Obstacle> {
    let id = file.id_now()?;
    let wanted = format!(
        "{:02x}:{:02x}:{}",
        rustix::fs::major(id.device),
        rustix::fs::minor(id.device),
        id.inode
    );
    let mut obstacle = Obstacle { name: None, holder: Holder::Foreign, waiting: 0, remark: None };
    for line in std::fs::read_to_string("/proc/locks").ok()?.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, pid, found, ..] if found == wanted => {
                let pid = pid.parse().ok()?;
                obstacle.holder =
                    Holder::Process(Process { pid, host: os::host_name(), site: None, time: None });
            }
            [_, "->", "FLOCK", _, _, pid, found, ..] if found == wanted => {
                obstacle.waiting += usize::from(pid.parse() != Ok(std::process::id()));
            }
            _ => {}
        }
    }
    Some(obstacle)
}
