//! The grant rule, as numbered in `docs/grant-rule.md`. `redis/lua/rule.lua` is its twin.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{self, Break, Continue};

use contract::claim::{Mode, Relation, ancestors, hash_name, is_beneath};
use smallvec::SmallVec;

use super::latch::Latched;
use super::layout::{Gate, Id, Scope, flag, state};

/// The claims on one name: that of `claim`, or an ancestor of it.
pub struct Lane<'a> {
    pub gate: &'a Gate,
    claim: Id,
    hash: u32,
    ancestor: Option<&'a [u8]>,
}

/// The waiting requests whose owners hold something, by the holds that they keep from ending.
pub struct NestedWaiters(HashMap<Scope, SmallVec<Id, 1>>);

impl NestedWaiters {
    /// The waits that must end before a holder in `scopes` can.
    pub fn behind(&self, scopes: [Scope; 2]) -> impl Iterator<Item = Id> {
        scopes.into_iter().filter_map(|scope| self.0.get(&scope)).flatten().copied()
    }
}

impl Latched<'_> {
    pub(super) fn own_lane(&self, claim: Id) -> Lane<'_> {
        let hash = self.hash(claim);
        Lane { gate: self.gate(hash.into()), claim, hash, ancestor: None }
    }

    /// Visits the lane of `claim`, and those above it if a wide claim may be there.
    pub(super) fn each_lane<T>(
        &self,
        claim: Id,
        mut visit: impl FnMut(&Lane) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        visit(&self.own_lane(claim))?;
        if self.wide_claims() != 0 {
            for ancestor in ancestors(&self.details(claim).name.load()) {
                let hash = hash_name(ancestor);
                visit(&Lane {
                    gate: self.gate(hash),
                    claim,
                    hash: hash as u32,
                    ancestor: Some(ancestor),
                })?;
            }
        }
        Continue(())
    }

    /// The lane's claims that are `HELD`, or those that are `WAITING` in order of arrival.
    pub(super) fn in_lane<'a>(&'a self, lane: &'a Lane, state: u32) -> impl Iterator<Item = Id> {
        self.walk(lane.gate.list(state)).filter(move |&id| {
            let name = &self.details(id).name;
            let is_in_lane = self.hash(id) == lane.hash
                && match lane.ancestor {
                    Some(ancestor) => name.load().as_slice() == ancestor,
                    None => id == lane.claim || name.equals(&self.details(lane.claim).name),
                };
            self.verify(if is_in_lane {
                self.state(self.leader_of(id)) == state
            } else {
                self.is_whole(id) && std::ptr::eq(self.gate_of(id), lane.gate)
            });
            is_in_lane
        })
    }

    /// The claims in `state` beneath `claim`, if it is wide. This is the search that it pays for.
    pub(super) fn beneath(&self, claim: Id, state: u32) -> impl Iterator<Item = Id> {
        let name = self.has(claim, flag::WIDE).then(|| self.details(claim).name.load());
        name.into_iter().flat_map(move |name| {
            self.ids().filter(move |&id| {
                let own = self.state(id);
                let of_request =
                    if own == state::FOLLOWER { self.state(self.leader_of(id)) } else { own };
                of_request == state && {
                    let own = self.whole_name(id);
                    self.verify(own.is_some());
                    own.is_some_and(|own| is_beneath(&own, &name))
                }
            })
        })
    }

    /// Rules 1 to 3: visits the requests that keep `claim` waiting, holders first, leaving out
    /// the waiters that it `passes`.
    pub(super) fn each_blocker<T>(
        &self,
        claim: Id,
        passes: &impl Fn(Id) -> bool,
        visit: &mut impl FnMut(Id) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let (mode, arrival) = (self.mode(claim), self.arrival(claim));
        let is_earlier = |id| self.arrival(id) < arrival;
        let mut counted = SmallVec::<Id, 8>::new();
        for state in [state::HELD, state::WAITING] {
            let mut meet = |id| {
                let other = self.leader_of(id);
                let relation = mode.relation(self.mode(id));
                if relation == Relation::Compatible || (state == state::WAITING && passes(other)) {
                    return Continue(());
                }
                if relation == Relation::Conflict {
                    return visit(other);
                }
                counted.push(other);
                if counted.len() >= mode.0 as usize {
                    let from = if counted.len() == mode.0 as usize { 0 } else { counted.len() - 1 };
                    counted[from..].iter().try_for_each(|&other| visit(other))?;
                }
                Continue(())
            };
            self.each_lane(claim, |lane| {
                // A name's holders are all readers if one is, so a reader need not meet them.
                let matters = |&id: &Id| match state {
                    state::HELD => mode != Mode::SHARED || self.mode(id) != Mode::SHARED,
                    _ => is_earlier(id),
                };
                (self.in_lane(lane, state).take_while(matters))
                    .filter(|&id| lane.ancestor.is_none() || self.has(id, flag::WIDE))
                    .try_for_each(&mut meet)
            })?;
            if self.has(claim, flag::WIDE) {
                self.beneath(claim, state)
                    .filter(|&id| state == state::HELD || is_earlier(id))
                    .try_for_each(&mut meet)?;
            }
        }
        Continue(())
    }

    /// The first claim of `request` that is blocked, and a request that blocks it.
    pub(super) fn first_blocker(
        &self,
        request: Id,
        passes: &impl Fn(Id) -> bool,
    ) -> Option<(Id, Id)> {
        self.claims(request)
            .try_for_each(|claim| {
                self.each_blocker(claim, passes, &mut |other| Break((claim, other)))
            })
            .break_value()
    }

    /// As `first_blocker`, under the whole rule. Rule 4: a request passes the waiters that its
    /// owner holds up.
    pub(super) fn obstacle(&self, request: Id) -> Option<(Id, Id)> {
        let plain = self.first_blocker(request, &|_| false)?;
        if !self.has(request, flag::NESTED) {
            return Some(plain);
        }
        self.first_blocker(request, &|_| true).or_else(|| {
            let owner = self.frozen(request);
            let (held_up, nested) = (RefCell::new(HashSet::new()), OnceCell::new());
            self.first_blocker(request, &|waiter| {
                let nested = nested.get_or_init(|| self.nested_waiters());
                let passes = self.waits_for(waiter, owner, nested, &held_up.borrow());
                if passes {
                    held_up.borrow_mut().insert(waiter);
                }
                passes
            })
        })
    }

    /// Whether a chain of blockers leads from `waiter` to a hold of `owner`, or to one of the
    /// waiters known to be `held_up` by it.
    fn waits_for(
        &self,
        waiter: Id,
        owner: Scope,
        nested: &NestedWaiters,
        held_up: &HashSet<Id>,
    ) -> bool {
        let (mut pending, mut seen) = (vec![waiter], HashSet::from([waiter]));
        // Of two like claims the later has all the blockers of the earlier. Skipping the earlier
        // keeps the search of a long queue linear.
        let mut latest = HashMap::new();
        while let Some(request) = pending.pop() {
            for claim in self.claims(request) {
                let like = (
                    self.details(claim).name.load(),
                    self.mode(claim),
                    self.has(claim, flag::WIDE),
                );
                let (searched, arrival) = (latest.entry(like).or_insert(0), self.arrival(claim));
                if *searched >= arrival {
                    continue;
                }
                *searched = arrival;
                let found = self.each_blocker(claim, &|_| false, &mut |other| {
                    let (holds, scopes) = (self.state(other) == state::HELD, self.scopes(other));
                    if held_up.contains(&other) || (holds && scopes.contains(&owner)) {
                        return Break(());
                    }
                    if holds {
                        pending.extend(nested.behind(scopes).filter(|&id| seen.insert(id)));
                    } else if seen.insert(other) {
                        pending.push(other);
                    }
                    Continue(())
                });
                if found.is_break() {
                    return true;
                }
            }
        }
        false
    }

    pub(super) fn nested_waiters(&self) -> NestedWaiters {
        let mut waiters = NestedWaiters(HashMap::new());
        for id in self.ids() {
            if self.state(id) == state::WAITING && self.has(id, flag::NESTED) {
                waiters.0.entry(self.frozen(id)).or_default().push(id);
            }
        }
        waiters
    }
}
