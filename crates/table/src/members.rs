//! Who uses the table, and whether they are alive.
//!
//! A member is alive while its slot carries its id and the kernel has a lock on the slot's byte.
//! Neither depends on a process id, so containers can share a table. Death is final.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use os::range_lock::{self, Set};
use os::{PrivateFd, machine};

use super::Table;
use super::layout::MEMBERS;
use super::mapping::Mapping;

/// An id that is always dead, since generations start at 1.
pub const NOBODY: u32 = 1;
const GENERATIONS: u32 = (1 << 31) / MEMBERS as u32;
/// For this many nanoseconds, one member's finding that another is alive serves all.
const STILL_ALIVE: u64 = 4_000_000;

/// Takes a free slot. Returns the new id, and the id of the slot's last member.
pub fn join(mapping: &Mapping, locks: &PrivateFd) -> io::Result<(u32, u32)> {
    let slots = MEMBERS as u32;
    let first = mapping.header().next_slot.load(Relaxed) as u32 % slots;
    for slot in (first..slots).chain(0..first) {
        if range_lock::set(locks, Set::Write, slot.into())? {
            // Whoever would set the table up anew sees this lock, or this sees its cause.
            if !mapping.is_ready() {
                return Err(io::Error::other(os::DAMAGED));
            }
            let member = mapping.member(slot);
            let previous = mapping.read_with(&member.id, SeqCst);
            let id = (previous / slots % (GENERATIONS - 1) + 1) * slots + slot;
            member.newest_pid.store(std::process::id().into(), Relaxed);
            mapping.write_with(&member.id, id, SeqCst);
            mapping.header().next_slot.store((slot + 1).into(), Relaxed);
            return Ok((id, previous));
        }
    }
    Err(io::Error::other(format!("{MEMBERS} processes and threads use it already")))
}

/// Asks the kernel, through an open file that is not the member's. When in doubt, it is alive.
pub fn is_alive(mapping: &Mapping, locks: &PrivateFd, id: u32) -> bool {
    let byte = u64::from(id) % MEMBERS as u64;
    mapping.read_with(&mapping.member(id).id, SeqCst) == id
        && range_lock::is_locked(locks, byte..byte + 1).unwrap_or(true)
}

impl Table {
    /// Reaps the slot's last member, while the slot still tells who that was, and then writes
    /// this process's pid and host there.
    pub(super) fn take_over_slot(&self, predecessor: u32) -> crate::Result<()> {
        self.latch(super::LATCH_TIMEOUT)?.reap(|member| member == predecessor);
        self.map.member(self.me).pid.store(std::process::id().into(), Relaxed);
        self.map.member(self.me).host.store(&os::host_name());
        Ok(())
    }

    pub(super) fn is_alive(&self, id: u32) -> bool {
        id == self.me || is_alive(&self.map, &self.locks, id)
    }

    /// As `is_alive`, but may be a few milliseconds late to notice a death.
    pub(super) fn seems_alive(&self, id: u32) -> bool {
        let (member, now) = (self.map.member(id), machine::now());
        if self.map.is(&member.id, id, Relaxed)
            && now.wrapping_sub(member.seen.load(Relaxed)) < STILL_ALIVE
        {
            return true;
        }
        let alive = self.is_alive(id);
        if alive {
            member.seen.store(now, Relaxed);
        }
        alive
    }
}
