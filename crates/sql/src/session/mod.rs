//! One session on the server, and the keys that it has.
//!
//! A server lets a session take its own lock again, so two Fibers on one connection would both get
//! in. The session therefore takes each key once, and counts its owners here.

mod release;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use contract::error::{Error, Kind, Result, escape, fail};
use contract::time::{Deadline, show};
use os::{LentSocket, Spin};

pub use self::release::{end_request, settle};
use crate::connection::{Connection, Engine, Failure, Row, State};
use crate::dialect::{Cause, Dialect, Key};

/// A server that takes this much longer than it was told to is given up.
const SILENCE: Duration = Duration::from_secs(5);
const LONGEST_SPIN: Duration = Duration::from_micros(100);
/// The most steps or keys in one statement.
pub const BATCH: usize = 256;

thread_local! {
    static SESSIONS: RefCell<Vec<Weak<Session>>> = const { RefCell::new(Vec::new()) };
    static SPIN: Cell<Spin> = Cell::default();
}

pub struct Session {
    connection: Box<dyn Connection>,
    pub socket: LentSocket,
    /// From the login.
    pub number: u64,
    /// An owner appears once for each of its requests.
    owners: RefCell<HashMap<Key, Vec<u64>>>,
    owed: RefCell<Vec<Key>>,
    /// Keeps it for as long as it owes keys.
    itself: RefCell<Option<Rc<Self>>>,
    when_idle: Cell<Option<&'static str>>,
    /// Why Baton has ended it.
    end: RefCell<Option<String>>,
    /// Others want its locks then, and the core that it would poll on.
    has_waited: Cell<bool>,
    has_several_objects: Cell<bool>,
    /// The request is over, and has released everything.
    pub is_over: Cell<bool>,
}

/// Whether the thread holds or awaits locks on the connection with that id, lost or not.
pub fn has_locks(id: usize) -> bool {
    let has = |it: Rc<Session>| {
        it.connection.id() == id && !it.socket.is_inherited() && it.has_more_than(&[])
    };
    SESSIONS.with_borrow(|sessions| sessions.iter().filter_map(Weak::upgrade).any(has))
}

impl Session {
    /// Several PDO objects can have one persistent connection.
    pub fn of(connection: Box<dyn Connection>) -> Result<Rc<Self>> {
        let (descriptor, number) =
            connection.endpoint().filter(|&(it, _)| !os::is_cut(it)).ok_or_else(closed)?;
        // Also forgets those whose connection the application has dropped.
        settle();
        let is_it = |known: &Rc<Self>| {
            known.state() != State::Closed && known.socket.descriptor() == descriptor
        };
        let known = SESSIONS.with_borrow_mut(|sessions| {
            sessions.retain(|session| session.strong_count() > 0);
            sessions.iter().filter_map(Weak::upgrade).find(is_it)
        });
        if let Some(known) = known {
            known.connection.keep_open(true);
            known.has_several_objects.update(|has| has || known.connection.id() != connection.id());
            return Ok(known);
        }
        let socket = LentSocket::claim(descriptor).map_err(|_| closed())?.ok_or_else(|| {
            fail!(
                Refused,
                "another process locks on the same connection, and both would be let in. After a \
                 fork, connect anew"
            )
        })?;
        let session = Rc::new(Self {
            connection,
            socket,
            number,
            owners: RefCell::default(),
            owed: RefCell::default(),
            itself: RefCell::default(),
            when_idle: Cell::default(),
            end: RefCell::default(),
            has_waited: Cell::default(),
            has_several_objects: Cell::default(),
            is_over: Cell::default(),
        });
        SESSIONS.with_borrow_mut(|sessions| sessions.push(Rc::downgrade(&session)));
        Ok(session)
    }

    pub fn connection(&self) -> &dyn Connection {
        &*self.connection
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.connection.engine().dialect()
    }

    /// It is also `Closed` once the connection leads to another session.
    pub fn state(&self) -> State {
        let is_same = !self.is_over.get()
            && !self.socket.is_inherited()
            && self.end.borrow().is_none()
            && self.connection.endpoint() == Some((self.socket.descriptor(), self.number));
        if is_same { self.connection.state() } else { State::Closed }
    }

