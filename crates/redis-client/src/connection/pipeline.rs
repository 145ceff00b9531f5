//! The traffic of one connection: commands out, and each reply to the batch that asked for it.
//! Nothing here waits.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use contract::error::escape;
use redis::{Cmd, Parser, PushKind, Value};

use super::socket::Bytes;
use super::{CLOSED, tls};
use crate::failure::error_in;

pub(super) enum Stream {
    Plain(Bytes),
    Secure(tls::Stream),
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

impl Stream {
    fn get(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Secure(stream) => stream,
        }
    }
}

/// Keeps the error of a read, which the parser would obscure.
struct Reader<'a> {
    stream: &'a mut dyn Duplex,
    error: Option<io::Error>,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let error = match self.stream.read(buffer) {
            Ok(0) => io::Error::other(CLOSED),
            Ok(length) => return Ok(length),
            Err(error) => error,
        };
        Err(self.error.insert(error).kind().into())
    }
}

/// Commands that were sent together.
struct Batch {
    id: u64,
    size: usize,
    replies: Vec<Value>,
    /// When a server that is well answers at the latest, but for the round trip.
    expected: Instant,
    /// How long the server may take by the commands' own terms.
    blocks_for: Duration,
    is_awaited: bool,
}

impl Batch {
    fn is_open(&self) -> bool {
        self.replies.len() < self.size
    }
}

pub(super) struct Pipeline {
    stream: Stream,
    parser: Parser,
    unsent: Vec<u8>,
    /// Oldest first.
    batches: VecDeque<Batch>,
    last_id: u64,
    pub last_reply: Instant,
    /// The payloads of the messages that came in. Empty ones only count for `last_message`.
    pub messages: Vec<Vec<u8>>,
    pub last_message: Option<Instant>,
    /// Why the connection is of no more use.
    pub end: Option<String>,
}

impl Pipeline {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            parser: Parser::new(),
            unsent: Vec::new(),
            batches: VecDeque::new(),
            last_id: 0,
            last_reply: Instant::now(),
            messages: Vec::new(),
            last_message: None,
            end: None,
        }
    }

    /// Returns the batch's id.
    pub fn send(&mut self, commands: &[Cmd], blocks_for: Duration) -> u64 {
        commands.iter().for_each(|command| command.write_packed_command(&mut self.unsent));
        self.last_id += 1;
        self.batches.push_back(Batch {
            id: self.last_id,
            size: commands.len(),
            replies: Vec::with_capacity(commands.len()),
            expected: Instant::now() + blocks_for,
            blocks_for,
            is_awaited: true,
        });
        self.advance(Self::write);
        self.last_id
    }

    /// The replies to a batch, once all are there.
    pub fn take(&mut self, id: u64) -> Option<Vec<Value>> {
        let at = self.batches.iter().position(|batch| batch.id == id && !batch.is_open())?;
        self.batches.remove(at).map(|batch| batch.replies)
    }

    /// Its replies will be dropped as they come.
    pub fn abandon(&mut self, id: u64) {
        self.batches.retain_mut(|batch| {
            batch.is_awaited &= batch.id != id;
            batch.is_awaited || batch.is_open()
        });
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// For how long the server has owed a reply and given none.
    pub fn silent_for(&self) -> Duration {
        self.batches.iter().find(|batch| batch.is_open()).map_or(Duration::ZERO, |oldest| {
            oldest.expected.max(self.last_reply + oldest.blocks_for).elapsed()
        })
    }

    /// Reads and writes as much as the socket allows, after a poll has found it ready.
    pub fn exchange(&mut self) {
        match &mut self.stream {
            Stream::Plain(bytes) => bytes.may_be_readable = true,
            Stream::Secure(stream) => stream.transport().may_be_readable = true,
        }
        self.advance(Self::read);
        self.advance(Self::write);
    }

    fn advance(&mut self, work: fn(&mut Self) -> io::Result<()>) {
        if self.end.is_none()
            && let Err(error) = work(self)
            && error.kind() != ErrorKind::WouldBlock
        {
            // A server that takes no more clients says so, and hangs up.
            let open = self.batches.iter().find(|batch| batch.is_open());
            self.end = Some(match open.and_then(|batch| error_in(batch.replies.first()?)) {
                Some((code, details)) => escape(format!("{code} {details}")),
                None => error.to_string(),
            });
        }
    }

    fn write(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let length = self.stream.get().write(&self.unsent)?;
            self.unsent.drain(..length);
        }
        Ok(())
    }

    /// The parser keeps half a value, so a read that would block can be taken up again.
    fn read(&mut self) -> io::Result<()> {
        loop {
            let mut reader = Reader { stream: self.stream.get(), error: None };
            // The parser's own message would quote what it was sent.
            let value = self.parser.parse_value(&mut reader).map_err(|_| {
                reader.error.unwrap_or_else(|| io::Error::other("it does not answer as Redis does"))
            })?;
            match value {
                Value::Push { kind: PushKind::Subscribe, .. } => self.file(Value::Okay)?,
                Value::Push { kind: PushKind::Message, mut data } => {
                    self.last_message = Some(Instant::now());
                    if let Some(Value::BulkString(payload)) = data.pop() {
                        self.messages.extend(Some(payload).filter(|it| !it.is_empty()));
                    }
                }
                Value::Push { .. } => {}
                reply => self.file(reply)?,
            }
        }
    }

    fn file(&mut self, reply: Value) -> io::Result<()> {
        let at = self.batches.iter().position(Batch::is_open);
        let at = at.ok_or_else(|| io::Error::other("it sent a reply to no command"))?;
        self.last_reply = Instant::now();
        let batch = &mut self.batches[at];
        batch.replies.push(reply);
        if !batch.is_awaited && !batch.is_open() {
            self.batches.remove(at);
        }
        Ok(())
    }
}
