//! The table's format. Any change to these types or numbers needs a new version.
//!
//! The file is a [`Header`], [`MEMBERS`] [`Member`]s, [`GATES`] [`Gate`]s, and then `capacity`
//! [`Record`]s and as many [`Details`]. Other processes write all of it at any time, so every
//! field is atomic and every bit pattern is valid. Those that a grant rests on are [`Sealed`].
//! `docs/table.md` gives the invariants.

use contract::claim::MAX_NAME;
use os::machine::AtomicU64;
use os::{ALARM, Format, Text};

use super::mapping::Mapping;
use super::seal::{Long, Sealed};

pub const FORMAT: Format = Format {
    title: "lock table",
    magic: *b"BATONTBL",
    version: 2,
    fixed_size: FIXED_SIZE as u64,
    entry_size: (size_of::<Record>() + size_of::<Details>()) as u64,
    prepare: |memory, capacity| Mapping::new(memory, capacity).prepare(),
};
pub const MEMBERS: usize = 1 << 12;
pub const GATES: usize = 1 << 17;
pub const HEADER_SIZE: usize = 4096;
pub const FIXED_SIZE: usize =
    HEADER_SIZE + MEMBERS * size_of::<Member>() + GATES * size_of::<Gate>();

const _: () = {
    assert!(size_of::<Header>() == 256 && size_of::<Member>() == 128 && size_of::<Gate>() == 16);
    assert!(size_of::<Record>() == 128 && size_of::<Details>() == 1280);
    assert!(std::mem::offset_of!(Header, wide_claims) == ALARM);
};

/// The index of a record. Record 0 is never used, and 0 means "none".
pub type Id = u32;

/// A member, and one of its owners or all of them.
pub type Scope = (u32, Option<u64>);

#[repr(C, align(64))]
pub struct Line<T>(pub T);

#[repr(C)]
pub struct Header {
    /// This and the next two are `SharedFile`'s.
    _magic: AtomicU64,
    /// The version in the low half, and the capacity in the high.
    pub shape: AtomicU64,
    /// In the low half.
    pub ready: AtomicU64,
    /// How many wide claims are held or waiting. While there are any, nobody uses the fast path.
    /// A member that finds damage *condemns* the table by breaking this seal.
    pub wide_claims: Line<Sealed>,
    pub latched: Line<LatchedFields>,
    pub last_fence: AtomicU64,
    /// Bounds `last_fence`.
    pub fence_epoch: Sealed,
    /// Where the search for a free member slot starts.
    pub next_slot: AtomicU64,
}

#[repr(C)]
pub struct LatchedFields {
    /// 0, or the member that may change the table, with the top bit set if others sleep on it.
    pub latch: Sealed,
    /// Set, without the latch, by a member that abandoned a record to `NOBODY`.
    pub has_abandoned: AtomicU64,
    /// The first free record; the others follow through `next`.
    pub free: Sealed,
    /// The highest record that was ever handed out.
    pub used: Sealed,
    pub last_arrival: Long,
}

/// A thread that has the table attached. It holds the kernel's lock on byte `slot` of the file.
#[repr(C, align(128))]
pub struct Member {
    /// The slot in the low 12 bits, and a generation above them.
    pub id: Sealed,
    /// When another member last found it alive, in nanoseconds.
    pub seen: AtomicU64,
    /// Set on joining, while `pid` still names the predecessor that is yet to be reaped.
    pub newest_pid: AtomicU64,
    pub pid: AtomicU64,
    pub host: Text<8>,
}

/// The entrance for all names whose hash leads here.
#[repr(C, align(16))]
pub struct Gate {
    /// | Value | Meaning |
    /// |---|---|
    /// | 0 | Open: no claim is here |
    /// | a record | That `SPARE` record holds its claim, taken by the fast path |
    /// | `CLOSING` and a record | That holder is being moved to the lists |
    /// | `CLOSED` and a record or 0 | The claims are in the lists, and that is the first holder |
    pub word: Sealed,
    /// `CLOSED` and the first waiter to arrive. Without a waiter, `CLOSED` or 0.
    pub waiters: Sealed,
}

pub const CLOSED: u32 = 1 << 31;
pub const CLOSING: u32 = 1 << 30;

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
    pub const FAIR: u32 = 4;
    /// This waiter is far back and rarely looks; it must be told when it nears the front.
    pub const FAR_BACK: u32 = 8;
    /// With `NESTED`: the wait blocks every owner of the member.
    pub const BLOCKS: u32 = 16;
}

/// The values of [`Record::wake_state`].
pub mod wake_state {
    pub const AWAKE: u64 = 0;
    pub const ASLEEP: u64 = 1;
    pub const NOTIFIED: u64 = 2;
}

/// One claim. The first of a request is its *leader*, and stands for the request.
#[repr(C, align(128))]
pub struct Record {
    pub state: Sealed,
    pub leader: Sealed,
    /// The request's next claim.
    pub sibling: Sealed,
    pub mode: Sealed,
    pub flags: Sealed,
    /// The low half of the name's hash, which thus seals the name too.
    pub hash: Sealed,
    /// Unique within the member.
    pub owner: Long,
    /// When the wait, and then the hold, began, in nanoseconds.
    pub since: AtomicU64,
    pub member: Sealed,
    /// The neighbours in a gate's circular list.
    pub previous: Sealed,
    pub next: Sealed,
    /// The request's place in the order of arrival.
    pub arrival: Long,
    /// When the waiter was woken to take a free lock, or 0.
    pub woken: AtomicU64,
    /// The futex that the waiter sleeps on.
    pub wake_state: AtomicU64,
}

/// The parts of a record that searches need not read.
#[repr(C, align(64))]
pub struct Details {
    pub line: AtomicU64,
    pub file: Text<29>,
    pub name: Text<{ MAX_NAME / 8 }>,
}
