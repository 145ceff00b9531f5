//! The host file: its format, and the entries that a thread owns in it. See `docs/cohorts.md`.
//!
//! It is not the lock table, so that using Redis neither makes that, as the wrong user, nor fills it.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use contract::settings::Settings;
use os::range_lock::{self, Set};
use os::{Format, Mapped, SharedFile, Text};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const ENTRIES: usize = 4096;
pub const PLACE_WORDS: usize = 20;
const BUCKETS: usize = 256;
/// An entry's owner locks the byte of its number, clears the entry, and only then locks this much
/// further on. So what is read of an entry while that byte is locked was written by a living thread.
const ALIVE: u64 = 2 * ENTRIES as u64;
const MOST_PER_THREAD: usize = 256;
const TRIES: usize = 256;

const FORMAT: Format = Format {
    title: "host file",
    magic: *b"BATONHST",
    version: 1,
    fixed_size: std::mem::offset_of!(Layout, entries) as u64,
    entry_size: size_of::<Entry>() as u64,
    prepare: |_, _| (),
};

/// Other processes write all of it at any time.
#[repr(C)]
pub struct Layout {
    _header: [AtomicU64; 511],
    /// Where the search for a free entry starts.
    next_entry: AtomicU64,
    /// For the names whose hash leads there: the entries that have a request for one, in a group.
    pub buckets: [Bitmap; BUCKETS],
    /// The entries whose requests are not known to be granted, and those that are.
    pub waiting: Bitmap,
    pub granted: Bitmap,
    /// For the servers whose hash leads there.
    pub searches: [Searches; 64],
    pub entries: [Entry; ENTRIES],
}

/// What the searches for the dead on one server leave for each other.
#[repr(C)]
pub struct Searches {
    /// When the latest began.
    pub began: AtomicU64,
    /// The entries at which the next goes on, among the granted and among the waiting.
    pub cursors: [AtomicU64; 2],
    /// How many were waiting.
    pub waiters: AtomicU64,
}

#[repr(C)]
pub struct Bitmap([AtomicU64; ENTRIES / 64]);

impl Bitmap {
    pub fn entries(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(at, word)| {
            let rests = std::iter::successors(Some(word.load(SeqCst)), |bits| {
                Some(bits & bits.wrapping_sub(1))
            });
            rests
                .take_while(|&bits| bits != 0)
                .map(move |bits| at * 64 + bits.trailing_zeros() as usize)
        })
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.load(Relaxed).count_ones()).sum()
    }

    pub fn set(&self, at: usize, is_listed: bool) {
        let (word, bit) = (&self.0[at / 64], 1 << (at % 64));
        if (word.load(SeqCst) & bit != 0) != is_listed {
            if is_listed {
                word.fetch_or(bit, SeqCst)
            } else {
                word.fetch_and(!bit, SeqCst)
            };
        }
    }
}

#[repr(C, align(64))]
pub struct Entry {
    /// The low half is a [`State`] and a futex, and the high half its checksum.
    pub state: AtomicU64,
    /// The hash of the name.
    pub subject: AtomicU64,
    pub group: AtomicU64,
    /// Of the two before it.
    pub checksum: AtomicU64,
    /// Grows when anybody tells the request to ask its server again.
    pub interrupts: AtomicU64,
    pub id: AtomicU64,
    /// A checksum of the group, the id, the `place`, and of this very file in this boot.
    pub proof: AtomicU64,
    /// Once its thread is dead: the number of tries to end the request, and when the next is due.
    pub tries: AtomicU64,
    pub next_try: AtomicU64,
    /// Two hashes, either of which names its server.
    pub server: [AtomicU64; 2],
    /// Where on that server the request is.
    pub place: Text<PLACE_WORDS>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Waiting,
    /// Another request has kept it from entering, until it has asked its server again.
    Barred,
    /// Its code runs.
    Inside,
    /// Its code has ended, or will never run.
    Finished,
    /// It has also released, as far as it could.
    Gone,
}

/// The tag tells the requests apart that use one entry in turn. It has 29 bits.
#[derive(Clone, Copy)]
pub struct State {
    pub tag: u32,
    pub phase: Phase,
}

pub fn checksum(value: u64, seed: u64) -> u64 {
    xxh3_64_with_seed(&value.to_le_bytes(), seed)
}

impl State {
    pub fn seal(self, at: usize) -> u64 {
        let value = u64::from(self.tag << 3 | self.phase as u32);
        checksum(value, at as u64) << 32 | value
    }

