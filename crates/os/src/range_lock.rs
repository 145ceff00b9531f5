//! Byte-range locks of an open file description (`F_OFD_SETLK`).
//!
//! The kernel ends them with their process, in whichever PID namespace. Unlike classic POSIX
//! locks they outlast a `close` of some other descriptor of the same file, but a child or a
//! mapping keeps them alive: lock only a [`PrivateFd`] that is not mapped.

use std::io;
use std::ops::Range;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::PrivateFd;

#[derive(Clone, Copy)]
pub enum Set {
    Read = libc::F_RDLCK as isize,
    Write = libc::F_WRLCK as isize,
    Unlock = libc::F_UNLCK as isize,
}

fn describe(kind: Set, bytes: Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    }
}

/// Returns `false` if another open file has a conflicting lock on `byte`.
pub fn set(file: &PrivateFd, kind: Set, byte: u64) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&describe(kind, byte..byte + 1))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// Whether another open file has a lock anywhere in `bytes`.
pub fn is_locked(file: &PrivateFd, bytes: Range<u64>) -> io::Result<bool> {
    // To the kernel a length of zero means "to the end".
    if bytes.is_empty() {
        return Ok(false);
    }
    let mut found = describe(Set::Write, bytes);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    Ok(i32::from(found.l_type) != libc::F_UNLCK)
}
