//! Finding the primaries: one server, the one that Sentinels name, or those of a Cluster.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use redis::{Value, cmd};

use super::connection::{Connection, Failure, Outcome, error_in, read};
use super::url::{Address, Endpoint};
use crate::error::quote;
use crate::time::Deadline;

pub(super) struct Topology {
    /// The same in every process, however it spells the URL.
    pub identity: String,
    pub is_cluster: bool,
    /// When it must be asked for again, even if nothing fails.
    pub expires: Deadline,
    primaries: Vec<(RangeInclusive<u16>, Address)>,
}

impl Topology {
    pub fn single(address: Address, identity: String, expires: Deadline) -> Self {
        Self { identity, is_cluster: false, expires, primaries: vec![(0..=u16::MAX, address)] }
    }

    /// Asks `node`, a member of a Cluster, which primary has which slots.
    pub fn of_cluster(node: &mut Connection, asked: &Address, deadline: Deadline) -> Outcome<Self> {
        let (mut primaries, mut ids) = (Vec::new(), Vec::new());
        for range in read::<Vec<Vec<Value>>>(node.ask(cmd("CLUSTER").arg("SLOTS"), deadline)?)? {
            let mut fields = range.into_iter();
            let mut field = || fields.next().unwrap_or(Value::Nil);
            let slots = read(field())?..=read(field())?;
            for (rank, server) in fields.enumerate() {
                let mut details: Vec<Value> = read(server)?;
                details.truncate(3);
                let (host, port, id): (Option<String>, u16, String) = read(Value::Array(details))?;
                ids.push(id);
                if rank == 0 {
                    primaries.push((slots.clone(), beside(asked, &host.unwrap_or_default(), port)));
                }
            }
        }
        Ok(Self {
            identity: ids.into_iter().min().unwrap_or_default(),
            is_cluster: true,
            expires: Deadline::NEVER,
            primaries,
        })
    }

    pub fn primary(&self, slot: u16) -> Option<&Address> {
        self.primaries.iter().find(|(slots, _)| slots.contains(&slot)).map(|(_, address)| address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.primaries.iter().map(|(_, address)| address)
    }
}

/// A node that does not know its own host leaves it out, and means the one that was asked.
fn beside(asked: &Address, host: &str, port: u16) -> Address {
    match (host, asked) {
        ("" | "?", Address::Tcp(host, _)) => Address::Tcp(host.clone(), port),
        _ => Address::Tcp(host.into(), port),
    }
}

/// Where an `ASK 3999 host:port` reply points.
pub(super) fn redirection(details: &str, asked: &Address) -> Option<Address> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some(beside(asked, host, port.parse().ok()?))
}

/// The primary, and whether a replica is thought to follow it. During a failover the old primary
/// still takes writes, which will be lost, so there is none.
pub(super) fn ask_sentinel(
    sentinel: &Address,
    service: &str,
    endpoint: &Endpoint,
    deadline: Deadline,
) -> Outcome<(Address, bool)> {
    let mut connection = Connection::open(
        sentinel,
        endpoint.tls.as_ref(),
        &endpoint.sentinel_credentials,
        deadline,
    )?;
    let reply = connection.ask(cmd("SENTINEL").arg("MASTER").arg(service), deadline)?;
    match error_in(&reply) {
        Some(("NOAUTH", _)) => {
            return Err(Failure::Refused("it needs the option sentinel_password".into()));
        }
        Some(("ERR", details)) if details.starts_with("No such master") => {
            return Err(Failure::Refused(format!("it knows no primary named {}", quote(service))));
        }
        _ => {}
    }
    let mut state: HashMap<String, String> = read(reply)?;
    let mut field = |name| state.remove(name).unwrap_or_default();
    if field("flags").contains("failover_in_progress") {
        return Err(Failure::Unsettled("a failover is in progress".into()));
    }
    let replicas = connection.ask(cmd("SENTINEL").arg("REPLICAS").arg(service), deadline)?;
    let has_replica = read::<Vec<HashMap<String, String>>>(replicas)?.iter().any(|replica| {
        let is = |name, value| replica.get(name).is_some_and(|found| found == value);
        is("flags", "slave") && is("master-link-status", "ok")
    });
    Ok((Address::Tcp(field("ip"), field("port").parse().unwrap_or(0)), has_replica))
}
