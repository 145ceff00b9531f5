//! Files that are cut short while they are mapped, and the signal that this raises.

use super::child::Child;
use super::*;

#[test]
fn a_table_that_is_emptied_in_use_is_not_set_up_again() {
    let (_directory, settings) = settings();
    let [holder, table] = [(); 2].map(|()| Table::attach(&settings).unwrap());
    let (mut held, mut waiting) = (hold(&holder, "a"), queue(&table, "a", true));
    open(&settings.table).set_len(0).unwrap();
    assert_damaged(Table::attach(&settings));
    assert_damaged(survey(&settings.table, None));
    assert_damaged(waiting.last_look());
    assert_eq!(held.leave().unwrap_err().kind(), Kind::Lost);
}

/// Reads a page that is gone from a file which is not Baton's.
fn fault() {
    let file = tempfile::tempfile().unwrap();
    let memory = memmap2::MmapOptions::new().len(1).map_raw(&file).unwrap();
    // SAFETY: the byte is mapped, and reading it only raises the signal.
    unsafe { memory.as_ptr().read_volatile() };
}

#[test]
fn any_other_bus_error_still_ends_the_process() {
    let (_directory, settings) = settings();
    let _table = Table::attach(&settings).unwrap();
    let mut child = Child::fork(|_| {
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .unwrap();
        fault();
    });
    assert_eq!(child.wait(), libc::SIGBUS);
}
