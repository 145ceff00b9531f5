//! `Baton\Guard`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::CStr;

use baton_core::{Guard, Lock, Site, escape};
use ext_php_rs::flags::DataType;
use ext_php_rs::types::Zval;

use super::exceptions::OrThrow;
use super::lock::PhpLock;
use crate::zend::{self, Call, Callable, Class, Flow, Object};
use crate::{caller, method};

pub static GUARD: Class = Class::new("Baton\\Guard");

const NOT_KEPT: &CStr =
    c"The Guard that acquire() returns must be kept in a variable, or the lock is \
    released at once. To run code only if the lock is free, use trySynchronized().";

thread_local! {
    /// The Guard objects that `acquire()` has made and that still exist, by their numbers.
    static KEPT: RefCell<BTreeMap<i64, Kept>> = const { RefCell::new(BTreeMap::new()) };
    static LAST_NUMBER: Cell<i64> = const { Cell::new(0) };
}

struct Kept {
    guard: Guard,
    lock: Lock,
    site: (Vec<u8>, u32),
}

struct PhpGuard {
    /// Its key in `KEPT`, or 0.
    number: i64,
    /// The default, which names nothing, once it has ended.
    guard: Cell<Guard>,
    lock: PhpLock,
    /// The program has been told that the lock is lost.
    knows_of_loss: Cell<bool>,
}

pub fn register() {
    let methods = [
        super::private_constructor(),
        method!("release" => release, [], DataType::Void),
        method!("isHeld" => |call| zend::value(kept(call)?.check().is_ok()), [], DataType::Bool),
        method!("assertHeld" => |call| kept(call)?.check().or_throw(), [], DataType::Void),
        method!("fence" => fence, [], DataType::Long),
        method!("__destruct" => destruct, []),
    ];
    GUARD.register_with_payload(super::SEALED, None, &methods, &[]);
}

pub fn lock_of(object: Object<'_>) -> Option<&PhpLock> {
    object.payload::<PhpGuard>().map(|guard| &guard.lock)
}

impl PhpGuard {
    fn check(&self) -> baton_core::Result<()> {
        self.guard.get().check(&self.lock.lock).inspect_err(|_| self.knows_of_loss.set(true))
    }
}

/// `$this`, unless what it answers would be over by the end of the statement.
fn kept<'a>(call: &'a Call) -> Flow<&'a PhpGuard> {
    call.refuse_passing_this().and_then(|()| call.this())
}

fn release(call: &Call) -> Flow {
    let this = call.this::<PhpGuard>()?;
    call.this_object().may_be_dropped();
    this.lock.finish(call, this.guard.take(), Ok(()))
}

/// It still holds if its destructor came early, or not at all, as in an exit or after a fatal error.
impl Drop for PhpGuard {
    fn drop(&mut self) {
        // The end of the request comes after the session is written, and after PHP has flushed the
        // streams, whose filters may not run here.
        let must_flush = !self.lock.streams.is_empty() && zend::is_request_ending();
        if !zend::is_cleaning_up() && !must_flush {
            let _ = self.guard.get().release();
        }
        KEPT.with_borrow_mut(|kept| kept.remove(&self.number));
    }
}

fn wrap(lock: &PhpLock, guard: Guard, number: i64) -> Flow<Zval> {
    let payload = PhpGuard {
        number,
        guard: Cell::new(guard),
        lock: lock.clone(),
        knows_of_loss: Cell::new(false),
    };
    GUARD.object_with_payload(payload, &[])
}

/// A Guard object that owns `guard`.
pub fn keep(call: &Call, lock: &PhpLock, guard: Guard) -> Flow<Zval> {
    LAST_NUMBER.set(checkpoint() + 1);
    let Site { file, line } = caller::site(call);
    KEPT.with_borrow_mut(|kept| {
        kept.insert(
            checkpoint(),
            Kept { guard, lock: lock.lock.clone(), site: (file.into(), line) },
        )
    });
    let object = wrap(lock, guard, checkpoint())?;
    Object::of(&object).inspect(|object| object.must_be_kept(NOT_KEPT));
    Ok(object)
}

pub fn checkpoint() -> i64 {
    LAST_NUMBER.get()
}

/// Releases the Guards that `keep` made after `checkpoint`, and describes those that were held.
pub fn release_since(checkpoint: i64) -> Vec<String> {
    let late = KEPT.with_borrow_mut(|kept| kept.split_off(&checkpoint.saturating_add(1)));
    let release = |Kept { guard, lock, site: (file, line) }| {
        // The description reports it, whether it was lost or not.
        let _ = guard.time_left().map(|_| guard.release())?;
        Some(format!("{} ({}:{line})", lock.label(), escape(file)))
    };
    late.into_values().filter_map(release).collect()
}

/// Calls `code` with a Guard object that ends with the call. The caller releases `guard`.
#[inline(never)]
pub fn lend(call: &Call, lock: &PhpLock, guard: Guard, code: Callable) -> Flow {
    let object = wrap(lock, guard, 0)?;
    let outcome = code.call_for(call, Some(&object));
    Object::of(&object).and_then(Object::payload::<PhpGuard>).map(|lent| lent.guard.take());
    outcome
}

fn fence(call: &Call) -> Flow<Zval> {
    let this = kept(call)?;
    zend::value(this.guard.get().fence(&this.lock.lock).or_throw()? as i64)
}

/// Throws for a loss that would otherwise go unnoticed.
fn destruct(call: &Call) -> Flow {
    let is_early = zend::is_destructor_early();
    match call.this_object().payload::<PhpGuard>() {
        Some(this) if this.knows_of_loss.get() => {
            let _ = this.guard.take().release();
            Ok(())
        }
        Some(this) if this.guard.get() != Guard::default() => {
            let still_holds = is_early && this.guard.get().check(&this.lock.lock).is_ok();
            if still_holds { this.lock.flush() } else { release(call) }
        }
        _ => Ok(()),
    }
}
