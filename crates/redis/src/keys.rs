//! The names of Baton's keys, as `docs/redis-format.md` gives them.

use bstr::ByteSlice;
use contract::claim::Claim;
use contract::error::{Result, fail};
use crc16::{State, XMODEM};
use os::PerProcess;
use redis_client::Keys;

pub const SLOTS: u16 = 16384;
/// Follows the prefix in the name of an index. In a lock key it is always followed by `~`.
const MARK: &str = "#baton#";

/// A pattern for `SCAN`.
pub const INDEXES: &str = "*#baton#index*";

static TAGS: PerProcess<Tags> = PerProcess::new();

/// For each slot, the smallest number that leads there as a hash tag.
struct Tags(Vec<u32>);

impl Default for Tags {
    fn default() -> Self {
        let mut tags = vec![u32::MAX; SLOTS.into()];
        let (mut missing, mut tag) = (SLOTS, 0);
        while missing > 0 {
            let found = &mut tags[usize::from(slot_of(tag.to_string().as_bytes()))];
            if *found == u32::MAX {
                (*found, missing) = (tag, missing - 1);
            }
            tag += 1;
        }
        Self(tags)
    }
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let (tag, _) = key.split_once_str("{")?.1.split_once_str("}")?;
    (!tag.is_empty()).then_some(tag)
}

fn slot_of(key: &[u8]) -> u16 {
    State::<XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOTS
}

/// Keeps any lock key from being the name of an index.
fn escape(key: Vec<u8>) -> Vec<u8> {
    if !key.contains(&b'#') {
        return key;
    }
    let ends_mark = |at: usize| key[..=at].ends_with(MARK.as_bytes());
    let bytes = key.iter().enumerate();
    bytes.flat_map(|(at, &byte)| [Some(byte), ends_mark(at).then_some(b'~')]).flatten().collect()
}

/// The index, and then a lock key for each claim. On a Cluster, `claims` must share a slot.
pub fn of_claims(prefix: &[u8], claims: &[Claim], is_cluster: bool) -> Result<Keys> {
    let lock_key = |claim: &Claim| escape([prefix, &claim.name].concat());
    let Keys { slot, names } = match of_single_index(prefix, is_cluster) {
        Some(keys) => keys,
        None if prefix.contains(&b'{') => {
            return Err(fail!(
                Invalid,
                "on a Cluster, a {{ in $prefix must start a whole hash tag, as in \"{{baton}}:\""
            ));
        }
        None if claims.iter().any(|claim| claim.wide) => {
            return Err(fail!(
                Unsupported,
                "on a Cluster, wide() needs a hash tag in $prefix, as in \"{{baton}}:\""
            ));
        }
        None => of_slot_index(prefix, slot_of(&lock_key(&claims[0]))),
    };
    Ok(Keys { slot, names: names.iter().cloned().chain(claims.iter().map(lock_key)).collect() })
}

/// The prefix's index, unless it has one for each slot.
pub fn of_single_index(prefix: &[u8], is_cluster: bool) -> Option<Keys> {
    let index = index(prefix, "");
    let slot = if is_cluster { hash_tag(prefix).map(|_| slot_of(&index))? } else { 0 };
    Some(Keys { slot, names: [index].into() })
}

pub fn of_slot_index(prefix: &[u8], slot: u16) -> Keys {
    let tag = format!("{{{}}}", TAGS.get().0[usize::from(slot)]);
    Keys { slot, names: [index(prefix, &tag)].into() }
}

pub fn prefix_of_index(key: &[u8]) -> Option<Vec<u8>> {
    let (escaped, _) = key.rsplit_once_str(&format!("{MARK}index"))?;
    Some(escaped.replace(format!("{MARK}~"), MARK))
}

fn index(prefix: &[u8], tag: &str) -> Vec<u8> {
    [&escape(prefix.into()), MARK.as_bytes(), b"index", tag.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use contract::claim::Mode;
    use proptest::prelude::*;

    use super::*;

    fn keys(prefix: &str, name: &str, is_cluster: bool) -> Keys {
        of_claims(prefix.as_bytes(), &[Claim::new(name.as_bytes(), Mode::EXCLUSIVE)], is_cluster)
            .unwrap()
    }

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31c3);
        assert_eq!(slot_of(b"a{123456789}b{c}"), 0x31c3);
    }

    proptest! {
        #[test]
        fn the_index_is_in_the_slot_of_the_lock(prefix in r"(|baton:|\}|\{x\}:)", name in r"[ab{}]{1,8}") {
            let keys = keys(&prefix, &name, true);
            prop_assert_eq!(slot_of(&keys.names[0]), slot_of(&keys.names[1]));
        }

        #[test]
        fn no_two_names_and_no_index_share_a_key(a in "(#|baton|~|index){1,6}", b in "(#|baton|~|index){1,6}") {
            prop_assert_eq!(keys("", &a, false).names == keys("", &b, false).names, a == b);
            prop_assert_ne!(&keys("", &a, false).names[1], &keys(&b, "x", false).names[0]);
            prop_assert_ne!(&keys("", &a, false).names[1], &keys("", "x", false).names[0]);
        }
    }
}
