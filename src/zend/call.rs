//! The arguments of a call from PHP, coerced and refused as those of any built-in function.

use std::any::Any;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::ptr;

use ext_php_rs::types::Zval;
use ext_php_rs::zend::{ClassEntry, ExecuteData, ce};

use super::values::is_type;
use super::{Callable, Flow, Object, Stop, c_text, pending, protect, sys, throw};

/// Arguments are numbered from 1. Each getter gives `None` for one that is absent or null.
pub struct Call<'a> {
    frame: *mut ExecuteData,
    /// Null until something is returned.
    pub(super) result: *mut Zval,
    _lasts: PhantomData<&'a mut ExecuteData>,
}

impl<'a> Call<'a> {
    pub(super) fn new(frame: &'a mut ExecuteData, result: &'a mut Zval) -> Self {
        Self { frame, result, _lasts: PhantomData }
    }

    #[inline]
    pub fn check_arity(&self) -> Flow {
        // SAFETY: the frame is that of the running call.
        if unsafe { sys::baton_check_arity(self.frame) } { Ok(()) } else { Err(Stop::Thrown) }
    }

    #[inline]
    fn slot(&self, number: u32) -> *mut Zval {
        const FRAME_SLOTS: usize = size_of::<ExecuteData>().div_ceil(size_of::<Zval>());
        // SAFETY: the frame is that of the running call, and its arguments follow it.
        unsafe {
            let is_given = number <= (*self.frame).This.u2.num_args;
            if is_given {
                self.frame.cast::<Zval>().add(FRAME_SLOTS + number as usize - 1)
            } else {
                ptr::null_mut()
            }
        }
    }

    /// Sets what the call returns, and gives back what it was to return.
    #[inline]
    pub fn replace_result(&self, value: Zval) -> Zval {
        // SAFETY: the slot holds a value, and is never borrowed.
        unsafe { ptr::replace(self.result, value) }
    }

    #[inline]
    pub fn argument(&self, number: u32) -> Option<&Zval> {
        // SAFETY: a slot is null or holds an argument, which lasts as long as the call.
        unsafe { self.slot(number).as_ref() }
    }

    /// Takes a string out of the call, so that no stack trace can show it.
    pub fn take_secret(&self, number: u32) -> Flow<Option<Zval>> {
        if !self.argument(number).is_some_and(|secret| secret.is_string() || secret.is_object()) {
            return Ok(None);
        }
        let cover = super::string(b"(hidden)")?;
        // SAFETY: the slot holds an argument, and nothing has borrowed it.
        let mut secret = unsafe { ptr::replace(self.slot(number), cover) };
        parse_string(number, &raw mut secret, c"s")?;
        Ok(Some(secret))
    }

    /// The string that a required argument is, or is converted to.
    #[inline]
    pub fn bytes(&self, number: u32) -> Flow<&[u8]> {
        self.string(number, c"s").map(Option::unwrap_or_default)
    }

    /// `format` is that of `zend_parse_parameters`: `s`, `s!` or `p`.
    #[inline]
    pub fn string(&self, number: u32, format: &CStr) -> Flow<Option<&[u8]>> {
        if self
            .argument(number)
            .is_some_and(|given| !is_type(given, sys::IS_STRING) || format == c"p")
        {
            parse_string(number, self.slot(number), format)?;
        }
        Ok(self.argument(number).and_then(Zval::zend_str).map(|text| text.as_bytes()))
    }

    /// `format` is `d` or `d!`.
    #[inline]
    pub fn float(&self, number: u32, format: &CStr) -> Flow<Option<f64>> {
        self.scalar(number, format)
    }

    /// `format` is `l` or `l!`.
    #[inline]
    pub fn int(&self, number: u32, format: &CStr) -> Flow<Option<i64>> {
        self.scalar(number, format)
    }

    #[inline]
    pub fn flag(&self, number: u32) -> Flow<Option<bool>> {
        self.scalar(number, c"b")
    }

