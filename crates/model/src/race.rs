//! Real threads that compete for one backend's locks through the public functions.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use baton_core::{Kind, Limits, Lock, Settings, Thread, acquire, configure};

const THREADS: u64 = 8;
const PERMITS: u32 = 3;

/// Each thread takes `turns` locks from `make`, some of them together with `other`.
pub fn race(
    settings: &Settings,
    turns: u64,
    make: impl Fn(&str, Limits) -> Lock + Sync,
    other: impl Fn() -> Option<Lock> + Sync,
) {
    let [readers, writers, drawers] = [(); 3].map(|()| AtomicU32::new(0));
    let [last_fence, entries] = [(); 2].map(|()| AtomicU64::new(0));
    let work = |number: u64| {
        configure(settings.clone());
        let narrow = make("a:1", Limits::default());
        let with_other = other().map_or(narrow.clone(), |other| Lock::all(&[&other, &narrow]));
        let locks = [
            (narrow.shared().unwrap(), &readers),
            (make("a:1", Limits { permits: PERMITS, ..Limits::default() }), &drawers),
            (make("a", Limits::default()).wide().unwrap(), &writers),
            (with_other, &writers),
            (narrow, &writers),
        ];
        let mut rng = fastrand::Rng::with_seed(number);
        for _ in 0..turns {
            let choice = rng.usize(..9).min(4);
            let (lock, own) = &locks[choice];
            let timeout = (rng.u8(..4) == 0).then(|| Duration::from_micros(rng.u64(..200)));
            let guard = match acquire(lock, timeout, &Thread) {
                Err(error) if timeout.is_some() && error.kind() == Kind::Timeout => continue,
                other => other.unwrap(),
            };
            own.fetch_add(1, SeqCst);
            let inside = [&readers, &drawers, &writers].map(|count| count.load(SeqCst));
            assert!(matches!(inside, [_, 0, 0] | [0, 1..=PERMITS, 0] | [0, 0, 1]), "{inside:?}");
            if choice == 4 {
                let fence = guard.fence(lock).unwrap();
                assert!(last_fence.swap(fence, SeqCst) < fence);
            }
            entries.fetch_add(1, SeqCst);
            own.fetch_sub(1, SeqCst);
            guard.release().unwrap();
        }
    };
    std::thread::scope(|scope| {
        (0..THREADS).for_each(|number| drop(scope.spawn(move || work(number))));
    });
    assert!(entries.into_inner() > THREADS * turns / 2);
}
