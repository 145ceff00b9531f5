//! A connection to one primary: the greeting, the script, and the replicas' acknowledgement.

use std::collections::HashMap;
use std::time::Duration;

use redis::{Cmd, InfoDict, Value, cmd};

use super::connection::{CLOSED, Connection, Failure, Outcome, accepted, error_in, read};
use super::script::{self, Call};
use super::url::{Address, Endpoint};
use crate::os;
use crate::time::Deadline;

const RECOUNT_EVERY: Duration = Duration::from_secs(1);
/// Replicas acknowledge each second. One that is silent for this many is not waited for.
const SILENT_LAG: u64 = 3;

pub(super) struct Node {
    pub connection: Connection,
    /// Where scripts notify this connection's waiters; empty if it could not subscribe.
    pub channel: String,
    pub is_cluster: bool,
    /// The same for every address of the server.
    pub identity: String,
    /// How many replicas must have a grant.
    pub replicas: u32,
    /// A replica has left, perhaps to be promoted. The primary must be found anew.
    pub may_be_deposed: bool,
    /// Whether the user may run `INFO`.
    is_informed: bool,
    recount: Deadline,
}

impl Node {
    pub fn open(
        address: &Address,
        endpoint: &Endpoint,
        listens: bool,
        deadline: Deadline,
    ) -> Outcome<Self> {
        let mut node = Self {
            connection: Connection::open(
                address,
                endpoint.tls.as_ref(),
                &endpoint.credentials,
                deadline,
            )?,
            channel: String::new(),
            is_cluster: false,
            identity: address.to_string(),
            replicas: endpoint.replicas.unwrap_or(0),
            may_be_deposed: false,
            is_informed: false,
            recount: Deadline::NEVER,
        };
        if endpoint.database != 0 {
            accepted(node.connection.ask(cmd("SELECT").arg(endpoint.database), deadline)?)?;
        }
        if !endpoint.is_proxy {
            node.greet(endpoint, listens, deadline)?;
        }
        Ok(node)
    }

    /// A proxy or an ACL may refuse any of these commands; each has a slower substitute.
    fn greet(&mut self, endpoint: &Endpoint, listens: bool, deadline: Deadline) -> Outcome<()> {
        let connection = &mut self.connection;
        connection.send(
            [&*cmd("HELLO").arg(3), &*cmd("INFO").arg("server"), &*cmd("INFO").arg("replication")],
            deadline,
        )?;
        let hello = connection.receive(deadline).map_err(|failure| match failure.cause() {
            CLOSED => Failure::Broken(format!(
                "{CLOSED}. If it is a proxy that knows no HELLO, add ?proxy=1 to the URL"
            )),
            _ => failure,
        })?;
        if let Some(("NOAUTH" | "DENIED", _)) = error_in(&hello) {
            return accepted(hello).map(drop);
        }
        let hello = read::<HashMap<String, Value>>(hello).ok();
        let server = read::<InfoDict>(connection.receive(deadline)?).ok();
        let replication = read::<InfoDict>(connection.receive(deadline)?).ok();

        let said = |field: &str| read::<String>(hello.as_ref()?.get(field)?.clone()).ok();
        if said("mode").as_deref() == Some("sentinel") {
            return Err(Failure::Refused(
                "it is a Sentinel. Use redis+sentinel://host:port/primary-name".into(),
            ));
        }
        self.is_cluster = said("mode").as_deref() == Some("cluster");
        if !self.is_cluster && said("role").as_deref() == Some("replica") {
            return Err(Failure::Unsettled("it is a replica, not the primary".into()));
        }
        if let Some(run_id) = server.and_then(|server| server.get("run_id")) {
            self.identity = run_id;
        }
        if listens && hello.is_some() {
            let channel = format!("baton:wake:{:016x}", os::random());
            if error_in(&connection.ask(cmd("SUBSCRIBE").arg(&channel), deadline)?).is_none() {
                self.channel = channel;
            }
        }
        if endpoint.replicas.is_none() {
            self.is_informed = replication.is_some();
            self.recount = Deadline::after(RECOUNT_EVERY);
            self.replicas = match replication {
                Some(replication) => count_replicas(&replication),
                None => read(connection.ask(cmd("WAIT").arg(1).arg(100), deadline)?).unwrap_or(0),
            };
        }
        Ok(())
    }

    /// Runs `calls` in one round trip, or two if Redis lacks the script.
    pub fn run(&mut self, calls: &[Call], asking: bool, deadline: Deadline) -> Outcome<Vec<Value>> {
        let mut replies = self.exchange(calls, asking, false, deadline)?;
        for (call, reply) in calls.iter().zip(&mut replies) {
            if let Some(("NOSCRIPT", _)) = error_in(reply) {
                *reply =
                    self.exchange(std::slice::from_ref(call), asking, true, deadline)?.remove(0);
            }
        }
        Ok(replies)
    }

    fn exchange(
        &mut self,
        calls: &[Call],
        asking: bool,
        with_source: bool,
        deadline: Deadline,
    ) -> Outcome<Vec<Value>> {
        let mut commands: Vec<Cmd> = Vec::with_capacity(calls.len());
        for call in calls {
            commands.extend(asking.then(|| cmd("ASKING")));
            commands.push(script::command(call, &self.channel, with_source));
        }
        let recounts = self.recount.has_passed();
        if recounts {
            commands.push(if self.is_informed {
                cmd("INFO").arg("replication").take()
            } else {
                cmd("WAIT").arg(0).arg(0).take()
            });
        }
        self.connection.send(&commands, deadline)?;
        let mut replies = Vec::with_capacity(calls.len());
        for _ in calls {
            if asking {
                self.connection.receive(deadline)?;
            }
            replies.push(self.connection.receive(deadline)?);
        }
        if recounts {
            let reply = self.connection.receive(deadline)?;
            self.recount_replicas(reply);
        }
        Ok(replies)
    }

    fn recount_replicas(&mut self, reply: Value) {
        self.recount = Deadline::after(RECOUNT_EVERY);
        let found = match self.is_informed {
            true => read(reply).map_or(self.replicas, |info| count_replicas(&info)),
            false => read(reply).unwrap_or(0).max(self.replicas),
        };
        self.may_be_deposed |= found < self.replicas;
        self.replicas = found;
    }

    /// Waits until the replicas have all that this connection wrote.
    pub fn replicate(&mut self, deadline: Deadline) -> Outcome<()> {
        if self.may_be_deposed {
            return Err(Failure::Unsettled("a replica has left it".into()));
        }
        if self.replicas == 0 {
            return Ok(());
        }
        let patience = (deadline.left().as_millis() as u64 / 3).max(1);
        let acknowledged: u32 =
            read(self.connection.ask(cmd("WAIT").arg(self.replicas).arg(patience), deadline)?)?;
        if acknowledged < self.replicas {
            let cause =
                format!("only {acknowledged} of {} replicas acknowledged the lock", self.replicas);
            return Err(Failure::Unsettled(cause));
        }
        Ok(())
    }
}

/// Every replica that keeps up, since any may be promoted; and one, if all are silent.
fn count_replicas(info: &InfoDict) -> u32 {
    let lines = (0..).map_while(|number| info.get::<String>(&format!("slave{number}")));
    let lags: Vec<u64> = (lines.filter(|line| line.contains("state=online")))
        .map(|line| {
            line.split(',').find_map(|field| field.strip_prefix("lag=")?.parse().ok()).unwrap_or(0)
        })
        .collect();
    lags.iter().filter(|&&lag| lag < SILENT_LAG).count().max(lags.len().min(1)) as u32
}
