//! Plays a script: the victim in a child process and the others here, one act at a time. The
//! model follows, and must allow every grant.

use std::collections::HashMap;

use model::{Asking, Model};

use super::bench::Bench;
use super::child::Child;
use super::invariants::assert_invariants;
use super::scenarios::{ACTORS, Act, VICTIM};
use super::*;

/// The outcome of an act, as it goes down the line.
const DONE: u8 = 0;
pub const GRANTED: u8 = 1;
const QUEUED: u8 = 2;
const DEADLOCK: u8 = 3;

#[derive(Default)]
pub struct Actor {
    table: Option<Rc<Table>>,
    pub tickets: HashMap<&'static str, Ticket>,
}

impl Actor {
    /// Does nothing about a request that it no longer has.
    pub fn play(&mut self, act: Act, settings: &Settings, bench: &Bench) -> Result<u8> {
        if self.table.is_none() {
            self.table = Some(Table::attach(settings)?);
        }
        let table = self.table.as_ref().unwrap();
        match act {
            Act::Ask(text) | Act::Rush(text) | Act::Nest(text) | Act::Try(text) => {
                let (claims, queue) = (claims(text), !matches!(act, Act::Try(_)));
                let request = Request { nesting: nesting(act), queue, ..request(&claims) };
                let (ticket, outcome) =
                    match table.enter(&request, !matches!(act, Act::Rush(_)), 0)? {
                        Entry::Granted(ticket) => (ticket, GRANTED),
                        Entry::Queued(ticket) => (ticket, QUEUED),
                        Entry::Busy => return Ok(DONE),
                    };
                self.tickets.insert(text, ticket);
                return Ok(outcome);
            }
            Act::Look(text) => match self.tickets.get_mut(text).map(Ticket::last_look) {
                Some(Err(error)) if error.kind() == Kind::Deadlock => {
                    return self.tickets.remove(text).unwrap().leave().map(|()| DEADLOCK);
                }
                Some(granted) => return Ok(if granted? { GRANTED } else { DONE }),
                None => {}
            },
            Act::Fence(text) => _ = self.tickets.get_mut(text).unwrap().fence()?,
            Act::Leave(text) => self.tickets.remove(text).map_or(Ok(()), |mut it| it.leave())?,
            Act::Abandon(text) => {
                let stopped = Table::attach(settings)?;
                let _latched = stopped.latch(LATCH_TIMEOUT)?;
                self.tickets.remove(text).map_or(Ok(()), |mut it| it.leave())?;
            }
            Act::Inspect(text) => drop(table.inspect(&claims(text))),
            Act::Join(slot) => {
                table.map.header().next_slot.store(slot as u64, Relaxed);
                self.table = Some(Table::attach(settings)?);
            }
            Act::Sweep => table.latch(LATCH_TIMEOUT)?.sweep(),
            Act::Vanish | Act::VanishLatched => {
                if matches!(act, Act::VanishLatched) {
                    std::mem::forget(table.latch(LATCH_TIMEOUT)?);
                }
                vanish(table);
                *self = Self::default();
            }
            Act::Pause(time) => bench.pass(time * MILLISECOND),
        }
        Ok(DONE)
    }
}

/// To the others, the member is dead from now on. It must not be used again.
pub fn vanish(table: &Rc<Table>) {
    use os::range_lock::{Set, set};
    set(&table.locks, Set::Unlock, u64::from(table.me) % layout::MEMBERS as u64).unwrap();
    table.spares.take();
}

fn nesting(act: Act) -> Nesting {
    if matches!(act, Act::Nest(_)) { Nesting::Owner } else { Nesting::None }
}

pub struct Stage {
    bench: &'static Bench,
    settings: Settings,
    actors: [Actor; ACTORS],
    /// A member that takes no part.
    watcher: Rc<Table>,
    model: Model,
    texts: Vec<&'static str>,
    _directory: TempDir,
}

impl Stage {
    /// Each living actor has the slot of its number.
    pub fn new(bench: &'static Bench) -> Self {
        let (_directory, settings) = settings();
        let watcher = Table::attach(&settings).unwrap();
        let mut actors = <[Actor; ACTORS]>::default();
        for actor in &mut actors[1..] {
            actor.table = Some(Table::attach(&settings).unwrap());
        }
        let (model, texts) = Default::default();
        Self { bench, settings, actors, watcher, model, texts, _directory }
    }

