//! Calling PHP code.

use std::mem::MaybeUninit;

use ext_php_rs::types::Zval;

use super::{Flow, Stop, pending, protect, sys};

pub struct Callable<'a> {
    value: &'a Zval,
    cache: MaybeUninit<sys::zend_fcall_info_cache>,
    flags: u32,
    /// An array may refer to its object by reference, and lose it before the call.
    _object: Option<Zval>,
}

impl<'a> Callable<'a> {
    /// Throws the TypeError for argument `number` if `value` is not callable.
    #[inline]
    pub fn resolve(value: &'a Zval, number: u32) -> Flow<Self> {
        let mut cache = MaybeUninit::uninit();
        // SAFETY: `value` is live, and Zend fills the cache.
        let mut resolve = || unsafe { sys::baton_resolve(value, number, cache.as_mut_ptr()) };
        // Only a name can run an autoloader.
        let flags = if value.is_object() { resolve() } else { protect(resolve)? };
        if flags == 0 {
            return Err(Stop::Thrown);
        }
        let object = value
            .array()
            .and_then(|parts| parts.get_index(0))
            .map(|object| object.dereference().shallow_clone());
        Ok(Self { value, cache, flags, _object: object })
    }

    pub fn is_generator(&self) -> bool {
        self.flags & sys::GENERATOR != 0
    }

    /// Whether its first parameter is required.
    pub fn wants_argument(&self) -> bool {
        self.flags & sys::WANTS_ARGUMENT != 0
    }

    #[inline]
    pub fn call(&self, argument: Option<&Zval>) -> Flow<Zval> {
        let argument = argument.map_or(std::ptr::null(), std::ptr::from_ref);
        let mut result = MaybeUninit::<Zval>::uninit();
        // SAFETY: `resolve` filled the cache from `value`, which keeps its function alive.
        if !unsafe {
            sys::baton_call(self.value, self.cache.as_ptr(), argument, result.as_mut_ptr())
        } {
            return Err(Stop::Bailout);
        }
        // SAFETY: `zend_call_function` always sets the result, if only to "undefined".
        let result = unsafe { result.assume_init() };
        // SAFETY: every zval has a type.
        if unsafe { result.u1.type_info } == sys::IS_UNDEF {
            return Err(Stop::Thrown);
        }
        match pending() {
            Ok(()) => Ok(result),
            Err(thrown) => protect(move || drop(result)).and(Err(thrown)),
        }
    }

    /// A Closure, which can be kept and called from any scope.
    pub fn to_closure(&self) -> Flow<Zval> {
        let mut closure = Zval::new();
        // SAFETY: `value` is live, and Zend overwrites the null in `closure`.
        protect(|| unsafe { sys::baton_to_closure(self.value, &raw mut closure) })?;
        pending().map(|()| closure)
    }
}
