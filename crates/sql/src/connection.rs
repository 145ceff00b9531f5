//! What Baton needs of the application's connection. The binding implements it for a PDO.

use std::os::fd::RawFd;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    /// Also MariaDB.
    MySql,
    Postgres,
}

/// What the client library knows without asking the server.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    Idle,
    InTransaction,
    /// PostgreSQL refuses every statement until the application rolls back.
    Failed,
    /// The application has not read a result to its end.
    Unread,
    Closed,
}

/// A NULL is an empty string.
pub type Row = Vec<String>;

#[derive(Debug, Default)]
pub struct Failure {
    /// MySQL's error number, or PostgreSQL's SQLSTATE. Empty if there is none.
    pub code: String,
    pub message: String,
}

pub trait Connection {
    /// What the application knows it by.
    fn id(&self) -> usize;

    fn engine(&self) -> Engine;

    fn state(&self) -> State;

    /// The socket, and the number that the peer gave the session at login. `None` if it is closed.
    fn endpoint(&self) -> Option<(RawFd, u64)>;

    /// Sends `sql`, and returns the rows of all its statements. It calls `await_reply` before it
    /// reads. It runs none of the application's code, and leaves no trace in its error state.
    fn query(&self, sql: &str, await_reply: &dyn Fn()) -> Result<Vec<Row>, Failure>;

    /// From now on, calls [`crate::settle`] whenever the application has used the connection.
    fn report_use(&self);

    /// At first it does. Otherwise it closes once the application has let go of it.
    fn keep_open(&self, keeps: bool);

    /// Whether the application had it when it was handed over, and has let go of it since.
    fn is_abandoned(&self) -> bool;

    /// Whether its process may run for many hours, as a web request does not.
    fn is_long_lived(&self) -> bool;
}
