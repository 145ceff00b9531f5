//! A process is killed at each system call with which it creates the table and its statistics, and
//! while it seals the new table.

use std::ptr::null_mut;

use baton_core::{Limits, Lock, Thread, acquire, configure};

use super::super::layout::{FORMAT, GATES, MEMBERS};
use super::bench::Bench;
use super::child::Child;
use super::*;

fn lock_once(settings: &Settings) {
    configure(settings.clone());
    let lock = Lock::local(b"a", false, Limits::default());
    acquire(&lock, Some(Duration::ZERO), &Thread).unwrap().release().unwrap();
}

/// Stops the creator on entering or leaving a system call, for the `stops`th time.
fn stopped_creator(settings: &Settings, stops: usize) -> Option<Child> {
    let trace = |request, pid: libc::pid_t| {
        // SAFETY: these requests read no addresses.
        let failed = unsafe { libc::ptrace(request, pid, null_mut::<()>(), null_mut::<()>()) };
        assert_eq!(failed, 0, "ptrace: {}", std::io::Error::last_os_error());
    };
    let mut creator = Child::fork(|_| {
        trace(libc::PTRACE_TRACEME, 0);
        nix::sys::signal::raise(nix::sys::signal::SIGSTOP).unwrap();
        lock_once(settings);
    });
    assert!(libc::WIFSTOPPED(creator.wait()), "a child cannot be traced here");
    for _ in 0..stops {
        trace(libc::PTRACE_SYSCALL, creator.pid);
        let status = creator.wait();
        if !libc::WIFSTOPPED(status) {
            assert_eq!(status, 0);
            return None;
        }
    }
    Some(creator)
}

#[test]
fn a_death_during_creation_leaves_files_that_the_next_can_use() {
    let mut count = 0;
    // The next may be set up for a smaller table, or a larger one.
    for (first_size, next_size) in [(4 << 20, 3 << 20), (3 << 20, 4 << 20)] {
        for stops in (0..).step_by(if is_thorough() { 1 } else { 2 }) {
            let (directory, mut settings) = settings();
            settings.group = Some(rustix::process::getegid().as_raw().to_string());
            settings.table_size = first_size;
            let Some(creator) = stopped_creator(&settings, stops) else { break };
            assert!(survey(&settings.table, None).is_ok(), "at stop {stops}");
            drop(creator);
            settings.table_size = next_size;
            let counted = Child::run(|| {
                lock_once(&settings);
                assert_empty(&Table::attach(&settings).unwrap());
                baton_core::monitor::statistics().unwrap().len() as u64
            });
            assert!(counted.as_ref().is_ok_and(|&rows| rows > 0), "at stop {stops}: {counted:?}");
            assert_eq!(directory.path().read_dir().unwrap().count(), 2, "at stop {stops}");
            count += 1;
        }
    }
    assert!(count > 40);
    println!("{count} crash points in creation");
}

#[test]
fn a_death_during_creation_of_the_seals_leaves_a_table_that_the_next_can_use() {
    let capacity = (settings().1.table_size - FORMAT.fixed_size) / FORMAT.entry_size;
    // A record has 13 sealed words, and the header, which comes last, has 7.
    let before_header = (MEMBERS + 2 * GATES) as u64 + 13 * capacity;
    for fuse in (1..before_header).step_by(10_007).chain(before_header..=before_header + 7) {
        let (_directory, settings) = settings();
        let mut creator = Child::fork(|_| {
            Bench::install().fuse.set(fuse);
            lock_once(&settings);
        });
        assert_eq!(creator.wait(), libc::SIGKILL);
        assert!(file(&settings.table).open().unwrap().is_none(), "ready at store {fuse}");
        let table = Table::attach(&settings).unwrap();
        assert!(is_free(&table, "a") && is_free(&table, "a*"), "at store {fuse}");
        assert_empty(&table);
    }
}
