//! The grant rule of `docs/grant-rule.md`, written as plainly as it can be. [`drive`] holds the
//! table and the Lua script to it.

mod drive;
mod race;

use contract::backend::Nesting;
use contract::claim::{Claim, Relation};
pub use drive::{Subject, drive, names, setting};
pub use race::race;

#[derive(Debug, Clone)]
pub struct Asking {
    pub id: usize,
    pub thread: usize,
    pub owner: u64,
    pub nesting: Nesting,
    pub claims: Vec<Claim>,
    pub held: bool,
}

impl Asking {
    /// Whether the hold `other` cannot end while this request waits.
    fn freezes(&self, other: &Self) -> bool {
        other.held
            && other.thread == self.thread
            && (self.nesting == Nesting::Thread
                || (self.nesting == Nesting::Owner && other.owner == self.owner))
    }
}

/// The requests, in order of arrival.
#[derive(Default)]
pub struct Model(pub Vec<Asking>);

impl Model {
    /// Rules 1 to 3, among the holders and the earlier waiters that `counts`.
    pub fn blockers(&self, request: &Asking, counts: &dyn Fn(&Asking) -> bool) -> Vec<&Asking> {
        let ahead = |other: &&Asking| {
            other.id != request.id && (other.held || (other.id < request.id && counts(other)))
        };
        let mut blockers = Vec::new();
        for claim in &request.claims {
            let related = |relation| {
                let meets = |theirs: &Claim| {
                    claim.overlaps(theirs) && claim.mode.relation(theirs.mode) == relation
                };
                self.0
                    .iter()
                    .filter(ahead)
                    .filter(|other| other.claims.iter().any(meets))
                    .collect::<Vec<_>>()
            };
            blockers.extend(related(Relation::Conflict));
            if related(Relation::Counted).len() >= claim.mode.0 as usize {
                blockers.extend(related(Relation::Counted));
            }
        }
        blockers
    }

    /// Whether `waiter` waits, directly or through other waiters, for a hold that `request` freezes.
    fn is_held_up(&self, waiter: &Asking, request: &Asking) -> bool {
        let mut reached = vec![waiter];
        for at in 0.. {
            let Some(&next) = reached.get(at) else { break };
            let onward = match next.held {
                true if request.freezes(next) => return true,
                true => self.0.iter().filter(|other| !other.held && other.freezes(next)).collect(),
                false => self.blockers(next, &|_| true),
            };
            for other in onward {
                if reached.iter().all(|known| known.id != other.id) {
                    reached.push(other);
                }
            }
        }
        false
    }

    fn is_next(&self, request: &Asking) -> bool {
        self.blockers(request, &|_| true).is_empty()
    }

    /// Rule 4.
    pub fn is_grantable(&self, request: &Asking) -> bool {
        self.blockers(request, &|waiter| !self.is_held_up(waiter, request)).is_empty()
    }

    /// Whether `id` would still wait after every hold that is able to end has ended.
    pub fn is_deadlocked(&self, id: usize) -> bool {
        let mut rest = Self(self.0.clone());
        loop {
            let can_end = |it: &Asking| match it.held {
                true => !rest.0.iter().any(|other| !other.held && other.freezes(it)),
                false => rest.blockers(it, &|_| false).is_empty(),
            };
            match rest.0.iter().position(can_end) {
                Some(at) => drop(rest.0.remove(at)),
                None => return rest.0.iter().any(|it| it.id == id),
            }
        }
    }

    pub fn get(&self, id: usize) -> &Asking {
        self.0.iter().find(|it| it.id == id).expect("the request exists")
    }

    pub fn grant(&mut self, id: usize) {
        self.0.iter_mut().filter(|it| it.id == id).for_each(|it| it.held = true);
    }

    pub fn waiters(&self) -> Vec<usize> {
        self.0.iter().filter(|it| !it.held).map(|it| it.id).collect()
    }
}
