//! Reading arguments, which are coerced and refused as those of any built-in function.
//!
//! They are numbered from 1. Each reader gives `None` for one that is absent, or is null where
//! the parameter is declared to allow that. None changes an argument, which others may have borrowed.

use std::ffi::{CStr, c_char};
use std::ops::Deref;
use std::ptr;

use ext_php_rs::types::Zval;
use ext_php_rs::zend::{ClassEntry, ce};

use super::values::{is_type, type_name};
use super::{Call, Callable, Flow, Stop, c_text, protect, sys};

/// The bytes of a string argument.
pub enum Text<'a> {
    Borrowed(&'a [u8]),
    Owned(Zval),
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Owned(string) => string.zend_str().map_or(b"", |string| string.as_bytes()),
        }
    }
}

impl Call<'_> {
    #[inline]
    pub fn string(&self, number: u32) -> Flow<Option<Text<'_>>> {
        match self.argument(number) {
            Some(given) if is_type(given, sys::IS_STRING) => {
                Ok(given.zend_str().map(|string| Text::Borrowed(string.as_bytes())))
            }
            Some(given) => self.to_string(number, given.shallow_clone()),
            None => Ok(None),
        }
    }

    /// As `string`, for a required argument.
    #[inline]
    pub fn bytes(&self, number: u32) -> Flow<Text<'_>> {
        Ok(self.string(number)?.unwrap_or(Text::Borrowed(b"")))
    }

    /// A string with no zero byte.
    pub fn path(&self, number: u32) -> Flow<Text<'static>> {
        let given = self.argument(number).map(Zval::shallow_clone).unwrap_or_default();
        parse_string(number, given, c"p").map(Text::Owned)
    }

    /// As `string`, but takes it out of the call, so that no stack trace can show it.
    pub fn take_secret(&mut self, number: u32) -> Flow<Option<Text<'static>>> {
        let slot = self.slot(number);
        let secret = match self.argument(number) {
            None => return Ok(None),
            Some(given) if !given.is_string() && !given.is_object() => given.shallow_clone(),
            Some(_) => {
                let cover = super::string(b"(hidden)")?;
                // SAFETY: the slot holds an argument, and `&mut self` shows that nothing borrows it.
                unsafe { ptr::replace(slot, cover) }
            }
        };
        self.to_string(number, secret)
    }

    #[inline]
    pub fn float(&self, number: u32) -> Flow<Option<f64>> {
        // SAFETY: both formats write a double.
        unsafe { self.scalar(number, c"d", c"d!") }
    }

    #[inline]
    pub fn int(&self, number: u32) -> Flow<Option<i64>> {
        // SAFETY: both formats write a `zend_long`, which has 64 bits.
        unsafe { self.scalar(number, c"l", c"l!") }
    }

    #[inline]
    pub fn flag(&self, number: u32) -> Flow<Option<bool>> {
        // SAFETY: both formats write a bool.
        unsafe { self.scalar(number, c"b", c"b!") }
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
        let given = self.argument(number).map(type_name).unwrap_or_default();
        self.refuse(ce::type_error(), number, &format!("must be {expected}, {given} given"))
    }

    fn allows_null(&self, number: u32) -> bool {
        // SAFETY: the frame is that of the running call, and the shim checks the number.
        unsafe { sys::baton_allows_null(self.frame, number) }
    }

    fn to_string(&self, number: u32, value: Zval) -> Flow<Option<Text<'static>>> {
        let string =
            parse_string(number, value, if self.allows_null(number) { c"s!" } else { c"s" })?;
        Ok((!string.is_null()).then_some(Text::Owned(string)))
    }

    /// # Safety
    /// Each is a format of `zend_parse_parameter` that writes a `T` and then at most a bool, and
    /// leaves the argument as it is.
    #[inline]
    unsafe fn scalar<T: Default>(
        &self,
        number: u32,
        format: &CStr,
        or_null: &CStr,
    ) -> Flow<Option<T>> {
        let slot = self.slot(number);
        if slot.is_null() {
            return Ok(None);
        }
        let format = if self.allows_null(number) { or_null } else { format }.as_ptr();
        let (mut value, mut is_null) = (T::default(), false);
        // SAFETY: the slot holds an argument, and the caller vouches for the format.
        let status = protect(|| unsafe {
            sys::zend_parse_parameter(0, number, slot, format, &raw mut value, &raw mut is_null)
        })?;
        if status == 0 { Ok((!is_null).then_some(value)) } else { Err(Stop::Thrown) }
    }
}

/// `value` as a string, or as a null that `format` allows. That is `s`, `s!` or `p`.
fn parse_string(number: u32, mut value: Zval, format: &CStr) -> Flow<Zval> {
    let (slot, mut text, mut length) = (&raw mut value, ptr::null::<c_char>(), 0_usize);
    // SAFETY: Zend may convert the value, which is this function's own. Each of those formats
    // writes a pointer and a length.
    let status = protect(|| unsafe {
        sys::zend_parse_parameter(0, number, slot, format.as_ptr(), &raw mut text, &raw mut length)
    })?;
    if status == 0 { Ok(value) } else { Err(Stop::Thrown) }
}
