mod model;
mod threads;

use std::sync::atomic::Ordering::Relaxed;

use tempfile::TempDir;

use super::*;

/// A small table that goes with the directory.
fn settings() -> (TempDir, Settings) {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let settings = Settings {
        table: directory.path().join("table"),
        table_size: 3 << 20,
        ..Settings::default()
    };
    (directory, settings)
}

/// Nothing is held or awaited, and each record is on the free list or is a living member's spare.
fn assert_empty(table: &Table) {
    let latched = table.latch(Duration::from_secs(10)).unwrap();
    latched.sweep();
    assert!(!latched.is_damaged());
    assert_eq!(latched.header().wide_claims.0.load(Relaxed), 0);
    for gate in latched.gates() {
        assert_eq!(
            [&gate.word, &gate.holders, &gate.waiters].map(|word| word.load(Relaxed)),
            [0; 3]
        );
    }
    let count = |state| latched.ids().filter(|&id| latched.record(id).state() == state).count();
    let next = |&id: &Id| Some(latched.record(id).next.load(Relaxed));
    let free = std::iter::successors(Some(latched.fields().free.load(Relaxed)), next)
        .take_while(|&id| id != 0);
    assert_eq!(free.take(latched.capacity() as usize).count(), count(state::FREE));
    assert_eq!(count(state::FREE) + count(state::SPARE), latched.ids().count());
}
