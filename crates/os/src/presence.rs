//! Telling that a deleted file is still in use, through read locks on its directory.
//!
//! Each file name has a range of the directory's bytes, and each inode a byte in that range.
//! Whoever relies on a file first marks its byte and then checks that the path still leads to it.
//! So the user of a successor, who looks for other marks after setting its own, misses nobody.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use xxhash_rust::xxh3::xxh3_64;

use super::range_lock::{self, Set};
use super::{FileId, PrivateFd};

const INODES: u64 = 1 << 32;
/// The byte of those who are about to create the file.
const CREATOR: u64 = INODES;

#[derive(Debug)]
pub struct Presence {
    directory: PrivateFd,
    directory_path: PathBuf,
    start: u64,
}

fn byte(file: Option<FileId>) -> u64 {
    file.map_or(CREATOR, |file| file.inode % INODES)
}

impl Presence {
    pub fn of(path: &Path) -> io::Result<Self> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self {
            directory: PrivateFd::open(|| rustix::fs::open(parent, flags, Mode::empty()))?,
            directory_path: parent.into(),
            start: (xxh3_64(name.as_encoded_bytes()) >> 35) << 33,
        })
    }

    /// Marks go with their directory: nobody sees them once that is removed or replaced.
    pub fn is_in_place(&self) -> bool {
        match (rustix::fs::stat(&self.directory_path), rustix::fs::fstat(&self.directory)) {
            (Ok(named), Ok(open)) => FileId::from(named) == open.into(),
            (Err(errno), _) | (_, Err(errno)) => errno != rustix::io::Errno::NOENT,
        }
    }

    /// Whether any file of this name is marked.
    pub fn is_file_in_use(&self) -> bool {
        range_lock::is_locked(&self.directory, self.start..self.start + INODES).unwrap_or(false)
    }

    /// Marks `file` as in use; `None` marks the intent to create it.
    pub fn mark(&self, file: Option<FileId>) -> io::Result<()> {
        range_lock::set(&self.directory, Set::Read, self.start + byte(file)).map(drop)
    }

    pub fn unmark(&self, file: Option<FileId>) {
        // Unlocking a whole lock cannot fail.
        let _ = range_lock::set(&self.directory, Set::Unlock, self.start + byte(file));
    }

    /// Whether anything but `file` is marked under this name.
    pub fn has_others(&self, file: FileId) -> io::Result<bool> {
        let own = self.start + byte(Some(file));
        Ok(range_lock::is_locked(&self.directory, self.start..own)?
            || range_lock::is_locked(&self.directory, own + 1..self.start + CREATOR + 1)?)
    }
}
