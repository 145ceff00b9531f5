//! Which server a slot's calls go to: found from the URL's hosts, and found anew after a failure
//! or when one of their names leads elsewhere.

use std::sync::Arc;
use std::time::{Duration, Instant};

use contract::time::Deadline;

use super::Client;
use crate::connection::{Name, Timeouts};
use crate::failure::{Cause, Outcome};
use crate::node::Node;
use crate::topology::{self, Topology};
use crate::url::{Acknowledgement, Address};

const ASK_SENTINEL_EVERY: Duration = Duration::from_secs(1);

fn has_moved(name: &Option<Arc<Name>>, limit: Duration) -> bool {
    name.as_ref().is_some_and(|name| name.has_moved(limit))
}

/// A name that gives out several addresses of one server in turn is then followed only once.
fn adopt(name: &Option<Arc<Name>>, earlier: &Option<Arc<Name>>) {
    if let (Some(name), Some(earlier)) = (name, earlier)
        && !Arc::ptr_eq(name, earlier)
    {
        name.adopt(earlier);
    }
}

impl Client {
    /// The connection to the primary for `slot`.
    pub(super) fn route(
        &self,
        slot: u16,
        deadline: Deadline,
        silence: Duration,
    ) -> Outcome<Arc<Node>> {
        let known = self.fresh_topology(slot);
        let topology = match known.filter(|it| !has_moved(&it.source, deadline.left() / 2)) {
            Some(topology) => topology,
            None => self.discover(deadline, silence)?,
        };
        let unserved = || Cause::Busy.because(format!("no node of the Cluster serves slot {slot}"));
        let node = (topology.primary(slot).ok_or_else(unserved))
            .and_then(|address| self.connect(address, deadline, silence));
        node.inspect_err(|failure| {
            self.distrust(failure);
            // The primary may also refuse connections because it is being replaced.
            self.routes().is_stale = true;
        })
    }

    fn fresh_topology(&self, slot: u16) -> Option<Arc<Topology>> {
        let routes = self.routes();
        let topology = routes.topology.as_ref().filter(|_| !routes.is_stale)?;
        let node = topology.primary(slot).and_then(|address| routes.nodes.get(address));
        let is_doubtful = |node: &Arc<Node>| node.may_be_deposed() || !node.connection.is_open();
        (!topology.expires.has_passed() && !node.is_some_and(is_doubtful))
            .then(|| Arc::clone(topology))
    }

    /// Whether `node` is known to be the primary for `slot`, without asking anybody.
    pub fn is_primary(&self, node: &Node, slot: u16) -> bool {
        self.fresh_topology(slot).is_some_and(|topology| {
            let mut names = topology.source.iter().chain(&node.connection.name);
            topology.primary(slot) == Some(&node.address) && names.all(|name| name.is_current())
        })
    }

    /// Whether a name that led to `node` is known to lead elsewhere now.
    pub(super) fn has_moved(&self, node: &Node) -> bool {
        let source = self.routes().topology.as_ref().and_then(|it| it.source.clone());
        has_moved(&source, Duration::ZERO) || has_moved(&node.connection.name, Duration::ZERO)
    }

    /// The connection to `address`. One that has been silent, or whose name has moved, stays open
    /// until another works.
    pub(super) fn connect(
        &self,
        address: &Address,
        deadline: Deadline,
        silence: Duration,
    ) -> Outcome<Arc<Node>> {
        let usable = |limit| {
            let node = self.routes().nodes.get(address).cloned();
            node.filter(|node| {
                node.connection.is_responsive(silence) && !has_moved(&node.connection.name, limit)
            })
        };
        if let Some(node) = usable(deadline.left() / 2) {
            return Ok(node);
        }
        let earlier = self.routes().nodes.get(address).cloned();
        let started = Instant::now();
        let opened = Node::open(address, &self.endpoint, deadline);
        // Meanwhile the old one may have answered, or the other thread may have replaced it.
        if let Some(node) = usable(Duration::ZERO) {
            return Ok(node);
        }
        let node = Arc::new(opened.map_err(|failure| failure.at(address))?);
        if let Some(earlier) = earlier.filter(|it| it.is_same_server(&node)) {
            adopt(&node.connection.name, &earlier.connection.name);
        }
        let mut routes = self.routes();
        routes.time_to_open = started.elapsed();
        routes.nodes.insert(address.clone(), Arc::clone(&node)).inspect(|it| it.connection.close());
        Ok(node)
    }

