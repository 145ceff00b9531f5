//! Which file a lock means, also while files of its name are deleted and made anew.
//!
//! The holder of a path marks its file as in use (see [`Presence`]), and Baton neither creates nor
//! enters a successor until the mark is gone. Other programs do not know of marks, and a stream
//! has no directory to mark. So it is a lost lock if a path leads to another file at the release,
//! or if a stream's file is deleted.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use contract::error::{Error, Result, fail};
use os::{FileId, Presence, PrivateFd};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

/// How many files a thread keeps open between uses.
const MOST_IDLE: usize = 8;
/// `NONBLOCK`, or opening a FIFO by mistake would hang.
const FLAGS: OFlags = OFlags::CLOEXEC.union(OFlags::NOCTTY).union(OFlags::NONBLOCK);

thread_local! {
    static IDLE: Cell<usize> = const { Cell::new(0) };
}

pub struct LockFile {
    path: PathBuf,
    /// For a stream: its file, in a form that can hold no lock, and the stream's access mode.
    stream: Option<(OwnedFd, OFlags)>,
    idle: RefCell<Option<Open>>,
    /// The file, and its path without links, as last opened.
    latest: RefCell<Option<(FileId, PathBuf)>>,
}

pub(super) struct Open {
    pub descriptor: Arc<PrivateFd>,
    pub id: FileId,
    /// Without links.
    path: PathBuf,
    presence: Option<Presence>,
    /// No earlier file of this name is in use. None can come back into use.
    is_drained: bool,
}

/// Of a file that has just been locked.
pub(super) enum FileState {
    Current,
    /// Its path leads to another file now.
    Replaced,
    /// An earlier file of this name still has holders.
    Draining,
}

impl Open {
    /// Explicit, since a child that is between fork and exec may share the open file.
    pub fn unlock(&self) {
        if let Some(presence) = &self.presence {
            presence.unmark(Some(self.id));
        }
        let _ = fs2::FileExt::unlock(self.descriptor.file());
    }
}

fn unopenable(errno: Errno) -> Error {
    match errno {
        Errno::NOENT => fail!(Unavailable, "its directory does not exist"),
        Errno::ACCESS => {
            let user = os::user_name(rustix::process::geteuid().as_raw());
            let advice =
                "To share new lock files, set baton.group to a group that all their users are in";
            fail!(Unavailable, "{user} may not open or create the file. {advice}")
        }
        _ => fail!(Unavailable, "the file cannot be opened: {errno}"),
    }
}

/// `path` without links, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let in_directory = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_directory).unwrap_or_else(|| path.into())
}

impl LockFile {
    /// The file at an absolute `path`, which is created on first use.
    pub fn at(path: &Path) -> Self {
        Self {
            path: path.into(),
            stream: None,
            idle: RefCell::default(),
            latest: RefCell::default(),
        }
    }