    /// `None` if the word is damaged, or was never written.
    pub fn unseal(word: u64, at: usize) -> Option<Self> {
        let phases = [Phase::Waiting, Phase::Barred, Phase::Inside, Phase::Finished, Phase::Gone];
        let phase = *phases.get(word as usize % 8)?;
        Some(Self { tag: word as u32 >> 3, phase }).filter(|state| state.seal(at) == word)
    }
}

pub struct HostFile {
    path: PathBuf,
    mapped: Mapped,
    /// Differs in a copy of the file, where no entry has its kernel lock, and so all would seem dead.
    identity: u64,
    /// This thread's entries, each with whether a request has it.
    owned: RefCell<Vec<(usize, bool)>>,
}

/// Without a group to share it through, each user has a file of its own.
pub fn path(settings: &Settings) -> PathBuf {
    let mut path = settings.table.clone().into_os_string();
    path.push(match settings.group {
        Some(_) => ".host".into(),
        None => format!(".host-{}", rustix::process::geteuid().as_raw()),
    });
    path.into()
}

impl HostFile {
    pub fn attach(settings: &Settings) -> Result<Self, os::Failure> {
        let path = path(settings);
        let file = SharedFile { format: &FORMAT, path: &path };
        let mapped = file.open_or_create(size_of::<Layout>() as u64, settings.group.as_deref())?;
        if mapped.capacity as usize != ENTRIES {
            return Err(file.damaged());
        }
        // Without it, no other thread accepts this one's proofs.
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id");
        let seed = checksum(mapped.id.inode, mapped.id.device);
        let identity = boot.map_or_else(|_| os::random(), |boot| xxh3_64_with_seed(&boot, seed));
        Ok(Self { path, mapped, identity, owned: RefCell::default() })
    }

    pub fn proof(&self, group: u64, id: u64, place: &[u8]) -> u64 {
        xxh3_64_with_seed(place, checksum(group, checksum(id, self.identity)))
    }

    pub fn bucket(&self, subject: u64) -> &Bitmap {
        &self.layout().buckets[subject as usize % BUCKETS]
    }

    pub fn layout(&self) -> &Layout {
        // SAFETY: with this capacity the mapping is a whole `Layout`, page-aligned, for as long as
        // `self` lives. That holds only atomics, so any content is valid and others may write it.
        unsafe { &*self.mapped.memory.start().cast() }
    }

    /// Whether an ancestor of this process attached it.
    pub fn is_inherited(&self) -> bool {
        self.mapped.locks.is_inherited()
    }

    pub fn is_current(&self) -> bool {
        !self.mapped.memory.was_cut()
            && rustix::fs::lstat(&self.path).is_ok_and(|stat| self.mapped.id == stat.into())
    }

    /// `None` if the kernel does not say.
    pub fn is_alive(&self, at: usize) -> Option<bool> {
        let byte = ALIVE + at as u64;
        let is_locked = || range_lock::is_locked(&self.mapped.locks, byte..byte + 1).ok();
        if self.owns(at) { Some(true) } else { is_locked() }
    }

    fn owns(&self, at: usize) -> bool {
        self.owned.borrow().iter().any(|&(own, _)| own == at)
    }

    /// An entry for one request, until `give_back`.
    pub fn take(&self) -> Option<usize> {
        if let Some((at, is_taken)) = self.owned.borrow_mut().iter_mut().find(|(_, taken)| !taken) {
            *is_taken = true;
            return Some(*at);
        }
        let (layout, has_room) = (self.layout(), self.owned.borrow().len() < MOST_PER_THREAD);
        let lock = |byte| range_lock::set(&self.mapped.locks, Set::Write, byte).unwrap_or(false);
        let next = || has_room.then(|| layout.next_entry.fetch_add(1, Relaxed) as usize % ENTRIES);
        let at =
            std::iter::from_fn(next).take(TRIES).find(|&at| !self.owns(at) && lock(at as u64))?;
        layout.entries[at].state.store(State { tag: 0, phase: Phase::Gone }.seal(at), SeqCst);
        lock(ALIVE + at as u64).then(|| self.owned.borrow_mut().push((at, true))).map(|()| at)
    }

    pub fn give_back(&self, at: usize) {
        self.owned
            .borrow_mut()
            .iter_mut()
            .filter(|(own, _)| *own == at)
            .for_each(|it| it.1 = false);
    }
}
