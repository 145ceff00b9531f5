//! One request: running its plan, waiting at the step that fails, and then holding.

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use contract::backend::{self, Request};
use contract::claim::Claim;
use contract::error::{Kind, Result, fail};

use crate::connection::{Engine, State};
use crate::dialect::{Facts, Key, Step, row, unexpected};
use crate::session::{BATCH, Session};
use crate::{Database, facts};

/// A signal does not end a statement, so none waits for longer than this.
const SLICE: Duration = Duration::from_millis(900);
/// PostgreSQL looks for a deadlock only after `deadlock_timeout`, which is a second by default.
const SLICE_WITH_SEARCH: Duration = Duration::from_millis(1010);
/// A waiter loses its place on the server after each slice. From this age on it holds a turnstile.
const LONG_WAIT: Duration = Duration::from_millis(10);
/// How often it looks while it waits for another owner of its own session.
const SIBLING_POLL: Duration = Duration::from_millis(1);
const COLLISIONS: usize = 50;
/// A key that is to be dropped is among the last so many that were taken.
const DOOR_DEPTH: usize = 3;
/// One check reads all of PostgreSQL's locks.
const KEYS_PER_CHECK: usize = 4096;

pub struct Ticket {
    database: Rc<Database>,
    claims: Vec<Claim>,
    owner: u64,
    /// What the plan was made for. `None` before that.
    facts: Option<Rc<Facts>>,
    /// What is left of the plan.
    steps: VecDeque<Step>,
    keys: Vec<Key>,
    since: Instant,
}

impl Ticket {
    pub fn new(database: Rc<Database>, request: &Request) -> Self {
        let (claims, owner, since) = (request.claims.into(), request.owner, Instant::now());
        Self {
            database,
            claims,
            owner,
            facts: None,
            steps: VecDeque::new(),
            keys: Vec::new(),
            since,
        }
    }

    fn session(&self) -> &Rc<Session> {
        &self.database.session
    }

    /// Runs the plan without waiting, and returns whether it is through.
    pub fn try_now(&mut self) -> Result<bool> {
        for _ in 0..COLLISIONS {
            if self.advance(Duration::ZERO)? {
                return Ok(true);
            }
            let (session, step) = (self.session(), self.steps[0]);
            let (dialect, ask) = (session.dialect(), |sql: &str| session.ask(sql));
            if !dialect.can_collide(step) || dialect.blocker(&ask, &[step])?.is_some() {
                break;
            }
        }
        Ok(false)
    }

    /// Goes on with the plan, and waits for at most `wait` at its next step. After an error the
    /// ticket has nothing, and starts over.
    pub fn advance(&mut self, wait: Duration) -> Result<bool> {
        self.run_steps(wait).inspect_err(|_| self.start_over(&[]))
    }

    fn run_steps(&mut self, mut wait: Duration) -> Result<bool> {
        let session = Rc::clone(self.session());
        session.pay();
        self.database.refuse_snapshot()?;
        let mut has_relearned = false;
        loop {
            let facts = self.facts.clone().map_or_else(|| self.plan(), Ok)?;
            let is_free = |step: &&Step| {
                matches!(step, Step::Drop(_)) || !session.has_rival(self.owner, step.key())
            };
            let batch: Vec<_> =
                self.steps.iter().take(BATCH).take_while(is_free).copied().collect();
            if batch.is_empty() && !self.steps.is_empty() {
                os::sleep(wait.min(SIBLING_POLL));
                return Ok(false);
            }
            let Some(done) = self.send(&batch, std::mem::take(&mut wait), &facts)? else {
                self.start_over(&[]);
                self.database.learn()?;
                if std::mem::replace(&mut has_relearned, true) {
                    return Err(fail!(Refused, "the connection leads to several servers in turn"));
                }
                continue;
            };
            for step in self.steps.drain(..done) {
                match step {
                    Step::Take(key) => {
                        session.add(self.owner, key);
                        self.keys.push(key);
                    }
                    Step::Drop(key) => {
                        session.remove(self.owner, key);
                        self.keys.iter().rposition(|&it| it == key).map(|at| self.keys.remove(at));
                    }
                    Step::Drain(..) => {}
                }
            }
            if done < batch.len() && matches!(self.steps[0], Step::Drop(_)) {
                return Err(fail!(Stalled, "the session on the database lost its locks meanwhile"));
            }
            if self.steps.is_empty() || done < batch.len() {
                return Ok(self.steps.is_empty());
            }
        }
    }

    fn plan(&mut self) -> Result<Rc<Facts>> {
        let (session, facts) = (Rc::clone(self.session()), self.database.assume()?);
        let mut join = |key| {
            let is_held = session.is_held_by(self.owner, key);
            if is_held {
                session.add(self.owner, key);
                self.keys.push(key);
            }
            is_held
        };
        self.steps = session.dialect().plan(&self.claims, &facts, &mut join)?.into();
        facts::lift_idle_limit(&session, &facts);
        Ok(Rc::clone(self.facts.insert(facts)))
    }

