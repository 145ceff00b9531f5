//! The table's memory as typed, bounds-checked parts. The only raw access to it is here.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapRaw;

use super::layout::*;

pub struct Mapping {
    memory: MmapRaw,
    capacity: usize,
    damaged: Cell<bool>,
}

impl Mapping {
    /// `memory` has the size that [`FORMAT`] gives for `capacity`.
    pub fn new(memory: MmapRaw, capacity: u32) -> Self {
        assert_eq!(
            memory.len() as u64,
            FORMAT.fixed_size + u64::from(capacity) * FORMAT.entry_size
        );
        Self { memory, capacity: capacity as usize, damaged: Cell::new(false) }
    }

    /// # Safety
    /// `count` values of `T` at `offset` must be a part of the layout.
    #[inline]
    unsafe fn part<T>(&self, offset: usize, count: usize) -> &[T] {
        // SAFETY: the whole layout is mapped, page-aligned, for as long as `self` lives, and
        // each part starts at a multiple of its alignment. The layout's types hold only atomics,
        // so any content is valid and others may write it meanwhile.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(offset).cast(), count) }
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

    /// The gate of the record's name.
    #[inline]
    pub fn gate_of(&self, id: Id) -> &Gate {
        self.gate(self.record(id).hash.load(Relaxed))
    }

    /// Every record that was ever handed out.
    pub fn ids(&self) -> std::ops::RangeInclusive<Id> {
        1..=self.header().latched.0.used.load(Relaxed).min(self.capacity() - 1)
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

    #[cold]
    pub fn report_damage(&self) {
        self.damaged.set(true);
    }

    /// Reports damage unless `invariant` holds, and returns it.
    #[inline]
    pub fn verify(&self, invariant: bool) -> bool {
        if !invariant {
            self.report_damage();
        }
        invariant
    }

    /// Whether this thread has met content that Baton cannot have written. It then grants
    /// nothing and opens no gate, and condemns the table as it gives up the latch.
    pub fn is_damaged(&self) -> bool {
        self.damaged.get()
    }
}
