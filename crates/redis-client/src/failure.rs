//! Why an exchange with Redis failed, and what its error replies mean.

use std::io;

use contract::error::{Error, Kind, escape};
use redis::Value;

use super::url::Address;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The connection was closed, or gave no answer. A command may have been carried out.
    Broken,
    /// The server says that it will serve again soon: worth waiting for as long as for a lock.
    Busy,
    /// The servers may be changing roles: worth another try, after finding them anew.
    Unsettled,
    /// As `Unsettled`, and this connection leads to a replica.
    Replica,
    /// Another try would end the same.
    Refused,
}

#[derive(Clone)]
pub struct Failure {
    pub cause: Cause,
    pub text: String,
    pub server: Option<String>,
}

pub type Outcome<T> = Result<T, Failure>;

impl Cause {
    pub fn because(self, text: impl Into<String>) -> Failure {
        Failure { cause: self, text: text.into(), server: None }
    }
}

impl Failure {
    /// Names the server that failed, unless one is named already.
    pub fn at(mut self, address: &Address) -> Self {
        self.server.get_or_insert_with(|| address.to_string());
        self
    }

    /// Whether the server was reached, and may soon answer otherwise.
    pub fn is_passing(&self) -> bool {
        !matches!(self.cause, Cause::Broken | Cause::Refused)
    }

    pub fn message(&self) -> String {
        match &self.server {
            Some(server) => format!("Redis at {server}: {}", self.text),
            None => format!("Redis: {}", self.text),
        }
    }
}

/// The error for a caller whose call has certainly had no effect.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.cause {
            Cause::Busy => Kind::Stalled,
            Cause::Refused => Kind::Refused,
            Cause::Broken | Cause::Unsettled | Cause::Replica => Kind::Unavailable,
        };
        Self::new(kind, failure.message())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Cause::Broken.because(error.to_string())
    }
}

/// A reply's error code and the rest of its text.
pub fn error_in(reply: &Value) -> Option<(&str, &str)> {
    let Value::ServerError(error) = reply else { return None };
    let details = error.details().unwrap_or_default();
    // Before Redis 7, the error of a command in a script follows the script's name and line.
    let inner = details.strip_prefix("Error running script").and_then(|it| it.split_once(": -"));
    Some(inner.and_then(|(_, it)| it.split_once(' ')).unwrap_or((error.code(), details)))
}

/// Whether a script stopped half-way, at a key of a slot that is on the move.
pub fn is_interrupted(reply: &Value) -> bool {
    error_in(reply).is_some_and(|(_, details)| details.contains("non local key"))
}

/// The reply, unless it is an error.
pub fn accepted(reply: Value) -> Outcome<Value> {
    let Some((code, details)) = error_in(&reply) else { return Ok(reply) };
    let text = format!("{} {}", escape(code), escape(details));
    Err(match code {
        "BUSY" | "LOADING" | "CLUSTERDOWN" | "TRYAGAIN" => Cause::Busy.because(text),
        "READONLY" | "MASTERDOWN" | "UNBLOCKED" => Cause::Replica.because(text),
        "BATON" => Cause::Refused.because(details),
        "NOAUTH" => Cause::Refused.because("it needs a password, as in redis://:password@host"),
        "CROSSSLOT" | "MOVED" => Cause::Refused.because(format!(
            "{text}. Behind a proxy, put a hash tag in $prefix, as in \"{{baton}}:\""
        )),
        _ if is_interrupted(&reply) => Cause::Busy.because(text),
        _ if details.starts_with("READONLY") || details.contains("with replica instances") => {
            Cause::Replica.because(text)
        }
        _ => Cause::Refused.because(text),
    })
}

/// How Redis, its proxies and its imitations say that they lack or forbid a command.
const DENIALS: [&str; 9] = [
    "unknown command",
    "unknown redis command",
    "unknown subcommand",
    "unsupported",
    "not support",
    "not allowed",
    "not available",
    "can't run this command",
    "no permissions",
];

/// `None` if the server lacks the command or forbids it. Any other error may pass, and so is no
/// answer.
pub fn permitted(reply: Value) -> Outcome<Option<Value>> {
    let is_denied = error_in(&reply).is_some_and(|(code, details)| {
        let text = format!("{code} {details}").to_ascii_lowercase();
        matches!(code, "NOPERM" | "NOPROTO") || DENIALS.iter().any(|denial| text.contains(denial))
    });
    if is_denied { Ok(None) } else { accepted(reply).map(Some) }
}

/// The reply as a `T`.
pub fn read<T: redis::FromRedisValue>(reply: Value) -> Outcome<T> {
    redis::from_redis_value(accepted(reply)?).map_err(|_| unexpected())
}

/// Gives the fields of a list one by one, and then `Nil`, which ends a list in Lua.
pub fn fields(reply: Value) -> Outcome<impl FnMut() -> Value> {
    let mut fields = read::<Vec<Value>>(reply)?.into_iter();
    Ok(move || fields.next().unwrap_or(Value::Nil))
}

pub fn unexpected() -> Failure {
    Cause::Refused.because("it gave an unexpected reply")
}
