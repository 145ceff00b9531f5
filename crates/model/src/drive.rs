//! Random requests, releases, timeouts and deaths, through the model and a backend in step.
//!
//! `BATON_SEED` is the first seed and `BATON_CASES` their number.

use contract::backend::{Entry, Nesting, Request, Site};
use contract::claim::{self, Claim, Mode, hash_name};
use contract::error::{Kind, Result};
use fastrand::Rng;

use super::{Asking, Model};

const THREADS: usize = 4;
const STEPS: usize = 60;

/// A backend, with each request known by its id.
pub trait Subject {
    fn enter(&mut self, id: usize, thread: usize, request: &Request) -> Entry<()>;
    /// Whether the waiter is granted. Unless it may `ask`, it acts only on what it was told.
    fn poll(&mut self, id: usize, ask: bool) -> Result<bool>;
    fn leave(&mut self, id: usize);
    /// Ends a thread and its requests without a release. A new thread takes its number.
    fn kill(&mut self, thread: usize, requests: &[usize]);
    /// Called when all have left.
    fn assert_empty(&mut self);
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// The first two are at the table's gate of `a`, so that collisions are routine.
pub fn names() -> Vec<String> {
    let gate = |name: &str| hash_name(name.as_bytes()) % (1 << 17);
    let colliding = (0..).map(|number| format!("b{number}")).filter(|name| gate(name) == gate("a"));
    colliding.take(2).chain(["a", "a:1", "a:2", "a:1:\0", "ab"].map(String::from)).collect()
}

pub fn drive<S: Subject>(default_cases: u64, mut new_subject: impl FnMut() -> S) {
    let (first, names) = (setting("BATON_SEED", 0), names());
    let mut start = |seed| Run {
        rng: Rng::with_seed(seed),
        model: Model::default(),
        subject: new_subject(),
        seed,
    };
    start(first).tell_a_waiter_that_it_may_pass();
    start(first).pass_through_the_later_of_two_like_claims();
    for seed in first..first + setting("BATON_CASES", default_cases) {
        let mut run = start(seed);
        (0..STEPS).for_each(|id| run.step(id, &names));
        run.finish();
    }
}

/// Cases that chance seldom finds, or in which the model would accept less.
impl<S: Subject> Run<S> {
    fn tell_a_waiter_that_it_may_pass(mut self) {
        self.ask_all(&[(0, "a"), (1, "b"), (2, "ab"), (0, "b")]);
        self.subject.leave(1);
        self.model.0.remove(1);
        assert!(self.subject.poll(3, false).unwrap(), "the waiter was not told that it may pass");
        self.model.grant(3);
        self.finish();
    }

    fn pass_through_the_later_of_two_like_claims(mut self) {
        self.ask_all(&[(0, "b"), (1, "a"), (2, "d"), (3, "acd"), (4, "ab"), (2, "a"), (0, "c")]);
        assert!(self.model.get(6).held);
        self.finish();
    }

    /// Each request is a thread, and a letter for each name.
    fn ask_all(&mut self, requests: &[(usize, &str)]) {
        for (id, &(thread, names)) in requests.iter().enumerate() {
            let claims = names.bytes().map(|name| Claim::new(&[name], Mode::EXCLUSIVE)).collect();
            let holds = self.model.0.iter().any(|it| it.thread == thread);
            let nesting = if holds { Nesting::Owner } else { Nesting::None };
            self.ask(Asking { id, thread, owner: 0, nesting, claims, held: false }, true);
        }
    }
}

struct Run<S> {
    rng: Rng,
    model: Model,
    subject: S,
    seed: u64,
}

impl<S> Drop for Run<S> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Replay with BATON_SEED={} BATON_CASES=1. The model had:", self.seed);
            for Asking { id, thread, owner, nesting, claims, held } in &self.model.0 {
                let claims: Vec<_> = claims
                    .iter()
                    .map(|it| (contract::error::quote(&it.name), it.mode.0, it.wide))
                    .collect();
                eprintln!("  {id} by {thread}.{owner} ({nesting:?}), held: {held}, {claims:?}");
            }
        }
    }
}

impl<S: Subject> Run<S> {
    fn step(&mut self, id: usize, names: &[String]) {
        let (thread, any) =
            (self.rng.usize(..THREADS), self.rng.choice(&self.model.0).map(|it| it.id));
        match (self.rng.u8(..20), any) {
            (0, _) => {
                let dying: Vec<_> =
                    self.model.0.extract_if(.., |it| it.thread == thread).map(|it| it.id).collect();
                self.subject.kill(thread, &dying);
                self.settle();
            }
            (1..6, Some(any)) => self.leave(any),
            _ => self.enter(id, thread, names),
        }
        self.assert_holders_agree();
    }

