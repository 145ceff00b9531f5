//! Calling PHP code.

use ext_php_rs::types::Zval;

use super::values::is_type;
use super::{Call, Flow, Stop, pending, protect, sys};

#[derive(Clone, Copy)]
pub struct Callable<'a> {
    value: &'a Zval,
    flags: u32,
}

impl<'a> Callable<'a> {
    /// Throws the TypeError for argument `number` if `value` is not callable.
    #[inline]
    pub fn resolve(value: &'a Zval, number: u32) -> Flow<Self> {
        // SAFETY: `value` is live.
        let check = || unsafe { sys::baton_check_callable(value, number) };
        // Only a name can run an autoloader.
        let flags = if is_type(value, sys::IS_OBJECT) { check() } else { protect(check)? };
        if flags == 0 { Err(Stop::Thrown) } else { Ok(Self { value, flags }) }
    }

    pub fn is_generator(&self) -> bool {
        self.flags & sys::GENERATOR != 0
    }

    /// Whether its first parameter is required.
    pub fn wants_argument(&self) -> bool {
        self.flags & sys::WANTS_ARGUMENT != 0
    }

    pub fn call(&self, argument: Option<&Zval>) -> Flow<Zval> {
        let mut result = Zval::new();
        self.call_into(argument, &raw mut result).map(|()| result)
    }

    /// Calls it for the result of `call`, which must have none yet.
    #[inline]
    pub fn call_for(&self, call: &Call, argument: Option<&Zval>) -> Flow {
        self.call_into(argument, call.result)
    }

    #[inline]
    fn call_into(&self, argument: Option<&Zval>, result: *mut Zval) -> Flow {
        // SAFETY: the values are live, and both callers pass a result that nothing borrows.
        match unsafe {
            sys::baton_call(
                self.value,
                argument.map_or(std::ptr::null(), std::ptr::from_ref),
                result,
            )
        } {
            sys::RETURNED => Ok(()),
            sys::THREW => Err(Stop::Thrown),
            _ => Err(Stop::Bailout),
        }
    }

    /// A Closure, which can be kept and called from any scope.
    pub fn to_closure(self) -> Flow<Zval> {
        let mut closure = Zval::new();
        // SAFETY: `value` is live, and Zend overwrites the null in `closure`.
        protect(|| unsafe { sys::baton_to_closure(self.value, &raw mut closure) })?;
        pending().map(|()| closure)
    }
}
