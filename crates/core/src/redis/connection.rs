//! One connection: commands out, replies and notifications in.
//!
//! The `redis` crate encodes and parses. Its clients are not used: they hide their sockets, which
//! a forked child must close, swallow the signals that a waiter must serve, and send commands
//! again on other connections, where `WAIT` would prove nothing.

use std::io::{self, Read, Write};
use std::time::Duration;

use redis::{Cmd, Parser, PushKind, Value};

use super::socket::Socket;
use super::tls;
use super::url::{Address, Credentials, Tls};
use crate::error::escape;
use crate::time::Deadline;

pub(super) const CLOSED: &str = "it closed the connection";

/// Why an exchange failed.
pub(super) enum Failure {
    /// The connection is of no more use. A command may or may not have been carried out.
    Broken(String),
    /// The servers are changing roles or loading: worth another try, after finding them anew.
    Unsettled(String),
    /// Another try would end the same.
    Refused(String),
}

pub(super) type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn cause(&self) -> &str {
        let (Self::Broken(cause) | Self::Unsettled(cause) | Self::Refused(cause)) = self;
        cause
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

/// A reply's error code and the rest of its text.
pub(super) fn error_in(reply: &Value) -> Option<(&str, &str)> {
    match reply {
        Value::ServerError(error) => Some((error.code(), error.details().unwrap_or_default())),
        _ => None,
    }
}

/// The reply, unless it is an error.
pub(super) fn accepted(reply: Value) -> Outcome<Value> {
    let Some((code, details)) = error_in(&reply) else { return Ok(reply) };
    let cause = format!("{code} {}", escape(details));
    Err(match code {
        "LOADING" | "CLUSTERDOWN" | "TRYAGAIN" | "MASTERDOWN" | "READONLY" | "UNBLOCKED" => {
            Failure::Unsettled(cause)
        }
        "BATON" => Failure::Refused(details.into()),
        "NOAUTH" => Failure::Refused("it needs a password, as in redis://:password@host".into()),
        "CROSSSLOT" | "MOVED" => Failure::Refused(format!(
            "{cause}. Behind a proxy, put a hash tag in $prefix, as in \"{{baton}}:\""
        )),
        _ => Failure::Refused(cause),
    })
}

/// The reply as a `T`.
pub(super) fn read<T: redis::FromRedisValue>(reply: Value) -> Outcome<T> {
    redis::from_redis_value(accepted(reply)?)
        .map_err(|_| Failure::Refused("it gave an unexpected reply".into()))
}

enum Stream {
    Plain(Socket),
    Secure(Box<tls::Stream>),
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

impl Stream {
    fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Secure(stream) => &mut stream.sock,
        }
    }

    fn until(&mut self, deadline: Deadline, is_interruptible: bool) -> &mut dyn Duplex {
        let socket = self.socket();
        (socket.deadline, socket.is_interruptible) = (deadline, is_interruptible);
        match self {
            Self::Plain(socket) => socket,
            Self::Secure(stream) => stream,
        }
    }
}

/// Keeps the error of a read, which the parser would obscure.
struct Witness<'a> {
    stream: &'a mut dyn Duplex,
    error: Option<io::Error>,
}

impl Read for Witness<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let error = match self.stream.read(buffer) {
            Ok(0) => io::Error::other(CLOSED),
            Ok(length) => return Ok(length),
            Err(error) => error,
        };
        Err(self.error.insert(error).kind().into())
    }
}

pub(super) struct Connection {
    stream: Stream,
    parser: Parser,
    /// The payloads of the messages that came in.
    pub messages: Vec<Vec<u8>>,
}

impl Connection {
    pub fn open(
        address: &Address,
        tls: Option<&Tls>,
        credentials: &Credentials,
        deadline: Deadline,
    ) -> Outcome<Self> {
        let socket = Socket::connect(address, deadline)?;
        let stream = match (tls, address) {
            (Some(options), Address::Tcp(host, _)) => {
                Stream::Secure(Box::new(tls::wrap(socket, host, options)?))
            }
            _ => Stream::Plain(socket),
        };
        let mut connection = Self { stream, parser: Parser::new(), messages: Vec::new() };
        if *credentials != Credentials::default() {
            connection.log_in(credentials, deadline)?;
        }
        Ok(connection)
    }

    /// Shows nothing of the reply, which may quote the command.
    fn log_in(
        &mut self,
        Credentials { username, password }: &Credentials,
        deadline: Deadline,
    ) -> Outcome<()> {
        let reply = self.ask(
            redis::cmd("AUTH").arg(username).arg(password.as_deref().unwrap_or_default()),
            deadline,
        )?;
        Err(Failure::Refused(
            match error_in(&reply) {
                None => return Ok(()),
                Some((_, details)) if details.contains("without any password configured") => {
                    "it has no password, but the URL gives one"
                }
                Some((_, details)) if details.contains("max number of clients") => {
                    "it has too many clients"
                }
                Some(_) => {
                    "it refused the user name or password. In a URL, write a password's % as %25"
                }
            }
            .into(),
        ))
    }

    pub fn has_input(&self) -> bool {
        match &self.stream {
            Stream::Plain(socket) => socket.has_input(),
            Stream::Secure(stream) => stream.sock.has_input(),
        }
    }

    /// Closes a connection that failed.
    pub fn abort(mut self) {
        self.stream.socket().disown();
    }

    pub fn ask(&mut self, command: &Cmd, deadline: Deadline) -> Outcome<Value> {
        self.send([command], deadline)?;
        self.receive(deadline)
    }

    pub fn send<'a>(
        &mut self,
        commands: impl IntoIterator<Item = &'a Cmd>,
        deadline: Deadline,
    ) -> Outcome<()> {
        let mut bytes = Vec::new();
        commands.into_iter().for_each(|command| command.write_packed_command(&mut bytes));
        let stream = self.stream.until(deadline, false);
        stream.write_all(&bytes)?;
        Ok(stream.flush()?)
    }

    /// The next reply. Messages that come before it are kept.
    pub fn receive(&mut self, deadline: Deadline) -> Outcome<Value> {
        loop {
            let value = self.next_value(deadline, false)?;
            if let Some(reply) = self.sort_out(value) {
                return Ok(reply);
            }
        }
    }

    /// Takes in the messages that have come, waiting up to `limit`, or a signal, for the first.
    pub fn listen(&mut self, limit: Duration) -> Outcome<()> {
        loop {
            match self.next_value(Deadline::after(limit), true) {
                Ok(value) => {
                    if self.sort_out(value).is_some() {
                        return Err(Failure::Broken("it sent a reply to no command".into()));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            if !limit.is_zero() {
                return Ok(());
            }
        }
    }

    /// The parser keeps half a value, so a read that would block can be taken up again.
    fn next_value(&mut self, deadline: Deadline, is_interruptible: bool) -> io::Result<Value> {
        let mut reader =
            Witness { stream: self.stream.until(deadline, is_interruptible), error: None };
        // The parser's own message would quote what it was sent.
        (self.parser.parse_value(&mut reader)).map_err(|_| {
            reader.error.unwrap_or_else(|| io::Error::other("it does not answer as Redis does"))
        })
    }

    fn sort_out(&mut self, value: Value) -> Option<Value> {
        match value {
            Value::Push { kind: PushKind::Subscribe, .. } => return Some(Value::Okay),
            Value::Push { kind: PushKind::Message, mut data } => {
                if let Some(Value::BulkString(payload)) = data.pop() {
                    self.messages.push(payload);
                }
            }
            Value::Push { .. } => {}
            reply => return Some(reply),
        }
        None
    }
}
