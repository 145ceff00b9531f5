//! A PDO's connection, reached through its client library.
//!
//! PDO's own methods would run a subclass's code, obey the error mode and the statement class, prepare
//! on the server, change `lastInsertId()`, and not be there any more at the end of the request.

mod libpq;
mod mysqlnd;

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::RawFd;

use baton_core::{Error, Kind, Result, quote};
use baton_sql::{Connection, Dsn, Engine, Failure, Row, State};
use ext_php_rs::types::{ZendObject, Zval};

use super::{Flow, Object, Stop, aside, is_true, sys};

#[repr(C)]
struct Described {
    driver: *const c_char,
    dsn: *const c_char,
    user: *const c_char,
    client: *mut c_void,
    has_other_objects: bool,
}

unsafe extern "C" {
    fn baton_is_pdo(object: *const ZendObject) -> bool;
    safe fn baton_is_object_at(object: *const ZendObject, handle: u32) -> bool;
    fn baton_pdo_describe(object: *mut ZendObject, found: *mut Described) -> bool;
    fn baton_pdo_watch(object: *mut ZendObject, callback: extern "C" fn());
}

thread_local! {
    /// Changes when PHP has freed a request's objects.
    static REQUEST: Cell<u64> = const { Cell::new(0) };
    /// References that wait for a moment at which a destructor may run.
    static DROPPED: RefCell<Vec<ManuallyDrop<Zval>>> = const { RefCell::new(Vec::new()) };
}

pub fn end_request() {
    REQUEST.set(REQUEST.get() + 1);
    DROPPED.take();
}

/// Gives up the references of the [`Pdo`]s that were dropped, which may close their connections.
pub fn let_go() -> Flow {
    // Before 8.4, freeing any object of a persistent connection rolls back its transaction.
    let would_roll_back = |value: &Zval| {
        let is_last =
            references(value) == 1 && described(value).is_some_and(|it| it.has_other_objects);
        is_last
            && Client::of(value)
                .is_ok_and(|it| matches!(it.state(), State::InTransaction | State::Failed))
    };
    let mut outcome = Ok(());
    for value in DROPPED.take() {
        if outcome == Err(Stop::Bailout) || would_roll_back(&value) {
            DROPPED.with_borrow_mut(|dropped| dropped.push(value));
        } else {
            outcome = aside(|| is_true(ManuallyDrop::into_inner(value)).map(drop)).and(outcome);
        }
    }
    outcome
}

pub fn is_pdo(value: &Zval) -> bool {
    // SAFETY: the object is live.
    Object::of(value).is_some_and(|object| unsafe { baton_is_pdo(object.as_ptr()) })
}

pub fn describe(value: &Zval) -> Result<(Engine, Dsn)> {
    let engine = Client::of(value)?.engine();
    // SAFETY: they are C strings, which last while no PHP code runs.
    let read = |text| unsafe { CStr::from_ptr(text) }.to_bytes();
    Ok((
        engine,
        described(value).map(|it| Dsn::new(read(it.dsn), read(it.user))).unwrap_or_default(),
    ))
}

/// Whether a PDO is known to have lost its connection. It sends nothing.
pub fn is_cut(value: &Zval) -> bool {
    Client::of(value).is_ok_and(|it| it.endpoint().is_none_or(|(socket, _)| os::is_cut(socket)))
}

fn described(value: &Zval) -> Option<Described> {
    let (object, mut found) = (Object::of(value).filter(|_| is_pdo(value))?, MaybeUninit::uninit());
    // SAFETY: it is a PDO, and the shim fills `found` if it returns true.
    unsafe { baton_pdo_describe(object.as_ptr(), found.as_mut_ptr()).then(|| found.assume_init()) }
}

fn references(value: &Zval) -> u32 {
    // SAFETY: the object is live.
    Object::of(value).map_or(0, |object| unsafe { (*object.as_ptr()).gc.refcount })
}

/// The connection that a PDO has now. It must not be kept while PHP code runs, which can replace it.
enum Client {
    MySql(mysqlnd::Client),
    Postgres(libpq::Client),
}

impl Client {
    fn of(value: &Zval) -> Result<Self> {
        let refuse = |reason: &str| Error::new(Kind::Unsupported, reason);
        let found = described(value).ok_or_else(|| {
            refuse("its constructor has not connected it. If it wraps another PDO, pass that one")
        })?;
        // SAFETY: the driver's name is a C string, and `client` is null or that
        // driver's connection, which stays until PHP code runs.
        let client = unsafe {
            match CStr::from_ptr(found.driver).to_bytes() {
                b"mysql" => mysqlnd::Client::new(found.client).map(Self::MySql),
                b"pgsql" => libpq::Client::new(found.client).map(Self::Postgres),
                other => {
                    return Err(refuse(&format!(
                        "its driver is {}, and only MySQL, MariaDB and PostgreSQL have such locks. \
                         Use a Mutex or a RedisMutex",
                        quote(other)
                    )));
                }
            }
        };
        client.ok_or_else(|| {
            refuse(
                "its driver must use mysqlnd or a shared libpq, without Swoole's hooks. \
                 Use a Mutex or a RedisMutex",
            )
        })
    }

