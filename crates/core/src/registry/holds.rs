//! A thread's holds, indexed so that finding those on a name does not depend on their number.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use contract::claim::{Claim, ancestors, hash_name};
use hashbrown::HashTable;
use slotmap::SlotMap;

use crate::lock::Part;
use crate::meter::Stamp;
use crate::place::AnyTicket;

slotmap::new_key_type! {
    pub(crate) struct HoldId;
}

pub(super) struct Hold {
    pub part: Rc<Part>,
    pub owner: u64,
    pub ticket: AnyTicket,
    /// What stands in for it in the table.
    pub note: Option<Box<baton_table::Ticket>>,
    pub granted: bool,
    /// The start of the wait, and then of the hold.
    pub since: Stamp,
    /// How many times guards refer to it.
    pub guards: usize,
    /// Set on insertion; grows with each hold.
    pub arrival: u64,
}

/// A claim of a hold, by its position in the hold's part.
struct Indexed {
    hash: u64,
    hold: HoldId,
    claim: usize,
}

#[derive(Default)]
pub(super) struct Holds {
    all: SlotMap<HoldId, Hold>,
    by_name: HashTable<Indexed>,
    wide_claims: usize,
    /// The latest hold is indexed only once another is asked for, which mostly none is.
    unindexed: Option<HoldId>,
    arrivals: u64,
}

impl Holds {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    #[inline]
    pub fn get(&mut self, id: HoldId) -> Option<&mut Hold> {
        self.all.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Hold> {
        self.all.values()
    }

    pub fn has_owner(&self, owner: u64) -> bool {
        self.iter().any(|hold| hold.owner == owner && hold.granted)
    }

    #[inline]
    pub fn insert(&mut self, mut hold: Hold) -> HoldId {
        self.index_latest();
        self.arrivals += 1;
        hold.arrival = self.arrivals;
        *self.unindexed.insert(self.all.insert(hold))
    }

    #[inline]
    pub fn remove(&mut self, id: HoldId) {
        if self.unindexed == Some(id) {
            self.unindexed = None;
        } else {
            self.unindex(id);
        }
        self.all.remove(id);
    }

    /// Keeps the slots, so that no id is given out twice.
    pub fn clear(&mut self) {
        self.all.clear();
        self.by_name.clear();
        (self.wide_claims, self.unindexed) = (0, None);
    }

    #[inline]
    fn index_latest(&mut self) {
        if let Some(id) = self.unindexed.take() {
            self.index(id);
        }
    }

    fn index(&mut self, hold: HoldId) {
        for (at, claim) in self.all[hold].part.claims.iter().enumerate() {
            let entry = Indexed { hash: claim.hash, hold, claim: at };
            self.by_name.insert_unique(claim.hash, entry, |entry| entry.hash);
            self.wide_claims += usize::from(claim.wide);
        }
    }

    fn unindex(&mut self, hold: HoldId) {
        for claim in &self.all[hold].part.claims {
            let is_it = |entry: &Indexed| entry.hold == hold && entry.hash == claim.hash;
            if let Ok(entry) = self.by_name.find_entry(claim.hash, is_it) {
                entry.remove();
            }
            self.wide_claims -= usize::from(claim.wide);
        }
    }

    pub fn has_hash(&mut self, hash: u64) -> bool {
        self.index_latest();
        self.by_name.iter_hash(hash).any(|entry| entry.hash == hash && self.all[entry.hold].granted)
    }

    /// The claims, in any place, whose names overlap `claim`.
    pub fn overlapping<'a>(
        &'a mut self,
        claim: &'a Claim,
    ) -> impl Iterator<Item = (HoldId, &'a Hold, &'a Claim)> {
        self.index_latest();
        let Self { all, by_name, wide_claims, .. } = &*self;
        let above = (*wide_claims > 0).then(|| ancestors(&claim.name).map(hash_name));
        let hashes = std::iter::once(claim.hash).chain(above.into_iter().flatten());
        let by_hash = (!claim.wide).then(|| {
            hashes.flat_map(|hash| by_name.iter_hash(hash).filter(move |entry| entry.hash == hash))
        });
        let every = claim.wide.then(|| by_name.iter());
        (by_hash.into_iter().flatten().chain(every.into_iter().flatten()))
            .map(|entry| (entry.hold, &all[entry.hold], &all[entry.hold].part.claims[entry.claim]))
            .filter(|(_, _, held)| held.overlaps(claim))
    }
}

impl Index<HoldId> for Holds {
    type Output = Hold;

    fn index(&self, id: HoldId) -> &Hold {
        &self.all[id]
    }
}

impl IndexMut<HoldId> for Holds {
    fn index_mut(&mut self, id: HoldId) -> &mut Hold {
        &mut self.all[id]
    }
}
