//! Reading the table from outside: without the latch and without joining, so that looking holds
//! nobody up and works even when a member has stopped with the latch.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::layout::{CLOSED, Id, flag, state};
use super::mapping::Mapping;
use super::members;
use crate::claim::Claim;
use crate::error::Result;
use crate::monitor::{Party, Process};
use crate::os;

/// The living claims that overlap `wanted`, or all.
pub(crate) fn survey(path: &Path, wanted: Option<&Claim>) -> Result<Vec<Party>> {
    let Some(mapped) = super::file(path).open()? else { return Ok(Vec::new()) };
    let (map, mut verdicts) = (Mapping::new(mapped.memory, mapped.capacity), HashMap::new());
    if map.header().wide_claims.0.load(Relaxed) >= map.capacity() {
        return Err(super::damaged(path));
    }
    let mut is_alive = |member| {
        *verdicts.entry(member).or_insert_with(|| members::is_alive(&map, &mapped.locks, member))
    };
    let parties = map.ids().filter_map(|id| {
        let (leader, is_holder, serial) = map.standing(id)?;
        let record = map.record(id);
        let claim = Claim {
            wide: record.has(flag::WIDE),
            ..Claim::new(&map.details(id).name.load(), record.mode())
        };
        let is_wanted = wanted.is_none_or(|wanted| wanted.overlaps(&claim));
        let process = (is_wanted && is_alive(map.record(leader).member.load(Relaxed)))
            .then(|| map.process(leader))?;
        // The record may have been used for another claim meanwhile.
        let is_whole = claim.hash == record.hash.load(Acquire)
            && map.standing(id) == Some((leader, is_holder, serial));
        is_whole.then_some(Party { claim, is_holder, process: Some(process), lease: None, serial })
    });
    Ok(parties.collect())
}

impl Mapping {
    /// For a claim that is held or waiting: its leader, whether it is held, and its serial.
    fn standing(&self, id: Id) -> Option<(Id, bool, u64)> {
        let record = self.record(id);
        let leader =
            if record.state() == state::FOLLOWER { record.leader.load(Relaxed) } else { id };
        let request = self.record(leader);
        match request.state.load(Acquire) {
            state::WAITING => Some((leader, false, request.arrival.load(Relaxed))),
            state::SPARE if self.gate_of(id).word.load(Acquire) & !CLOSED != id => None,
            state::SPARE | state::HELD => Some((leader, true, request.since.load(Relaxed))),
            _ => None,
        }
    }

    pub(super) fn process(&self, request: Id) -> Process {
        let (record, details) = (self.record(request), self.details(request));
        let member = self.member(record.member.load(Relaxed));
        let file = details.file.load();
        Process {
            pid: member.pid.load(Relaxed),
            host: member.host.load().to_vec(),
            site: (!file.is_empty()).then(|| (file.to_vec(), details.line.load(Relaxed))),
            time: Some(Duration::from_nanos(
                os::coarse_now().saturating_sub(record.since.load(Relaxed)),
            )),
        }
    }
}
