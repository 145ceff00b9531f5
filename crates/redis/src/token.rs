//! The tokens that name requests. The first half of one names its thread.

use std::cell::Cell;

use redis_client::Token;

thread_local! {
    /// The generation, this thread's random number in it, and the count of its requests.
    static ORIGIN: Cell<Option<(u32, u64, u64)>> = const { Cell::new(None) };
}

pub fn fresh() -> Token {
    let (generation, random, count) = (ORIGIN.get().filter(|origin| origin.0 == os::generation()))
        .unwrap_or_else(|| (os::generation(), os::random(), 0));
    ORIGIN.set(Some((generation, random, count + 1)));
    Token(random, count)
}

/// Lets one thread act as several.
#[cfg(test)]
pub fn continue_from(random: u64, count: u64) {
    ORIGIN.set(Some((os::generation(), random, count)));
}
