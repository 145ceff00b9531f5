//! Reading the table from outside: without the latch and without joining, so that looking holds
//! nobody up and works even when a member has stopped with the latch.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use contract::claim::Claim;
use contract::error::Result;
use contract::party::{Party, Process};

use super::layout::{CLOSING, Id, flag, state};
use super::mapping::Mapping;
use super::members;

/// The living claims that overlap `wanted`, or all.
pub fn survey(path: &Path, wanted: Option<&Claim>) -> Result<Vec<Party>> {
    let Some(mapped) = super::file(path).open()? else { return Ok(Vec::new()) };
    let (map, mut verdicts) = (Mapping::new(mapped.memory, mapped.capacity), HashMap::new());
    map.verify(map.wide_claims() < map.capacity());
    let mut is_alive = |member| {
        *verdicts.entry(member).or_insert_with(|| members::is_alive(&map, &mapped.locks, member))
    };
    let parties = map.ids().filter_map(|id| {
        let (leader, is_holder, serial) = map.listed_as(id)?;
        let record = map.record(id);
        let claim = Claim {
            wide: map.has(id, flag::WIDE),
            ..Claim::new(&map.details(id).name.load(), map.mode(id))
        };
        let is_wanted = wanted.is_none_or(|wanted| wanted.overlaps(&claim));
        let process = (is_wanted && is_alive(map.read(&map.record(leader).member)))
            .then(|| map.process(leader))?;
        // The record may have been used for another claim meanwhile.
        let is_whole = claim.hash as u32 == map.read_with(&record.hash, Acquire)
            && map.listed_as(id) == Some((leader, is_holder, serial));
        is_whole.then_some(Party {
            claim,
            is_holder,
            process: Some(process),
            time_left: None,
            serial,
            is_lease: false,
            blocked_by: None,
        })
    });
    let parties = parties.collect();
    if map.is_damaged() { Err(super::file(path).damaged().into()) } else { Ok(parties) }
}

impl Mapping {
    /// For a claim that is held or waiting: its leader, whether it is held, and its serial.
    fn listed_as(&self, id: Id) -> Option<(Id, bool, u64)> {
        let leader = if self.state(id) == state::FOLLOWER { self.leader_of(id) } else { id };
        let request = self.record(leader);
        match self.read_with(&request.state, Acquire) {
            state::WAITING => Some((leader, false, self.arrival(leader))),
            state::SPARE if self.read_with(&self.gate_of(id).word, Acquire) & !CLOSING != id => {
                None
            }
            state::SPARE | state::HELD => Some((leader, true, request.since.load(Relaxed))),
            _ => None,
        }
    }

    pub(super) fn process(&self, request: Id) -> Process {
        let (record, details) = (self.record(request), self.details(request));
        let member = self.member(self.read(&record.member));
        let file = details.file.load();
        Process {
            pid: member.pid.load(Relaxed) as u32,
            host: member.host.load().to_vec(),
            site: (!file.is_empty()).then(|| (file.to_vec(), details.line.load(Relaxed) as u32)),
            time: Some(Duration::from_nanos(
                os::coarse_now().saturating_sub(record.since.load(Relaxed)),
            )),
        }
    }
}
