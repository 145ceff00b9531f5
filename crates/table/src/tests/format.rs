//! Format version 2, as `docs/table.md` gives it. Processes of other releases rely on it.

use std::mem::offset_of;

use super::super::layout::*;
use super::*;

#[test]
fn the_fields_are_where_version_2_has_them() {
    macro_rules! offsets {
        ($part:ty: $($field:ident),+) => { [$(offset_of!($part, $field)),+] };
    }
    assert_eq!((FORMAT.version, FORMAT.fixed_size, FORMAT.entry_size), (2, 2_625_536, 1408));
    assert_eq!(
        offsets!(Header: wide_claims, latched, last_fence, fence_epoch, next_slot),
        [64, 128, 192, 200, 208]
    );
    assert_eq!(
        offsets!(LatchedFields: latch, has_abandoned, free, used, last_arrival),
        [0, 8, 16, 24, 32]
    );
    assert_eq!(offsets!(Member: id, seen, newest_pid, pid, host), [0, 8, 16, 24, 32]);
    assert_eq!(offsets!(Gate: word, waiters), [0, 8]);
    assert_eq!(
        offsets!(Record: state, leader, sibling, mode, flags, hash, owner, since),
        [0, 8, 16, 24, 32, 40, 48, 64]
    );
    assert_eq!(
        offsets!(Record: member, previous, next, arrival, woken, wake_state),
        [72, 80, 88, 96, 112, 120]
    );
    assert_eq!(offsets!(Details: line, file, name), [0, 8, 248]);
}

#[test]
fn names_are_placed_by_xxh3() {
    assert_eq!(claims("a")[0].hash, 0xe6c6_32b6_1e96_4e1f);
}

#[test]
fn a_seal_is_made_of_the_value_and_the_offset() {
    let (_directory, settings) = settings();
    let map = &Table::attach(&settings).unwrap().map;
    assert_eq!(map.seal(&map.header().latched.0.free, 7), 0xe9f4_18d0_0000_0007);
}
