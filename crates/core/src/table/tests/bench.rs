//! A machine with real memory, whose clock moves only when somebody sleeps, and which can kill
//! its process after a given number of changes to that memory.

use std::cell::Cell;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::Duration;

use crate::os::machine::{self, Change, Machine, Word};

pub struct Bench {
    pub clock: Cell<u64>,
    /// The process dies with the change that brings this to 0.
    pub fuse: Cell<u64>,
}

impl Bench {
    pub fn install() -> &'static Self {
        machine::install(Self { clock: (1 << 40).into(), fuse: u64::MAX.into() })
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
        word.load(order)
    }

    fn store(&self, word: Word, value: u64, order: Ordering) {
        let old = word.load(Relaxed);
        word.store(value, order);
        self.note(old, value);
    }

    fn update(&self, word: Word, orders: [Ordering; 2], change: Change) -> Result<u64, u64> {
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
