//! Opening a file that the host's processes map, and creating it so that no crash leaves half of one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::range_lock::{self, Set};
use super::{FileId, PrivateFd, SharedMemory};
use crate::{Failure, quote_path};

type Result<T> = std::result::Result<T, Failure>;

/// Whoever locks this byte may set the file up. The bytes below it are the table's members'.
const SET_UP_BYTE: u64 = 4096;
const SET_UP_TIMEOUT: Duration = Duration::from_millis(20);

pub const DAMAGED: &str = "it is damaged. Delete it, and Baton makes a new one";

/// A kind of file, which has `fixed_size` bytes and then a number of entries, its *capacity*.
pub struct Format {
    pub title: &'static str,
    pub magic: [u8; 8],
    pub version: u32,
    pub fixed_size: u64,
    pub entry_size: u64,
    /// Writes what a new file needs besides zeros.
    pub prepare: fn(SharedMemory, u32),
}

pub struct SharedFile<'a> {
    pub format: &'a Format,
    pub path: &'a Path,
}

pub struct Mapped {
    pub id: FileId,
    /// All of the file, page-aligned, with every page allocated.
    pub memory: SharedMemory,
    pub capacity: u32,
    /// For byte-range locks. The mapping comes from another open file, or it would keep them.
    pub locks: PrivateFd,
}

impl Format {
    fn size(&self, capacity: u32) -> u64 {
        self.fixed_size + u64::from(capacity) * self.entry_size
    }
}

