//! Which request, Fiber or coroutine is running.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use super::{Flow, protect, sys};

/// The owner outside any Fiber or coroutine.
pub const REQUEST: u64 = 0;

thread_local! {
    static MAIN_STACK: Cell<*const c_void> = const { Cell::new(ptr::null()) };
    /// Zend removes a Fiber from this map when it frees the Fiber.
    static FIBERS: Cell<*mut sys::HashTable> = const { Cell::new(ptr::null_mut()) };
    static LAST_FIBER: Cell<u32> = const { Cell::new(0) };
}

pub(super) fn begin_request() {
    MAIN_STACK.set(sys::baton_vm_stack());
}

/// Runs after Zend has freed the request's objects and weak references.
pub(super) fn end_request() {
    let fibers = FIBERS.replace(ptr::null_mut());
    if !fibers.is_null() {
        // SAFETY: `fibers` made the table in a box, and nothing refers to it any more.
        unsafe {
            sys::zend_hash_destroy(fibers);
            drop(Box::from_raw(fibers.cast::<MaybeUninit<sys::HashTable>>()));
        }
    }
}

fn fibers() -> *mut sys::HashTable {
    if FIBERS.get().is_null() {
        FIBERS.set(Box::into_raw(Box::<sys::HashTable>::new_uninit()).cast());
        // SAFETY: this sets up the fresh memory, as a table outside the request's heap.
        unsafe { sys::_zend_hash_init(FIBERS.get(), 0, ptr::null(), true) };
    }
    FIBERS.get()
}

#[inline]
pub fn current() -> Flow<u64> {
    let stack = sys::baton_vm_stack();
    if stack == MAIN_STACK.get() { Ok(REQUEST) } else { on_own_stack(stack) }
}

/// Odd for a Fiber or a Swoole coroutine. Any other coroutine is known by its stack's address.
fn on_own_stack(stack: *const c_void) -> Flow<u64> {
    let (fibers, unused) = (fibers(), LAST_FIBER.get() % u32::MAX + 1);
    // SAFETY: `fibers` is a table, which `end_request` keeps until Zend is done with it.
    let (fiber, coroutine) = protect(|| unsafe {
        (sys::baton_fiber_number(fibers, unused.into()), sys::baton_coroutine_number())
    })?;
    if fiber == i64::from(unused) {
        LAST_FIBER.set(unused);
    }
    Ok(match (coroutine as u64) << 32 | fiber as u64 {
        0 => stack as u64,
        number => number << 1 | 1,
    })
}

/// PHP forbids it in signal handlers, and before 8.4 in destructors.
pub fn may_switch() -> bool {
    !sys::zend_fiber_switch_blocked()
}
