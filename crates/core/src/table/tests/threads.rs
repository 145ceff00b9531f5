//! The whole core under real threads, as under ZTS.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::*;
use crate::{Limits, Lock, Thread, acquire, configure};

#[test]
fn threads_exclude_each_other_in_every_mode() {
    let (directory, settings) = settings();
    let (readers, writers, total) = (AtomicU32::new(0), AtomicU32::new(0), AtomicU32::new(0));
    let work = |number: u64| {
        configure(settings.clone());
        let local = |name: &str| Lock::local(name.as_bytes(), number == 0, Limits::default());
        let (narrow, file) = (local("a:1"), Lock::file(&directory.path().join("file"), None));
        let locks = [
            narrow.shared().unwrap(),
            local("a").wide().unwrap(),
            Lock::all(&[&file, &narrow]),
            narrow,
        ];
        let mut rng = fastrand::Rng::with_seed(number);
        for _ in 0..5000 {
            let choice = rng.usize(..8).min(3);
            let guard = acquire(&locks[choice], None, &Thread).unwrap();
            let own = if choice == 0 { &readers } else { &writers };
            own.fetch_add(1, SeqCst);
            assert_eq!(writers.load(SeqCst), u32::from(choice != 0));
            assert!(choice == 0 || readers.load(SeqCst) == 0);
            total.fetch_add(1, SeqCst);
            own.fetch_sub(1, SeqCst);
            guard.release().unwrap();
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|number| drop(scope.spawn(move || work(number)))));
    assert_eq!(total.into_inner(), 40_000);
    assert_empty(&Table::attach(&settings).unwrap());
}
