//! Locks on the application's own connection to MySQL, MariaDB or PostgreSQL.
//!
//! A lock object has a [`Source`], which knows only how to get a connection. For each acquisition the
//! core has it turned into a [`Database`], once the request is first in its host's queue.

mod connection;
mod dialect;
mod facts;
mod mysql;
mod postgres;
mod session;
mod ticket;

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

pub use connection::{Connection, Engine, Failure, Row, State};
use contract::backend::{self, Backend, Class, Entry, Feature, Link, RankField, Request};
use contract::claim::Claim;
use contract::error::{Result, fail};
use contract::party::{Holder, Obstacle};
use contract::settings::Settings;
pub use session::{end_request, has_locks, settle};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::dialect::{Facts, row};
use self::session::{BATCH, Session};
use self::ticket::Ticket;

/// Hashes of where a connection leads.
#[derive(Clone, Copy, Default)]
pub struct Dsn {
    /// Without credentials, since it is seen in the lock table. Never 0.
    address: u64,
    whole: u64,
}

impl Dsn {
    pub fn new(dsn: &[u8], user: &[u8]) -> Self {
        let is_address = |field: &&[u8]| {
            let names = ["host", "port", "dbname", "unix_socket", "service"];
            names.iter().any(|name| field.starts_with(name.as_bytes()))
        };
        let fields = dsn.split(|byte| b"; ".contains(byte)).filter(is_address);
        let address = fields.fold(0, |sum, field| sum ^ xxh3_64(field)) | 1;
        Self { address, whole: xxh3_64_with_seed(dsn, xxh3_64(user)) }
    }
}

fn features(engine: Option<Engine>) -> &'static [Feature] {
    match engine {
        Some(Engine::MySql) => &[Feature::Shared, Feature::Queue],
        _ => &[Feature::Shared, Feature::Wide, Feature::Queue],
    }
}

/// A connection that the caller has, or has a way to make.
pub struct Source {
    /// What the caller knows it by.
    pub id: usize,
    /// `None` if it is yet to be made.
    pub known: Option<(Engine, Dsn)>,
}

/// What a [`Source`] becomes with its connection.
pub fn bind(connection: Box<dyn Connection>, dsn: Dsn) -> Result<Rc<dyn Backend>> {
    Ok(Rc::new(Database { session: Session::of(connection)?, dsn, facts: RefCell::default() }))
}

impl Backend for Source {
    fn kind(&self) -> (Class, &[Feature]) {
        (Class::Database, features(self.known.map(|(engine, _)| engine)))
    }

    fn link(&self) -> Link {
        if self.known.is_some() { Link::AtHand } else { Link::ToBeMade }
    }

    fn host_queue(&self) -> Option<u64> {
        Some(self.known.map_or(0, |(_, dsn)| dsn.address))
    }

    fn enter(self: Rc<Self>, _: &Request, _: &Settings) -> Result<Entry<Box<dyn backend::Ticket>>> {
        Err(fail!(Unavailable, "it has no connection"))
    }

    fn is(&self, _: &dyn Any) -> Result<bool> {
        Ok(false)
    }

    fn rank(&self, _: &Claim) -> Result<Vec<RankField>> {
        Ok(vec![RankField::Number(self.id as u64)])
    }

    fn inspect(&self, _: &[Claim]) -> Option<Obstacle> {
        None
    }
}

/// The database that a session is in, for the length of one acquisition and its hold.
struct Database {
    session: Rc<Session>,
    dsn: Dsn,
    /// With whether this session itself has said so.
    facts: RefCell<Option<(Rc<Facts>, bool)>>,
}

impl Database {
    /// What is known of the DSN. A statement that rests on it must check it.
    fn assume(&self) -> Result<Rc<Facts>> {
        let mut known = self.facts.borrow().clone();
        known = known.or_else(|| facts::recall(self.dsn.whole).map(|facts| (facts, false)));
        self.facts.replace(known.clone());
        known.map_or_else(|| self.learn(), |(facts, _)| Ok(facts))
    }

