//! Named locks in a directory, each of which takes several files.
//!
//! A request has all of its files or none. It waits for one with no other in hand, so it holds
//! nobody up, and no order of taking can deadlock.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use contract::backend::{self, Backend, Class, Entry, Feature, RankField, Request, Ticket as _};
use contract::claim::Claim;
use contract::error::{Result, fail};
use contract::party::{Holder, Obstacle};
use contract::settings::Settings;
use os::FileId;

use crate::steps::{self, Want};
use crate::{Attempt, LockFile, inspect};

/// The kernel has no wait for any one of several files, or for a change of size.
const POLL: Duration = Duration::from_millis(2);
/// How often one try meets others who change a file's group before it gives up.
const REGROUPINGS: usize = 3;

pub struct Directory(PathBuf);

struct Ticket {
    directory: Rc<Directory>,
    group: Option<String>,
    steps: Vec<(String, Want)>,
    held: Vec<crate::Ticket>,
    /// The step that was in the way, and the wait for its file.
    awaited: Option<(usize, crate::Ticket)>,
}

enum Outcome {
    Held(crate::Ticket),
    /// With a ticket if the kernel can wait for it.
    Busy(Option<crate::Ticket>),
}

impl Directory {
    /// `path` is absolute.
    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    fn id(&self) -> Option<FileId> {
        rustix::fs::stat(&self.0).ok().map(FileId::from)
    }

    fn file(&self, name: &str) -> LockFile {
        LockFile::at(&self.0.join(name))
    }
}

impl Backend for Directory {
    fn kind(&self) -> (Class, &[Feature]) {
        (Class::Flock, &[Feature::Shared, Feature::Wide, Feature::Permits])
    }

    fn enter(
        self: Rc<Self>,
        request: &Request,
        settings: &Settings,
    ) -> Result<Entry<Box<dyn backend::Ticket>>> {
        let (group, steps) = (settings.group.clone(), steps::of(request.claims));
        let mut ticket = Ticket { directory: self, group, steps, held: Vec::new(), awaited: None };
        Ok(match ticket.attempt(None)? {
            true => Entry::Granted(ticket).boxed(),
            false if request.queue => Entry::Queued(ticket).boxed(),
            false => Entry::Busy,
        })
    }

    fn is(&self, held: &dyn Any) -> Result<bool> {
        let is_same =
            |held: &Self| self.0 == held.0 || self.id().is_some_and(|id| held.id() == Some(id));
        Ok(held.downcast_ref().is_some_and(is_same))
    }

    /// Just before the single files of the same directory.
    fn rank(&self, _: &Claim) -> Result<Vec<RankField>> {
        Ok(match self.id() {
            Some(id) => vec![RankField::Number(id.inode), RankField::Number(id.device)],
            None => vec![RankField::Bytes(self.0.as_os_str().as_encoded_bytes().into())],
        })
    }

    fn inspect(&self, claims: &[Claim]) -> Option<Obstacle> {
        let of_claim = |claim| {
            steps::of(std::slice::from_ref(claim)).into_iter().map(move |step| (claim, step))
        };
        let mut steps = Vec::from_iter(claims.iter().flat_map(of_claim));
        // The holders of a group may be no obstacle.
        steps.sort_by_key(|(_, (file, want))| (*want != Want::Alone, !file.ends_with(".lock")));
        steps.iter().find_map(|(claim, (file, _))| {
            let obstacle =
                inspect(&self.file(file)).filter(|it| !matches!(it.holder, Holder::Foreign))?;
            Some(Obstacle { name: Some(claim.name.to_vec()), ..obstacle })
        })
    }
}

impl Ticket {
    fn try_file(&self, name: &str, shared: bool) -> Result<Outcome> {
        let file = Rc::new(self.directory.file(name));
        let mut ticket = crate::Ticket::new(file, self.group.clone(), shared);
        let is_granted = ticket.attempt()? == Attempt::Granted;
        Ok(if is_granted { Outcome::Held(ticket) } else { Outcome::Busy(Some(ticket)) })
    }

    /// `granted` is the step's file, if the caller has waited for it.
    fn try_step(&self, at: usize, mut granted: Option<crate::Ticket>) -> Result<Outcome> {
        let (name, want) = &self.steps[at];
        let mut take = |shared| match granted.take() {
            Some(ticket) => Ok(Outcome::Held(ticket)),
            None => self.try_file(name, shared),
        };
        match *want {
            Want::Alone => return take(false),
            Want::Slot(count) => {
                for number in 0..count {
                    if let held @ Outcome::Held(_) =
                        self.try_file(&format!("{name}{number}"), false)?
                    {
                        return Ok(held);
                    }
                }
            }
            Want::Group(size) => {
                for _ in 0..REGROUPINGS {
                    match take(true)? {
                        Outcome::Held(mut other) if other.size() != Some(size) => _ = other.leave(),
                        outcome => return Ok(outcome),
                    }
                    // Only who has the file alone may change its group.
                    if let Outcome::Held(mut alone) = self.try_file(name, false)? {
                        let resized = alone.resize(size);
                        let _ = alone.leave();
                        resized?;
                    }
                }
            }
        }
        Ok(Outcome::Busy(None))
    }

    fn attempt(&mut self, granted: Option<(usize, crate::Ticket)>) -> Result<bool> {
        let (first, mut granted) = granted.map_or((0, None), |(at, ticket)| (at, Some(ticket)));
        for at in (first..self.steps.len()).chain(0..first) {
            match self.try_step(at, granted.take()) {
                Ok(Outcome::Held(ticket)) => self.held.push(ticket),
                outcome => {
                    // Nothing has run under them.
                    let _ = self.leave();
                    if let Outcome::Busy(Some(ticket)) = outcome? {
                        self.awaited = Some((at, ticket));
                    }
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

impl backend::Ticket for Ticket {
    fn wait(&mut self, limit: Duration) -> Result<bool> {
        match &mut self.awaited {
            Some((_, ticket)) => {
                if !ticket.wait(limit)? {
                    return Ok(false);
                }
            }
            None => os::sleep(POLL.min(limit)),
        }
        let granted = self.awaited.take();
        self.attempt(granted)
    }

    fn check(&mut self, ask: bool) -> Result<()> {
        self.held.iter_mut().try_for_each(|ticket| ticket.check(ask))
    }

    fn fence(&mut self) -> Result<u64> {
        Err(fail!(Unsupported, "A file lock has no fence. Use Mutex or RedisMutex."))
    }

    fn leave(&mut self) -> Result<()> {
        let awaited = self.awaited.take().map(|(_, ticket)| ticket);
        let mut outcome = Ok(());
        for mut ticket in self.held.drain(..).chain(awaited) {
            outcome = outcome.and(ticket.leave());
        }
        outcome
    }
}
