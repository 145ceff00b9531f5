//! The structures derived from the records: each gate's two lists, and the free list.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::latch::{Latched, commit};
use super::layout::{CLOSED, Gate, Id, state};

impl Gate {
    /// The list for requests in `state`, which is `HELD` or `WAITING`.
    pub fn list(&self, state: u32) -> &AtomicU32 {
        if state == state::HELD { &self.holders } else { &self.waiters }
    }
}

impl Latched<'_> {
    pub(super) fn leader_of(&self, id: Id) -> Id {
        self.record(id).leader.load(Relaxed)
    }

    /// Follows `step` from `first` to 0. Reads ahead, so the record at hand may be unlinked.
    fn chain(&self, first: Id, step: impl Fn(Id) -> Id) -> impl Iterator<Item = Id> {
        let (mut upcoming, mut budget) = (first, self.capacity());
        std::iter::from_fn(move || {
            if budget == 0 {
                self.report_damage();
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
            let next = self.record(id).next.load(Relaxed);
            if next == list.load(Relaxed) { 0 } else { next }
        })
    }

    /// The records before `id` in its `list`, nearest first.
    pub(super) fn walk_back<'a>(&'a self, list: &'a AtomicU32, id: Id) -> impl Iterator<Item = Id> {
        let step =
            |id| if id == list.load(Relaxed) { 0 } else { self.record(id).previous.load(Relaxed) };
        self.chain(id, step).skip(1)
    }

    pub(super) fn append(&self, list: &AtomicU32, id: Id) {
        let (previous, next) = match list.load(Relaxed) {
            0 => {
                list.store(id, Relaxed);
                (id, id)
            }
            first => (self.record(first).previous.load(Relaxed), first),
        };
        self.connect(previous, id);
        self.connect(id, next);
    }

    pub(super) fn unlink(&self, list: &AtomicU32, id: Id) {
        let record = self.record(id);
        let next = record.next.load(Relaxed);
        self.connect(record.previous.load(Relaxed), next);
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
        if holder != 0 {
            commit(&self.record(holder).state, state::HELD);
            commit(&gate.word, CLOSED);
            self.append(&gate.holders, holder);
        }
    }

    pub(super) fn reopen_if_empty(&self, gate: &Gate) {
        let is_empty = gate.holders.load(Relaxed) == 0 && gate.waiters.load(Relaxed) == 0;
        if is_empty && gate.word.load(Relaxed) == CLOSED {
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
        if record.state() != state::FREE {
            self.report_damage();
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
