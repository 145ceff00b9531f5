//! The table's format. Any change to these types or numbers needs a new version.
//!
//! The file is a [`Header`], [`MEMBERS`] [`Member`]s, [`GATES`] [`Gate`]s, and then `capacity`
//! [`Record`]s and as many [`Details`]. Other processes write all of it at any time, so every
//! field is atomic and every bit pattern is valid. `docs/table.md` gives the invariants.

use std::sync::atomic::Ordering::Relaxed;

use crate::MAX_NAME;
use crate::claim::Mode;
use crate::os::machine::{AtomicU32, AtomicU64};
use crate::os::{Format, Text};

pub const FORMAT: Format = Format {
    title: "lock table",
    magic: *b"BATONTBL",
    version: 1,
    fixed_size: FIXED_SIZE as u64,
    entry_size: (size_of::<Record>() + size_of::<Details>()) as u64,
};
pub const MEMBERS: usize = 1 << 12;
pub const GATES: usize = 1 << 17;
pub const HEADER_SIZE: usize = 4096;
pub const FIXED_SIZE: usize =
    HEADER_SIZE + MEMBERS * size_of::<Member>() + GATES * size_of::<Gate>();

const _: () = {
    assert!(size_of::<Header>() == 256 && size_of::<Member>() == 128 && size_of::<Gate>() == 16);
    assert!(size_of::<Record>() == 128 && size_of::<Details>() == 1280);
};

/// The index of a record. Record 0 is never used, and 0 means "none".
pub type Id = u32;

/// A member, and one of its owners or all of them.
pub type Scope = (u32, Option<u64>);

#[repr(C, align(64))]
pub struct Line<T>(pub T);

#[repr(C)]
pub struct Header {
    /// Magic, version, capacity and a ready flag, which `SharedFile` reads and writes.
    _fingerprint: Line<[AtomicU32; 5]>,
    /// How many wide claims are held or waiting. While there are any, nobody uses the fast path.
    /// [`CONDEMNED`] once a member has found damage.
    pub wide_claims: Line<AtomicU32>,
    pub latched: Line<LatchedFields>,
    pub last_fence: AtomicU64,
    /// Where the search for a free member slot starts.
    pub next_slot: AtomicU32,
}

#[repr(C)]
pub struct LatchedFields {
    /// 0, or the member that may change the table, with the top bit set if others sleep on it.
    pub latch: AtomicU32,
    /// Set, without the latch, by a member that left a record to `NOBODY`.
    pub litter: AtomicU32,
    /// The first free record; the others follow through `next`.
    pub free: AtomicU32,
    /// The highest record that was ever handed out.
    pub used: AtomicU32,
    pub last_arrival: AtomicU64,
}

/// A thread that has the table attached. It holds the kernel's lock on byte `slot` of the file.
#[repr(C, align(128))]
pub struct Member {
    /// The slot in the low 12 bits, and a generation above them.
    pub id: AtomicU32,
    pub pid: AtomicU32,
    /// When another member last found it alive, in nanoseconds.
    pub seen: AtomicU64,
    pub host: Text<8>,
    /// Set on joining, while `pid` still names the predecessor that is yet to be reaped.
    pub newest_pid: AtomicU32,
}

/// The entrance for all names whose hash leads here.
#[repr(C, align(16))]
pub struct Gate {
    /// | Value | Meaning |
    /// |---|---|
    /// | 0 | Open: no claim is here |
    /// | a record | That `SPARE` record holds its claim, taken by the fast path |
    /// | `CLOSED` | The claims are in the lists, under the latch |
    /// | `CLOSED` and a record | That holder is being moved to the lists |
    pub word: AtomicU32,
    pub holders: AtomicU32,
    /// In order of arrival.
    pub waiters: AtomicU32,
}

pub const CLOSED: u32 = 1 << 31;
pub const CONDEMNED: u32 = u32::MAX;

/// The values of [`Record::state`].
pub mod state {
    pub const FREE: u32 = 0;
    /// Belongs to a member, and is in no list.
    pub const SPARE: u32 = 1;
    pub const WAITING: u32 = 2;
    pub const HELD: u32 = 3;
    /// A further claim of a request. Its leader's state counts.
    pub const FOLLOWER: u32 = 4;
}

/// The bits of [`Record::flags`].
pub mod flag {
    pub const WIDE: u32 = 1;
    /// The owner may hold other locks.
    pub const NESTED: u32 = 2;
    /// Nobody may overtake this waiter.
    pub const INSISTS: u32 = 4;
    /// This waiter is far back and rarely looks; it must be told when it nears the front.
    pub const DOZES: u32 = 8;
    /// With `NESTED`: the wait blocks every owner of the member.
    pub const BLOCKS: u32 = 16;
}

/// The values of [`Record::bell`].
pub mod bell {
    pub const AWAKE: u32 = 0;
    pub const ASLEEP: u32 = 1;
    pub const RUNG: u32 = 2;
}

/// One claim. The first of a request is its *leader*, and stands for the request.
#[repr(C, align(128))]
pub struct Record {
    pub state: AtomicU32,
    pub member: AtomicU32,
    pub leader: AtomicU32,
    /// The request's next claim.
    pub sibling: AtomicU32,
    /// The neighbours in a gate's circular list.
    pub previous: AtomicU32,
    pub next: AtomicU32,
    pub mode: AtomicU32,
    pub flags: AtomicU32,
    pub hash: AtomicU64,
    /// Unique within the member.
    pub owner: AtomicU64,
    /// The request's place in the order of arrival.
    pub arrival: AtomicU64,
    /// When the wait, and then the hold, began, in nanoseconds.
    pub since: AtomicU64,
    /// When the waiter was woken to take a free lock, or 0.
    pub woken: AtomicU64,
    /// The futex that the waiter sleeps on.
    pub bell: AtomicU32,
}

impl Record {
    pub fn state(&self) -> u32 {
        self.state.load(Relaxed)
    }

    pub fn mode(&self) -> Mode {
        Mode(self.mode.load(Relaxed))
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }

    /// Only the latch's holder changes the flags of a listed record.
    pub fn set(&self, flag: u32, on: bool) {
        let others = self.flags.load(Relaxed) & !flag;
        self.flags.store(if on { others | flag } else { others }, Relaxed);
    }

    /// The scopes that this holder is in: its owner's, and its member's.
    pub fn scopes(&self) -> [Scope; 2] {
        let member = self.member.load(Relaxed);
        [(member, Some(self.owner.load(Relaxed))), (member, None)]
    }

    /// The holds that cannot end while this `NESTED` request waits.
    pub fn frozen(&self) -> Scope {
        self.scopes()[usize::from(self.has(flag::BLOCKS))]
    }
}

/// The parts of a record that searches need not read.
#[repr(C, align(64))]
pub struct Details {
    pub line: AtomicU32,
    pub file: Text<29>,
    pub name: Text<{ MAX_NAME / 8 }>,
}
