//! Files that are cut short while they are mapped, and the signal that this raises.

use super::bench::Bench;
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

#[test]
fn the_loss_of_a_page_without_seals_condemns_the_table() {
    let (_directory, settings) = settings();
    let [table, other] = [(); 2].map(|()| Table::attach(&settings).unwrap());
    assert!(is_free(&table, "a"));
    open(&settings.table).set_len(table.map.offset_of(table.map.details(0)) & !0xfff).unwrap();
    assert_damaged(table.enter(&request(&claims("a")), false, 0));
    assert_damaged(other.latch(LATCH_TIMEOUT));
}

#[test]
fn truncation_during_a_repair_is_an_error() {
    let bench = Bench::install();
    for accesses in (0..6000).step_by(if is_thorough() { 20 } else { 200 }) {
        let (_directory, settings) = settings();
        let [holder, table] = [(); 2].map(|()| Table::attach(&settings).unwrap());
        // Freed records come back in another order than that of their ids.
        let mut held = Vec::from_iter((0..60).map(|at| hold(&holder, &format!("n{at}"))));
        fastrand::Rng::with_seed(accesses).shuffle(&mut held);
        held.drain(..).for_each(|mut ticket| ticket.leave().unwrap());
        held.extend((0..60).map(|at| hold(&holder, &format!("n{at} m{at}"))));
        table.map.write(&table.map.header().latched.0.latch, NOBODY);
        let file = open(&settings.table);
        let cut = move || file.set_len(layout::FIXED_SIZE as u64).unwrap();
        bench.interrupt(layout::GATES as u64 + accesses, cut);
        assert_damaged(table.latch(LATCH_TIMEOUT));
    }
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
