//! The files that stand for claims in a directory, as docs/flock-driver.md has them.
//! `php/Fallback/PlainClaim.php` is its twin.

use std::collections::BTreeMap;

use contract::claim::{Claim, Mode, ancestors};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use sha2::{Digest, Sha256};

/// What PHP's `rawurlencode()` encodes.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// File systems allow 255 bytes, and a suffix has up to 15.
const LONGEST_STEM: usize = 240;

#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    Alone,
    /// Shared with those who want the same number, which is the file's size.
    Group(u64),
    /// Any one of so many files, whose names go on with their number.
    Slot(u32),
}

/// No encoded name has a `=` or an `@`, so neither a hash nor a suffix collides with one.
fn stem(name: &[u8]) -> String {
    let encoded = percent_encode(name, RESERVED).to_string();
    if encoded.len() <= LONGEST_STEM {
        return encoded;
    }
    format!("{}={}", &encoded[..100], hex::encode(Sha256::digest(name)))
}

/// Each file once, by name.
pub fn of(claims: &[Claim]) -> Vec<(String, Want)> {
    let mut steps = BTreeMap::new();
    let mut add = |name, suffix: &str, want| {
        let wanted = steps.entry(stem(name) + suffix).or_insert(want);
        if *wanted != want {
            *wanted = Want::Alone;
        }
    };
    for Claim { name, mode, wide, .. } in claims {
        let side = if *mode == Mode::SHARED { "@readers" } else { "@writers" };
        ancestors(name).for_each(|above| add(above, side, Want::Group(0)));
        let own = if *mode == Mode::EXCLUSIVE { Want::Alone } else { Want::Group(mode.0.into()) };
        add(name, ".lock", own);
        if mode.has_permits() {
            add(name, &format!("@{}-", mode.0), Want::Slot(mode.0));
        } else if *wide && own == Want::Alone {
            add(name, "@readers", own);
            add(name, "@writers", own);
        } else if *wide {
            add(name, "@writers", Want::Group(1));
        }
    }
    steps.into_iter().collect()
}
