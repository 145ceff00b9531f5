//! The running PHP code, as the core sees it.

use std::cell::Cell;
use std::time::Duration;

use baton_core::{Error, Kind, Site};
use ext_php_rs::types::Zval;

use crate::classes::exceptions;
use crate::zend::{self, Call, Callable, Flow, Slot, Stop, owner};
use crate::{alerts, ini};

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
    taker: Option<&'a [u8]>,
    /// How PHP code ended a wait.
    stop: Cell<Option<Stop>>,
}

/// Runs something of the core's that may wait, and throws its error.
#[inline]
pub fn waiting<T>(call: &Call, work: impl FnOnce(&Caller) -> baton_core::Result<T>) -> Flow<T> {
    waiting_as(call, None, work)
}

/// As `waiting`, with a name for the caller.
#[inline]
pub fn waiting_as<T>(
    call: &Call,
    taker: Option<&[u8]>,
    work: impl FnOnce(&Caller) -> baton_core::Result<T>,
) -> Flow<T> {
    ini::apply()?;
    let caller = Caller { call, owner: owner::current()?, taker, stop: Cell::new(None) };
    work(&caller).map_err(|error| caller.stop.take().unwrap_or_else(|| give_up(&error)))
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
fn give_up(error: &Error) -> Stop {
    alerts::deliver().err().unwrap_or_else(|| exceptions::throw(error))
}

impl Caller<'_> {
    fn pass_on(&self, flow: Flow) -> baton_core::Result<()> {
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
        self.taker.map_or_else(|| site(self.call), |file| Site { file, line: 0 })
    }

    fn can_suspend(&self) -> bool {
        self.owner != owner::REQUEST && SLEEP.with(Slot::is_filled) && owner::may_switch()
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

    fn serve_interrupts(&self) -> baton_core::Result<()> {
        self.pass_on(zend::serve_interrupts())
    }
}