    fn learn(&self) -> Result<Rc<Facts>> {
        let facts = facts::learn(&self.session, self.dsn.whole)?;
        self.facts.replace(Some((Rc::clone(&facts), true)));
        Ok(facts)
    }

    fn identify(&self) -> Result<Rc<Facts>> {
        let known = self.facts.borrow().clone().filter(|&(_, is_own)| is_own);
        known.map_or_else(|| self.refuse_snapshot().and_then(|()| self.learn()), |it| Ok(it.0))
    }

    fn is_in_postgres_transaction(&self) -> bool {
        self.session.connection().engine() == Engine::Postgres
            && self.session.state() == State::InTransaction
    }

    /// Any statement that can take a lock fixes such a transaction's snapshot first. `SHOW` does not.
    fn refuse_snapshot(&self) -> Result<()> {
        if self.is_in_postgres_transaction() {
            let [level] = row(self.session.ask("SHOW transaction_isolation")?)?;
            if !level.starts_with("read") {
                return Err(fail!(
                    Unsupported,
                    "a transaction is open at {}, and it would go on seeing the rows as they were \
                     before the lock. Take the lock first, or use a Mutex or a RedisMutex",
                    level.to_uppercase()
                ));
            }
        }
        Ok(())
    }
}

impl Backend for Database {
    fn kind(&self) -> (Class, &[Feature]) {
        (Class::Database, features(Some(self.session.connection().engine())))
    }

    fn host_queue(&self) -> Option<u64> {
        Some(self.dsn.address)
    }

    /// PostgreSQL also finds cycles through the rows that a transaction has locked.
    fn may_be_awaited(&self) -> bool {
        self.session.has_more_than(&[]) || self.is_in_postgres_transaction()
    }

    fn enter(
        self: Rc<Self>,
        request: &Request,
        _: &Settings,
    ) -> Result<Entry<Box<dyn backend::Ticket>>> {
        let mut ticket = Ticket::new(self, request);
        let outcome =
            if request.queue { ticket.advance(Default::default()) } else { ticket.try_now() };
        Ok(match outcome {
            Ok(true) => Entry::Granted(ticket).boxed(),
            Ok(false) if request.queue => Entry::Queued(ticket).boxed(),
            _ => {
                backend::Ticket::leave(&mut ticket)?;
                outcome.map(|_| Entry::Busy)?
            }
        })
    }

    fn enqueue(self: Rc<Self>, request: &Request) -> Option<Box<dyn backend::Ticket>> {
        Some(Box::new(Ticket::new(self, request)))
    }

    fn is(&self, held: &dyn Any) -> Result<bool> {
        let Some(held) = held.downcast_ref::<Self>() else { return Ok(false) };
        // Only on MySQL can a session move to another database.
        let can_move = self.session.connection().engine() == Engine::MySql;
        if Rc::ptr_eq(&self.session, &held.session) && !(can_move && self.session.is_ready()) {
            return Ok(true);
        }
        let (ours, theirs) = (self.identify()?, held.facts.borrow().clone());
        Ok(theirs.is_some_and(|(it, _)| it.server == ours.server && it.database == ours.database))
    }

    fn rank(&self, _: &Claim) -> Result<Vec<RankField>> {
        let facts = self.identify()?;
        Ok([&facts.server, &facts.database].map(|it| RankField::Bytes(it.clone().into())).into())
    }

    fn inspect(&self, claims: &[Claim]) -> Option<Obstacle> {
        let dialect = self.session.dialect();
        self.refuse_snapshot().ok()?;
        let steps = dialect.plan(claims, &*self.assume().ok()?, &mut |_| false).ok()?;
        let blocker = |batch| dialect.blocker(&|sql| self.session.ask(sql), batch).transpose();
        let holder = steps.chunks(BATCH).find_map(blocker).transpose().ok()?;
        let holder = holder.map_or(Holder::None, Holder::Described);
        Some(Obstacle { name: None, holder, waiting: 0, remark: None })
    }
}
