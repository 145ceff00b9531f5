//! Ending the requests of other processes: those that this host has seen die, and those that an
//! operator names.

use std::collections::BTreeMap;
use std::sync::Arc;

use contract::dead_holders::{self, DeadHolder};
use contract::error::Result;
use contract::time::Deadline;
use host::{Dead, Host, Search};
use redis_client::{Client, Keys, ScriptCall, Token};

use crate::arguments::Arguments;
use crate::{reply, script};

/// So many requests are ended by one script.
pub const BATCH: usize = 64;

/// What a host file keeps of `keys`: the slot and the index.
pub fn place_of(keys: &Keys) -> Vec<u8> {
    [&keys.slot.to_le_bytes(), &*keys.names[0]].concat()
}

/// Ends the requests with these `tokens` in the index of `keys`, but no lease, and with `last_fence` only
/// members of a cohort up to that. Returns those that held, each with its token.
pub fn evict(
    client: &Client,
    keys: &Keys,
    tokens: &[Token],
    last_fence: Option<u64>,
    deadline: Deadline,
) -> Result<Vec<(Token, DeadHolder)>> {
    let mut ended = Vec::new();
    for batch in tokens.chunks(BATCH) {
        let (mut keys, text) =
            (keys.clone(), Vec::from_iter(batch.iter().flat_map(|it| it.text())));
        // A holder ends only in a call that declares its keys, which an earlier one names.
        for _ in 0..3 {
            let arguments =
                Arguments::default().with("tokens", &*text).with("last_fence", last_fence);
            let mut call =
                ScriptCall::new(&script::EVICT, keys.clone(), Token::default(), arguments);
            let (holders, missing) = reply::parse_eviction(client.run(&mut call, deadline)?.value)?;
            ended.extend(holders.into_iter().filter_map(|(at, it)| Some((*batch.get(at)?, it))));
            if missing.is_empty() {
                break;
            }
            keys.names = [&keys.names, &*missing].concat().into();
        }
    }
    Ok(ended)
}

/// Frees what the dead of one host have left on one server.
#[derive(Clone)]
pub struct Reaper {
    pub host: Host,
    pub client: Arc<Client>,
    pub server: host::Server,
}

impl Reaper {
    pub fn search(&self, search: Search) {
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for dead in self.host.find_dead(self.server, search) {
            by_place.entry(dead.place.clone()).or_default().push(dead);
        }
        let mut deadline = None;
        for (place, dead) in by_place {
            if let Some((&slot, index)) = place.split_first_chunk() {
                let keys = Keys { slot: u16::from_le_bytes(slot), names: [index.to_vec()].into() };
                self.end(&keys, &dead, *deadline.get_or_insert_with(|| self.deadline()));
            }
        }
    }

    /// Ends those of the `tokens`, in the index of `keys`, that are dead. Returns whether any of them held.
    pub fn end_if_dead(&self, keys: &Keys, tokens: impl IntoIterator<Item = Token>) -> bool {
        let dead = Vec::from_iter(tokens.into_iter().filter_map(|it| self.host.dead(it.0, it.1)));
        !dead.is_empty() && self.end(keys, &dead, self.deadline())
    }

    /// Most of the time is left to the lock that the caller came for.
    fn deadline(&self) -> Deadline {
        Deadline::after(self.client.endpoint.io_timeout / 4)
    }

    fn end(&self, keys: &Keys, dead: &[Dead], deadline: Deadline) -> bool {
        let tokens = Vec::from_iter(dead.iter().map(|it| Token(it.group, it.id)));
        let is_worth_asking = !deadline.has_passed() && !self.client.has_hung(keys.slot);
        let ended = is_worth_asking.then(|| evict(&self.client, keys, &tokens, None, deadline));
        let Some(Ok(holders)) = ended else { return false };
        dead.iter().for_each(|it| self.host.settle(it));
        let any = !holders.is_empty();
        let was_inside = |token: Token| dead.iter().any(|it| it.id == token.1 && it.was_inside);
        holders.into_iter().filter(|it| was_inside(it.0)).for_each(|it| dead_holders::report(it.1));
        any
    }
}