    /// `T` is the type that `format` writes.
    #[inline]
    fn scalar<T: Default>(&self, number: u32, format: &CStr) -> Flow<Option<T>> {
        let slot = self.slot(number);
        if slot.is_null() {
            return Ok(None);
        }
        let (mut value, mut is_null) = (T::default(), false);
        // SAFETY: the three callers pair `T` with its format, which writes at most these two.
        let status = protect(|| unsafe {
            sys::zend_parse_parameter(
                0,
                number,
                slot,
                format.as_ptr(),
                &raw mut value,
                &raw mut is_null,
            )
        })?;
        if status == 0 { Ok((!is_null).then_some(value)) } else { Err(Stop::Thrown) }
    }

    #[inline]
    pub fn callable(&self, number: u32) -> Flow<Callable<'_>> {
        Callable::resolve(self.argument(number).ok_or(Stop::Thrown)?, number)
    }

    pub fn optional_callable(&self, number: u32) -> Flow<Option<Callable<'_>>> {
        self.argument(number)
            .filter(|given| !given.is_null())
            .map(|given| Callable::resolve(given, number))
            .transpose()
    }

    /// A ValueError or TypeError in PHP's form: `f(): Argument #1 ($name) must ...`.
    #[cold]
    pub fn refuse(&self, class: &ClassEntry, number: u32, rule: &str) -> Stop {
        let rule = c_text(rule);
        // SAFETY: the format takes one C string.
        protect(|| unsafe {
            sys::zend_argument_error(class, number, c"%s".as_ptr(), rule.as_ptr())
        })
        .err()
        .unwrap_or(Stop::Thrown)
    }

    #[cold]
    pub fn wrong_type(&self, number: u32, expected: &str) -> Stop {
        // SAFETY: Zend returns a C string that lasts as long as the value's class.
        let name = |given: &Zval| unsafe { CStr::from_ptr(sys::zend_zval_type_name(given)) };
        let given = self.argument(number).map(name).unwrap_or_default().to_string_lossy();
        self.refuse(ce::type_error(), number, &format!("must be {expected}, {given} given"))
    }

    /// Throws if `$this` [must be kept](Object::must_be_kept), and exists only for this call.
    pub fn refuse_passing_this(&self) -> Flow {
        let this = self.this_object().as_ptr();
        // SAFETY: the object is live, and this method of it is what PHP is running.
        protect(|| unsafe { sys::baton_refuse_if_called_in_passing(this) }).and_then(|()| pending())
    }

    /// Only for methods that are not static.
    #[inline]
    pub fn this_object(&self) -> Object<'_> {
        // SAFETY: the frame of a method holds `$this` for as long as the call lasts.
        unsafe { Object::new((*self.frame).This.value.obj) }
    }

    /// What the constructor gave `$this`.
    #[inline]
    pub fn this<T: Any>(&self) -> Flow<&T> {
        self.this_object().payload().ok_or_else(|| {
            throw(ce::error(), "The object is not initialized: its constructor was not called.")
        })
    }

    pub fn construct<T: Any>(&self, value: T) -> Flow {
        match self.this_object().set_payload(value) {
            true => Ok(()),
            false => Err(throw(ce::error(), "A lock cannot be constructed twice.")),
        }
    }
}

/// Leaves a string, or an allowed null, in `slot`.
fn parse_string(number: u32, slot: *mut Zval, format: &CStr) -> Flow {
    let (mut text, mut length) = (ptr::null::<c_char>(), 0_usize);
    // SAFETY: `slot` holds a value, and each string format writes a pointer and a length.
    let status = protect(|| unsafe {
        sys::zend_parse_parameter(0, number, slot, format.as_ptr(), &raw mut text, &raw mut length)
    })?;
    if status == 0 { Ok(()) } else { Err(Stop::Thrown) }
}
