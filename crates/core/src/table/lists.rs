//! The structures derived from the records: each gate's two lists, and the free list.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::latch::{Latched, commit};
use super::layout::{CLOSED, Gate, Id, state};
use crate::claim::hash_name;
use crate::os::machine::AtomicU32;

impl Gate {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.holders.load(Relaxed) == 0 && self.waiters.load(Relaxed) == 0
    }

    /// The list for requests in `state`, which is `HELD` or `WAITING`.
    pub fn list(&self, state: u32) -> &AtomicU32 {
        if state == state::HELD { &self.holders } else { &self.waiters }
    }
}

impl Latched<'_> {
    pub(super) fn leader_of(&self, id: Id) -> Id {
        self.record(id).leader.load(Relaxed)
    }

    /// Whether `id` leads a request that is held or waiting.
    pub(super) fn is_request(&self, id: Id) -> bool {
        matches!(self.record(id).state(), state::HELD | state::WAITING) && self.ids().contains(&id)
    }

    /// Whether the name and the hash of a listed claim agree.
    pub(super) fn is_whole(&self, claim: Id) -> bool {
        hash_name(&self.details(claim).name.load()) == self.record(claim).hash.load(Relaxed)
    }

    fn next_of(&self, id: Id) -> Id {
        let next = self.record(id).next.load(Relaxed);
        self.verify(next != 0 && self.record(next).previous.load(Relaxed) == id);
        next
    }

    fn previous_of(&self, id: Id) -> Id {
        let previous = self.record(id).previous.load(Relaxed);
        self.verify(previous != 0 && self.record(previous).next.load(Relaxed) == id);
        previous
    }

    /// Follows `step` from `first` to 0. Reads ahead, so the record at hand may be unlinked.
    fn chain(&self, first: Id, step: impl Fn(Id) -> Id) -> impl Iterator<Item = Id> {
        let (mut upcoming, mut budget) = (first, self.capacity());
        std::iter::from_fn(move || {
            if !self.verify(budget != 0) || self.is_damaged() {
                return None;
            }
            budget -= 1;
            (upcoming != 0).then(|| {
                let following = step(upcoming);
                std::mem::replace(&mut upcoming, following)
            })
        })
    }

    /// The records of the request that `leader` leads.
    pub(super) fn claims(&self, leader: Id) -> impl Iterator<Item = Id> {
        self.chain(leader, |id| self.record(id).sibling.load(Relaxed))
    }

    pub(super) fn walk<'a>(&'a self, list: &'a AtomicU32) -> impl Iterator<Item = Id> {
        self.chain(list.load(Relaxed), |id| {
            let next = self.next_of(id);
            if next == list.load(Relaxed) { 0 } else { next }
        })
    }

    /// The records before `id` in its `list`, nearest first.
    pub(super) fn walk_back<'a>(&'a self, list: &'a AtomicU32, id: Id) -> impl Iterator<Item = Id> {
        let step = |id| if id == list.load(Relaxed) { 0 } else { self.previous_of(id) };
        self.chain(id, step).skip(1)
    }

    pub(super) fn append(&self, list: &AtomicU32, id: Id) {
        let (previous, next) = match list.load(Relaxed) {
            0 => {
                list.store(id, Relaxed);
                (id, id)
            }
            first => (self.previous_of(first), first),
        };
        self.connect(previous, id);
        self.connect(id, next);
    }

    pub(super) fn unlink(&self, list: &AtomicU32, id: Id) {
        let next = self.next_of(id);
        self.connect(self.previous_of(id), next);
        if list.load(Relaxed) == id {
            list.store(if next == id { 0 } else { next }, Relaxed);
        }
    }

    fn connect(&self, previous: Id, next: Id) {
        self.record(previous).next.store(next, Relaxed);
        self.record(next).previous.store(previous, Relaxed);
    }

    /// Shuts the fast path out of `gate`, and lists the holder that came through it.
    pub(super) fn close(&self, gate: &Gate) {
        if gate.word.load(Relaxed) == CLOSED {
            return;
        }
        let holder = gate.word.fetch_or(CLOSED, SeqCst) & !CLOSED;
        self.verify(gate.is_empty());
        if holder != 0 && self.verify(self.is_spare_at(holder, gate)) {
            commit(&self.record(holder).state, state::HELD);
            commit(&gate.word, CLOSED);
            self.append(&gate.holders, holder);
        }
    }

    fn is_spare_at(&self, id: Id, gate: &Gate) -> bool {
        self.record(id).state() == state::SPARE && std::ptr::eq(self.gate_of(id), gate)
    }

    pub(super) fn reopen_if_empty(&self, gate: &Gate) {
        if gate.is_empty() && gate.word.load(Relaxed) == CLOSED && !self.is_damaged() {
            commit(&gate.word, 0);
        }
    }

    /// A `SPARE` record for this member.
    pub(super) fn allocate(&self) -> Option<Id> {
        let fields = self.fields();
        let id = match fields.free.load(Relaxed) {
            0 => {
                let id =
                    fields.used.load(Relaxed).checked_add(1).filter(|&id| id < self.capacity())?;
                commit(&fields.used, id);
                id
            }
            id => {
                fields.free.store(self.record(id).next.load(Relaxed), Relaxed);
                id
            }
        };
        let record = self.record(id);
        if !self.verify(record.state() == state::FREE && self.ids().contains(&id)) {
            return None;
        }
        record.member.store(self.table.me, Relaxed);
        commit(&record.state, state::SPARE);
        Some(id)
    }

    pub(super) fn free(&self, id: Id) {
        let record = self.record(id);
        commit(&record.state, state::FREE);
        record.next.store(self.fields().free.load(Relaxed), Relaxed);
        self.fields().free.store(id, Relaxed);
    }
}
