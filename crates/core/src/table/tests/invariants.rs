//! The invariants of `docs/table.md`, checked without the table's own ways of reading its lists.

use std::collections::{BTreeMap, BTreeSet};

use super::super::layout::GATES;
use super::*;
use crate::claim::hash_name;

/// For a table whose latch is free, while nobody runs.
pub fn assert_invariants(map: &Mapping) {
    let (mut lists, mut free, mut wide) = (BTreeMap::<_, Vec<Id>>::new(), BTreeSet::new(), 0);
    let mut followers = BTreeSet::new();
    for id in map.ids() {
        let record = map.record(id);
        match record.state() {
            state::FREE => drop(free.insert(id)),
            state::SPARE => {}
            state::FOLLOWER => drop(followers.insert(id)),
            of_request @ (state::HELD | state::WAITING) => {
                for claim in follow(id, |id| map.record(id).sibling.load(Relaxed)) {
                    let (record, name) = (map.record(claim), map.details(claim).name.load());
                    assert_eq!(record.leader.load(Relaxed), id, "the leader of {claim}");
                    assert!(claim == id || record.state() == state::FOLLOWER, "claim {claim}");
                    assert_eq!(record.hash.load(Relaxed), hash_name(&name), "the hash of {claim}");
                    let gate = hash_name(&name) as usize % GATES;
                    lists.entry((gate, of_request)).or_default().push(claim);
                    wide += u32::from(record.has(flag::WIDE));
                }
            }
            other => panic!("record {id} has state {other}"),
        }
    }
    followers.retain(|id| !lists.values().any(|list| list.contains(id)));
    assert!(followers.is_empty(), "followers without a request: {followers:?}");
    assert_eq!(map.header().wide_claims.0.load(Relaxed), wide, "the count of wide claims");
    let first_free = map.header().latched.0.free.load(Relaxed);
    let on_free_list = follow(first_free, |id| map.record(id).next.load(Relaxed));
    assert_eq!(BTreeSet::from_iter(on_free_list), free, "the free list");

    for at in used_gates(map) {
        let gate = &map.gates()[at];
        let listed = [state::HELD, state::WAITING].map(|state| {
            let mut found = ring(map, gate.list(state).load(Relaxed));
            let arrival = |&id: &Id| map.record(id).arrival.load(Relaxed);
            assert!(state == state::HELD || found.is_sorted_by_key(arrival), "order: {found:?}");
            let mut expected = lists.remove(&(at, state)).unwrap_or_default();
            found.sort();
            expected.sort();
            assert_eq!(found, expected, "the list for state {state} at gate {at}");
            found.len()
        });
        let word = gate.word.load(Relaxed);
        assert_eq!(word == CLOSED, listed != [0, 0], "gate {at} is {word:#x}, lists {listed:?}");
        if word != CLOSED {
            assert!(word < CLOSED && std::ptr::eq(map.gate_of(word), gate), "gate {at}");
            assert_eq!(map.record(word).state(), state::SPARE, "the fast holder {word}");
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
    for record in map.ids().map(|id| map.record(id)).filter(|it| it.state() != state::FREE) {
        *spares.entry(record.member.load(Relaxed)).or_insert(0) += 1;
    }
    assert!(spares.values().all(|&count| count <= SPARES), "spares by member: {spares:?}");
}

/// The gates that are not all zeros. Compared by the page, as this runs after every crash.
pub fn used_gates(map: &Mapping) -> Vec<usize> {
    const ZEROS: &[u8] = &[0; 4096];
    let (gates, size) = (map.gates(), size_of::<layout::Gate>());
    // SAFETY: the bytes are mapped, and nobody changes the table while it is checked.
    let bytes: &[u8] =
        unsafe { std::slice::from_raw_parts(gates.as_ptr().cast(), size_of_val(gates)) };
    let pages = bytes.chunks(ZEROS.len()).enumerate().filter(|&(_, page)| page != ZEROS);
    pages
        .flat_map(|(page, _)| page * ZEROS.len() / size..(page + 1) * ZEROS.len() / size)
        .filter(|at| bytes[at * size..][..size] != ZEROS[..size])
        .collect()
}

fn follow(first: Id, next: impl Fn(Id) -> Id) -> Vec<Id> {
    let ids = std::iter::successors(Some(first), |&id| Some(next(id))).take_while(|&id| id != 0);
    let ids = Vec::from_iter(ids.take(10_000));
    assert!(ids.len() < 10_000, "the chain from {first} has no end");
    ids
}

fn ring(map: &Mapping, first: Id) -> Vec<Id> {
    let next = |id| map.record(id).next.load(Relaxed);
    let ids = follow(first, |id| if next(id) == first { 0 } else { next(id) });
    for &id in &ids {
        assert_eq!(map.record(next(id)).previous.load(Relaxed), id, "the links of {id}");
    }
    ids
}