impl SharedFile<'_> {
    pub fn unusable(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::Lasting(format!(
            "the {} {} (baton.table) cannot be used: {cause}",
            self.format.title,
            quote_path(self.path)
        ))
    }

    pub fn damaged(&self) -> Failure {
        self.unusable(DAMAGED)
    }

    /// Maps the file; if there is none, one of about `size` bytes that `group` shares.
    pub fn open_or_create(&self, size: u64, group: Option<&str>) -> Result<Mapped> {
        let file = loop {
            match self.open_file()? {
                Some(file) => break file,
                None => self.create(group)?,
            }
        };
        let (stat, locks) = (self.examine(&file)?, self.reopen(&file)?);
        // A file from before baton.group was set is shared by the first user who is able to.
        let may_share = geteuid().is_root() || geteuid().as_raw() == stat.st_uid;
        if let Some(group) = group.filter(|_| may_share && stat.st_mode & 0o060 == 0) {
            crate::share(&file, group)?;
        }
        let capacity =
            self.capacity(&file, &locks)?.map_or_else(|| self.set_up(&file, &locks, size), Ok)?;
        self.map(&file, stat.into(), capacity, locks)
    }

    /// Maps the file if it is there, and changes nothing.
    pub fn open(&self) -> Result<Option<Mapped>> {
        let Some(file) = self.open_file()? else { return Ok(None) };
        let (id, locks) = (self.examine(&file)?.into(), self.reopen(&file)?);
        self.capacity(&file, &locks)?
            .map(|capacity| self.map(&file, id, capacity, locks))
            .transpose()
    }

    /// Never with `O_CREAT`, which `fs.protected_regular` refuses on another user's file.
    fn open_file(&self) -> Result<Option<File>> {
        let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        match rustix::fs::open(self.path, flags, Mode::empty()) {
            Ok(file) => Ok(Some(file.into())),
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::LOOP) => Err(self.unusable("it is a symbolic link")),
            Err(Errno::ACCESS) => {
                let user = crate::user_name(geteuid().as_raw());
                let owner = rustix::fs::lstat(self.path).map(|stat| crate::user_name(stat.st_uid));
                let owner =
                    owner.map(|owner| format!(", as it belongs to {owner}")).unwrap_or_default();
                let advice =
                    "Set baton.group, for every user of the locks, to a group that they are all in";
                Err(self.unusable(format_args!("{user} may not open it{owner}. {advice}")))
            }
            Err(errno) => Err(self.unusable(errno)),
        }
    }

    fn reopen(&self, file: &File) -> Result<PrivateFd> {
        let open = || {
            rustix::fs::open(crate::path_of(file), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
        };
        PrivateFd::open(open).map_err(|errno| {
            self.unusable(format_args!("it cannot be reopened through /proc: {errno}"))
        })
    }

    /// The file gets its name only once it has its permissions. It is empty until `set_up`, so
    /// that processes that start together do not each fill the memory with one.
    fn create(&self, group: Option<&str>) -> Result<()> {
        let failed = |errno| self.unusable(format_args!("it cannot be created: {errno}"));
        let (flags, private) =
            (OFlags::RDWR | OFlags::CLOEXEC | OFlags::TMPFILE, Mode::RUSR | Mode::WUSR);
        let file = rustix::fs::open(self.path.parent().unwrap_or(self.path), flags, private)
            .map_err(failed)?;
        match group {
            Some(group) => crate::share(&file, group)?,
            None => rustix::fs::fchmod(&file, private).map_err(failed)?,
        }
        match rustix::fs::linkat(
            CWD,
            crate::path_of(&file),
            CWD,
            self.path,
            AtFlags::SYMLINK_FOLLOW,
        ) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(errno) => Err(failed(errno)),
        }
    }

    fn examine(&self, file: &File) -> Result<rustix::fs::Stat> {
        let stat = rustix::fs::fstat(file).map_err(|errno| self.unusable(errno))?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(self.unusable("it is not a regular file"));
        }
        self.read_header(file)?;
        if stat.st_mode & 0o006 != 0 {
            return Err(self.unusable(
                "it is open to all users. Run chmod o-rw on it, and share it through baton.group",
            ));
        }
        Ok(stat)
    }

    /// `None` until the file is set up. One that has members was set up, and must not be again.
    fn capacity(&self, file: &File, locks: &PrivateFd) -> Result<Option<u32>> {
        if let Some(capacity) = self.read_header(file)? {
            return Ok(Some(capacity));
        }
        // Who joins later finds the file not ready. The second read is for one that just became so.
        let has_members =
            range_lock::is_locked(locks, 0..SET_UP_BYTE).map_err(|cause| self.unusable(cause))?;
        match self.read_header(file)? {
            None if has_members => Err(self.damaged()),
            capacity => Ok(capacity),
        }
    }

    /// The capacity, if the header says that the file is ready.
    fn read_header(&self, file: &File) -> Result<Option<u32>> {
        let Format { magic, version, .. } = self.format;
        let mut bytes = [0; 20];
        let length = file.read_at(&mut bytes, 0).map_err(|cause| self.unusable(cause))?;
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        if length != 0 && (length < bytes.len() || !bytes.starts_with(magic)) {
            Err(self.unusable("it is not a Baton table. Name another file"))
        } else if length != 0 && word(2) != *version {
            Err(self.unusable(format_args!(
                "it has format {}, and this Baton knows format {version}. Upgrade Baton, or stop all \
                 processes that use the file and delete it",
                word(2)
            )))
        } else if word(4) > 1 {
            Err(self.damaged())
        } else {
            Ok((word(4) == 1).then(|| word(3)))
        }
    }

    fn set_up(&self, file: &File, locks: &PrivateFd, size: u64) -> Result<u32> {
        let lock =
            |kind| range_lock::set(locks, kind, SET_UP_BYTE).map_err(|cause| self.unusable(cause));
        let start = Instant::now();
        while !lock(Set::Write)? {
            if start.elapsed() >= SET_UP_TIMEOUT {
                return Err(Failure::Passing(format!(
                    "another process is still setting up {}",
                    quote_path(self.path)
                )));
            }
            crate::sleep(Duration::from_millis(1));
        }
        // A file that a dead creator allocated keeps its size, since a file never shrinks.
        let length = file.metadata().map_err(|cause| self.unusable(cause))?.len();
        let Format { fixed_size, entry_size, .. } = *self.format;
        let wanted = match length.saturating_sub(fixed_size) {
            0 => (size - fixed_size) / entry_size,
            allocated => allocated.div_ceil(entry_size),
        } as u32;
        let allocate = || {
            let failed = |cause| {
                format!("its {} MB (baton.table_size) cannot be allocated: {cause}", size >> 20)
            };
            self.allocate(file, wanted)
                .map(|()| wanted)
                .map_err(|cause| self.unusable(failed(cause)))
        };
        let capacity = self.capacity(file, locks)?.map_or_else(allocate, Ok)?;
        lock(Set::Unlock).map(|_| capacity)
    }

    /// Allocates every page now, since a full tmpfs could not fill a hole later.
    fn allocate(&self, file: &File, capacity: u32) -> io::Result<()> {
        self.write_header(file, capacity, false)?;
        let size = self.format.size(capacity);
        // `fs2` reports `errno`, which `posix_fallocate` does not set, so the cause of a failure is
        // unknown. One cause is a signal: those that cannot be blocked are met with another try.
        if !crate::without_signals(|| {
            Ok((0..3).any(|_| fs2::FileExt::allocate(file, size).is_ok()))
        })? {
            let free = fs2::available_space(self.path)? >> 20;
            return Err(io::Error::other(format!("its file system has {free} MB free")));
        }
        (self.format.prepare)(SharedMemory::map(file, size)?, capacity);
        self.write_header(file, capacity, true)
    }

    /// The first 20 bytes are the magic, the version, the capacity and whether the file is ready.
    fn write_header(&self, file: &File, capacity: u32, ready: bool) -> io::Result<()> {
        let words = [self.format.version, capacity, ready.into()].map(u32::to_le_bytes);
        file.write_all_at(&[&self.format.magic, words.as_flattened()].concat(), 0)
    }

    fn map(&self, file: &File, id: FileId, capacity: u32, locks: PrivateFd) -> Result<Mapped> {
        let size = self.format.size(capacity);
        if capacity < 4 || file.metadata().map_err(|cause| self.unusable(cause))?.len() != size {
            return Err(self.damaged());
        }
        let memory = SharedMemory::map(file, size).map_err(|cause| self.unusable(cause))?;
        Ok(Mapped { id, memory, capacity, locks })
    }
}