    /// How many of `batch` succeeded, or `None` if `facts` do not describe the server.
    fn send(&mut self, batch: &[Step], wait: Duration, facts: &Facts) -> Result<Option<usize>> {
        let session = Rc::clone(self.session());
        // The server has no part in a step on a key that another request of the session has.
        let is_own = |key| self.keys.iter().rev().take(DOOR_DEPTH).any(|&it| it == key);
        let for_server = |step| match step {
            Step::Take(key) if session.count(key) > 0 => session.dialect().join(key),
            Step::Drop(key) if session.count(key) > usize::from(is_own(key)) => None,
            _ => Some(step),
        };
        let (places, steps): (Vec<_>, Vec<_>) =
            batch.iter().enumerate().filter_map(|(at, &it)| Some((at, for_server(it)?))).unzip();
        let answer = session.run(&session.dialect().attempt(&steps, wait, facts), wait);
        let parse = |[done]: [String; 1]| done.parse::<isize>().map_err(|_| unexpected());
        match answer.and_then(row).and_then(parse) {
            Ok(done) => {
                Ok(usize::try_from(done).ok().map(|it| *places.get(it).unwrap_or(&batch.len())))
            }
            // A refusal comes before anything is sent. Otherwise any of the steps may have run.
            Err(error) if error.kind() == Kind::Refused => Err(error),
            Err(error) => {
                self.start_over(&steps);
                Err(error)
            }
        }
    }

    /// Gives up all keys, with those that `in_doubt` may have taken.
    fn start_over(&mut self, in_doubt: &[Step]) {
        let session = Rc::clone(self.session());
        let mut keys: Vec<_> =
            in_doubt.iter().flat_map(|&it| session.dialect().leftovers(it)).collect();
        let mut seen = HashSet::new();
        keys.retain(|&key| session.count(key) == 0 && seen.insert(key));
        let _ = self.release(keys);
        self.facts = None;
    }

    /// Releases `keys`, and those of its own that no other request has.
    fn release(&mut self, mut keys: Vec<Key>) -> Result<()> {
        let session = &self.database.session;
        keys.extend(self.keys.drain(..).rev().filter(|&key| session.remove(self.owner, key)));
        session.release(&keys, self.facts.as_ref().map_or("false", |facts| &facts.demoted))
    }

    fn check_application(&self) -> Result<()> {
        if self.session().is_abandoned() {
            return Err(fail!(Lost, "the application has replaced or closed its connection"));
        }
        Ok(())
    }
}

impl backend::Ticket for Ticket {
    fn wait(&mut self, mut limit: Duration) -> Result<bool> {
        let dialect = self.session().dialect();
        if self.session().connection().engine() == Engine::Postgres {
            let next = self.steps.front().copied();
            let turnstile = next.and_then(|next| dialect.turnstile(next.key()));
            match (LONG_WAIT.checked_sub(self.since.elapsed()), next.zip(turnstile)) {
                (Some(left), _) => limit = limit.min(left),
                (None, Some((next, it))) if !self.keys.contains(&it) => {
                    self.steps[0] = Step::Drop(it);
                    self.steps.push_front(next);
                    self.steps.push_front(Step::Take(it));
                }
                _ => {}
            }
        }
        match self.advance(limit) {
            Err(error) if error.kind() == Kind::Stalled => Ok(false),
            outcome => outcome,
        }
    }

    fn longest_wait(&self) -> Option<Duration> {
        let is_postgres = self.session().connection().engine() == Engine::Postgres;
        // A cycle has a member with keys that were not taken for the claim at which it waits.
        let holds_more = self.claims.len() > 1 || self.session().has_more_than(&self.keys);
        let can_deadlock = holds_more || self.session().state() == State::InTransaction;
        Some(match self.facts.as_ref().is_some_and(|facts| facts.has_whole_timeouts) {
            true => Duration::from_secs(1),
            false if is_postgres && can_deadlock => SLICE_WITH_SEARCH,
            false => SLICE,
        })
    }

    fn last_look(&mut self) -> Result<bool> {
        self.try_now()
    }

    fn check(&mut self, ask: bool) -> Result<()> {
        let session = self.session();
        session.check()?;
        self.check_application()?;
        let Some(facts) = self.facts.as_ref().filter(|_| ask && session.is_ready()) else {
            return Ok(());
        };
        let mut batches = self.keys.chunks(KEYS_PER_CHECK);
        batches.try_for_each(|it| session.confirm(&session.dialect().has(it), &facts.demoted))
    }

    fn fence(&mut self) -> Result<u64> {
        Err(fail!(
            Unsupported,
            "A DatabaseMutex has no fence, as a holder that loses it loses its transaction too. \
             For other stores, use a Mutex or a RedisMutex."
        ))
    }

    fn leave(&mut self) -> Result<()> {
        if self.session().is_over.get() {
            return Ok(());
        }
        let is_granted = self.facts.is_some() && self.steps.is_empty();
        let released = self.release(Vec::new());
        if is_granted { released.and_then(|()| self.check_application()) } else { Ok(()) }
    }
}
