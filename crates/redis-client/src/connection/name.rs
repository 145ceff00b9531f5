//! Host names: looking one up, and noticing that it leads elsewhere now.
//!
//! `getaddrinfo` has no timeout, so it runs in a thread that can be left behind.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

use contract::time::Deadline;

const LOOK_UP_EVERY: Duration = Duration::from_secs(3);
/// A name server that is slower than this holds up one call, and none after it.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST_ADDRESSES: usize = 64;

fn look_up(
    host: &str,
    then: impl FnOnce(io::Result<Vec<IpAddr>>) + Send + 'static,
) -> io::Result<()> {
    let name = (host.to_owned(), 0);
    os::spawn("baton-dns", move || {
        then(name.to_socket_addrs().map(|found| found.map(|it| it.ip()).collect()))
    })
}

pub(super) fn resolve(host: &str, deadline: Deadline) -> io::Result<Vec<IpAddr>> {
    let (sender, receiver) = mpsc::channel();
    look_up(host, move |found| drop(sender.send(found)))?;
    let late = |_| io::Error::new(ErrorKind::TimedOut, "looking up its name timed out");
    receiver.recv_timeout(deadline.left()).map_err(late)?
}

/// A host name that led to a server.
pub struct Name {
    host: String,
    state: Mutex<State>,
    answered: Condvar,
}

struct State {
    /// Those of the server. A name that gives out one of several at a time has not moved.
    addresses: Vec<IpAddr>,
    has_moved: bool,
    due: Deadline,
    /// While a lookup runs: until when it is waited for.
    lookup: Option<Deadline>,
    /// The last lookup outlasted its wait, so the next is not waited for.
    is_slow: bool,
}

impl Name {
    pub(super) fn new(host: &str, address: IpAddr) -> Arc<Self> {
        let state = State {
            addresses: vec![address],
            has_moved: false,
            due: Deadline::after(LOOK_UP_EVERY),
            lookup: None,
            is_slow: false,
        };
        Arc::new(Self { host: host.into(), state: state.into(), answered: Condvar::new() })
    }

    /// Takes note that `other` led to the same server.
    pub fn adopt(&self, other: &Self) {
        let others = os::lock(&other.state).addresses.clone();
        let addresses = &mut os::lock(&self.state).addresses;
        addresses.extend(others);
        addresses.truncate(MOST_ADDRESSES);
    }

    /// Whether the name is known to lead to the server, without a lookup.
    pub fn is_current(&self) -> bool {
        let state = os::lock(&self.state);
        !state.has_moved && !state.due.has_passed()
    }

    /// Looks it up anew if that is due, and waits for the answer for `limit` at most. A lookup
    /// that fails changes nothing.
    pub fn has_moved(self: &Arc<Self>, limit: Duration) -> bool {
        let mut state = os::lock(&self.state);
        if state.lookup.is_none() && state.due.has_passed() {
            let (this, due) = (Arc::clone(self), Deadline::after(LOOK_UP_EVERY));
            let wait = Deadline::after(LONGEST_WAIT);
            let started = look_up(&self.host, move |found| this.take_in(found.ok(), due, wait));
            state.lookup = started.ok().map(|()| wait);
        }
        let limit = Deadline::after(limit);
        while let Some(wait) = state.lookup.filter(|_| !state.is_slow) {
            let left = wait.left().min(limit.left());
            if left.is_zero() {
                break;
            }
            state = os::wait(&self.answered, state, left);
        }
        state.has_moved
    }

    fn take_in(&self, found: Option<Vec<IpAddr>>, due: Deadline, wait: Deadline) {
        let mut state = os::lock(&self.state);
        if let Some(found) = found {
            state.has_moved = !found.iter().any(|address| state.addresses.contains(address));
        }
        (state.due, state.lookup, state.is_slow) = (due, None, wait.has_passed());
        self.answered.notify_all();
    }
}
