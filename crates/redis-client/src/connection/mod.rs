//! One connection, which a thread shares with the watchdog.
//!
//! Either may send at any time. Of those that wait, one polls the socket and reads for all; the
//! others sleep until it has read something or leaves. Nobody waits with the mutex held. A wait
//! that times out leaves the connection open, since a new one may not be had.
//!
//! The `redis` crate encodes and parses. Its clients are not used: they hide their sockets, which
//! a forked child must close, swallow the signals that a waiter must serve, and send commands
//! again on other connections, where `WAIT` would prove nothing.

mod name;
mod pipeline;
mod socket;
mod tls;

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use contract::time::Deadline;
use os::Spin;
use redis::{Cmd, Value};
use rustix::event::PollFlags;
use rustix::io::Errno;

pub use self::name::Name;
use self::pipeline::{Pipeline, Stream};
use self::socket::{Bytes, Socket};
use super::failure::{Cause, Outcome, error_in};
use super::url::{Address, Credentials, Tls};

const LONGEST_SPIN: Duration = Duration::from_micros(50);
pub const CLOSED: &str = "it closed the connection";

/// How long to wait for replies.
#[derive(Clone, Copy)]
pub struct Timeouts<'a> {
    pub deadline: Deadline,
    /// A connection that owes a reply for this long may have died unnoticed.
    pub silence: Duration,
    /// Called after such a silence, and returns when to call it again. The wait goes on, unless
    /// this closes the connection.
    pub on_silence: &'a dyn Fn() -> Deadline,
}

impl Timeouts<'_> {
    pub fn until(deadline: Deadline) -> Self {
        Self { deadline, silence: Duration::MAX, on_silence: &|| Deadline::NEVER }
    }
}

pub struct Connection {
    /// The host name that led here, if any.
    pub name: Option<Arc<Name>>,
    socket: Arc<Socket>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    pipeline: Pipeline,
    is_polled: bool,
    sleepers: u32,
    spin: Spin,
}

/// Commands on their way. Once this is dropped, so are their replies.
pub struct Pending<'a> {
    connection: &'a Connection,
    id: u64,
    blocks_for: Duration,
}

impl Connection {
    pub fn open(
        address: &Address,
        tls: Option<&Tls>,
        credentials: &Credentials,
        deadline: Deadline,
    ) -> Outcome<Self> {
        let (socket, name) = Socket::connect(address, deadline)?;
        let socket = Arc::new(socket);
        let bytes = Bytes { socket: Arc::clone(&socket), may_be_readable: false };
        let stream = match (tls, address) {
            (Some(options), Address::Tcp(host, _)) => {
                Stream::Secure(tls::Stream::connect(bytes, host, options, deadline)?)
            }
            _ => Stream::Plain(bytes),
        };
        let state = State {
            pipeline: Pipeline::new(stream),
            is_polled: false,
            sleepers: 0,
            spin: Spin::default(),
        };
        let connection = Self { name, socket, state: state.into(), changed: Condvar::new() };
        if *credentials != Credentials::default() {
            connection.log_in(credentials, deadline)?;
        }
        Ok(connection)
    }