    /// The file behind `descriptor`, which is itself never locked.
    pub fn behind(descriptor: BorrowedFd) -> Result<Self> {
        let failed = |errno| {
            fail!(Unavailable, "Cannot lock the stream, as its file cannot be reopened: {errno}.")
        };
        let link = os::path_of(descriptor);
        let access = rustix::fs::fcntl_getfl(descriptor).map_err(failed)? & OFlags::ACCMODE;
        let anchor = rustix::fs::open(&link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .map_err(failed)?;
        let mut file = Self::at(&std::fs::read_link(link).unwrap_or_default());
        file.stream = Some((anchor, access));
        Ok(file)
    }

    pub(super) fn path(&self) -> &[u8] {
        self.path.as_os_str().as_encoded_bytes()
    }

    /// The file that the lock means at this moment, if there is one.
    pub(super) fn id_now(&self) -> Option<FileId> {
        match &self.stream {
            Some((anchor, _)) => rustix::fs::fstat(anchor).ok().filter(|stat| stat.st_nlink > 0),
            None => rustix::fs::stat(&self.path).ok(),
        }
        .map(FileId::from)
    }

    /// These stay when the file is deleted and made anew.
    pub(super) fn directory_and_name(&self) -> (Option<FileId>, Option<OsString>) {
        let path = resolve(&self.path);
        let directory =
            path.parent().and_then(|parent| rustix::fs::stat(parent).ok()).map(FileId::from);
        (directory, path.file_name().map(Into::into))
    }

    pub(super) fn is_same_file(&self, held: &Self) -> bool {
        std::ptr::eq(self, held)
            || held.latest.borrow().as_ref().is_some_and(|(id, path)| match self.id_now() {
                Some(own) => {
                    own == *id || (held.id_now() != Some(*id) && resolve(&self.path) == *path)
                }
                None => resolve(&self.path) == *path,
            })
    }

    /// `None` if the file has to be created while a deleted one is still held.
    pub(super) fn open(&self, group: Option<&str>) -> Result<Option<Open>> {
        let path = resolve(&self.path);
        let (descriptor, presence) = match &self.stream {
            Some(_) if self.id_now().is_none() => {
                return Err(fail!(
                    Unavailable,
                    "the stream's file was deleted, so nobody else can find it. Open it anew"
                ));
            }
            Some((anchor, access)) => {
                let open = || rustix::fs::open(os::path_of(anchor), FLAGS | *access, Mode::empty());
                (PrivateFd::open(open).map_err(unopenable)?, None)
            }
            None => {
                let presence = Presence::of(&path).ok();
                let Some(descriptor) = open_or_create(&path, presence.as_ref(), group)? else {
                    return Ok(None);
                };
                (descriptor, presence)
            }
        };
        let stat = rustix::fs::fstat(&descriptor).map_err(unopenable)?;
        if !matches!(
            FileType::from_raw_mode(stat.st_mode),
            FileType::RegularFile | FileType::Directory
        ) {
            return Err(fail!(Unavailable, "it is neither a regular file nor a directory"));
        }
        self.latest.replace(Some((stat.into(), path.clone())));
        Ok(Some(Open {
            descriptor: Arc::new(descriptor),
            id: stat.into(),
            path,
            presence,
            is_drained: false,
        }))
    }

    pub(super) fn is_current(&self, open: &Open) -> bool {
        self.id_now() == Some(open.id)
    }

    /// Marks the file that has just been locked, and tells whether that lock excludes all others.
    pub(super) fn mark_locked(&self, open: &mut Open) -> Result<FileState> {
        open.presence.take_if(|presence| presence.mark(Some(open.id)).is_err());
        if !self.is_current(open) {
            return Ok(FileState::Replaced);
        }
        if let Some(presence) = open.presence.as_ref().filter(|_| !open.is_drained)
            && presence
                .has_others(open.id)
                .map_err(|cause| fail!(Unavailable, "fcntl failed: {cause}"))?
        {
            return Ok(FileState::Draining);
        }
        open.is_drained = true;
        Ok(FileState::Current)
    }

    /// Returns whether the file still has its name. Fails if someone may hold another in its place.
    pub(super) fn check_hold(&self, open: &Open) -> Result<bool> {
        match (self.id_now(), &open.presence) {
            (Some(id), _) if id == open.id => Ok(true),
            (None, Some(presence))
                if presence.is_in_place() && resolve(&self.path) == open.path =>
            {
                Ok(false)
            }
            _ => Err(fail!(
                Lost,
                "the file was deleted or replaced, so another process could lock its successor"
            )),
        }
    }

    pub(super) fn take_idle(&self) -> Option<Open> {
        let open = self.idle.take()?;
        IDLE.set(IDLE.get() - 1);
        Some(open).filter(|open| !open.descriptor.is_inherited())
    }

    pub(super) fn keep_idle(&self, open: Option<Open>) {
        if open.is_some() && IDLE.get() < MOST_IDLE && self.idle.borrow().is_none() {
            IDLE.set(IDLE.get() + 1);
            self.idle.replace(open);
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        self.take_idle();
    }
}

/// For writing where that is allowed, as NFS wants it for an exclusive lock.
fn open_existing(path: &Path) -> rustix::io::Result<PrivateFd> {
    let open = |access| PrivateFd::open(|| rustix::fs::open(path, FLAGS | access, Mode::empty()));
    open(OFlags::RDWR)
        .or_else(|errno| if errno == Errno::NOENT { Err(errno) } else { open(OFlags::RDONLY) })
}

/// The creator's mark stands from before it finds the file missing until it has made it. So the
/// holder of a file made meanwhile waits for it, and no holder sees Baton replace its file.
fn open_or_create(
    path: &Path,
    presence: Option<&Presence>,
    group: Option<&str>,
) -> Result<Option<PrivateFd>> {
    match open_existing(path) {
        Err(Errno::NOENT) => {}
        found => return found.map(Some).map_err(unopenable),
    }
    let presence = presence.filter(|presence| presence.mark(None).is_ok());
    let outcome = match open_existing(path) {
        Err(Errno::NOENT) if presence.is_some_and(|presence| presence.is_file_in_use()) => Ok(None),
        Err(Errno::NOENT) => create(path, group),
        found => found.map(Some).map_err(unopenable),
    };
    presence.inspect(|presence| presence.unmark(None));
    outcome
}

fn create(path: &Path, group: Option<&str>) -> Result<Option<PrivateFd>> {
    let flags = FLAGS | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
    match PrivateFd::open(|| rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))) {
        Ok(file) => {
            group.map(|group| os::share(&file, group)).transpose()?;
            Ok(Some(file))
        }
        Err(Errno::EXIST) if path.is_symlink() => {
            Err(fail!(Unavailable, "it is a symbolic link to nothing"))
        }
        Err(Errno::EXIST) => match open_existing(path) {
            Err(Errno::NOENT) => Ok(None),
            found => found.map(Some).map_err(unopenable),
        },
        Err(errno) => Err(unopenable(errno)),
    }
}
