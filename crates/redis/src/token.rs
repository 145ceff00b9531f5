//! The tokens that name requests. The first half of one names its thread, unless it has a group.

use std::cell::Cell;

use redis_client::Token;

thread_local! {
    /// The generation, this thread's random number in it, and the count of its requests.
    static ORIGIN: Cell<Option<(u32, u64, u64)>> = const { Cell::new(None) };
}

fn origin() -> (u32, u64, u64) {
    let origin = ORIGIN.get().filter(|origin| origin.0 == os::generation());
    let origin = origin.unwrap_or_else(|| (os::generation(), os::random(), 0));
    ORIGIN.set(Some(origin));
    origin
}

pub fn fresh() -> Token {
    let (generation, random, count) = origin();
    ORIGIN.set(Some((generation, random, count + 1)));
    Token(random, count)
}

/// Names an `owner` of this thread among those of all hosts.
pub fn of_owner(owner: u64) -> Token {
    Token(origin().1, owner)
}

/// Lets one thread act as several.
#[cfg(test)]
pub fn continue_from(random: u64, count: u64) {
    ORIGIN.set(Some((os::generation(), random, count)));
}
