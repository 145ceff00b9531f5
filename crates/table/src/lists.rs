//! The structures derived from the records: each gate's two lists, and the free list.

use super::latch::Latched;
use super::layout::{CLOSED, CLOSING, Gate, Id, state};
use super::mapping::Mapping;
use super::seal::Sealed;

impl Gate {
    /// The list for requests in `state`, which is `HELD` or `WAITING`.
    pub fn list(&self, state: u32) -> &Sealed {
        if state == state::HELD { &self.word } else { &self.waiters }
    }
}

impl Mapping {
    /// A gate that is not closed has empty lists.
    #[inline]
    pub(super) fn first(&self, list: &Sealed) -> Id {
        self.read(list).saturating_sub(CLOSED)
    }
}

impl Latched<'_> {
    /// Whether `id` leads a request that is held or waiting.
    pub(super) fn is_request(&self, id: Id) -> bool {
        matches!(self.state(id), state::HELD | state::WAITING) && self.ids().contains(&id)
    }

    fn next_of(&self, id: Id) -> Id {
        let next = self.read(&self.record(id).next);
        self.verify(next != 0 && self.read(&self.record(next).previous) == id);
        next
    }

    fn previous_of(&self, id: Id) -> Id {
        let previous = self.read(&self.record(id).previous);
        self.verify(previous != 0 && self.read(&self.record(previous).next) == id);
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
        self.chain(leader, |id| self.read(&self.record(id).sibling))
    }

    pub(super) fn walk<'a>(&'a self, list: &'a Sealed) -> impl Iterator<Item = Id> {
        self.chain(self.first(list), |id| {
            let next = self.next_of(id);
            if next == self.first(list) { 0 } else { next }
        })
    }

    /// The records before `id` in its `list`, nearest first.
    pub(super) fn walk_back<'a>(&'a self, list: &'a Sealed, id: Id) -> impl Iterator<Item = Id> {
        let step = |id| if id == self.first(list) { 0 } else { self.previous_of(id) };
        self.chain(id, step).skip(1)
    }

    pub(super) fn append(&self, list: &Sealed, id: Id) {
        let (previous, next) = match self.first(list) {
            0 => {
                self.commit(list, CLOSED | id);
                (id, id)
            }
            first => (self.previous_of(first), first),
        };
        self.connect(previous, id);
        self.connect(id, next);
    }

    pub(super) fn unlink(&self, list: &Sealed, id: Id) {
        let next = self.next_of(id);
        self.connect(self.previous_of(id), next);
        if self.first(list) == id {
            self.commit(list, CLOSED | if next == id { 0 } else { next });
        }
    }

    fn connect(&self, previous: Id, next: Id) {
        self.write(&self.record(previous).next, next);
        self.write(&self.record(next).previous, previous);
    }

    /// Shuts the fast path out of `gate`, and lists the holder that came through it.
    pub(super) fn close(&self, gate: &Gate) {
        if self.read(&gate.word) >= CLOSED {
            return;
        }
        let holder =
            self.update(&gate.word, |holder| if holder == 0 { CLOSED } else { CLOSING | holder });
        if holder != 0 && self.verify(self.is_spare_at(holder, gate)) {
            self.commit(&self.record(holder).state, state::HELD);
            self.append(&gate.word, holder);
        }
    }

    fn is_spare_at(&self, id: Id, gate: &Gate) -> bool {
        self.state(id) == state::SPARE && std::ptr::eq(self.gate_of(id), gate) && self.is_whole(id)
    }

    pub(super) fn reopen_if_empty(&self, gate: &Gate) {
        if self.read(&gate.word) == CLOSED && self.first(&gate.waiters) == 0 {
            self.commit(&gate.word, 0);
        }
    }

    /// A `SPARE` record for this member.
    pub(super) fn allocate(&self) -> Option<Id> {
        let fields = self.fields();
        let id = match self.read(&fields.free) {
            0 => {
                let id =
                    self.read(&fields.used).checked_add(1).filter(|&id| id < self.capacity())?;
                self.commit(&fields.used, id);
                id
            }
            id => {
                self.write(&fields.free, self.read(&self.record(id).next));
                id
            }
        };
        let record = self.record(id);
        if !self.verify(self.state(id) == state::FREE && self.ids().contains(&id)) {
            return None;
        }
        self.write(&record.member, self.table.me);
        self.commit(&record.state, state::SPARE);
        Some(id)
    }

    pub(super) fn free(&self, id: Id) {
        let record = self.record(id);
        self.commit(&record.state, state::FREE);
        self.write(&record.next, self.read(&self.fields().free));
        self.write(&self.fields().free, id);
    }
}
