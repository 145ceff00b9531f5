//! A claim on a name, and how two claims relate.

use std::collections::HashMap;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

/// The longest lock name, in bytes.
pub const MAX_NAME: usize = 1024;

/// How many may hold a name at once: 0 is any number of readers, 1 is exclusive, and a larger
/// number is that many permits. The table and Redis store this number as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mode(pub u32);

/// What two claims on overlapping names mean to each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Compatible,
    /// They draw on the same permits.
    Counted,
    Conflict,
}

impl Mode {
    pub const SHARED: Self = Self(0);
    pub const EXCLUSIVE: Self = Self(1);

    pub fn has_permits(self) -> bool {
        self.0 > 1
    }

    pub fn relation(self, other: Self) -> Relation {
        if self != other || self == Self::EXCLUSIVE {
            Relation::Conflict
        } else if self == Self::SHARED {
            Relation::Compatible
        } else {
            Relation::Counted
        }
    }
}

#[derive(Debug, Clone)]
pub struct Claim {
    pub name: SmallVec<u8, 48>,
    pub hash: u64,
    pub mode: Mode,
    /// Also claims every name beneath this one.
    pub wide: bool,
    /// Refuse to queue behind this many waiters for the name.
    pub max_waiters: Option<u32>,
}

/// The hash that places a name in the table; part of the table's format.
pub fn hash_name(name: &[u8]) -> u64 {
    xxh3_64(name)
}

pub fn is_beneath(name: &[u8], ancestor: &[u8]) -> bool {
    name.strip_prefix(ancestor).is_some_and(|rest| rest.starts_with(b":"))
}

/// Every name that `name` is beneath.
pub fn ancestors(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    (1..name.len()).filter(|&at| name[at] == b':').map(|at| &name[..at])
}

impl Claim {
    pub fn new(name: &[u8], mode: Mode) -> Self {
        let hash = hash_name(name);
        Self { name: SmallVec::from(name), hash, mode, wide: false, max_waiters: None }
    }

    fn reaches(&self, other: &Self) -> bool {
        self.name == other.name || (self.wide && is_beneath(&other.name, &self.name))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.reaches(other) || other.reaches(self)
    }

    /// Whether holding `self` gives all that `other` asks for.
    pub fn covers(&self, other: &Self) -> bool {
        self.reaches(other)
            && (self.wide || !other.wide)
            && (self.mode == other.mode || self.mode == Mode::EXCLUSIVE)
    }
}

/// Leaves one claim per name, the weakest that covers all the given ones for that name.
pub fn merge(mut claims: Vec<Claim>) -> Vec<Claim> {
    claims.sort_by(|a, b| a.name.cmp(&b.name));
    claims.dedup_by(|dropped, kept| {
        let same = dropped.name == kept.name;
        if same {
            kept.wide |= dropped.wide;
            kept.max_waiters = kept.max_waiters.into_iter().chain(dropped.max_waiters).min();
            if kept.mode != dropped.mode {
                kept.mode = Mode::EXCLUSIVE;
            }
        }
        same
    });
    claims
}

/// A claim, for a back end that takes one name after another.
pub struct Outermost<'a> {
    pub name: &'a [u8],
    pub mode: Mode,
    pub wide: bool,
}

/// Leaves out the claims beneath a wide one. A wide reader above a writer becomes a writer, or two
/// such requests would wait for each other.
pub fn outermost(claims: &[Claim]) -> Vec<Outermost<'_>> {
    let mut wide: HashMap<_, _> =
        claims.iter().filter(|it| it.wide).map(|it| (&it.name[..], it.mode)).collect();
    let mut kept = Vec::with_capacity(claims.len());
    for claim in claims {
        match ancestors(&claim.name).find(|above| wide.contains_key(above)) {
            Some(above) if claim.mode != Mode::SHARED => drop(wide.insert(above, Mode::EXCLUSIVE)),
            Some(_) => {}
            None => kept.push(claim),
        }
    }
    let mode = |claim: &Claim| *wide.get(&claim.name[..]).unwrap_or(&claim.mode);
    kept.into_iter().map(|it| Outermost { name: &it.name, mode: mode(it), wide: it.wide }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(name: &str, mode: u32, wide: bool) -> Claim {
        Claim { wide, ..Claim::new(name.as_bytes(), Mode(mode)) }
    }

    #[test]
    fn a_wide_claim_ends_at_a_colon() {
        let orders = claim("jy:order", 1, true);
        assert!(orders.covers(&claim("jy:order", 1, false)));
        assert!(orders.covers(&claim("jy:order:goods:3", 0, true)));
        assert!(!orders.overlaps(&claim("jy:orders", 1, false)));
        assert!(!orders.overlaps(&claim("jy", 1, false)));
        assert!(!claim("jy:order", 1, false).overlaps(&claim("jy:order:3", 1, false)));
    }

    #[test]
    fn an_upgrade_is_not_covered() {
        assert!(!claim("a", 0, false).covers(&claim("a", 1, false)));
        assert!(!claim("a", 1, false).covers(&claim("a", 1, true)));
        assert!(!claim("a", 2, false).covers(&claim("a", 3, false)));
    }

    #[test]
    fn merged_claims_cover_the_originals() {
        let given = vec![claim("a", 0, true), claim("b", 2, false), claim("a", 1, false)];
        let merged = merge(given.clone());
        assert_eq!(merged.len(), 2);
        assert!(given.iter().all(|asked| merged.iter().any(|got| got.covers(asked))));
    }
}
