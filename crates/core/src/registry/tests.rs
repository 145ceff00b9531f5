//! Guards on table locks. Each test has a thread, and so a registry, of its own.

use tempfile::TempDir;

use super::*;
use crate::monitor::{self, Counter};
use crate::{Caller, Kind, Limits, Lock, Thread, acquire, try_acquire};

/// Another owner in the same thread.
struct Fiber;

impl Caller for Fiber {
    fn owner(&self) -> u64 {
        1
    }
}

fn use_new_table() -> TempDir {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let table = directory.path().join("table");
    configure(Settings { table, table_size: 3 << 20, ..Settings::default() });
    directory
}

fn lock(name: &str) -> Lock {
    Lock::local(name.as_bytes(), false, Limits::default())
}

fn file_in(directory: &TempDir) -> Lock {
    let file = baton_flock::LockFile::at(&directory.path().join("file"));
    Lock::on(Rc::new(file), b"", Limits::default()).unwrap()
}

fn take(lock: &Lock) -> Guard {
    acquire(lock, Some(Duration::ZERO), &Thread).unwrap()
}

fn is_free(lock: &Lock) -> bool {
    try_acquire(lock, &Fiber).unwrap().is_some_and(|guard| guard.release().is_ok())
}

fn hold_count() -> usize {
    Registry::with(|registry| usize::from(!registry.holds.is_empty()) + registry.guards.len())
}

#[test]
fn a_hold_lasts_until_its_last_guard_goes_in_any_order() {
    let (_directory, a) = (use_new_table(), lock("a"));
    for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2]] {
        let guards = [take(&a), take(&a.shared().unwrap()), take(&a)];
        for at in order {
            assert!(!is_free(&a));
            guards[at].release().unwrap();
        }
        assert!(is_free(&a));
        assert_eq!(hold_count(), 0);
    }
}

#[test]
fn a_second_release_leaves_a_later_hold_alone() {
    let (_directory, a) = (use_new_table(), lock("a"));
    let first = take(&a);
    first.release().unwrap();
    let second = take(&a);
    first.release().unwrap();
    assert!(!is_free(&a) && second.check(&a).is_ok());
}

#[test]
fn a_guard_releases_only_what_no_other_guard_needs() {
    let (_directory, a, b) = (use_new_table(), lock("a"), lock("b"));
    let (_outer, both) = (take(&a), take(&Lock::all(&[&a, &b])));
    both.release().unwrap();
    assert_eq!((is_free(&a), is_free(&b)), (false, true));
}

#[test]
fn the_end_of_the_request_releases_everything() {
    let (_directory, a, b) = (use_new_table(), lock("a"), lock("b").wide().unwrap());
    let _guards = [take(&a), take(&a), take(&b)];
    end_request();
    assert!(is_free(&a) && is_free(&b));
}

#[test]
fn a_released_guard_is_not_held_and_has_no_time_or_fence() {
    let (_directory, a) = (use_new_table(), lock("a"));
    let guard = take(&a);
    assert_eq!(guard.time_left(), Some(Duration::MAX));
    guard.release().unwrap();
    assert_eq!(guard.check(&a).unwrap_err().kind(), Kind::Lost);
    assert_eq!(guard.time_left(), None);
    assert_eq!(guard.fence(&a).unwrap_err().kind(), Kind::Unsupported);
}

#[test]
fn a_detached_guard_is_forgotten_and_its_lock_stays_held() {
    let (_directory, a) = (use_new_table(), lock("a"));
    take(&a).detach();
    assert_eq!(hold_count(), 0);
    assert!(!is_free(&a));
}

#[test]
fn a_fence_is_fixed_within_a_hold_and_larger_in_the_next() {
    let (_directory, a) = (use_new_table(), lock("a"));
    let (outer, inner) = (take(&a), take(&a));
    let fence = outer.fence(&a).unwrap();
    assert_eq!(inner.fence(&a).unwrap(), fence);
    end_request();
    assert!(take(&a).fence(&a).unwrap() > fence);
}

#[test]
fn locks_in_several_places_have_no_fence() {
    let (directory, a) = (use_new_table(), lock("a"));
    let both = Lock::all(&[&a, &file_in(&directory)]);
    let error = take(&both).fence(&both).unwrap_err();
    assert!(error.to_string().contains("several places"), "{error}");
}

#[test]
fn every_guard_of_a_lost_hold_reports_the_loss() {
    let (directory, a) = (use_new_table(), lock("a"));
    let guards = [take(&a), take(&a)];
    directory.close().unwrap();
    assert_eq!(guards[0].check(&a).unwrap_err().kind(), Kind::Lost);
    for guard in guards {
        let error = guard.release().unwrap_err();
        assert!(error.to_string().starts_with("Lost \"a\" while the code ran"), "{error}");
    }
    assert_eq!(hold_count(), 0);
}

#[test]
fn a_hold_is_counted_once_and_a_wait_in_vain_is_no_hold() {
    let (_directory, a) = (use_new_table(), lock("a"));
    let guards = [take(&a), take(&a)];
    assert!(acquire(&a, Some(Duration::from_secs(1)), &Fiber).is_err());
    guards.into_iter().for_each(|guard| guard.release().unwrap());
    let row = &monitor::statistics().unwrap()[0];
    assert_eq!((row.counters[Counter::Acquisitions as usize], row.hold.count()), (1, 1));
}

#[test]
fn one_place_named_twice_is_not_several_places() {
    let directory = use_new_table();
    let file = file_in(&directory);
    let twice = Lock::all(&[&file, &file]);
    let error = take(&twice).fence(&twice).unwrap_err();
    assert!(!error.to_string().contains("several places"), "{error}");
}

#[test]
fn only_the_first_hold_of_a_thread_stays_out_of_the_lists() {
    let (_directory, a, b) = (use_new_table(), lock("a"), lock("b"));
    let has_sole = || Registry::with_unlisted(|registry| registry.fast_hold.is_some());
    // This leaves the table attached, and a spare record.
    assert!(is_free(&a));
    let is_sole = |_| {
        let guard = take(&a);
        has_sole() & guard.release().is_ok()
    };
    // Now and then a request checks the table's path instead.
    assert!((0..100).any(is_sole));
    let guards = [take(&a), take(&b)];
    assert!(!has_sole());
    guards.into_iter().for_each(|guard| guard.release().unwrap());
    assert!(is_free(&a) && is_free(&b));
}

#[test]
fn a_back_end_never_gets_limits_that_it_cannot_keep() {
    let usual = Limits::default();
    for limits in [Limits { permits: 2, ..usual }, Limits { max_waiters: Some(1), ..usual }] {
        let file = Rc::new(baton_flock::LockFile::at("/a.lock".as_ref()));
        assert_eq!(Lock::on(file, b"", limits).err().unwrap().kind(), Kind::Unsupported);
    }
}
