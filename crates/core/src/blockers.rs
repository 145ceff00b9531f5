//! Which held name keeps each waiting request of a listing out.

use std::collections::HashMap;

use contract::claim::{Claim, Relation, ancestors};
use contract::party::Party;

/// The same for all the claims of one request.
pub fn request_of(party: &Party) -> (u64, Option<(u32, Vec<u8>)>) {
    (party.serial, party.process.as_ref().map(|process| (process.pid, process.host.clone())))
}

/// Fills in `blocked_by` for all claims of each waiting request that a holder blocks.
pub fn mark(parties: &mut [Party]) {
    let mut held = HashMap::<_, Vec<_>>::new();
    for party in parties.iter().filter(|party| party.is_holder) {
        held.entry(party.name()).or_default().push(&party.claim);
    }
    let blocks = |claim: &Claim, holders: &[&Claim]| {
        holders.iter().any(|it| {
            it.overlaps(claim)
                && match it.mode.relation(claim.mode) {
                    Relation::Compatible => false,
                    Relation::Counted => holders.len() >= claim.mode.0 as usize,
                    Relation::Conflict => true,
                }
        })
    };
    let mut found = HashMap::new();
    for party in parties.iter().filter(|party| !party.is_holder) {
        let claim = &party.claim;
        let beneath = claim.wide.then(|| held.keys().copied()).into_iter().flatten();
        let mut names = [party.name()].into_iter().chain(ancestors(party.name())).chain(beneath);
        if let Some(name) = names.find(|name| held.get(name).is_some_and(|it| blocks(claim, it))) {
            found.entry(request_of(party)).or_insert_with(|| name.to_vec());
        }
    }
    for party in parties.iter_mut().filter(|party| !party.is_holder) {
        party.blocked_by = found.get(&request_of(party)).cloned();
    }
}
