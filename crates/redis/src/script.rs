//! The Lua script in `lua/`, and what the client must know of each of its commands.

use os::PerProcess;
use redis::Value;
use redis_client::{Effect, Operation, Script};

const SOURCE: &str = concat!(
    include_str!("lua/call.lua"),
    include_str!("lua/header.lua"),
    // A block that `break` leaves.
    "while arguments.plain do\n",
    include_str!("lua/short/lane.lua"),
    include_str!("lua/short/acquire.lua"),
    include_str!("lua/short/release.lua"),
    include_str!("lua/short/write.lua"),
    "end\n",
    include_str!("lua/format.lua"),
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

const fn command(name: &'static str, effect: Effect) -> Operation {
    Operation { name, script: || &SCRIPT.get().0, effect, sets_expiry: false, must_last: |_| false }
}

fn is_yes(result: &Value) -> bool {
    *result == Value::Int(1)
}

fn is_grant(result: &Value) -> bool {
    let first = result.as_sequence().and_then(<[Value]>::first);
    matches!(result, Value::Int(_))
        || matches!(first, Some(Value::BulkString(word)) if word == b"granted")
}

pub const ACQUIRE: Operation =
    Operation { sets_expiry: true, must_last: is_grant, ..command("acquire", Effect::Creates) };
pub const RENEW: Operation =
    Operation { sets_expiry: true, must_last: is_yes, ..command("renew", Effect::Extends) };
pub const RELEASE: Operation =
    Operation { must_last: |_| true, ..command("release", Effect::Ends) };
pub const RELEASE_KEY: Operation =
    Operation { must_last: is_yes, ..command("release_key", Effect::Changes) };
pub const REFRESH_KEY: Operation =
    Operation { sets_expiry: true, must_last: is_yes, ..command("refresh_key", Effect::Changes) };
pub const CONVERT_KEY: Operation = Operation { name: "convert_key", ..REFRESH_KEY };
pub const HAS_KEY: Operation = command("has_key", Effect::Harmless);
pub const FIND_HOLDERS: Operation = command("find_holders", Effect::Changes);
pub const FORCE_RELEASE: Operation = command("force_release", Effect::Changes);
pub const EVICT: Operation = command("evict", Effect::Harmless);
pub const SWEEP: Operation = command("sweep", Effect::Extends);
pub const INSPECT: Operation = command("inspect", Effect::Harmless);
pub const LIST: Operation = command("list", Effect::Harmless);
