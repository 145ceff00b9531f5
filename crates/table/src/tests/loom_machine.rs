//! Runs the table's code under loom: each word of the file stands for one of loom's atomics.
//!
//! An atomic holds how its word differs from the file, so that all start as 0.
//! Sleeps have no timeout and the clock stands still, so a lost wake-up is a deadlock.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::Duration;

use loom::sync::atomic::AtomicU64;
use os::machine::{Change, Machine, Word};

/// How many words an execution may touch that were not used before it began.
const BLANKS: usize = 64;
pub const SCAN: &str = "too many words are read, as in a repair";

/// A defect put in on purpose.
#[derive(Debug, Clone, Default)]
pub enum Flaw {
    #[default]
    None,
    /// Every access to these bytes of the file is `Relaxed`.
    Relax(Range<usize>),
    /// Fences of this kind are left out.
    NoFence(Ordering),
    /// Nobody who sleeps on these bytes is woken.
    NoWake(Range<usize>),
}

#[derive(Default)]
pub struct LoomMachine {
    pub flaw: Flaw,
    /// Where the members have the file mapped.
    pub mappings: Vec<Range<usize>>,
    pub clock: Cell<u64>,
    /// The differences of the words that were used before `begin`, by offset. The file itself is never written.
    prepared: RefCell<HashMap<usize, u64>>,
    has_begun: Cell<bool>,
    words: RefCell<HashMap<usize, std::rc::Rc<AtomicU64>>>,
    /// Made before the threads, as loom counts the making of an atomic as an access.
    blanks: RefCell<Vec<AtomicU64>>,
    sleepers: RefCell<Vec<(usize, loom::thread::Thread)>>,
}

impl LoomMachine {
    pub fn new(flaw: Flaw, mappings: Vec<Range<usize>>) -> Self {
        Self { flaw, mappings, ..Self::default() }
    }

    /// Goes back to the file's content. Until `begin`, loom sees nothing.
    pub fn reset(&self) {
        self.has_begun.set(false);
        self.clock.set(1 << 40);
        self.prepared.borrow_mut().clear();
        self.words.borrow_mut().clear();
    }

    pub fn begin(&self) {
        // In the same order in every execution.
        let mut prepared = Vec::from_iter(self.prepared.borrow_mut().drain());
        prepared.sort();
        let words = prepared.into_iter().map(|(at, value)| (at, AtomicU64::new(value).into()));
        self.words.borrow_mut().extend(words);
        self.blanks.replace((0..BLANKS).map(|_| AtomicU64::new(0)).collect());
        self.has_begun.set(true);
    }

    fn offset(&self, word: Word) -> usize {
        let mapping = self.mappings.iter().find(|it| it.contains(&word.as_ptr().addr()));
        word.as_ptr().addr() - mapping.expect("the word is in the table").start
    }

    fn prepare<T>(&self, word: Word, work: impl FnOnce(&mut u64) -> T) -> T {
        work(self.prepared.borrow_mut().entry(self.offset(word)).or_default())
    }

    fn atomic(&self, word: Word) -> std::rc::Rc<AtomicU64> {
        let blank = || self.blanks.borrow_mut().pop().expect(SCAN).into();
        self.words.borrow_mut().entry(self.offset(word)).or_insert_with(blank).clone()
    }

    fn order(&self, word: Word, order: Ordering) -> Ordering {
        match &self.flaw {
            Flaw::Relax(bytes) if bytes.contains(&self.offset(word)) => Relaxed,
            _ => order,
        }
    }
}

/// Turns a value into its difference from the file, and back.
fn differ(word: Word, value: u64) -> u64 {
    word.load(Relaxed) ^ value
}

impl Machine for LoomMachine {
    fn load(&self, word: Word, order: Ordering) -> u64 {
        if !self.has_begun.get() {
            return differ(word, self.prepare(word, |value| *value));
        }
        differ(word, self.atomic(word).load(self.order(word, order)))
    }

    fn store(&self, word: Word, value: u64, order: Ordering) {
        if !self.has_begun.get() {
            return self.prepare(word, |old| *old = differ(word, value));
        }
        self.atomic(word).store(differ(word, value), self.order(word, order));
    }

    fn update(&self, word: Word, orders: [Ordering; 2], change: Change) -> Result<u64, u64> {
        if !self.has_begun.get() {
            let old = self.load(word, Relaxed);
            return change
                .of(old)
                .map(|new| self.store(word, new, Relaxed))
                .map(|()| old)
                .ok_or(old);
        }
        let (atomic, [set, fetch]) = (self.atomic(word), orders.map(|it| self.order(word, it)));
        let differ = |value| differ(word, value);
        let outcome = match change {
            Change::Exchange { from, to } => {
                atomic.compare_exchange(differ(from), differ(to), set, fetch)
            }
            Change::Swap(value) => Ok(atomic.swap(differ(value), set)),
        };
        outcome.map(differ).map_err(differ)
    }

    fn fence(&self, order: Ordering) {
        if self.has_begun.get() && !matches!(self.flaw, Flaw::NoFence(kind) if kind == order) {
            loom::sync::atomic::fence(order);
        }
    }

    /// The kernel reads the latest value, as only a read-modify-write does here.
    fn wait(&self, word: Word, expected: u32, _: Duration) {
        if differ(word, self.atomic(word).fetch_add(0, Relaxed)) as u32 == expected {
            self.sleepers.borrow_mut().push((self.offset(word), loom::thread::current()));
            loom::thread::park();
        }
    }

    fn wake_one(&self, word: Word) {
        let offset = self.offset(word);
        if matches!(&self.flaw, Flaw::NoWake(bytes) if bytes.contains(&offset)) {
            return;
        }
        // Tells loom that the order of this and a `wait` matters.
        self.atomic(word).fetch_add(0, Relaxed);
        let sleeper = self.sleepers.borrow_mut().extract_if(.., |it| it.0 == offset).next();
        sleeper.inspect(|(_, thread)| thread.unpark());
    }

    fn now(&self) -> u64 {
        self.clock.get()
    }
}
