//! Opening the table's file, and creating it so that no crash leaves half a table.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FallocateFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::layout::{FIXED_SIZE, MAGIC, MEMBERS, SIZE_PER_RECORD, VERSION};
use super::mapping::{Mapping, size_for};
use crate::error::{Error, Result, fail, quote_path};
use crate::os::range_lock::{self, Set};
use crate::os::{self, FileId, PrivateFd};
use crate::settings::Settings;
use crate::time::Deadline;

/// Whoever locks this byte of the file may set the table up.
const SET_UP_BYTE: u64 = MEMBERS as u64;
const SET_UP_PATIENCE: Duration = Duration::from_secs(1);
const SIZES: std::ops::RangeInclusive<u64> = 3 << 20..=16 << 30;

pub struct Opened {
    pub id: FileId,
    pub mapping: Mapping,
    /// For byte-range locks. The mapping comes from another open file, or it would keep them.
    pub locks: PrivateFd,
}

pub fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    fail!(Unavailable, "the lock table {} (baton.table) cannot be used: {cause}", quote_path(path))
}

pub fn open(settings: &Settings) -> Result<Opened> {
    let path = &settings.table;
    let failed = |cause: io::Error| unusable(path, cause);
    let file = open_or_create(settings)?;
    let id = check_access(&file, settings)?;
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    let locks = PrivateFd::open(|| rustix::fs::open(os::path_of(&file), flags, Mode::empty()))
        .map_err(|errno| failed(errno.into()))?;
    let capacity = match Fingerprint::read(&file).map_err(failed)? {
        Some(Fingerprint { capacity, ready: true }) => capacity,
        _ => set_up(&file, &locks, settings)?,
    };
    Ok(Opened { id, mapping: Mapping::new(&file, capacity).map_err(failed)?, locks })
}

/// Never with `O_CREAT`, which `fs.protected_regular` refuses on another user's file.
fn open_or_create(settings: &Settings) -> Result<File> {
    let path = &settings.table;
    let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    loop {
        match rustix::fs::open(path, flags, Mode::empty()) {
            Ok(file) => return Ok(file.into()),
            Err(Errno::NOENT) => create(settings)?,
            Err(Errno::LOOP) => return Err(unusable(path, "it is a symbolic link")),
            Err(Errno::ACCESS) => return Err(forbidden(path)),
            Err(errno) => return Err(unusable(path, errno)),
        }
    }
}

fn forbidden(path: &Path) -> Error {
    let user = os::user_name(geteuid().as_raw());
    let owner = rustix::fs::lstat(path).map(|stat| os::user_name(stat.st_uid));
    let owner = owner.map(|owner| format!(", as it belongs to {owner}")).unwrap_or_default();
    let advice = "Set baton.group, for every user of the locks, to a group that they are all in";
    unusable(path, format_args!("{user} may not open it{owner}. {advice}"))
}

/// The file gets its name only once it has its permissions. It is empty until `set_up`, so that
/// processes that start together do not each fill the memory with a table.
fn create(settings: &Settings) -> Result<()> {
    let path = &settings.table;
    let failed = |errno| unusable(path, format_args!("it cannot be created: {errno}"));
    let flags = OFlags::RDWR | OFlags::CLOEXEC | OFlags::TMPFILE;
    let private = Mode::RUSR | Mode::WUSR;
    let file = rustix::fs::open(path.parent().unwrap_or(path), flags, private).map_err(failed)?;
    match &settings.group {
        Some(group) => os::share(&file, group)?,
        None => rustix::fs::fchmod(&file, private).map_err(failed)?,
    }
    match rustix::fs::linkat(CWD, os::path_of(&file), CWD, path, AtFlags::SYMLINK_FOLLOW) {
        Ok(()) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(failed(errno)),
    }
}

fn check_access(file: &File, settings: &Settings) -> Result<FileId> {
    let path = &settings.table;
    let stat = rustix::fs::fstat(file).map_err(|errno| unusable(path, errno))?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
        return Err(unusable(path, "it is not a regular file"));
    }
    Fingerprint::read(file).map_err(|cause| unusable(path, cause))?;
    if stat.st_mode & 0o006 != 0 {
        return Err(unusable(
            path,
            "it is open to all users. Run chmod o-rw on it, and share it through baton.group",
        ));
    }
    // A table from before baton.group was set is shared by the first user who is able to.
    let may_share = geteuid().is_root() || geteuid().as_raw() == stat.st_uid;
    if let Some(group) = settings.group.as_ref().filter(|_| may_share && stat.st_mode & 0o060 == 0)
    {
        os::share(file, group)?;
    }
    Ok(stat.into())
}

/// Allocates every page now: touching a hole in a full tmpfs would be a SIGBUS.
fn set_up(file: &File, locks: &PrivateFd, settings: &Settings) -> Result<u32> {
    let path = &settings.table;
    let failed = |cause: io::Error| unusable(path, cause);
    let patience = Deadline::after(SET_UP_PATIENCE);
    while !range_lock::set(locks, Set::Write, SET_UP_BYTE).map_err(failed)? {
        if patience.has_passed() {
            return Err(fail!(Stalled, "another process is still setting up {}", quote_path(path)));
        }
        os::sleep(Duration::from_millis(1));
    }
    let capacity = match Fingerprint::read(file).map_err(failed)? {
        Some(Fingerprint { capacity, ready: true }) => capacity,
        _ if !SIZES.contains(&settings.table_size) => {
            return Err(fail!(Invalid, "baton.table_size must be between 3M and 16G"));
        }
        _ => {
            let capacity =
                ((settings.table_size - FIXED_SIZE as u64) / SIZE_PER_RECORD as u64) as u32;
            allocate(file, capacity).map_err(|cause| {
                let size = settings.table_size >> 20;
                unusable(
                    path,
                    format_args!("its {size} MB (baton.table_size) cannot be allocated: {cause}"),
                )
            })?;
            capacity
        }
    };
    range_lock::set(locks, Set::Unlock, SET_UP_BYTE).map_err(failed)?;
    Ok(capacity)
}

fn allocate(file: &File, capacity: u32) -> io::Result<()> {
    Fingerprint { capacity, ready: false }.write(file)?;
    let size = size_for(capacity);
    rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size))?;
    Fingerprint { capacity, ready: true }.write(file)
}

/// The first 20 bytes: the magic, then the version, the capacity and the ready flag.
struct Fingerprint {
    capacity: u32,
    ready: bool,
}

impl Fingerprint {
    /// `None` for an empty file.
    fn read(file: &File) -> io::Result<Option<Self>> {
        let mut bytes = [0; 20];
        let length = file.read_at(&mut bytes, 0)?;
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        if length == 0 {
            Ok(None)
        } else if length < bytes.len() || !bytes.starts_with(&MAGIC) {
            Err(io::Error::other("it is not a Baton table. Name another file"))
        } else if word(2) != VERSION {
            Err(io::Error::other(format!(
                "it has format {}, and this Baton knows format {VERSION}. Upgrade Baton, or stop \
                 all processes that use the table and delete it",
                word(2)
            )))
        } else {
            Ok(Some(Self { capacity: word(3), ready: word(4) == 1 }))
        }
    }

    fn write(&self, file: &File) -> io::Result<()> {
        let words = [VERSION, self.capacity, self.ready.into()].map(u32::to_le_bytes);
        file.write_all_at(&[&MAGIC, words.as_flattened()].concat(), 0)
    }
}
