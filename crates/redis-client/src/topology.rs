//! Finding the primaries: one server, the one that Sentinels name, or those of a Cluster.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use contract::error::quote;
use contract::time::Deadline;
use redis::{Value, cmd};

use super::connection::{Connection, Name, Timeouts};
use super::failure::{Cause, Outcome, error_in, read};
use super::node::Node;
use super::url::{Address, Endpoint};

/// A Sentinel pings each second, and reconnects within another.
pub const RECONNECTION: Duration = Duration::from_secs(3);

pub struct Topology {
    /// The same in every process, however it spells the URL.
    pub identity: String,
    pub is_cluster: bool,
    /// When it must be asked for again, even if nothing fails.
    pub expires: Deadline,
    /// The URL's name for the Sentinel or the Cluster that told it.
    pub source: Option<Arc<Name>>,
    primaries: Vec<(RangeInclusive<u16>, Address)>,
}

impl Topology {
    pub fn single(node: &Node) -> Self {
        Self {
            identity: node.identity.to_string(),
            is_cluster: false,
            expires: Deadline::NEVER,
            source: None,
            primaries: vec![(0..=u16::MAX, node.address.clone())],
        }
    }

    /// Asks `node`, a member of a Cluster, which primary has which slots.
    pub fn of_cluster(node: &Node, timeouts: Timeouts) -> Outcome<Self> {
        let (mut primaries, mut ids) = (Vec::new(), Vec::new());
        let (asked, reply) =
            (&node.address, node.connection.ask(cmd("CLUSTER").arg("SLOTS").take(), timeouts)?);
        for range in read::<Vec<Vec<Value>>>(reply)? {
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
        if primaries.is_empty() {
            return Err(Cause::Busy.because("it knows of no slots, as a node outside its Cluster"));
        }
        Ok(Self {
            identity: ids.into_iter().min().unwrap_or_default(),
            is_cluster: true,
            expires: Deadline::NEVER,
            source: node.connection.name.clone(),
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
pub fn redirection(details: &str, asked: &Address) -> Option<Address> {
    let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
    Some(beside(asked, host, port.parse().ok()?))
}

pub struct Report {
    pub primary: Address,
    /// Whether a replica is thought to follow it.
    pub has_replica: bool,
    /// The Sentinel's host name.
    pub name: Option<Arc<Name>>,
}

/// During a failover the old primary still takes writes, which will be lost, so there is none.
pub fn ask_sentinel(
    sentinel: &Address,
    service: &str,
    endpoint: &Endpoint,
    deadline: Deadline,
) -> Outcome<Report> {
    let connection = Connection::open(
        sentinel,
        endpoint.tls.as_ref(),
        &endpoint.sentinel_credentials,
        deadline,
    )?;
    let ask = |what| {
        connection.ask(cmd("SENTINEL").arg((what, service)).take(), Timeouts::until(deadline))
    };
    let reply = ask("MASTER")?;
    match error_in(&reply) {
        Some(("NOAUTH", _)) => {
            return Err(Cause::Refused.because("it needs the option sentinel_password"));
        }
        Some(("ERR", details)) if details.starts_with("No such master") => {
            return Err(
                Cause::Refused.because(format!("it knows no primary named {}", quote(service)))
            );
        }
        _ => {}
    }
    let mut state: HashMap<String, String> = read(reply)?;
    let mut field = |name| state.remove(name).unwrap_or_default();
    if field("flags").contains("failover_in_progress") {
        return Err(Cause::Busy.because("a failover is in progress"));
    }
    let replicas = ask("REPLICAS")?;
    let has_replica = read::<Vec<HashMap<String, String>>>(replicas)?.iter().any(|replica| {
        let field = |name| replica.get(name).map(String::as_str);
        // A promotion closes the Sentinels' connections to the replica, so it is not dead yet if
        // it has only just been disconnected.
        let silence = field("last-ok-ping-reply").and_then(|it| it.parse().ok());
        let has_just_answered = silence.is_some_and(|it| Duration::from_millis(it) < RECONNECTION);
        (field("flags") == Some("slave") || has_just_answered)
            && field("master-link-status") == Some("ok")
    });
    let primary = Address::Tcp(field("ip"), field("port").parse().unwrap_or(0));
    Ok(Report { primary, has_replica, name: connection.name.clone() })
}
