//! `Baton\Lock`: the methods that every lock class shares.

use std::rc::Rc;

use baton_core::{Guard, Lock};
use ext_php_rs::flags::DataType;
use ext_php_rs::types::Zval;

use super::arguments::{self, CODE, OTHERWISE, TIMEOUT};
use super::exceptions::{self, OrThrow};
use super::{double_check, guard, optimistic};
use crate::caller::waiting_for;
use crate::zend::{
    Call, Callable, Class, Flow, Method, Object, Parameter, Stop, Stream, Values, pdo,
};
use crate::{alerts, method};

pub static LOCK: Class = Class::new("Baton\\Lock");

/// The payload of a lock object.
#[derive(Clone)]
pub struct PhpLock {
    pub lock: Lock,
    /// The streams that it locks, which must be open before and are flushed after.
    pub streams: Vec<Stream>,
    /// The PDOs and Closures that its locks on databases get their connections from.
    pub connections: Values,
    /// The class of the locks that are derived from it.
    pub class: &'static Class,
    /// Shown as who takes it, in place of a file and line.
    pub taker: Option<Rc<[u8]>>,
    /// If not, each acquisition is an owner of its own.
    pub is_reentrant: bool,
}

pub fn register() {
    LOCK.register_interface(&methods());
}

pub fn methods() -> Vec<Method> {
    vec![
        method!("synchronized" => synchronized, [CODE, TIMEOUT], DataType::Mixed),
        method!("trySynchronized" => try_synchronized, [CODE, OTHERWISE], DataType::Mixed),
        method!("acquire" => acquire, [TIMEOUT], guard::GUARD.kind()),
        method!("check" => double_check::check, [
            Parameter::required("check", DataType::Callable),
        ], double_check::DOUBLE_CHECK.kind()),
        method!("optimistic" => optimistic::run, [
            Parameter::required("attempt", DataType::Callable),
            Parameter::optional("tries", DataType::Long, "3"),
        ], DataType::Mixed),
        method!("shared" => |call| derive(call, Lock::shared), [], LOCK.kind()),
    ]
}

fn synchronized(call: &Call) -> Flow {
    let (code, this) = (arguments::code(call, 1)?, call.this::<PhpLock>()?);
    let guard = this.acquire(call, Some(2))?;
    this.finish(call, guard, this.run(call, code, guard))
}

fn try_synchronized(call: &Call) -> Flow {
    let (code, otherwise) = (arguments::code(call, 1)?, call.optional_callable(2)?);
    let this = call.this::<PhpLock>()?;
    this.check_streams()?;
    match waiting_for(call, this, |caller| baton_core::try_acquire(&this.lock, caller))? {
        Some(guard) => this.finish(call, guard, this.run(call, code, guard)),
        None => {
            pdo::let_go()?;
            otherwise.map_or(Ok(()), |otherwise| otherwise.call_for(call, None))
        }
    }
}

fn acquire(call: &Call) -> Flow<Zval> {
    let this = call.this::<PhpLock>()?;
    guard::keep(call, this, this.acquire(call, Some(1))?)
}

/// A changed copy of `$this`.
pub fn derive(call: &Call, change: fn(&Lock) -> baton_core::Result<Lock>) -> Flow<Zval> {
    let this = call.this::<PhpLock>()?;
    PhpLock { lock: change(&this.lock).or_throw()?, ..this.clone() }.into_object()
}

impl PhpLock {
    #[inline]
    pub fn new(lock: Lock, streams: Vec<Stream>, class: &'static Class) -> Self {
        Self {
            lock,
            streams,
            connections: Values::default(),
            class,
            taker: None,
            is_reentrant: true,
        }
    }

    /// Argument `number`, which must be a lock.
    pub fn argument<'a>(call: &'a Call, number: u32) -> Flow<&'a Self> {
        let lock = call.argument(number).and_then(Object::of).and_then(Object::payload);
        lock.ok_or_else(|| call.wrong_type(number, "a Baton\\Lock made by the extension"))
    }

    pub fn into_object(self) -> Flow<Zval> {
        self.class.object_with_payload(self, &[])
    }

    #[inline]
    fn check_streams(&self) -> Flow {
        self.streams.iter().try_for_each(|stream| stream.with_descriptor(|_| ()))
    }

    #[inline]
    pub fn flush(&self) -> Flow {
        self.streams.iter().try_for_each(Stream::flush_if_open)
    }

    /// `timeout` is the number of that argument, if the method has one. Not inlined, so that its
    /// locals are off the stack while the code runs.
    #[inline(never)]
    pub fn acquire(&self, call: &Call, timeout: Option<u32>) -> Flow<Guard> {
        let timeout = timeout.map_or(Ok(None), |number| arguments::timeout(call, number))?;
        self.check_streams()?;
        waiting_for(call, self, |caller| baton_core::acquire(&self.lock, timeout, caller))
    }

    /// Calls `code` for the result of `call`, lending it the Guard if it asks for an argument.
    #[inline]
    pub fn run(&self, call: &Call, code: Callable, guard: Guard) -> Flow {
        if code.wants_argument() {
            guard::lend(call, self, guard, code)
        } else {
            code.call_for(call, None)
        }
    }

    /// Releases `guard` after code that ended with `outcome`, however that was.
    #[inline(never)]
    pub fn finish(&self, call: &Call, guard: Guard, mut outcome: Flow) -> Flow {
        if outcome != Err(Stop::Bailout) {
            outcome = self.flush().and(outcome);
        }
        let released = guard.release();
        if outcome != Err(Stop::Bailout) {
            outcome = alerts::deliver().and(outcome);
        }
        if outcome != Err(Stop::Bailout) && !self.connections.is_empty() {
            outcome = pdo::let_go().and(outcome);
        }
        match released {
            Err(loss) if outcome != Err(Stop::Bailout) => {
                Err(exceptions::throw_loss(&loss, &call.replace_result(Zval::new())))
            }
            _ => outcome,
        }
    }
}
