//! Waiting for a lock that other owners of the same thread hold or await.

use std::rc::Rc;

use contract::claim::Relation;
use contract::error::{Result, fail};

use super::holds::Hold;
use super::{HoldId, Registry, forked};
use crate::lock::Part;

impl Registry {
    /// Fails if `id` waits for this very thread, which cannot go on while it blocks.
    pub fn refuse_to_block(&mut self, id: HoldId) -> Result<()> {
        let part = Rc::clone(&self.holds.get(id).ok_or_else(forked)?.part);
        let mut rivals = self.rivals(id, &part)?;
        // A waiter that this thread holds up will be passed.
        while let Some(rival) = rivals.pop() {
            let Hold { part: theirs, granted, .. } = &self.holds[rival];
            let (theirs, granted) = (Rc::clone(theirs), *granted);
            if granted
                || !self.rivals(rival, &theirs)?.iter().any(|&other| self.holds[other].granted)
            {
                let (verb, name) = (if granted { "holds" } else { "waits for" }, theirs.label());
                return Err(fail!(
                    Deadlock,
                    "another Fiber or call of this thread {verb} {name}, and cannot go on while \
                     this one blocks. With Baton\\suspendWith(), Fibers take turns"
                ));
            }
        }
        Ok(())
    }

    /// This thread's other holds and waits that are enough to keep `part` from being granted.
    fn rivals(&mut self, id: HoldId, part: &Part) -> Result<Vec<HoldId>> {
        let mut rivals = Vec::new();
        for claim in &part.claims {
            let mut counted = Vec::new();
            for (other, hold, held) in self.holds.overlapping(claim) {
                if other != id && part.place.is(&hold.part.place)? {
                    match claim.mode.relation(held.mode) {
                        Relation::Compatible => {}
                        Relation::Counted => counted.push(other),
                        Relation::Conflict => rivals.push(other),
                    }
                }
            }
            if counted.len() >= claim.mode.0 as usize {
                rivals.extend(counted);
            }
        }
        Ok(rivals)
    }

    /// How many earlier waiters of this thread must be served before `id`.
    pub fn waiters_ahead(&mut self, id: HoldId) -> usize {
        let Some(Hold { part, arrival, .. }) = self.holds.get(id) else { return 0 };
        let (part, arrival) = (Rc::clone(part), *arrival);
        let claim = &part.claims[0];
        let ahead = self.holds.overlapping(claim).filter(|(_, hold, held)| {
            !hold.granted
                && hold.arrival < arrival
                && claim.mode.relation(held.mode) != Relation::Compatible
        });
        ahead.count() / claim.mode.0.max(1) as usize
    }
}
