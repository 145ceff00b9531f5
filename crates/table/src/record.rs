//! A record's sealed fields, by its id.

use contract::claim::{Mode, hash_name};
use smallvec::SmallVec;

use super::layout::{Gate, Id, Scope, flag};
use super::mapping::Mapping;

impl Mapping {
    #[inline]
    pub fn state(&self, id: Id) -> u32 {
        self.read(&self.record(id).state)
    }

    #[inline]
    pub fn leader_of(&self, id: Id) -> Id {
        self.read(&self.record(id).leader)
    }

    #[inline]
    pub fn mode(&self, id: Id) -> Mode {
        Mode(self.read(&self.record(id).mode))
    }

    #[inline]
    pub fn hash(&self, id: Id) -> u32 {
        self.read(&self.record(id).hash)
    }

    #[inline]
    pub fn arrival(&self, id: Id) -> u64 {
        self.read_long(&self.record(id).arrival)
    }

    /// The gate of the record's name.
    #[inline]
    pub fn gate_of(&self, id: Id) -> &Gate {
        self.gate(self.hash(id).into())
    }

    #[inline]
    pub fn has(&self, id: Id, flag: u32) -> bool {
        self.read(&self.record(id).flags) & flag != 0
    }

    /// Only the latch's holder changes the flags of a listed record.
    pub fn set(&self, id: Id, flag: u32, on: bool) {
        let flags = &self.record(id).flags;
        let others = self.read(flags) & !flag;
        self.write(flags, if on { others | flag } else { others });
    }

    /// The claim's name, unless its hash disagrees: it is damaged, or its member is filling it.
    pub fn whole_name(&self, claim: Id) -> Option<SmallVec<u8, 64>> {
        Some(self.details(claim).name.load())
            .filter(|name| hash_name(name) as u32 == self.hash(claim))
    }

    pub fn is_whole(&self, claim: Id) -> bool {
        self.whole_name(claim).is_some()
    }

    /// The scopes that this holder is in: its owner's, and its member's.
    pub fn scopes(&self, holder: Id) -> [Scope; 2] {
        let record = self.record(holder);
        let member = self.read(&record.member);
        [(member, Some(self.read_long(&record.owner))), (member, None)]
    }

    /// The holds that cannot end while this `NESTED` request waits.
    pub fn frozen(&self, request: Id) -> Scope {
        self.scopes(request)[usize::from(self.has(request, flag::BLOCKS))]
    }
}
