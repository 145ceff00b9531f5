//! One call of a script, which may be sent several times, and what the client must know of it.
//!
//! Every script gets the same first arguments: the operation's name, the token, the serial number,
//! whether the call is in doubt, its deadline, the connection's channel, and whether keys must do
//! without a TTL. It returns the server's time in milliseconds and, unless it was late, a result.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, ToRedisArgs, Value};

/// No call that has a deadline is carried out later than this after it was sent.
pub(crate) const CALL_LIFE: Duration = Duration::from_secs(10);

pub struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().into() }
    }
}

/// One thing that a script can do.
pub struct Operation {
    pub name: &'static str,
    pub script: fn() -> &'static Script,
    pub effect: Effect,
    /// If so, it is repeated when the server turns out to evict keys that have a TTL.
    pub sets_expiry: bool,
    /// Whether what this result reports must survive a failover.
    pub must_last: fn(&Value) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// It only reads or tidies up, so a late copy does no harm.
    Harmless,
    /// It acts on whatever it finds, so it has a deadline.
    Changes,
    /// As `Changes`, and it is refused on a server that could lose what it writes.
    Creates,
    /// It continues what an earlier call with its token created, on whichever server has that.
    Extends,
    /// As `Extends`, but a second copy would find nothing. So a reply with a doubt is final.
    Ends,
}

impl Effect {
    pub(crate) fn has_deadline(self) -> bool {
        matches!(self, Self::Changes | Self::Creates)
    }

    pub(crate) fn follows_up(self) -> bool {
        matches!(self, Self::Extends | Self::Ends)
    }
}

#[derive(Clone)]
pub struct Keys {
    /// Always 0 outside a Cluster.
    pub slot: u16,
    /// There is at least one, by which a proxy picks the server.
    pub names: Arc<[Vec<u8>]>,
}

/// Ties calls together, among those of all hosts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64, pub u64);

impl Token {
    pub fn text(self) -> [u8; 32] {
        let number = u128::from(self.0) << 64 | u128::from(self.1);
        std::array::from_fn(|at| b"0123456789abcdef"[(number >> (124 - 4 * at)) as usize % 16])
    }
}

pub struct ScriptCall {
    pub operation: &'static Operation,
    pub keys: Keys,
    /// Grows with each copy that is sent under one token. The script ignores one that is overtaken.
    pub serial: u64,
    /// An earlier call with this token may have had an effect that is not known, or may yet have.
    pub is_in_doubt: bool,
    /// The same, of an earlier copy of this very call.
    pub was_lost: bool,
    token: Token,
    arguments: Vec<Vec<u8>>,
}

/// What a call says about the connection and the server that it is sent to.
pub(crate) struct Terms<'a> {
    /// Empty without a subscription.
    pub channel: &'a str,
    /// When the caller gives up, at the latest, on the server's clock.
    pub not_after: u64,
    pub pins_keys: bool,
}

impl ScriptCall {
    pub fn new(
        operation: &'static Operation,
        keys: Keys,
        token: Token,
        arguments: impl ToRedisArgs,
    ) -> Self {
        let arguments = arguments.to_redis_args();
        Self { operation, keys, serial: 0, is_in_doubt: false, was_lost: false, token, arguments }
    }

    /// Takes note that the outcome of the latest copy is not known, or does not count.
    pub(crate) fn went_unseen(&mut self) {
        (self.is_in_doubt, self.was_lost) = (true, true);
    }

    pub(crate) fn next_copy(&mut self, terms: &Terms, with_source: bool) -> Cmd {
        self.serial += 1;
        let (mut command, script) = (Cmd::with_capacity(16, 512), (self.operation.script)());
        if with_source {
            command.arg("EVAL").arg(script.source)
        } else {
            command.arg("EVALSHA").arg(&script.hash)
        };
        command.arg((self.keys.names.len(), &*self.keys.names));
        command.arg((self.operation.name, &self.token.text()[..], self.serial, self.is_in_doubt));
        if self.operation.effect.has_deadline() {
            command.arg(terms.not_after)
        } else {
            command.arg("")
        };
        command.arg((terms.channel, terms.pins_keys, &self.arguments));
        command
    }
}
