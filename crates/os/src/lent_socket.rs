//! A socket of the application's, on whose session this process takes locks.
//!
//! A child that kept it would prolong those locks if the process is killed, and end them by closing
//! the session when it exits. So from the first lock on, a forked child gets a dead socket in its
//! place, and a program that is executed gets none.

use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FlockOperation, fcntl_lock, fstat};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType};

use super::fork::{LENT, watch_forks};
use super::{FileId, generation, lock, timespec};

pub struct LentSocket {
    descriptor: RawFd,
    id: FileId,
    generation: u32,
}

/// Calls `work` unless the owner has closed `descriptor`, whose number may be another file's by now.
fn if_open<T>(descriptor: RawFd, id: FileId, work: impl FnOnce(BorrowedFd) -> T) -> Option<T> {
    // SAFETY: if the number is free, `fstat` fails. If it is still that socket, `work` runs in the
    // thread that uses it, or in a child that has no other thread, or does nothing.
    let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
    fstat(socket).is_ok_and(|stat| id == stat.into()).then(|| work(socket))
}

/// A socket that swallows what is written and is at its end, which clients and frameworks take for a
/// lost connection. One that refused writes would make TLS spin or warn. Its peer stays open for good.
fn dead_socket(known: &mut Option<(RawFd, FileId)>) -> Option<RawFd> {
    if known.is_none_or(|(descriptor, id)| if_open(descriptor, id, |_| ()).is_none()) {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let (dead, peer) =
            rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None).ok()?;
        rustix::net::shutdown(&peer, Shutdown::Write).ok()?;
        let id = fstat(&dead).ok()?.into();
        *known = Some((dead.into_raw_fd(), id));
        std::mem::forget(peer);
    }
    known.map(|(descriptor, _)| descriptor)
}

/// The sockets that have been claimed, of which some may be closed by now.
pub(super) struct Lent {
    sockets: Vec<(RawFd, FileId)>,
    dead: Option<(RawFd, FileId)>,
}

impl Lent {
    pub const fn new() -> Self {
        Self { sockets: Vec::new(), dead: None }
    }

    /// For a child. It only makes system calls.
    pub fn replace_all(&mut self) {
        while let Some((descriptor, id)) = self.sockets.pop() {
            self.replace(descriptor, id);
        }
    }

    fn replace(&mut self, descriptor: RawFd, id: FileId) {
        if_open(descriptor, id, |_| {
            // SAFETY: both are open, and the owner of `descriptor` goes on owning an open file.
            dead_socket(&mut self.dead)
                .map(|dead| unsafe { libc::dup3(dead, descriptor, libc::O_CLOEXEC) })
        });
    }
}

fn has_events(descriptor: RawFd, events: PollFlags, limit: Duration) -> bool {
    // SAFETY: `poll` changes nothing, and reports a number that is not open.
    let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
    poll(&mut [PollFd::new(&socket, events)], Some(&timespec(limit))).is_ok_and(|count| count > 0)
}

/// Whether the peer has closed the socket, or it is dead.
pub fn is_cut(descriptor: RawFd) -> bool {
    has_events(descriptor, PollFlags::RDHUP, Duration::ZERO)
}

impl LentSocket {
    /// `None` if another living process has claimed it. The claim is a POSIX lock, which no child
    /// inherits, and which lasts until the socket is closed.
    pub fn claim(descriptor: RawFd) -> io::Result<Option<Self>> {
        // SAFETY: the caller has just had the number from the socket's owner, on this thread.
        let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let id = fstat(socket)?.into();
        watch_forks();
        let mut lent = lock(&LENT);
        if !lent.sockets.contains(&(descriptor, id)) {
            if fcntl_lock(socket, FlockOperation::NonBlockingLockExclusive) == Err(Errno::AGAIN) {
                return Ok(None);
            }
            fcntl_setfd(socket, FdFlags::CLOEXEC)?;
            lent.sockets.retain(|&(other, id)| if_open(other, id, |_| ()).is_some());
            lent.sockets.push((descriptor, id));
        }
        Ok(Some(Self { descriptor, id, generation: generation() }))
    }

    pub fn descriptor(&self) -> RawFd {
        self.descriptor
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    pub fn is_inherited(&self) -> bool {
        self.generation != generation()
    }

    pub fn is_cut(&self) -> bool {
        is_cut(self.descriptor)
    }

    /// Returns `false` after `limit`, or after a signal.
    pub fn await_input(&self, limit: Duration) -> bool {
        has_events(self.descriptor, PollFlags::IN, limit)
    }

    /// Ends the session, also for a child that has the socket from before the claim. The owner's
    /// next call on it fails.
    pub fn sever(&self) {
        if !self.is_inherited() {
            if_open(self.descriptor, self.id, |it| rustix::net::shutdown(it, Shutdown::Both));
            // With unread input, only closing it stops a server that is sending.
            lock(&LENT).replace(self.descriptor, self.id);
        }
    }
}
