//! A socket that never blocks, and which no child process keeps.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use contract::time::Deadline;
use os::PrivateFd;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{
    AddressFamily, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use super::name::{self, Name};
use crate::url::Address;

/// Balancers and NAT gateways forget a connection that is silent for a few minutes.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) struct Socket(PrivateFd);

pub(super) fn timed_out() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "it did not answer in time")
}

impl Socket {
    /// Also returns the host name, if it took one to get there.
    pub fn connect(address: &Address, deadline: Deadline) -> io::Result<(Self, Option<Arc<Name>>)> {
        let (host, port) = match address {
            Address::Unix(path) => {
                let path = SocketAddrUnix::new(path)?;
                return Ok((Self::dial(AddressFamily::UNIX, &path, deadline)?, None));
            }
            Address::Tcp(host, port) => (host, *port),
        };
        if let Ok(ip) = host.parse() {
            return Ok((Self::tcp(SocketAddr::new(ip, port), deadline)?, None));
        }
        let candidates = name::resolve(host, deadline)?;
        let mut error = ErrorKind::NotFound.into();
        for (tried, &ip) in candidates.iter().enumerate() {
            match Self::tcp(SocketAddr::new(ip, port), deadline.share(candidates.len() - tried)) {
                Ok(socket) => return Ok((socket, Some(Name::new(host, ip)))),
                Err(latest) => error = latest,
            }
        }
        Err(error)
    }

    fn tcp(address: SocketAddr, deadline: Deadline) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = Self::dial(family, &address, deadline)?;
        sockopt::set_tcp_nodelay(&socket.0, true)?;
        sockopt::set_socket_keepalive(&socket.0, true)?;
        sockopt::set_tcp_keepidle(&socket.0, KEEPALIVE)?;
        sockopt::set_tcp_keepintvl(&socket.0, KEEPALIVE)?;
        Ok(socket)
    }

    fn dial(
        family: AddressFamily,
        address: &impl SocketAddrArg,
        deadline: Deadline,
    ) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let open = || rustix::net::socket_with(family, SocketType::STREAM, flags, None);
        let socket = Self(PrivateFd::socket(open)?);
        match rustix::net::connect(&socket.0, address) {
            Err(Errno::INPROGRESS) => {
                socket.await_ready(PollFlags::OUT, deadline)?;
                sockopt::socket_error(&socket.0)??;
            }
            connected => connected?,
        }
        Ok(socket)
    }

    /// Wakes a thread that polls the socket, and makes closing it discard what is unsent, which
    /// the kernel would deliver after a partition.
    pub fn abort(&self) {
        let _ = sockopt::set_socket_linger(&self.0, Some(Duration::ZERO));
        let _ = rustix::net::shutdown(&self.0, Shutdown::Read);
    }

    /// Whether one of `events` came within `limit`. A signal is an error.
    pub fn poll(&self, events: PollFlags, limit: Duration) -> rustix::io::Result<bool> {
        let mut polled = [PollFd::new(&self.0, events)];
        Ok(rustix::event::poll(&mut polled, Some(&os::timespec(limit)))? > 0)
    }

    pub fn await_ready(&self, events: PollFlags, deadline: Deadline) -> io::Result<()> {
        loop {
            match self.poll(events, deadline.left()) {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(timed_out()),
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

/// The bytes on a socket. Where it would have to wait, it fails with `WouldBlock`.
pub(super) struct Bytes {
    pub socket: Arc<Socket>,
    /// Set by whoever polls. Without it, a read spares itself the system call.
    pub may_be_readable: bool,
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !std::mem::take(&mut self.may_be_readable) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let length = rustix::io::read(&self.socket.0, &mut *buffer)?;
        self.may_be_readable = length == buffer.len();
        Ok(length)
    }
}

impl Write for Bytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(&self.socket.0, bytes, SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
