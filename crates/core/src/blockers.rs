//! Which held name keeps each waiting request of a listing out.

use std::collections::HashMap;

use contract::claim::{Claim, Relation, ancestors};
use contract::party::Party;

/// The same for all the claims of one request.
pub fn request_of(party: &Party) -> (u64, Option<(u32, Vec<u8>)>) {
    (party.serial, party.process.as_ref().map(|process| (process.pid, process.host.clone())))
}

/// Fills in `blocked_by` for all claims of each waiting request: the name of the oldest hold in its
/// way, or else what an earlier waiter in its way is behind.
pub fn mark(parties: &mut [Party]) {
    let mut held = HashMap::<_, Vec<_>>::new();
    for party in parties.iter().filter(|party| party.is_holder) {
        held.entry(party.name()).or_default().push(party);
    }
    let mut waiters = Vec::from_iter(parties.iter().filter(|party| !party.is_holder));
    waiters.sort_by_key(|party| party.serial);
    // For each name, the first blocked waiter of each kind.
    let mut queued = HashMap::<&[u8], Vec<(&Claim, Vec<u8>)>>::new();
    let mut found = HashMap::new();
    for request in waiters.chunk_by(|a, b| request_of(a) == request_of(b)) {
        let holders = request.iter().flat_map(|Party { claim, .. }| {
            near(&held, claim)
                .flat_map(|all| all.iter().filter(|it| blocks(&it.claim, all.len(), claim)))
        });
        let ahead = || {
            request.iter().find_map(|Party { claim, .. }| {
                let first = near(&queued, claim).flatten().filter(|(it, _)| blocks(it, 1, claim));
                first.map(|(_, name)| name).min().cloned()
            })
        };
        let oldest = holders.max_by_key(|it| (it.time(), it.name())).map(|it| it.name().to_vec());
        let Some(name) = oldest.or_else(ahead) else { continue };
        for Party { claim, .. } in request {
            let kinds = queued.entry(&claim.name).or_default();
            if !kinds.iter().any(|(it, _)| (it.mode, it.wide) == (claim.mode, claim.wide)) {
                kinds.push((claim, name.clone()));
            }
        }
        found.insert(request_of(request[0]), name);
    }
    for party in parties.iter_mut().filter(|party| !party.is_holder) {
        party.blocked_by = found.get(&request_of(party)).cloned();
    }
}

/// The entries of the names that may overlap `claim`.
fn near<'a, T>(by_name: &'a HashMap<&[u8], T>, claim: &'a Claim) -> impl Iterator<Item = &'a T> {
    let above = [&claim.name[..]].into_iter().chain(ancestors(&claim.name));
    let beneath = claim.wide.then(|| by_name.values()).into_iter().flatten();
    above.filter_map(|name| by_name.get(name)).chain(beneath)
}

/// `count` is how many have the name of `other`.
fn blocks(other: &Claim, count: usize, claim: &Claim) -> bool {
    other.overlaps(claim)
        && match other.mode.relation(claim.mode) {
            Relation::Compatible => false,
            Relation::Counted => count >= claim.mode.0 as usize,
            Relation::Conflict => true,
        }
}
