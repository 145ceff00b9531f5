//! Releasing a session's keys, also when the connection takes no statement just then.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use contract::error::{Error, Result, fail};

use super::{BATCH, SESSIONS, Session};
use crate::connection::State;
use crate::dialect::Key;

const TRIES: usize = 3;

thread_local! {
    /// Those with something that had to wait.
    static OWING: RefCell<Vec<Weak<Session>>> = const { RefCell::new(Vec::new()) };
}

/// Releases what had to wait for a rollback or for a result to be read, where that has happened.
pub fn settle() {
    let mut owing = OWING.take();
    owing.retain(|it| it.upgrade().is_some_and(|it| !it.socket.is_inherited() && !it.pay()));
    OWING.set(owing);
}

/// Leaves no lock on any connection, for a persistent one outlives the request.
pub fn end_request() {
    for session in SESSIONS.take().iter().filter_map(Weak::upgrade) {
        if !session.socket.is_inherited() {
            session.end_request();
        }
        session.itself.take();
    }
    OWING.take();
}

impl Session {
    /// Releases `keys` on the server: now, or as soon as the connection takes statements again.
    /// Fails with `Lost` unless all were held and `demoted` is false.
    pub fn release(self: &Rc<Self>, keys: &[Key], demoted: &str) -> Result<()> {
        let mut outcome = if keys.is_empty() { self.check() } else { Ok(()) };
        for batch in keys.chunks(BATCH) {
            let conditions = Vec::from_iter(batch.iter().map(|&it| self.dialect().release(it)));
            match self.evaluate(&conditions, demoted) {
                // An interrupted statement may have released them.
                Ok(Some((are_true, was_repeated))) if !are_true && !was_repeated => {
                    outcome = Err(not_held())
                }
                Ok(Some(_)) => {}
                Ok(None) => self.owed.borrow_mut().extend(batch),
                Err(loss) => outcome = Err(loss),
            }
        }
        if !self.owed.borrow().is_empty() {
            self.await_use();
            // If the application drops the connection instead, that must close it.
            self.connection.keep_open(self.has_more_than(&[]));
        }
        outcome
    }

    /// Fails with `Lost` if the server says that `condition` is false.
    pub fn confirm(&self, condition: &str, demoted: &str) -> Result<()> {
        match self.evaluate(&[condition.into()], demoted)? {
            Some((false, _)) => Err(not_held()),
            _ => Ok(()),
        }
    }

    /// Whether all of `conditions` are true, and whether it took another try to find out. `None` while
    /// the connection takes no statement. If the server does not say, the session is ended, so that
    /// no lock stays behind unknown.
    fn evaluate(&self, conditions: &[String], demoted: &str) -> Result<Option<(bool, bool)>> {
        let mut sql = format!("SELECT {demoted} d");
        conditions.iter().for_each(|condition| sql.extend([",", condition, " h"]));
        let is_true = |value: &String| value == "1" || value == "t";
        let mut reason = String::new();
        for repeats in 0..TRIES {
            if !self.is_ready() {
                return self.check().map(|()| None);
            }
            match self.ask(&sql).as_deref() {
                Ok([row]) if row.first().is_some_and(is_true) => {
                    return Err(fail!(Lost, "the database has become read-only, as in a failover"));
                }
                Ok([row]) => return Ok(Some((row.iter().skip(1).all(is_true), repeats > 0))),
                Ok(_) => reason = "the database gave an unexpected answer".into(),
                Err(error) => reason = error.to_string(),
            }
        }
        self.check().and_then(|()| Err(self.give_up(&reason)))
    }

    /// Runs `sql` once the application's transaction has ended, if it still has locks then.
    pub fn send_when_idle(self: &Rc<Self>, sql: &'static str) {
        self.when_idle.set(Some(sql));
        self.await_use();
    }

    fn await_use(self: &Rc<Self>) {
        self.connection.report_use();
        OWING.with_borrow_mut(|owing| {
            if !owing.iter().any(|it| it.ptr_eq(&Rc::downgrade(self))) {
                owing.push(Rc::downgrade(self));
            }
        });
        self.itself.replace((!self.owed.borrow().is_empty()).then(|| Rc::clone(self)));
    }

    /// Does what had to wait, if it can. Returns whether nothing is left.
    pub fn pay(self: &Rc<Self>) -> bool {
        if self.when_idle.get().is_some() && self.state() == State::Idle {
            let _ = self.when_idle.take().map(|sql| self.send(sql, Duration::ZERO));
        }
        if !self.owed.borrow().is_empty() && (self.is_ready() || self.state() == State::Closed) {
            // Their code has ended, and has been told all that was known then.
            let _ = self.release(&self.owed.take(), "false");
        }
        let is_paid = self.owed.borrow().is_empty();
        if is_paid {
            self.itself.take();
        }
        is_paid && self.when_idle.get().is_none()
    }

    fn end_request(self: &Rc<Self>) {
        self.owed.borrow_mut().extend(self.owners.take().into_keys());
        if !self.owed.borrow().is_empty() {
            // PDO is about to do the same.
            if self.state() == State::Failed {
                let _ = self.send("ROLLBACK", Duration::ZERO);
            }
            self.pay();
            if !self.owed.take().is_empty() {
                self.socket.sever();
            }
        }
        self.is_over.set(true);
    }
}

fn not_held() -> Error {
    fail!(Lost, "the session on the database no longer had it")
}
