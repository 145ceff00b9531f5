//! The table's memory as typed, bounds-checked parts. The only raw access to it is here.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;

use os::SharedMemory;

use super::layout::*;

pub struct Mapping {
    memory: SharedMemory,
    capacity: usize,
    damaged: Cell<bool>,
}

impl Mapping {
    /// `memory` has the size that [`FORMAT`] gives for `capacity`.
    pub fn new(memory: SharedMemory, capacity: u32) -> Self {
        assert_eq!(memory.size(), FORMAT.fixed_size + u64::from(capacity) * FORMAT.entry_size);
        Self { memory, capacity: capacity as usize, damaged: Cell::new(false) }
    }

    /// Makes an empty table, by giving every sealed word the value 0.
    pub fn prepare(&self) {
        let Header { wide_claims, latched: Line(latched), fence_epoch, .. } = self.header();
        let header = [&latched.latch, &latched.free, &latched.used, fence_epoch, &wide_claims.0];
        let header = latched.last_arrival.iter().chain(header);
        let members = (0..MEMBERS as u32).map(|slot| &self.member(slot).id);
        let gates = self.gates().iter().flat_map(|gate| [&gate.word, &gate.waiters]);
        let records = (0..self.capacity()).map(|id| self.record(id)).flat_map(|it| {
            let Record {
                state, leader, sibling, mode, flags, hash, member, previous, next, ..
            } = it;
            [state, leader, sibling, mode, flags, hash, member, previous, next]
                .into_iter()
                .chain(&it.owner)
                .chain(&it.arrival)
        });
        members.chain(gates).chain(records).chain(header).for_each(|word| self.write(word, 0));
    }

    /// Whether the file is still set up as it was when it was mapped.
    pub fn is_ready(&self) -> bool {
        let Header { ready, shape, .. } = self.header();
        ready.load(SeqCst) as u32 == 1 && shape.load(SeqCst) >> 32 == self.capacity as u64
    }

    /// Where in the file `part` is.
    #[inline(always)]
    pub fn offset_of<T>(&self, part: &T) -> u64 {
        (std::ptr::from_ref(part).addr() - self.memory.start().addr()) as u64
    }

    /// # Safety
    /// `count` values of `T` at `offset` must be a part of the layout.
    #[inline]
    unsafe fn part<T>(&self, offset: usize, count: usize) -> &[T] {
        // SAFETY: the whole layout is mapped, page-aligned, for as long as `self` lives, and
        // each part starts at a multiple of its alignment. The layout's types hold only atomics,
        // so any content is valid and others may write it meanwhile.
        unsafe { std::slice::from_raw_parts(self.memory.start().add(offset).cast(), count) }
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: the header comes first.
        unsafe { &self.part(0, 1)[0] }
    }

    /// The slot of the member `id`, which another member may have taken since.
    pub fn member(&self, id: u32) -> &Member {
        // SAFETY: the members follow the header.
        unsafe { &self.part(HEADER_SIZE, MEMBERS)[id as usize % MEMBERS] }
    }

    #[inline]
    pub fn gates(&self) -> &[Gate] {
        // SAFETY: the gates follow the members.
        unsafe { self.part(HEADER_SIZE + MEMBERS * size_of::<Member>(), GATES) }
    }

    #[inline]
    pub fn gate(&self, hash: u64) -> &Gate {
        &self.gates()[hash as usize % GATES]
    }

    #[inline]
    pub fn record(&self, id: Id) -> &Record {
        // SAFETY: the records follow the fixed parts.
        unsafe { &self.part(FIXED_SIZE, self.capacity)[self.checked(id)] }
    }

    #[inline]
    pub fn details(&self, id: Id) -> &Details {
        let offset = FIXED_SIZE + self.capacity * size_of::<Record>();
        // SAFETY: the details follow the records.
        unsafe { &self.part(offset, self.capacity)[self.checked(id)] }
    }

    /// Every record that was ever handed out.
    pub fn ids(&self) -> std::ops::RangeInclusive<Id> {
        1..=self.read(&self.header().latched.0.used).min(self.capacity() - 1)
    }

    /// Reading it also finds out whether the table is condemned.
    #[inline]
    pub fn wide_claims(&self) -> u32 {
        self.read(&self.header().wide_claims.0)
    }

    pub fn capacity(&self) -> u32 {
        self.capacity as u32
    }

    /// An id out of range leads to the unused record 0, and marks the table as damaged.
    #[inline]
    fn checked(&self, id: Id) -> usize {
        if (id as usize) < self.capacity {
            return id as usize;
        }
        self.report_damage();
        0
    }

    /// Condemns the table at once, so that nobody acts on what this thread does with bad values.
    #[cold]
    fn report_damage(&self) {
        self.damaged.set(true);
        self.header().wide_claims.0.0.swap(0, SeqCst);
    }

    /// Reports damage unless `invariant` holds, and returns it.
    #[inline]
    pub fn verify(&self, invariant: bool) -> bool {
        if !invariant {
            self.report_damage();
        }
        invariant
    }

    /// Whether this thread has met content that Baton cannot have written. It then grants nothing.
    pub fn is_damaged(&self) -> bool {
        self.damaged.get()
    }
}
