//! The tokens that name requests. The first half of one names its thread, unless it has a group.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use contract::backend::Nesting;
use redis_client::Token;

/// A request names no more of its holds than this.
const MOST_FROZEN: usize = 16;

thread_local! {
    /// The owner and the token of each request.
    static HELD: RefCell<BTreeSet<(Token, Token)>> = const { RefCell::new(BTreeSet::new()) };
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

/// The tokens of the holds that cannot end while `owner` waits, if it has any `nesting` and they are
/// few. They spare the script a search of all holders for them.
pub fn frozen(owner: Token, nesting: Nesting) -> Option<Vec<u8>> {
    let (first, last) = match nesting {
        Nesting::None => return None,
        Nesting::Owner => (owner, owner),
        Nesting::Thread => (Token(owner.0, 0), Token(owner.0, u64::MAX)),
    };
    HELD.with_borrow(|held| {
        let mut holds = held.range((first, Token(0, 0))..=(last, Token(u64::MAX, u64::MAX)));
        let text = holds.by_ref().take(MOST_FROZEN).flat_map(|(_, token)| token.text()).collect();
        holds.next().is_none().then_some(text)
    })
}

/// A request's owner and token, which `frozen` finds until this is dropped. A waiter counts,
/// since it can be granted unseen.
pub struct Listed(Token, Token);

impl Listed {
    pub fn new(owner: Token, token: Token) -> Self {
        HELD.with_borrow_mut(|held| held.insert((owner, token)));
        Self(owner, token)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let _ = HELD.try_with(|held| held.borrow_mut().remove(&(self.0, self.1)));
    }
}

/// Lets one thread act as several.
#[cfg(test)]
pub fn continue_from(random: u64, count: u64) {
    ORIGIN.set(Some((os::generation(), random, count)));
}
