//! `Baton\Guard`.

use std::cell::Cell;
use std::rc::Rc;

use baton_core::Guard;
use ext_php_rs::flags::DataType;
use ext_php_rs::types::Zval;

use super::exceptions::OrThrow;
use super::lock::PhpLock;
use crate::method;
use crate::zend::{self, Call, Callable, Class, Flow};

pub static GUARD: Class = Class::new("Baton\\Guard");

struct PhpGuard {
    /// The default, which names nothing, once it has ended.
    guard: Cell<Guard>,
    lock: Rc<PhpLock>,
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
    fn new(lock: &Rc<PhpLock>, guard: Guard) -> Rc<Self> {
        Rc::new(Self {
            guard: Cell::new(guard),
            lock: Rc::clone(lock),
            knows_of_loss: Cell::new(false),
        })
    }

    fn check(&self) -> baton_core::Result<()> {
        self.guard.get().check(&self.lock.lock).inspect_err(|_| self.knows_of_loss.set(true))
    }

    fn release(&self) -> Flow<Zval> {
        self.lock.finish(self.guard.take(), Ok(Zval::new()))
    }
}

/// After a fatal error PHP frees objects without calling their destructors.
impl Drop for PhpGuard {
    fn drop(&mut self) {
        let _ = self.guard.get().release();
    }
}

/// A Guard object that owns `guard`.
pub fn wrap(lock: &Rc<PhpLock>, guard: Guard) -> Flow<Zval> {
    GUARD.carrier(PhpGuard::new(lock, guard), &[])
}

/// Calls `code` with a Guard object that ends with the call. The caller releases `guard`.
pub fn lend(lock: &Rc<PhpLock>, guard: Guard, code: &Callable) -> Flow<Zval> {
    let payload = PhpGuard::new(lock, guard);
    let object = GUARD.carrier(Rc::clone(&payload) as _, &[])?;
    let outcome = code.call(Some(&object));
    payload.guard.take();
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
