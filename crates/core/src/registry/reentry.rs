//! Entering again what the owner holds.

use std::rc::Rc;

use contract::claim::Claim;
use contract::error::{Kind, Result, fail};
use smallvec::SmallVec;

use super::{Guard, HoldId, Registry};
use crate::lock::Part;

impl Registry {
    /// Attaches to `guard` the owner's holds that cover claims of `part`; returns what is lacking.
    pub(super) fn reenter(
        &mut self,
        guard: Guard,
        part: &Rc<Part>,
        owner: u64,
    ) -> Result<Option<Rc<Part>>> {
        if part.place.is_lease() {
            return Ok(Some(Rc::clone(part)));
        }
        let mut lacking = SmallVec::<&Claim, 2>::new();
        for claim in &part.claims {
            let Some(id) = self.covering(part, claim, owner)? else {
                lacking.push(claim);
                continue;
            };
            let hold = &mut self.holds[id];
            hold.ticket.get().check(false).map_err(|loss| {
                fail!(Unavailable, "the caller's own hold on it was lost, as {loss}")
            })?;
            hold.guards += 1;
            self.guards[guard].push(id);
        }
        Ok(match lacking.len() {
            0 => None,
            all if all == part.claims.len() => Some(Rc::clone(part)),
            _ => {
                let claims = lacking.into_iter().cloned().collect();
                Some(Rc::new(Part::new(part.place.clone(), claims)))
            }
        })
    }

    pub fn covers(&mut self, part: &Part, owner: u64) -> Result<bool> {
        part.claims.iter().try_fold(true, |all, claim| match self.covering(part, claim, owner) {
            Err(error) if error.kind() == Kind::Deadlock => Ok(false),
            hold => Ok(all && hold?.is_some()),
        })
    }

    /// The owner's hold that covers `claim`. One that only overlaps it makes this an upgrade.
    fn covering(&mut self, part: &Part, claim: &Claim, owner: u64) -> Result<Option<HoldId>> {
        let mut weaker = None;
        for (id, hold, held) in self.holds.overlapping(claim) {
            if hold.owner == owner && hold.granted && part.place.is(&hold.part.place)? {
                if held.covers(claim) {
                    return Ok(Some(id));
                }
                weaker = Some(hold.part.name(held));
            }
        }
        weaker.map_or(Ok(None), |name| {
            Err(fail!(
                Deadlock,
                "the caller holds {name} in a weaker mode, and an upgrade could wait for itself. \
                 Release that hold first, or take the stronger lock from the start"
            ))
        })
    }
}
