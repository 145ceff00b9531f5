//! The table's memory as typed, bounds-checked parts. The only raw access to it is here.

use std::cell::Cell;
use std::fs::File;
use std::io;

use memmap2::{MmapOptions, MmapRaw};

use super::layout::*;

pub struct Mapping {
    memory: MmapRaw,
    capacity: usize,
    damaged: Cell<bool>,
}

pub fn size_for(capacity: u32) -> u64 {
    FIXED_SIZE as u64 + u64::from(capacity) * SIZE_PER_RECORD as u64
}

impl Mapping {
    pub fn new(file: &File, capacity: u32) -> io::Result<Self> {
        if capacity < 2 || capacity >= CLOSED || file.metadata()?.len() < size_for(capacity) {
            return Err(io::Error::other("it is damaged: its size does not match its header"));
        }
        let length = usize::try_from(size_for(capacity)).map_err(io::Error::other)?;
        let memory = MmapOptions::new().len(length).map_raw(file)?;
        Ok(Self { memory, capacity: capacity as usize, damaged: Cell::new(false) })
    }

    /// # Safety
    /// `count` values of `T` at `offset` must be a part of the layout.
    #[inline]
    unsafe fn part<T>(&self, offset: usize, count: usize) -> &[T] {
        // SAFETY: `new` mapped the whole layout, page-aligned, for as long as `self` lives, and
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

    /// Whether this thread has met content that Baton cannot have written.
    pub fn is_damaged(&self) -> bool {
        self.damaged.get()
    }
}
