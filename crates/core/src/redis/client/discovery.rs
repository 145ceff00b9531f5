//! Which server a slot's calls go to, found from the URL's hosts and found anew after a failure.

use std::sync::Arc;
use std::time::Duration;

use super::Client;
use crate::redis::connection::{Failure, Outcome};
use crate::redis::node::Node;
use crate::redis::topology::{self, Topology};
use crate::redis::url::Address;
use crate::time::Deadline;

const ASK_SENTINEL_EVERY: Duration = Duration::from_secs(1);

impl Client {
    /// The topology counts as stale from here on, until the caller has succeeded.
    pub(super) fn route(&mut self, slot: u16, deadline: Deadline) -> Outcome<Address> {
        if self.is_topology_stale
            || self.topology.as_ref().is_none_or(|known| known.expires.has_passed())
        {
            self.discover(deadline)?;
        }
        self.is_topology_stale = true;
        let unserved = || Failure::Unsettled(format!("no node of the Cluster serves slot {slot}"));
        self.primary(slot).cloned().ok_or_else(unserved)
    }

    pub(super) fn connect(&mut self, address: &Address, deadline: Deadline) -> Outcome<&mut Node> {
        self.latest.clone_from(address);
        if !self.nodes.contains_key(address) {
            let node = Node::open(address, &self.endpoint, self.listens, deadline)?;
            self.nodes.insert(address.clone(), node);
        }
        Ok(self.nodes.get_mut(address).expect("it is connected"))
    }

    /// Asks one seed after another, each within its share of the time.
    pub(super) fn discover(&mut self, deadline: Deadline) -> Outcome<()> {
        let mut untried = self.seeds.len();
        let topology = loop {
            let seed = self.seeds[0].clone();
            match self.ask_seed(&seed, deadline.share(untried.min(3))) {
                Ok(topology) => break topology,
                // Only the Sentinel that leads a failover knows of it.
                Err(failure @ Failure::Unsettled(_)) if self.endpoint.service.is_some() => {
                    return Err(failure);
                }
                Err(failure) => {
                    self.nodes.remove(&seed);
                    self.seeds.rotate_left(1);
                    untried -= 1;
                    if untried == 0 || deadline.has_passed() {
                        return Err(failure);
                    }
                }
            }
        };
        self.nodes.retain(|address, _| topology.addresses().any(|primary| primary == address));
        if topology.is_cluster {
            let given = &self.endpoint.addresses;
            self.seeds.retain(|seed| {
                given.contains(seed) || topology.addresses().any(|primary| primary == seed)
            });
            for primary in topology.addresses() {
                if !self.seeds.contains(primary) {
                    self.seeds.push(primary.clone());
                }
            }
        }
        (self.topology, self.is_topology_stale) = (Some(topology), false);
        Ok(())
    }

    fn ask_seed(&mut self, seed: &Address, deadline: Deadline) -> Outcome<Topology> {
        self.latest.clone_from(seed);
        let endpoint = Arc::clone(&self.endpoint);
        let (address, has_replica) = match &endpoint.service {
            Some(service) => topology::ask_sentinel(seed, service, &endpoint, deadline)?,
            None => (seed.clone(), false),
        };
        let node = self.connect(&address, deadline)?;
        if node.is_cluster {
            Topology::of_cluster(&mut node.connection, &address, deadline)
        } else if endpoint.service.is_none() && endpoint.addresses.len() > 1 {
            Err(Failure::Refused(
                "the URL names several hosts, but this is no Cluster, and each would grant the \
                 lock"
                    .into(),
            ))
        } else if has_replica && node.replicas == 0 && endpoint.replicas.is_none() {
            self.nodes.remove(&address);
            Err(Failure::Unsettled("its replica has left it, perhaps to be promoted".into()))
        } else {
            // Without a replica to miss, only the Sentinels can tell that the primary is deposed.
            let is_blind = endpoint.service.is_some() && node.replicas == 0;
            let expires =
                if is_blind { Deadline::after(ASK_SENTINEL_EVERY) } else { Deadline::NEVER };
            Ok(Topology::single(address, node.identity.clone(), expires))
        }
    }
}
