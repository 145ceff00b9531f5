//! `$lock->optimistic($attempt, $tries)`.

use std::time::Duration;

use baton_core::{Deadline, Error, Kind};

use super::arguments;
use super::exceptions::{self, CONFLICT};
use super::lock::PhpLock;
use crate::caller::waiting;
use crate::zend::{self, Call, Callable, Flow, Stop};

/// Under the lock, conflicts come from those who still try without it.
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const MOST_DOUBLINGS: u32 = 7;

pub fn run(call: &Call) -> Flow {
    let (attempt, tries) = (arguments::code(call, 1)?, arguments::count(call, 2, 0)?.unwrap_or(3));
    let this = call.this::<PhpLock>()?;
    for _ in 0..tries {
        match attempt.call_for(call, None) {
            Err(Stop::Thrown) if zend::is_thrown(CONFLICT.entry()) => zend::catch()?,
            outcome => return outcome,
        }
    }
    let deadline = waiting(call, |_| Ok(Deadline::after(baton_core::timeout_of(&this.lock))))?;
    let guard = this.acquire(call, None)?;
    this.finish(call, guard, persist(call, this, &attempt, deadline))
}

fn persist(call: &Call, this: &PhpLock, attempt: &Callable, deadline: Deadline) -> Flow {
    let mut round = 0;
    loop {
        match attempt.call_for(call, None) {
            Err(Stop::Thrown) if zend::is_thrown(CONFLICT.entry()) => {}
            outcome => return outcome,
        }
        if deadline.has_passed() {
            let message = format!(
                "Timed out under {}: every attempt ended in a conflict.",
                this.lock.label()
            );
            return Err(exceptions::throw(&Error::new(Kind::Timeout, message)));
        }
        zend::catch()?;
        waiting(call, |caller| baton_core::back_off(FIRST_PAUSE, round, deadline, caller))?;
        round = MOST_DOUBLINGS.min(round + 1);
    }
}
