//! The Lua script in `lua/`: how it is called.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use contract::claim::Claim;
use os::PerProcess;
use redis::{Cmd, Script, ToRedisArgs, Value};

use super::keys::Keys;

const SOURCE: &str = concat!(
    include_str!("lua/call.lua"),
    include_str!("lua/store.lua"),
    include_str!("lua/keys.lua"),
    include_str!("lua/holds.lua"),
    "local function define_rules()\n",
    include_str!("lua/rule.lua"),
    include_str!("lua/handoff.lua"),
    "end\n",
    include_str!("lua/contention.lua"),
    include_str!("lua/commands.lua"),
    "local function define_rarer_commands()\n",
    include_str!("lua/leases.lua"),
    include_str!("lua/looking.lua"),
    "end\n",
    include_str!("lua/main.lua"),
);
static SCRIPT: PerProcess<Hashed> = PerProcess::new();

struct Hashed(Script);

impl Default for Hashed {
    fn default() -> Self {
        Self(Script::new(SOURCE))
    }
}

/// No call that takes or frees a name is carried out later than this after it was sent. The
/// script's `TOMBSTONE_LIFE` is longer.
pub(super) const CALL_LIFE: Duration = Duration::from_secs(10);
/// The script's `FOREVER`, in milliseconds.
const FOREVER: u128 = 9_000_000_000_000_000;

/// Names a request or an owner among those of all hosts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Token(pub u64, pub u64);

thread_local! {
    /// The generation, this thread's random number in it, and the count of its requests.
    static ORIGIN: Cell<Option<(u32, u64, u64)>> = const { Cell::new(None) };
}

impl Token {
    pub fn fresh() -> Self {
        let (generation, random, count) =
            (ORIGIN.get().filter(|origin| origin.0 == os::generation()))
                .unwrap_or_else(|| (os::generation(), os::random(), 0));
        ORIGIN.set(Some((generation, random, count + 1)));
        Self(random, count)
    }

    /// Lets one thread act as several.
    #[cfg(test)]
    pub fn continue_from(random: u64, count: u64) {
        ORIGIN.set(Some((os::generation(), random, count)));
    }

    /// The token of the `owner` that made this request.
    pub fn owner(self, owner: u64) -> Self {
        Self(self.0, owner)
    }

    pub fn text(self) -> String {
        format!("{:016x}{:016x}", self.0, self.1)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Command {
    Acquire,
    Renew,
    Release,
    ReleaseKey,
    RefreshKey,
    FindHolders,
    ForceRelease,
    Sweep,
    Inspect,
    List,
}

impl Command {
    fn name(self) -> &'static str {
        match self {
            Self::Acquire => "acquire",
            Self::Renew => "renew",
            Self::Release => "release",
            Self::ReleaseKey => "release_key",
            Self::RefreshKey => "refresh_key",
            Self::FindHolders => "find_holders",
            Self::ForceRelease => "force_release",
            Self::Sweep => "sweep",
            Self::Inspect => "inspect",
            Self::List => "list",
        }
    }

    /// Whether it acts on whatever it finds under a name, so that a late copy could do harm.
    pub fn starts_from_a_name(self) -> bool {
        matches!(
            self,
            Self::Acquire
                | Self::ReleaseKey
                | Self::RefreshKey
                | Self::FindHolders
                | Self::ForceRelease
        )
    }

    pub fn sets_an_expiry(self) -> bool {
        matches!(self, Self::Acquire | Self::Renew | Self::RefreshKey)
    }
}

pub(super) struct Call {
    pub command: Command,
    pub keys: Arc<Keys>,
    /// One more key that the script may look at.
    pub extra_key: Option<Vec<u8>>,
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
pub(super) struct Terms<'a> {
    /// Empty without a subscription.
    pub channel: &'a str,
    /// When the caller gives up, at the latest, on the server's clock.
    pub not_after: u64,
    pub pins_keys: bool,
}

impl Call {
    pub fn new(command: Command, keys: &Arc<Keys>, token: Token) -> Self {
        Self {
            command,
            keys: Arc::clone(keys),
            extra_key: None,
            serial: 0,
            is_in_doubt: false,
            was_lost: false,
            token,
            arguments: Vec::new(),
        }
    }

    pub fn with(mut self, argument: impl ToRedisArgs) -> Self {
        argument.write_redis_args(&mut self.arguments);
        self
    }

    /// Takes note that the outcome of the latest copy is not known, or does not count.
    pub fn went_unseen(&mut self) {
        (self.is_in_doubt, self.was_lost) = (true, true);
    }

    /// Whether what `reply` reports must survive a failover.
    pub fn must_last(&self, reply: &Value) -> bool {
        match (self.command, reply) {
            (Command::Renew | Command::RefreshKey | Command::ReleaseKey, Value::Int(1)) => true,
            (Command::Release, Value::Int(_)) => true,
            (Command::Acquire, Value::Array(fields)) => {
                matches!(fields.first(), Some(Value::BulkString(word)) if word == b"granted")
            }
            _ => false,
        }
    }

    /// The command to send, as `lua/call.lua` reads it.
    pub fn next_copy(&mut self, terms: &Terms, with_source: bool) -> Cmd {
        self.serial += 1;
        let mut command = Cmd::with_capacity(28, 512);
        if with_source {
            command.arg("EVAL").arg(SOURCE)
        } else {
            command.arg("EVALSHA").arg(SCRIPT.get().0.get_hash())
        };
        let Keys { index, locks, .. } = &*self.keys;
        let count = 1 + locks.len() + self.extra_key.iter().len();
        command.arg((count, index, locks, &self.extra_key));
        command.arg((self.command.name(), self.token.text(), self.serial, self.is_in_doubt));
        if self.command.starts_from_a_name() {
            command.arg(terms.not_after)
        } else {
            command.arg("")
        };
        command.arg((terms.channel, terms.pins_keys, &self.arguments));
        command
    }
}

/// Four arguments for each claim.
pub(super) fn claim_arguments(claims: &[Claim]) -> Vec<Vec<u8>> {
    let mut arguments = Vec::with_capacity(claims.len() * 4);
    for claim in claims {
        let limit = claim.max_waiters.map(|limit| limit.to_string()).unwrap_or_default();
        (claim.name.as_slice(), claim.mode.0, claim.wide, limit).write_redis_args(&mut arguments);
    }
    arguments
}

/// Rounded up: the server must not end a hold before its holder expects.
pub(super) fn milliseconds(ttl: Duration) -> u64 {
    ttl.as_nanos().div_ceil(1_000_000).min(FOREVER) as u64
}