    fn engine(&self) -> Engine {
        if matches!(self, Self::MySql(_)) { Engine::MySql } else { Engine::Postgres }
    }

    fn state(&self) -> State {
        match self {
            Self::MySql(client) => client.state(),
            Self::Postgres(client) => client.state(),
        }
    }

    fn endpoint(&self) -> Option<(RawFd, u64)> {
        (self.state() != State::Closed).then(|| match self {
            Self::MySql(client) => client.endpoint(),
            Self::Postgres(client) => client.endpoint(),
        })
    }
}

/// Keeps a PDO, and so its connection, open. Dropping it runs no PHP code.
pub struct Pdo {
    value: ManuallyDrop<Zval>,
    request: u64,
    engine: Engine,
    pub dsn: Dsn,
    was_shared: bool,
    /// The object's handle, while `value` is no counted reference.
    weak: Cell<Option<u32>>,
}

impl Pdo {
    /// `is_lent` if the application is to keep it too, as long as it does at first.
    pub fn new(value: Zval, is_lent: bool) -> Result<Self> {
        let (was_shared, known) = (is_lent && references(&value) > 1, describe(&value));
        let (value, request) = (ManuallyDrop::new(value), REQUEST.get());
        let mut pdo = Self {
            value,
            request,
            engine: Engine::MySql,
            dsn: Dsn::default(),
            was_shared,
            weak: Cell::new(None),
        };
        (pdo.engine, pdo.dsn) = known?;
        Ok(pdo)
    }

    fn value(&self) -> Option<&Zval> {
        let object = Object::of(&self.value)?.as_ptr();
        let is_there = || self.weak.get().is_none_or(|handle| baton_is_object_at(object, handle));
        (self.request == REQUEST.get() && sys::baton_can_call() && is_there())
            .then_some(&self.value)
    }

    fn client(&self) -> Option<Client> {
        Client::of(self.value()?).ok().filter(|client| client.engine() == self.engine)
    }
}

impl Drop for Pdo {
    fn drop(&mut self) {
        self.keep_open(false);
    }
}

extern "C" fn after_use() {
    baton_sql::settle();
}

impl Connection for Pdo {
    fn id(&self) -> usize {
        self.value().and_then(Object::of).map_or(0, Object::id)
    }

    fn engine(&self) -> Engine {
        self.engine
    }

    fn state(&self) -> State {
        self.client().map_or(State::Closed, |client| client.state())
    }

    fn endpoint(&self) -> Option<(RawFd, u64)> {
        self.client()?.endpoint()
    }

    fn query(&self, sql: &str, await_reply: &dyn Fn()) -> std::result::Result<Vec<Row>, Failure> {
        match self.client().ok_or_else(Failure::default)? {
            Client::MySql(client) => client.query(sql, await_reply),
            Client::Postgres(client) => client.query(sql, await_reply),
        }
    }

    fn report_use(&self) {
        if let Some(object) = self.client().and(self.value()).and_then(Object::of) {
            // SAFETY: it is a connected PDO of one of the two drivers.
            unsafe { baton_pdo_watch(object.as_ptr(), after_use) };
        }
    }

    fn keep_open(&self, keeps: bool) {
        let Some(value) = self.value().filter(|_| keeps == self.weak.get().is_some()) else {
            return;
        };
        if keeps {
            std::mem::forget(value.shallow_clone());
            self.weak.set(None);
        } else {
            // SAFETY: the object is live. The reference moves to the copy, and `weak` records that.
            let (handle, moved) =
                unsafe { ((*value.value.obj).handle, std::ptr::read(&self.value)) };
            self.weak.set(Some(handle));
            // A thread that is ending may have dropped the list already.
            let _ = DROPPED.try_with(|dropped| dropped.borrow_mut().push(moved));
        }
    }

    /// At the end of a request, a framework may close its connections before the last Guard goes.
    fn is_abandoned(&self) -> bool {
        let is_alone = self.value().is_some_and(|value| references(value) == 1);
        self.was_shared && is_alone && self.weak.get().is_none() && !sys::baton_is_request_ending()
    }

    fn is_long_lived(&self) -> bool {
        ext_php_rs::zend::php_sapi_name().is_none_or(|name| name == "cli")
    }
}
