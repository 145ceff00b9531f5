//! A machine with real memory, whose clock moves only when somebody sleeps, and which can kill
//! its process after a given number of changes to that memory, or interrupt it at an access.

use std::cell::Cell;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::Duration;

use os::machine::{self, Change, Machine, Word};

pub struct Bench {
    pub clock: Cell<u64>,
    /// The process dies with the change that brings this to 0.
    pub fuse: Cell<u64>,
    accesses: Cell<u64>,
    interruption: Cell<Option<Box<dyn FnOnce()>>>,
}

impl Bench {
    pub fn install() -> &'static Self {
        let (accesses, interruption) = Default::default();
        machine::install(Self {
            clock: (1 << 40).into(),
            fuse: u64::MAX.into(),
            accesses,
            interruption,
        })
    }

    /// Runs `work` once, when `accesses` more have been made.
    pub fn interrupt(&self, accesses: u64, work: impl FnOnce() + 'static) {
        self.accesses.set(accesses);
        self.interruption.set(Some(Box::new(work)));
    }

    fn access(&self) {
        match self.accesses.get() {
            0 => self.interruption.take().map_or((), |work| work()),
            left => self.accesses.set(left - 1),
        }
    }

    pub fn pass(&self, time: Duration) {
        self.clock.set(self.clock.get() + time.as_nanos() as u64);
    }

    fn note(&self, old: u64, new: u64) {
        self.fuse.set(self.fuse.get() - u64::from(old != new));
        if self.fuse.get() == 0 {
            nix::sys::signal::raise(nix::sys::signal::SIGKILL).unwrap();
        }
    }
}

impl Machine for Bench {
    fn load(&self, word: Word, order: Ordering) -> u64 {
        self.access();
        word.load(order)
    }

    fn store(&self, word: Word, value: u64, order: Ordering) {
        self.access();
        let old = word.load(Relaxed);
        word.store(value, order);
        self.note(old, value);
    }

    fn update(&self, word: Word, orders: [Ordering; 2], change: Change) -> Result<u64, u64> {
        self.access();
        change.apply(word, orders).inspect(|&old| self.note(old, word.load(Relaxed)))
    }

    fn fence(&self, _: Ordering) {}

    fn wait(&self, word: Word, expected: u32, limit: Duration) {
        if word.load(Relaxed) as u32 == expected {
            self.pass(limit);
        }
    }

    fn wake_one(&self, _: Word) {}

    fn now(&self) -> u64 {
        self.clock.get()
    }
}
