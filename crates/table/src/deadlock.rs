//! Finding a cycle of owners that wait for each other's holds.
//!
//! Only holders count. A cycle that runs through the order of a queue dissolves by itself,
//! because one of its requests passes the waiter that its owner holds up.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::ControlFlow::Continue;

use contract::error::quote;

use super::latch::Latched;
use super::layout::{Id, state};

/// A claim that cannot be granted before `holder`, whose owner waits with `waiter`, lets go.
#[derive(Clone, Copy)]
struct Edge {
    claim: Id,
    holder: Id,
    waiter: Id,
}

/// A claim is stuck for good if at least `needed` of its `edges` lead to stuck waiters.
struct Blocked {
    needed: usize,
    edges: Vec<Edge>,
}

impl Latched<'_> {
    /// Describes a cycle through `request` that no release can break.
    pub(super) fn find_deadlock(&self, request: Id) -> Option<String> {
        let cycle = shortest_cycle(request, &stuck_part(self.waits_from(request)))?;
        let mut members = cycle.iter().map(|edge| self.read(&self.record(edge.holder).member));
        if !members.all(|member| self.table.is_alive(member)) {
            return None;
        }
        let steps = cycle.iter().map(|edge| {
            let name = quote(self.details(edge.claim).name.load());
            format!("waits for {name}, held by {}", self.process(edge.holder))
        });
        Some(format!(
            "deadlock: this call {}, which is the caller",
            steps.collect::<Vec<_>>().join(", which ")
        ))
    }

    /// The blocked claims of every waiter that `request` waits for, directly or not.
    fn waits_from(&self, request: Id) -> HashMap<Id, Vec<Blocked>> {
        let nested = self.nested_waiters();
        let (mut graph, mut pending) = (HashMap::new(), vec![request]);
        while let Some(waiter) = pending.pop() {
            graph.entry(waiter).or_insert_with(|| {
                let claims = self.claims(waiter).map(|claim| {
                    let mode = self.mode(claim);
                    let first = self.in_lane(&self.own_lane(claim), state::HELD).next();
                    let draws_permit =
                        mode.has_permits() && first.is_some_and(|id| self.mode(id) == mode);
                    let needed = if draws_permit { mode.0 as usize } else { 1 };
                    let mut blocked = Blocked { needed, edges: Vec::new() };
                    let _ = self.each_blocker(claim, &|_| true, &mut |holder| {
                        // Of a call and a signal handler's within it, the handler's is the later.
                        let waiters = nested.behind(self.scopes(holder));
                        let waiter = waiters.max_by_key(|&id| self.arrival(id));
                        blocked.edges.extend(waiter.map(|waiter| Edge { claim, holder, waiter }));
                        Continue::<()>(())
                    });
                    pending.extend(blocked.edges.iter().map(|edge| edge.waiter));
                    blocked
                });
                claims.collect()
            });
        }
        graph
    }
}

/// Drops the waiters that will get their turn, until only the edges among stuck ones remain.
fn stuck_part(mut graph: HashMap<Id, Vec<Blocked>>) -> HashMap<Id, Vec<Blocked>> {
    loop {
        let candidates: HashSet<Id> = graph.keys().copied().collect();
        graph.retain(|_, claims| {
            claims.retain_mut(|claim| {
                claim.edges.retain(|edge| candidates.contains(&edge.waiter));
                claim.edges.len() >= claim.needed
            });
            !claims.is_empty()
        });
        if graph.len() == candidates.len() {
            return graph;
        }
    }
}

fn shortest_cycle(start: Id, graph: &HashMap<Id, Vec<Blocked>>) -> Option<Vec<Edge>> {
    let (mut paths, mut seen) = (VecDeque::from([(start, Vec::new())]), HashSet::new());
    while let Some((waiter, path)) = paths.pop_front() {
        for edge in graph.get(&waiter)?.iter().flat_map(|claim| &claim.edges) {
            if seen.insert(edge.waiter) {
                let path = [&path[..], &[*edge]].concat();
                if edge.waiter == start {
                    return Some(path);
                }
                paths.push_back((edge.waiter, path));
            }
        }
    }
    None
}
