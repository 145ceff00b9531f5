//! Format version 1, as `docs/table.md` gives it. Processes of other releases rely on it.

use std::mem::offset_of;

use super::super::layout::*;
use super::*;

#[test]
fn the_fields_are_where_version_1_has_them() {
    macro_rules! offsets {
        ($part:ty: $($field:ident),+) => { [$(offset_of!($part, $field)),+] };
    }
    assert_eq!((FORMAT.version, FORMAT.fixed_size, FORMAT.entry_size), (1, 2_625_536, 1408));
    assert_eq!(offsets!(Header: wide_claims, latched, last_fence, next_slot), [64, 128, 192, 200]);
    assert_eq!(offsets!(LatchedFields: latch, litter, free, used, last_arrival), [0, 4, 8, 12, 16]);
    assert_eq!(offsets!(Member: id, pid, seen, host, newest_pid), [0, 4, 8, 16, 88]);
    assert_eq!(offsets!(Gate: word, holders, waiters), [0, 4, 8]);
    assert_eq!(
        offsets!(Record: state, member, leader, sibling, previous, next, mode, flags),
        [0, 4, 8, 12, 16, 20, 24, 28]
    );
    assert_eq!(
        offsets!(Record: hash, owner, arrival, since, woken, bell),
        [32, 40, 48, 56, 64, 72]
    );
    assert_eq!(offsets!(Details: line, file, name), [0, 8, 248]);
}

#[test]
fn names_are_placed_by_xxh3() {
    assert_eq!(claims("a")[0].hash, 0xe6c6_32b6_1e96_4e1f);
}
