//! Finding out whether a proxy would put a script's keys on another server than other clients do.
//!
//! Such a proxy sends a script to the server of its first key, whatever its other keys.

use std::time::Duration;

use contract::time::Deadline;
use redis::{Cmd, cmd};

use super::Node;
use crate::connection::Timeouts;
use crate::failure::{Cause, Outcome, read};

/// Two servers pass for one once in 2^24 tries.
const PROBES: usize = 24;
const PROBE_EVERY: Duration = Duration::from_secs(60);
const PROBE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
const MOST_PREFIXES: usize = 1024;

const WRITE: &str = "for at = 2, #KEYS do redis.call('SET', KEYS[at], '', 'PX', ARGV[1]) end";
const FIND: &str = "return redis.call('DEL', KEYS[1])";

impl Node {
    /// Fails unless all keys that begin with `first` are on its server.
    pub(super) fn check_sharding(&self, first: &[u8], timeouts: Timeouts) -> Outcome<()> {
        let known = os::lock(&self.prefixes).get(first).copied();
        let is_whole = match known.filter(|(_, expiry)| !expiry.has_passed()) {
            Some((is_whole, _)) => is_whole,
            None => {
                let is_whole = self.probe(first, timeouts)?;
                let life = if is_whole { PROBE_EVERY } else { PROBE_AFTER_REFUSAL };
                let mut prefixes = os::lock(&self.prefixes);
                if prefixes.len() >= MOST_PREFIXES {
                    prefixes.clear();
                }
                prefixes.insert(first.into(), (is_whole, Deadline::after(life)));
                is_whole
            }
        };
        is_whole.then_some(()).ok_or_else(|| {
            Cause::Refused.because(
                "it spreads the keys under $prefix over several servers, so a lock would not be \
                 where other clients look for it. It takes a hash tag in $prefix, as in \
                 \"{baton}:\", and a proxy that honours it, as twemproxy does with hash_tag",
            )
        })
    }

    /// Writes keys by way of the `first` key, and looks for each by its own name.
    fn probe(&self, first: &[u8], timeouts: Timeouts) -> Outcome<bool> {
        let unused = |_| [first, format!("-probe{:016x}", os::random()).as_bytes()].concat();
        let keys: Vec<_> = (0..PROBES).map(unused).collect();
        let life = self.endpoint.io_timeout.as_millis() as u64 * 2;
        let write = cmd("EVAL").arg((WRITE, 1 + PROBES, first, &keys, life)).take();
        read::<()>(self.connection.ask(write, timeouts)?)?;
        let finds: Vec<Cmd> =
            keys.iter().map(|key| cmd("EVAL").arg((FIND, 1, key)).take()).collect();
        let found = self.connection.send(&finds, Duration::ZERO).replies(timeouts)?;
        found.into_iter().try_fold(true, |all, reply| Ok(read::<bool>(reply)? && all))
    }
}
