//! Questions about the lists that change nothing in them.

use std::ops::ControlFlow::{Break, Continue};

use contract::backend::{Nesting, Request, Site};
use contract::claim::Claim;
use contract::party::{Holder, Obstacle};
use smallvec::SmallVec;

use super::latch::Latched;
use super::layout::{Id, flag, state};
use super::{LATCH_TIMEOUT, Table};

impl Latched<'_> {
    pub(super) fn member_of(&self, claim: Id) -> u32 {
        let request = self.leader_of(claim);
        // Otherwise reaping the member would not remove the claim.
        self.verify(self.is_request(request));
        self.read(&self.record(request).member)
    }

    /// Whether `limit` others wait for the name of the waiting `claim`.
    pub(super) fn is_full(&self, claim: Id, limit: Option<u32>) -> bool {
        let lane = self.own_lane(claim);
        limit.is_some_and(|limit| self.in_lane(&lane, state::WAITING).nth(limit as usize).is_some())
    }

    /// The members whose death would get a claim past its blocker. Any one permit will do.
    pub(super) fn suspects(&self, (claim, blocker): (Id, Id)) -> SmallVec<u32, 4> {
        let mut members = SmallVec::from([self.member_of(blocker)]);
        let mode = self.mode(claim);
        if mode.has_permits() {
            let _ = self.each_blocker(claim, &|_| false, &mut |other| {
                members.push(self.member_of(other));
                if members.len() > 2 * mode.0 as usize { Break(()) } else { Continue(()) }
            });
            members.dedup();
        }
        members
    }
}

impl Table {
    /// What a request for `claims` would wait behind, found by listing one for a moment.
    pub(super) fn inspect(&self, claims: &[Claim]) -> Option<Obstacle> {
        let latched = self.latch(LATCH_TIMEOUT).ok()?;
        let records = self.records(&latched, claims.len()).ok()?;
        let request = Request {
            claims,
            owner: 0,
            nesting: Nesting::None,
            queue: false,
            site: Site::default(),
        };
        records.iter().zip(claims).for_each(|(&id, claim)| self.fill(id, claim, &request, 0));
        let id = latched.enqueue(&records, true);
        let holder = latched.first_blocker(id, &|_| true);
        let obstacle =
            holder.or_else(|| latched.first_blocker(id, &|_| false)).map(|(claim, _)| {
                let mut waiting = latched.beneath(claim, state::WAITING).count();
                let _ = latched.each_lane(claim, |lane| {
                    let is_own = std::ptr::eq(lane.gate, latched.gate_of(claim));
                    let overlaps =
                        |&other: &Id| other != claim && (is_own || latched.has(other, flag::WIDE));
                    waiting += latched.in_lane(lane, state::WAITING).filter(overlaps).count();
                    Continue::<()>(())
                });
                let read = |id| Claim {
                    wide: latched.has(id, flag::WIDE),
                    ..Claim::new(&latched.details(id).name.load(), latched.mode(id))
                };
                let own = read(claim);
                let mut held = holder.into_iter().flat_map(|(_, it)| latched.claims(it)).map(read);
                let name = held.find(|it| it.overlaps(&own)).as_ref().unwrap_or(&own).name.to_vec();
                let holder = holder
                    .map_or(Holder::None, |(_, holder)| Holder::Process(latched.process(holder)));
                Obstacle { name: Some(name), holder, waiting, remark: None }
            });
        latched.remove(id);
        self.recycle(&latched, id);
        obstacle
    }
}
