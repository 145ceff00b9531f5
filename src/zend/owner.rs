//! Which request, Fiber or coroutine is running.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use ext_php_rs::types::Zval;

use super::{Flow, Slot, protect, sys};

/// The owner outside any Fiber or coroutine.
pub const REQUEST: u64 = 0;

thread_local! {
    static MAIN_STACK: Cell<*const c_void> = const { Cell::new(ptr::null()) };
    /// The WeakMap of the Fibers' numbers.
    static FIBERS: Slot = const { Slot::new() };
    static LAST_FIBER: Cell<u32> = const { Cell::new(0) };
    static LAST_UNKNOWN: Cell<u64> = const { Cell::new(REQUEST) };
}

pub(super) fn begin_request() {
    MAIN_STACK.set(sys::baton_vm_stack());
}

/// The map, for the end of the request to dispose of.
pub(super) fn take_fibers() -> Option<Zval> {
    FIBERS.with(|slot| slot.replace(None))
}

#[inline]
pub fn current() -> Flow<u64> {
    if sys::baton_vm_stack() == MAIN_STACK.get() { Ok(REQUEST) } else { on_own_stack() }
}

/// Odd for a Fiber or a Swoole coroutine. Any other coroutine is a new owner in each call, and so
/// re-enters nothing: it has only its stack's address to go by, which a later one may reuse.
fn on_own_stack() -> Flow<u64> {
    let (mut fibers, unused) = (take_fibers().unwrap_or_default(), LAST_FIBER.get() % u32::MAX + 1);
    // SAFETY: `fibers` is null or this request's map.
    let numbers = protect(|| unsafe {
        (sys::baton_fiber_number(&raw mut fibers, unused.into()), sys::baton_coroutine_number())
    });
    FIBERS.with(|slot| slot.replace(Some(fibers)));
    let (fiber, coroutine) = numbers?;
    if fiber == i64::from(unused) {
        LAST_FIBER.set(unused);
    }
    Ok(match (coroutine as u64) << 32 | fiber as u64 {
        0 => stranger(),
        number => number << 1 | 1,
    })
}

/// An owner that has never held anything.
pub fn stranger() -> u64 {
    LAST_UNKNOWN.replace(LAST_UNKNOWN.get() + 2) + 2
}

/// PHP forbids it in signal handlers, and before 8.4 in destructors.
pub fn may_switch() -> bool {
    !sys::zend_fiber_switch_blocked()
}
