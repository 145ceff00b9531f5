//! The running PHP code, as the core sees it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use baton_core::{Backend, Error, Kind, Site};
use ext_php_rs::types::Zval;

use crate::classes::exceptions;
use crate::classes::lock::PhpLock;
use crate::zend::{self, Call, Callable, Flow, Slot, Stop, owner, pdo};
use crate::{alerts, connections, ini};

thread_local! {
    /// The closure given to `suspendWith()`.
    static SLEEP: Slot = const { Slot::new() };
}

pub fn replace_sleep(sleep: Option<Zval>) -> Option<Zval> {
    SLEEP.with(|slot| slot.replace(sleep))
}

pub struct Caller<'a> {
    call: &'a Call<'a>,
    owner: u64,
    is_on_own_stack: bool,
    lock: Option<&'a PhpLock>,
    /// How PHP code ended a wait.
    stop: Cell<Option<Stop>>,
}

/// Runs something of the core's that may wait, and throws its error.
#[inline]
pub fn waiting<T>(call: &Call, work: impl FnOnce(&Caller) -> baton_core::Result<T>) -> Flow<T> {
    run(call, None, work)
}

/// As `waiting`, for work on `lock`.
#[inline]
pub fn waiting_for<T>(
    call: &Call,
    lock: &PhpLock,
    work: impl FnOnce(&Caller) -> baton_core::Result<T>,
) -> Flow<T> {
    run(call, Some(lock), work)
}

#[inline]
fn run<T>(
    call: &Call,
    lock: Option<&PhpLock>,
    work: impl FnOnce(&Caller) -> baton_core::Result<T>,
) -> Flow<T> {
    ini::apply()?;
    let running = owner::current()?;
    let owner = if lock.is_none_or(|lock| lock.is_reentrant) { running } else { owner::stranger() };
    let is_on_own_stack = running != owner::REQUEST;
    let caller = Caller { call, owner, is_on_own_stack, lock, stop: Cell::new(None) };
    work(&caller).map_err(|error| give_up(caller.stop.take(), &error))
}

/// The application's file and line: beyond Baton's bridges, and the framework code that calls them.
#[inline]
pub fn site<'a>(call: &'a Call) -> Site<'a> {
    const FRAMEWORKS: [&[u8]; 3] = [b"Illuminate\\", b"Symfony\\", b"think\\"];
    let mut found = None;
    for frame in call.frames() {
        let name = frame.namespaced_name;
        let is_framework = found.is_some() && FRAMEWORKS.iter().any(|it| name.starts_with(it));
        found = Some(frame);
        if !is_framework && !name.starts_with(b"Baton\\") {
            break;
        }
    }
    found.map(|frame| Site { file: frame.file, line: frame.line }).unwrap_or_default()
}

#[cold]
fn give_up(stop: Option<Stop>, error: &Error) -> Stop {
    match stop {
        Some(Stop::Bailout) => Stop::Bailout,
        Some(thrown) => pdo::let_go().err().unwrap_or(thrown),
        None => {
            let tidied = pdo::let_go().and_then(|()| alerts::deliver());
            tidied.err().unwrap_or_else(|| exceptions::throw(error))
        }
    }
}

impl Caller<'_> {
    fn pass_on<T>(&self, flow: Flow<T>) -> baton_core::Result<T> {
        flow.map_err(|stop| {
            self.stop.set(Some(stop));
            Error::new(Kind::Interrupted, "")
        })
    }
}

impl baton_core::Caller for Caller<'_> {
    fn owner(&self) -> u64 {
        self.owner
    }

    #[inline]
    fn site(&self) -> Site<'_> {
        let taker = self.lock.and_then(|lock| lock.taker.as_deref());
        taker.map_or_else(|| site(self.call), |file| Site { file, line: 0 })
    }

    fn can_suspend(&self) -> bool {
        self.is_on_own_stack && SLEEP.with(Slot::is_filled) && owner::may_switch()
    }

    fn suspend(&self, time: Duration) -> baton_core::Result<()> {
        let Some(sleep) = SLEEP.with(Slot::get) else { return Ok(()) };
        let call = || {
            zend::is_true(
                Callable::resolve(&sleep, 1)?.call(Some(&zend::value(time.as_secs_f64())?))?,
            )
        };
        self.pass_on(call().map(drop))
    }

    fn connect(&self, place: &dyn Backend) -> baton_core::Result<Rc<dyn Backend>> {
        self.pass_on(connections::connect(place, self.lock.map_or(&[], |lock| &lock.connections)))?
    }

    fn serve_interrupts(&self) -> baton_core::Result<()> {
        self.pass_on(zend::serve_interrupts())
    }
}
