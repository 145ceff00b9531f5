//! The invariants of `docs/table.md`, checked without the table's own ways of reading its lists.

use std::collections::{BTreeMap, BTreeSet};

use contract::claim::hash_name;

use super::super::layout::{CLOSED, GATES};
use super::*;

/// For a table whose latch is free, while nobody runs.
pub fn assert_invariants(map: &Mapping) {
    let (mut lists, mut free, mut wide) = (BTreeMap::<_, Vec<Id>>::new(), BTreeSet::new(), 0);
    let mut followers = BTreeSet::new();
    for id in map.ids() {
        match map.state(id) {
            state::FREE => drop(free.insert(id)),
            state::SPARE => {}
            state::FOLLOWER => drop(followers.insert(id)),
            of_request @ (state::HELD | state::WAITING) => {
                for claim in follow(id, |id| map.read(&map.record(id).sibling)) {
                    let name = map.details(claim).name.load();
                    assert_eq!(map.leader_of(claim), id, "the leader of {claim}");
                    assert!(claim == id || map.state(claim) == state::FOLLOWER, "claim {claim}");
                    assert_eq!(map.hash(claim), hash_name(&name) as u32, "the hash of {claim}");
                    let gate = hash_name(&name) as usize % GATES;
                    lists.entry((gate, of_request)).or_default().push(claim);
                    wide += u32::from(map.has(claim, flag::WIDE));
                }
            }
            other => panic!("record {id} has state {other}"),
        }
    }
    followers.retain(|id| !lists.values().any(|list| list.contains(id)));
    assert!(followers.is_empty(), "followers without a request: {followers:?}");
    assert_eq!(map.wide_claims(), wide, "the count of wide claims");
    let first_free = map.read(&map.header().latched.0.free);
    let on_free_list = follow(first_free, |id| map.read(&map.record(id).next));
    assert_eq!(BTreeSet::from_iter(on_free_list), free, "the free list");

    for at in used_gates(map) {
        let gate = &map.gates()[at];
        let listed = [state::HELD, state::WAITING].map(|state| {
            let mut found = circular_list(map, map.first(gate.list(state)));
            let arrival = |&id: &Id| map.arrival(id);
            assert!(state == state::HELD || found.is_sorted_by_key(arrival), "order: {found:?}");
            let mut expected = lists.remove(&(at, state)).unwrap_or_default();
            found.sort();
            expected.sort();
            assert_eq!(found, expected, "the list for state {state} at gate {at}");
            found.len()
        });
        let word = map.read(&gate.word);
        assert_eq!(word >= CLOSED, listed != [0, 0], "gate {at} is {word:#x}, lists {listed:?}");
        if word < CLOSED {
            assert!(word < CLOSING && std::ptr::eq(map.gate_of(word), gate), "gate {at}");
            assert_eq!(map.state(word), state::SPARE, "the fast holder {word}");
        }
    }
    assert!(lists.is_empty(), "claims in no list: {lists:?}");
    assert!(!map.is_damaged());
}

/// Nothing is held or awaited, and each record is on the free list or is a living member's spare.
pub fn assert_empty(table: &Table) {
    table.latch(Duration::from_secs(10)).unwrap().sweep();
    let map = &table.map;
    assert_invariants(map);
    assert_eq!(used_gates(map), [0; 0], "gates in use");
    let mut spares = BTreeMap::new();
    for id in map.ids().filter(|&id| map.state(id) != state::FREE) {
        *spares.entry(map.read(&map.record(id).member)).or_insert(0) += 1;
    }
    assert!(spares.values().all(|&count| count <= SPARES), "spares by member: {spares:?}");
}

/// The gates that are not open and empty. Read past the machine, as this runs after every crash.
pub fn used_gates(map: &Mapping) -> Vec<usize> {
    // SAFETY: a gate is two words, and nobody changes the table while it is checked.
    let words: &[[u64; 2]] =
        unsafe { std::slice::from_raw_parts(map.gates().as_ptr().cast(), GATES) };
    let mut used = Vec::new();
    for (block, gates) in words.chunks(256).enumerate() {
        let has_claims = |&[word, waiters]: &[u64; 2]| word as u32 | waiters as u32 & !CLOSED;
        if gates.iter().fold(0, |any, gate| any | has_claims(gate)) != 0 {
            used.extend(
                (0..256).filter(|&at| has_claims(&gates[at]) != 0).map(|at| block * 256 + at),
            );
        }
    }
    used
}

fn follow(first: Id, next: impl Fn(Id) -> Id) -> Vec<Id> {
    let ids = std::iter::successors(Some(first), |&id| Some(next(id))).take_while(|&id| id != 0);
    let ids = Vec::from_iter(ids.take(10_000));
    assert!(ids.len() < 10_000, "the chain from {first} has no end");
    ids
}

fn circular_list(map: &Mapping, first: Id) -> Vec<Id> {
    let next = |id| map.read(&map.record(id).next);
    let ids = follow(first, |id| if next(id) == first { 0 } else { next(id) });
    for &id in &ids {
        assert_eq!(map.read(&map.record(next(id)).previous), id, "the links of {id}");
    }
    ids
}