    /// Plays until a victim dies with its `fuse`th change, or to the end, where it is killed.
    /// Returns the rest of the script in the first case.
    pub fn play_until_death<'a>(
        &mut self,
        script: &'a [(usize, Act)],
        fuse: u64,
    ) -> Option<&'a [(usize, Act)]> {
        let mut victim = Child::fork(|line| {
            let mut actor = Actor::default();
            self.bench.fuse.set(fuse);
            while let Some((at, clock)) = line.receive().zip(line.receive()) {
                self.bench.clock.set(clock);
                let act = script[at as usize].1;
                line.send(actor.play(act, &self.settings, self.bench).unwrap().into());
            }
        });
        let died_at = script.iter().enumerate().position(|(at, &(actor, act))| {
            if actor != VICTIM || matches!(act, Act::Pause(_)) {
                self.play(actor, act);
                return false;
            }
            let outcome = victim.ask(&[at as u64, self.bench.clock.get()]);
            outcome.inspect(|&outcome| self.follow(VICTIM, act, outcome)).is_none()
        });
        drop(victim);
        self.model.0.retain(|it| it.thread != VICTIM);
        died_at.map(|at| &script[at + 1..])
    }

    pub fn is_latched(&self) -> bool {
        self.watcher.map.read(&self.watcher.map.header().latched.0.latch) != 0
    }

    pub fn play(&mut self, actor: usize, act: Act) {
        match (actor, act) {
            (_, Act::Pause(time)) => self.bench.pass(time * MILLISECOND),
            (VICTIM, _) => {}
            _ => {
                let outcome = self.actors[actor].play(act, &self.settings, self.bench).unwrap();
                self.follow(actor, act, outcome);
            }
        }
    }

    fn follow(&mut self, thread: usize, act: Act, outcome: u8) {
        let find = |text| {
            let is_it = |it: &&Asking| it.thread == thread && self.texts[it.id] == text;
            self.model.0.iter().find(is_it).map(|it| it.id)
        };
        match (act, outcome) {
            (Act::Ask(text) | Act::Rush(text) | Act::Nest(text) | Act::Try(text), 1..) => {
                let (id, claims, nesting) = (self.texts.len(), claims(text), nesting(act));
                self.texts.push(text);
                self.model.0.push(Asking { id, thread, owner: 0, nesting, claims, held: false });
                if outcome == GRANTED {
                    self.grant(id, matches!(act, Act::Rush(_)));
                }
            }
            (Act::Look(text), GRANTED) => self.grant(find(text).unwrap(), false),
            (Act::Look(text), DEADLOCK) | (Act::Leave(text) | Act::Abandon(text), _) => {
                let id = find(text);
                assert!(outcome != DEADLOCK || self.model.is_deadlocked(id.unwrap()));
                self.model.0.retain(|it| Some(it.id) != id);
            }
            (Act::Vanish | Act::VanishLatched, _) => self.model.0.retain(|it| it.thread != thread),
            _ => {}
        }
        if !self.is_latched() {
            assert_invariants(&self.watcher.map);
        }
    }

    fn grant(&mut self, id: usize, may_overtake: bool) {
        let (asking, text) = (self.model.get(id), self.texts[id]);
        assert!(self.model.blockers(asking, &|_| false).is_empty(), "{text} has a second holder");
        assert!(asking.held || may_overtake || self.model.is_grantable(asking), "{text} jumped");
        self.model.grant(id);
    }

    /// With no help from outside, the living keep their holds and are served in order; and then
    /// a sweep leaves nothing of the dead.
    pub fn assert_recovery(mut self) {
        loop {
            self.serve_waiters();
            let holders = Vec::from_iter(self.model.0.iter().filter(|it| it.held));
            let listed = survey(&self.settings.table, None).unwrap();
            for claim in holders.iter().flat_map(|it| &it.claims) {
                let is_it = |it: &contract::party::Party| it.is_holder && it.claim.covers(claim);
                assert!(listed.iter().any(is_it), "the hold on {claim:?} is gone");
            }
            let Some(&&Asking { id, thread, .. }) = holders.first() else { break };
            self.play(thread, Act::Leave(self.texts[id]));
        }
        assert_eq!(self.model.waiters(), [0; 0], "waiters are left");
        assert_empty(&self.watcher);
        let map = &self.watcher.map;
        let kept = self.actors.iter().flat_map(|it| &it.table).map(|it| it.spares.borrow().len());
        let in_use = map.ids().filter(|&id| map.state(id) != state::FREE);
        assert_eq!(in_use.count(), kept.sum(), "records have leaked");
    }

    /// Lets 20 ms go by, in which waiters act only when they are woken or a look is due.
    fn serve_waiters(&mut self) {
        for _ in 0..20 {
            self.bench.pass(MILLISECOND);
            for id in self.model.waiters() {
                let (thread, text) = (self.model.get(id).thread, self.texts[id]);
                let ticket = self.actors[thread].tickets.get_mut(text).unwrap();
                if ticket.wait(Duration::ZERO).unwrap() {
                    self.follow(thread, Act::Look(text), GRANTED);
                }
            }
        }
        for id in self.model.waiters() {
            assert!(!self.model.is_grantable(self.model.get(id)), "{} is stuck", self.texts[id]);
        }
    }
}
