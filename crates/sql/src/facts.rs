//! Remembering what the server behind a DSN is, so that a new connection's first lock is one statement.
//!
//! That statement checks the few facts that can differ from one connection to the next.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use contract::error::Result;
use contract::time::Deadline;
use os::FileId;

use crate::connection::{Engine, State};
use crate::dialect::Facts;
use crate::session::Session;

const TRUSTED_FOR: Duration = Duration::from_secs(10);
/// No web request is idle for this long, which is MySQL's default.
const AMPLE_IDLE_LIMIT: Duration = Duration::from_hours(8);
const REMEMBERED_SOCKETS: usize = 16;

thread_local! {
    static KNOWN: RefCell<HashMap<u64, (Rc<Facts>, Deadline)>> = RefCell::default();
    /// The latest connections whose idle limit was lifted.
    static LIFTED: RefCell<VecDeque<(FileId, u64)>> = const { RefCell::new(VecDeque::new()) };
}

/// `dsn` is the hash of one.
pub fn recall(dsn: u64) -> Option<Rc<Facts>> {
    let fresh =
        |(facts, end): &(Rc<Facts>, Deadline)| (!end.has_passed()).then(|| Rc::clone(facts));
    KNOWN.with_borrow(|known| known.get(&dsn).and_then(fresh))
}

/// Asks the server, and fails if its locks cannot be trusted.
pub fn learn(session: &Session, dsn: u64) -> Result<Rc<Facts>> {
    let (dialect, ask) = (session.dialect(), |sql: &str| session.ask(sql));
    let facts = dialect.describe(&ask, session.number)?;
    if let Some(known) = recall(dsn).filter(|known| **known == facts) {
        return Ok(known);
    }
    dialect.vet(&ask)?;
    let facts = Rc::new(facts);
    KNOWN.with_borrow_mut(|known| {
        known.retain(|_, (_, end)| !end.has_passed());
        known.insert(dsn, (Rc::clone(&facts), Deadline::after(TRUSTED_FOR)));
    });
    Ok(facts)
}

/// A holder that is busy elsewhere sends nothing, and must not be cut off for that.
pub fn lift_idle_limit(session: &Rc<Session>, facts: &Facts) {
    let is_in_reach = |limit| limit < AMPLE_IDLE_LIMIT || session.connection().is_long_lived();
    let id = (session.socket.id(), session.number);
    if facts.idle_limit.is_some_and(is_in_reach) && !LIFTED.with_borrow(|it| it.contains(&id)) {
        // A proxy may not allow it. A holder that is then cut off is told.
        let _ = session.send(session.dialect().lift_idle_limit(), Duration::ZERO);
        // On PostgreSQL a rollback would undo it.
        if session.state() == State::Idle || session.connection().engine() == Engine::MySql {
            LIFTED.with_borrow_mut(|lifted| {
                lifted.truncate(REMEMBERED_SOCKETS - 1);
                lifted.push_front(id);
            });
        } else if facts.idle_limit != Some(Duration::MAX) {
            session.send_when_idle(session.dialect().lift_idle_limit());
        }
    }
}
