//! A safe interface to Zend, which uses nothing else of the extension. No other part is `unsafe`.
//!
//! PHP leaves a function in two ways besides returning. An exception stays *pending* while the
//! function returns. A fatal error is a `longjmp`, which would skip Rust's destructors: it is
//! caught where PHP is called, travels up as [`Stop::Bailout`], and is resumed in [`handle`].

mod arguments;
mod call;
mod callable;
mod class;
mod frames;
pub mod module;
mod object;
pub mod owner;
pub mod pdo;
pub mod signals;
mod slot;
mod stream;
mod sys;
mod values;

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;

pub use arguments::Text;
pub use call::Call;
pub use callable::Callable;
pub use class::{Class, Method, Parameter, logic_exception, runtime_exception};
use ext_php_rs::types::Zval;
use ext_php_rs::zend::{CatchError, ClassEntry, ExecuteData, ce, try_catch};
pub use object::{Object, is_destructor_early, show_to_collector};
pub use slot::Slot;
pub use stream::{Stream, absolute_path};
pub use sys::{
    baton_is_cleaning_up as is_cleaning_up, baton_is_exiting as is_exiting,
    baton_is_request_ending as is_request_ending,
};
pub use values::{Values, array, is_closure, is_true, list, string, type_name, value};

/// Why a function does not return a value.
#[derive(PartialEq)]
pub enum Stop {
    /// An exception is pending.
    Thrown,
    Bailout,
}

pub type Flow<T = ()> = Result<T, Stop>;

/// Runs `work`, which calls into Zend and owns nothing that needs dropping meanwhile.
fn protect<T>(work: impl FnOnce() -> T) -> Flow<T> {
    try_catch(AssertUnwindSafe(work)).map_err(|error| match error {
        CatchError::Bailout => Stop::Bailout,
        panic => resume_unwind(Box::new(panic)),
    })
}

/// For what PHP points into for as long as it runs. The list shows leak checkers that it is meant.
fn keep_for_ever<T>(value: T) -> &'static T {
    static KEPT: Mutex<Vec<AtomicPtr<()>>> = Mutex::new(Vec::new());
    let kept = Box::leak(Box::new(value));
    let _ = std::hint::black_box(&KEPT)
        .lock()
        .map(|mut all| all.push(AtomicPtr::new((&raw mut *kept).cast())));
    kept
}

fn pending() -> Flow {
    if sys::baton_exception().is_null() { Ok(()) } else { Err(Stop::Thrown) }
}

/// What the body of a function gives: its result, or `()` if the [`Call`] has that already.
pub trait Returned {
    fn hand_to(self, call: &Call);
}

impl Returned for () {
    fn hand_to(self, _: &Call) {}
}

impl Returned for Zval {
    #[inline]
    fn hand_to(self, call: &Call) {
        // It replaces a null.
        std::mem::forget(call.replace_result(self));
    }
}

/// Runs the body of a function that PHP calls.
#[inline]
pub fn handle<T: Returned>(
    frame: &mut ExecuteData,
    result: &mut Zval,
    body: impl FnOnce(&mut Call) -> Flow<T>,
) {
    let mut call = Call::new(frame, result);
    let outcome =
        catch_unwind(AssertUnwindSafe(|| body(&mut call).map(|value| value.hand_to(&call))));
    let outcome = outcome.unwrap_or_else(|_| {
        Err(throw(
            ce::error(),
            "The extension met an internal error; see the standard error stream.",
        ))
    });
    if let Err(Stop::Bailout) = outcome {
        // SAFETY: this resumes a bailout that was caught, and no destructor is left to run here.
        unsafe { ext_php_rs::zend::bailout() }
    }
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Throws. A pending exception becomes the new one's previous, unless PHP is exiting.
#[cold]
pub fn throw(class: &ClassEntry, message: &str) -> Stop {
    throw_with_code(class, message, 0)
}

pub fn throw_with_code(class: &ClassEntry, message: &str, code: i64) -> Stop {
    if sys::baton_is_exiting() {
        return Stop::Thrown;
    }
    let message = c_text(message);
    // SAFETY: the class is a Throwable, and the message is a C string that PHP copies.
    let thrown = protect(|| unsafe {
        sys::zend_throw_exception(std::ptr::from_ref(class).cast_mut(), message.as_ptr(), code)
    });
    thrown.err().unwrap_or(Stop::Thrown)
}

fn exception<'a>(class: &ClassEntry) -> Option<Object<'a>> {
    let thrown = sys::baton_exception();
    // SAFETY: a pending exception is live until it is caught, which no caller does meanwhile.
    (!thrown.is_null()).then(|| unsafe { Object::new(thrown) }).filter(|thrown| thrown.is_a(class))
}

/// Sets a property that `class` declares on the pending exception, if it is of that class.
pub fn annotate_exception(class: &ClassEntry, name: &str, value: &Zval) -> Flow {
    exception(class).map_or(Ok(()), |thrown| thrown.set(class, name, value))
}

pub fn is_thrown(class: &ClassEntry) -> bool {
    exception(class).is_some()
}

/// Discards the pending exception, which may run destructors.
pub fn catch() -> Flow {
    // SAFETY: it has no precondition.
    protect(|| unsafe { sys::zend_clear_exception() }).and_then(|()| pending())
}

/// Runs `work` although an exception may be pending, which would keep PHP from calling any code.
/// That exception then goes on, in place of any from `work` but an exit.
pub fn aside(work: impl FnOnce() -> Flow) -> Flow {
    // SAFETY: the reference that Zend had to the exception is now this function's.
    let first = unsafe { sys::baton_swap_exception(std::ptr::null_mut()) };
    let outcome = work();
    if first.is_null() || matches!(outcome, Err(Stop::Bailout)) {
        return outcome;
    }
    let work_exits = sys::baton_is_exiting();
    // SAFETY: of the two exceptions one is released, and the other is left to Zend.
    protect(|| unsafe {
        let dropped = if work_exits { first } else { sys::baton_swap_exception(first) };
        if !dropped.is_null() {
            sys::baton_release_object(dropped);
        }
    })?;
    if work_exits { outcome } else { Ok(()) }
}

/// Whether the pending exception is of a class of that name, which need not exist.
pub fn is_thrown_named(name: &str) -> bool {
    protect(|| ClassEntry::try_find(name)).is_ok_and(|class| class.is_some_and(is_thrown))
}

/// The class of the pending exception.
pub fn thrown_class() -> Option<Vec<u8>> {
    exception(ce::throwable()).map(Object::class_name)
}

pub fn log(line: &str) -> Flow {
    let line = c_text(line);
    // SAFETY: it is a C string.
    protect(|| unsafe { sys::baton_log(line.as_ptr()) })
}

/// Runs PHP's signal handlers and enforces its time limit, if either is due.
pub fn serve_interrupts() -> Flow {
    if sys::baton_is_interrupted() {
        // SAFETY: an internal function is running, as when `zend_call_function` does the same.
        protect(|| unsafe { sys::baton_serve_interrupt() })?;
    }
    pending()
}