    /// Asks one seed after another, each within its share of the time.
    pub(super) fn discover(&self, deadline: Deadline, silence: Duration) -> Outcome<Arc<Topology>> {
        let earlier = self.routes().topology.clone();
        let source = earlier.as_ref().and_then(|earlier| earlier.source.clone());
        let has_moved = has_moved(&source, Duration::ZERO);
        let mut seeds =
            if has_moved { self.endpoint.addresses.clone() } else { self.routes().seeds.clone() };
        let is_silent = |seed: &Address| {
            let node = self.routes().nodes.get(seed).cloned();
            node.is_some_and(|node| !node.connection.is_responsive(silence))
        };
        seeds.sort_by_cached_key(is_silent);

        let mut untried = seeds.len();
        let mut topology = loop {
            match self.ask_seed(&seeds[0], deadline.share(untried.min(3)), silence) {
                Ok(topology) => break topology,
                // Only the Sentinel that leads a failover knows of it.
                Err(failure) if self.endpoint.service.is_some() && failure.is_passing() => {
                    return Err(failure.at(&seeds[0]));
                }
                Err(failure) => {
                    let failure = failure.at(&seeds[0]);
                    seeds.rotate_left(1);
                    untried -= 1;
                    if untried == 0 || deadline.has_passed() {
                        self.routes().seeds = seeds;
                        return Err(failure);
                    }
                }
            }
        };
        if earlier.is_some_and(|it| it.is_cluster && it.identity == topology.identity) {
            adopt(&topology.source, &source);
        }
        // A seed that a Cluster named says nothing about the URL's names.
        if !self.endpoint.addresses.contains(&seeds[0]) {
            topology.source = source;
        }
        Ok(self.install(topology, seeds))
    }

    fn install(&self, topology: Topology, mut seeds: Vec<Address>) -> Arc<Topology> {
        let is_primary = |address: &Address| topology.addresses().any(|it| it == address);
        if topology.is_cluster {
            seeds.retain(|seed| self.endpoint.addresses.contains(seed) || is_primary(seed));
            for primary in topology.addresses() {
                if !seeds.contains(primary) {
                    seeds.push(primary.clone());
                }
            }
        }
        let mut routes = self.routes();
        routes
            .nodes
            .values()
            .filter(|it| !is_primary(&it.address))
            .for_each(|it| it.connection.close());
        routes.nodes.retain(|address, _| is_primary(address));
        if topology.is_cluster {
            routes.nodes.retain(|_, node| node.connection.is_open());
            routes.nodes.values().for_each(|node| _ = node.confirm_as_primary(false));
        }
        (routes.seeds, routes.is_stale) = (seeds, false);
        Arc::clone(routes.topology.insert(Arc::new(topology)))
    }

    fn ask_seed(&self, seed: &Address, deadline: Deadline, silence: Duration) -> Outcome<Topology> {
        let (endpoint, timeouts) = (&*self.endpoint, Timeouts::until(deadline));
        let report = endpoint.service.as_ref();
        let report = report.map(|it| topology::ask_sentinel(seed, it, endpoint, deadline));
        let report = report.transpose()?;
        let address = report.as_ref().map_or(seed, |report| &report.primary);
        let node = self.connect(address, deadline, silence)?;
        if node.is_cluster {
            return Topology::of_cluster(&node, timeouts);
        }
        let mut topology = Topology::single(&node);
        let Some(report) = report else {
            if endpoint.addresses.len() > 1 {
                return Err(Cause::Refused.because(
                    "the URL names several hosts, but this is no Cluster, and each would grant \
                     the lock",
                ));
            }
            node.confirm_as_primary(false);
            return Ok(topology);
        };
        node.examine(timeouts).map_err(|failure| self.blame(&node, failure))?;
        let should_have_replica = report.has_replica && endpoint.replicas == Acknowledgement::All;
        if !node.confirm_as_primary(should_have_replica) {
            let text = "its replica has left it, perhaps to be promoted";
            return Err(Cause::Busy.because(text).at(&node.address));
        }
        // Without a replica to miss, only the Sentinels can tell that the primary is deposed.
        if node.replicas_required() == 0 {
            topology.expires = Deadline::after(ASK_SENTINEL_EVERY);
        }
        topology.source = report.name;
        Ok(topology)
    }
}