    /// Shows nothing of the reply, which may quote the command.
    fn log_in(
        &self,
        Credentials { username, password }: &Credentials,
        deadline: Deadline,
    ) -> Outcome<()> {
        let mut command = redis::cmd("AUTH");
        command.arg(username).arg(password.as_deref().unwrap_or_default());
        Err(match error_in(&self.ask(command, Timeouts::until(deadline))?) {
            None => return Ok(()),
            Some(("BUSY" | "LOADING", _)) => Cause::Busy.because("it is busy"),
            Some((_, details)) if details.contains("without any password configured") => {
                Cause::Refused.because("it has no password, but the URL gives one")
            }
            Some((_, details)) if details.contains("max number of clients") => {
                Cause::Refused.because("it has too many clients")
            }
            Some(_) => Cause::Refused.because(
                "it refused the user name or password. In a URL, write a password's % as %25",
            ),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        os::lock(&self.state)
    }

    pub fn ask(&self, command: Cmd, timeouts: Timeouts) -> Outcome<Value> {
        Ok(self.send(&[command], Duration::ZERO).replies(timeouts)?.remove(0))
    }

    /// `blocks_for` is how long the server may take by the commands' own terms, as for `WAIT`.
    pub fn send(&self, commands: &[Cmd], blocks_for: Duration) -> Pending<'_> {
        let id = self.state().pipeline.send(commands, blocks_for);
        Pending { connection: self, id, blocks_for }
    }

    /// The messages that have come, after waiting up to `limit`, or a signal, for the first.
    pub fn listen(&self, limit: Duration) -> Vec<Vec<u8>> {
        let take = |it: &mut Pipeline| {
            Some(std::mem::take(&mut it.messages)).filter(|messages| !messages.is_empty())
        };
        self.wait(Deadline::after(limit), false, take).unwrap_or_default()
    }

    /// Takes in what has come meanwhile, such as late replies or the end of the connection.
    pub fn catch_up(&self) {
        self.wait(Deadline::now(), false, |_| None::<()>);
    }

    /// Fails all that wait on it.
    pub fn close(&self) {
        self.state().pipeline.end.get_or_insert_with(|| "its connection was replaced".into());
        self.socket.abort();
        self.changed.notify_all();
    }

    pub fn is_open(&self) -> bool {
        self.state().pipeline.end.is_none()
    }

    /// Whether it is open, and has not owed a reply for `silence`.
    pub fn is_responsive(&self, silence: Duration) -> bool {
        let is_so = || {
            let pipeline = &self.state().pipeline;
            pipeline.end.is_none() && pipeline.silent_for() < silence
        };
        is_so() || {
            self.catch_up();
            is_so()
        }
    }

    pub fn last_reply(&self) -> Instant {
        self.state().pipeline.last_reply
    }

    pub fn last_message(&self) -> Option<Instant> {
        self.state().pipeline.last_message
    }

    /// Waits until `find` finds something, the connection ends or `deadline` passes. Looks at the
    /// socket at least once, unless another thread is doing so. A signal ends the wait, unless that
    /// `is_reply`.
    fn wait<T>(
        &self,
        deadline: Deadline,
        is_reply: bool,
        mut find: impl FnMut(&mut Pipeline) -> Option<T>,
    ) -> Option<T> {
        let (mut state, mut is_over) = (self.state(), false);
        loop {
            let found = find(&mut state.pipeline);
            if found.is_some() || is_over || state.pipeline.end.is_some() {
                return found;
            }
            let left = deadline.left();
            is_over = left.is_zero();
            if state.is_polled {
                state.sleepers += 1;
                state = os::wait(&self.changed, state, left);
                state.sleepers -= 1;
                continue;
            }
            let writes = if state.pipeline.has_unsent() { PollFlags::OUT } else { PollFlags::IN };
            let spin =
                if is_reply { state.spin.budget(LONGEST_SPIN.min(left)) } else { Duration::ZERO };
            state.is_polled = true;
            drop(state);
            let was_hit = !spin.is_zero()
                && Spin::poll(spin, || self.socket.poll(PollFlags::IN, Duration::ZERO) == Ok(true));
            let polled =
                if was_hit { Ok(true) } else { self.socket.poll(PollFlags::IN | writes, left) };
            state = self.state();
            if !spin.is_zero() {
                state.spin.learn(was_hit);
            }
            state.is_polled = false;
            match polled {
                Ok(true) => state.pipeline.exchange(),
                Ok(false) => is_over = true,
                Err(Errno::INTR) => is_over |= !is_reply,
                Err(errno) => state.pipeline.end = Some(errno.to_string()),
            }
            if state.sleepers > 0 {
                self.changed.notify_all();
            }
        }
    }
}

impl Pending<'_> {
    /// The replies, if all come within `limit`.
    pub fn within(&self, limit: Duration) -> Option<Vec<Value>> {
        self.connection.wait(Deadline::after(limit), true, |pipeline| pipeline.take(self.id))
    }

    pub fn replies(self, timeouts: Timeouts) -> Outcome<Vec<Value>> {
        let mut pause = timeouts.silence.saturating_add(self.blocks_for);
        loop {
            if let Some(replies) = self.within(pause.min(timeouts.deadline.left())) {
                return Ok(replies);
            } else if let Some(end) = &self.connection.state().pipeline.end {
                return Err(Cause::Broken.because(end));
            } else if timeouts.deadline.has_passed() {
                return Err(socket::timed_out().into());
            }
            pause = (timeouts.on_silence)().left();
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.connection.state().pipeline.abandon(self.id);
    }
}
