//! `Baton\Guard`.

use std::cell::Cell;

use baton_core::Guard;
use ext_php_rs::flags::DataType;
use ext_php_rs::types::Zval;

use super::exceptions::OrThrow;
use super::lock::PhpLock;
use crate::method;
use crate::zend::{self, Call, Callable, Class, Flow, Object};

pub static GUARD: Class = Class::new("Baton\\Guard");

struct PhpGuard {
    /// The default, which names nothing, once it has ended.
    guard: Cell<Guard>,
    lock: PhpLock,
    /// The program has been told that the lock is lost.
    knows_of_loss: Cell<bool>,
}

pub fn register() {
    let methods = [
        super::private_constructor(),
        method!("release" => |call| call.this::<PhpGuard>()?.release(), [], DataType::Void),
        method!("isHeld" => |call| zend::value(call.this::<PhpGuard>()?.check().is_ok()), [], DataType::Bool),
        method!("assertHeld" => |call| call.this::<PhpGuard>()?.check().or_throw().map(|()| Zval::new()), [], DataType::Void),
        method!("fence" => fence, [], DataType::Long),
        method!("__destruct" => destruct, []),
    ];
    GUARD.register_carrier(super::SEALED, None, &methods, &[]);
}

impl PhpGuard {
    fn check(&self) -> baton_core::Result<()> {
        self.guard.get().check(&self.lock.lock).inspect_err(|_| self.knows_of_loss.set(true))
    }

    fn release(&self) -> Flow<Zval> {
        self.lock.finish(self.guard.take(), Ok(Zval::new()))
    }
}

/// During an exit and after a fatal error, the object is freed without its destructor.
impl Drop for PhpGuard {
    fn drop(&mut self) {
        let _ = self.guard.get().release();
    }
}

/// A Guard object that owns `guard`.
pub fn wrap(lock: &PhpLock, guard: Guard) -> Flow<Zval> {
    let payload =
        PhpGuard { guard: Cell::new(guard), lock: lock.clone(), knows_of_loss: Cell::new(false) };
    GUARD.carrier(payload, &[])
}

/// Calls `code` with a Guard object that ends with the call. The caller releases `guard`.
#[inline(never)]
pub fn lend(lock: &PhpLock, guard: Guard, code: &Callable) -> Flow<Zval> {
    let object = wrap(lock, guard)?;
    let outcome = code.call(Some(&object));
    Object::of(&object).and_then(Object::payload::<PhpGuard>).map(|lent| lent.guard.take());
    outcome
}

fn fence(call: &Call) -> Flow<Zval> {
    let this = call.this::<PhpGuard>()?;
    zend::value(this.guard.get().fence(&this.lock.lock).or_throw()? as i64)
}

/// Throws for a loss that would otherwise go unnoticed.
fn destruct(call: &Call) -> Flow<Zval> {
    match call.this_object().payload::<PhpGuard>() {
        Some(this) if this.knows_of_loss.get() => {
            let _ = this.guard.take().release();
            Ok(Zval::new())
        }
        Some(this) if this.guard.get() != Guard::default() => this.release(),
        _ => Ok(Zval::new()),
    }
}