    /// Asks only as the ownership layer does: never while waiting, nor for what the owner holds.
    fn enter(&mut self, id: usize, thread: usize, names: &[String]) {
        let rng = &mut self.rng;
        // In every third run most requests are plain, as those of the back ends' fast paths are.
        let is_plain = self.seed % 3 == 2 && rng.u8(..5) != 0;
        let count = if is_plain { 1 } else { [1, 1, 1, 2, 2, 3][rng.usize(..6)] };
        let claims = claim::merge(Vec::from_iter((0..count).map(|_| {
            if is_plain {
                return Claim::new(names[2 + rng.usize(..2)].as_bytes(), Mode::EXCLUSIVE);
            }
            let mode = Mode([0, 0, 0, 1, 1, 1, 2, 2, 3][rng.usize(..9)]);
            let wide = !mode.has_permits() && rng.u8(..5) == 0;
            Claim { wide, ..Claim::new(names[rng.usize(..names.len())].as_bytes(), mode) }
        })));
        let (owner, queue) = (rng.u64(..3), rng.u8(..6) != 0);
        let siblings = || self.model.0.iter().filter(|it| it.thread == thread);
        let overlaps = |it: &Asking| {
            it.claims.iter().any(|held| claims.iter().any(|claim| claim.overlaps(held)))
        };
        if siblings().any(|it| {
            (!it.held && it.nesting == Nesting::Thread)
                || (it.owner == owner && (!it.held || overlaps(it)))
        }) {
            return;
        }
        let nesting = match (queue && rng.u8(..6) == 0, siblings().any(|it| it.owner == owner)) {
            (true, _) => Nesting::Thread,
            (false, true) => Nesting::Owner,
            (false, false) => Nesting::None,
        };
        self.ask(Asking { id, thread, owner, nesting, claims, held: false }, queue);
    }

    fn ask(&mut self, asking: Asking, queue: bool) {
        let Asking { id, thread, owner, nesting, ref claims, .. } = asking;
        let request = Request { claims, owner, nesting, queue, site: Site::default() };
        let entry = self.subject.enter(id, thread, &request);
        self.model.0.push(asking);
        match (entry, self.model.is_grantable(self.model.get(id))) {
            (Entry::Granted(()), true) => self.model.grant(id),
            (Entry::Queued(()), false) if queue => {}
            (Entry::Busy, false) if !queue => drop(self.model.0.pop()),
            (_, expected) => panic!("request {id} should be granted: {expected}"),
        }
        self.settle();
    }

    fn leave(&mut self, id: usize) {
        self.subject.leave(id);
        self.model.0.retain(|it| it.id != id);
        for waiter in self.model.waiters() {
            if self.model.is_next(self.model.get(waiter)) {
                assert!(
                    self.subject.poll(waiter, false).unwrap(),
                    "{waiter} was not told of its turn"
                );
                self.model.grant(waiter);
            }
        }
        self.settle();
    }

    fn settle(&mut self) {
        loop {
            let waiters = self.model.waiters();
            for &id in &waiters {
                match (self.subject.poll(id, true), self.model.is_grantable(self.model.get(id))) {
                    (Ok(true), true) => self.model.grant(id),
                    (Ok(false), false) => {}
                    (Err(error), _)
                        if error.kind() == Kind::Deadlock && self.model.is_deadlocked(id) =>
                    {
                        return self.leave(id);
                    }
                    (found, expected) => {
                        panic!("waiter {id} should be granted: {expected}, not {found:?}")
                    }
                }
            }
            if waiters == self.model.waiters() {
                return;
            }
        }
    }

    /// Progress: if the holders leave, everybody is served.
    fn finish(mut self) {
        while !self.model.0.is_empty() {
            let holder = self.model.0.iter().find(|it| it.held);
            self.leave(holder.expect("a holder blocks the waiters").id);
        }
        self.subject.assert_empty();
    }

    fn assert_holders_agree(&self) {
        for holder in self.model.0.iter().filter(|it| it.held) {
            assert!(
                self.model.blockers(holder, &|_| false).is_empty(),
                "{} is in conflict",
                holder.id
            );
        }
    }
}