    pub fn is_abandoned(&self) -> bool {
        !self.has_several_objects.get() && self.connection.is_abandoned()
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state(), State::Idle | State::InTransaction)
    }

    /// Fails with `Lost` if the session is known to have ended.
    pub fn check(&self) -> Result<()> {
        if self.state() != State::Closed && !self.socket.is_cut() {
            return Ok(());
        }
        Err(self.give_up("the connection to the database was cut or replaced"))
    }

    /// Ends the session, which frees all its locks. The first reason stays.
    pub fn give_up(&self, reason: &str) -> Error {
        self.socket.sever();
        Error::new(Kind::Lost, &*self.end.borrow_mut().get_or_insert_with(|| reason.into()))
    }

    /// Runs a statement that does not wait.
    pub fn ask(&self, sql: &str) -> Result<Vec<Row>> {
        self.run(sql, Duration::ZERO)
    }

    /// Runs `sql`, which may wait for `wait`. It is `Stalled` if the statement was interrupted.
    pub fn run(&self, sql: &str, wait: Duration) -> Result<Vec<Row>> {
        let outcome = match (self.state(), self.connection.engine()) {
            (State::Closed, _) => {
                return Err(self
                    .end
                    .borrow()
                    .as_ref()
                    .map_or_else(closed, |it| fail!(Unavailable, "{it}")));
            }
            (State::Failed, _) => {
                return Err(fail!(
                    Refused,
                    "the connection's transaction has failed. Roll it back"
                ));
            }
            (State::Unread, _) => {
                return Err(fail!(
                    Refused,
                    "the connection has an unread result. Fetch it to its end, or free its statement"
                ));
            }
            // An error would fail the application's transaction. A session's locks outlast the rollback.
            (State::InTransaction, Engine::Postgres) => {
                const UNDO: &str = "ROLLBACK TO baton;RELEASE baton";
                self.send(&format!("SAVEPOINT baton;{sql};{UNDO}"), wait).inspect_err(|_| {
                    let _ = self.send(UNDO, Duration::ZERO);
                })
            }
            _ => self.send(sql, wait),
        };
        outcome.map_err(|failure| {
            let message = escape(failure.message.lines().next().unwrap_or_default());
            match (self.dialect().cause(&failure), &*self.end.borrow()) {
                (_, Some(reason)) => Error::new(Kind::Unavailable, reason),
                (Cause::Deadlock, _) => fail!(
                    Deadlock,
                    "the database found a deadlock. Take the locks in one order, or with all()"
                ),
                (Cause::Interrupted, _) => fail!(Stalled, "the database said: {message}"),
                (Cause::Other, _) => fail!(Unavailable, "the database said: {message}"),
            }
        })
    }

    /// As `run`, with nothing around `sql`.
    pub fn send(&self, sql: &str, wait: Duration) -> std::result::Result<Vec<Row>, Failure> {
        if self.state() == State::Closed {
            return Err(Failure::default());
        }
        let deadline = Deadline::after(wait + SILENCE);
        self.has_waited.update(|has| has || !wait.is_zero());
        self.connection.query(sql, &|| {
            if !self.has_waited.get() && self.spin_for_input() {
                return;
            }
            while !self.socket.await_input(deadline.left()) {
                // This process may itself have been paused.
                if deadline.has_passed() && !self.socket.await_input(Duration::ZERO) {
                    self.give_up(&format!("the database did not answer for {}", show(SILENCE)));
                    break;
                }
            }
        })
    }

    fn spin_for_input(&self) -> bool {
        let mut spin = SPIN.get();
        let budget = spin.budget(LONGEST_SPIN);
        let was_hit =
            !budget.is_zero() && Spin::poll(budget, || self.socket.await_input(Duration::ZERO));
        if !budget.is_zero() {
            spin.learn(was_hit);
        }
        SPIN.set(spin);
        was_hit
    }

    /// Whether it has more than the `keys` of one request.
    pub fn has_more_than(&self, keys: &[Key]) -> bool {
        self.owners.borrow().len() > keys.len()
    }

    /// How many requests have `key`.
    pub fn count(&self, key: Key) -> usize {
        self.owners.borrow().get(&key).map_or(0, Vec::len)
    }

    pub fn is_held_by(&self, owner: u64, key: Key) -> bool {
        self.owners.borrow().get(&key).is_some_and(|owners| owners.contains(&owner))
    }

    /// Whether the server would refuse `key` if each owner had a session of its own.
    pub fn has_rival(&self, owner: u64, key: Key) -> bool {
        let has_other = |is_shared| {
            let owners = self.owners.borrow();
            owners.get(&Key { is_shared, ..key }).is_some_and(|it| it.iter().any(|&it| it != owner))
        };
        has_other(false) || (!key.is_shared && has_other(true))
    }

    pub fn add(&self, owner: u64, key: Key) {
        self.owners.borrow_mut().entry(key).or_default().push(owner);
    }

    /// Returns whether no request has `key` any more.
    pub fn remove(&self, owner: u64, key: Key) -> bool {
        let mut all = self.owners.borrow_mut();
        let Some(owners) = all.get_mut(&key) else { return false };
        if let Some(at) = owners.iter().rposition(|&it| it == owner) {
            owners.swap_remove(at);
        }
        owners.is_empty() && all.remove(&key).is_some()
    }
}

fn closed() -> Error {
    fail!(Unavailable, "the connection to the database is closed, or belongs to the parent process")
}
