//! Making and reading PHP's values.

use std::ffi::CStr;

use ext_php_rs::types::Zval;

use super::{Flow, Object, pending, protect, sys};

/// PHP values, of which each clone has references of its own.
#[derive(Default)]
pub struct Values(pub Vec<Zval>);

impl Clone for Values {
    fn clone(&self) -> Self {
        Self(self.0.iter().map(Zval::shallow_clone).collect())
    }
}

impl std::ops::Deref for Values {
    type Target = [Zval];

    fn deref(&self) -> &[Zval] {
        &self.0
    }
}

/// Whether PHP takes `value` for true. Dropping it may run a destructor.
pub fn is_true(value: Zval) -> Flow<bool> {
    let truth = protect(move || value.coerce_to_bool())?;
    pending().map(|()| truth)
}

/// Any Rust value that PHP has a type for.
pub fn value(from: impl ext_php_rs::convert::IntoZval) -> Flow<Zval> {
    protect(|| from.into_zval(false).unwrap_or_default())
}

/// Bytes as a PHP string.
pub fn string(bytes: &[u8]) -> Flow<Zval> {
    protect(|| {
        let mut string = Zval::new();
        string.set_zend_string(ext_php_rs::types::ZendStr::new(bytes, false));
        string
    })
}

/// A PHP array of `(key, value)`; a value without a key gets the next number.
pub fn array<'a>(entries: impl IntoIterator<Item = Flow<(Option<&'a str>, Zval)>>) -> Flow<Zval> {
    let mut array = protect(ext_php_rs::types::ZendHashTable::new)?;
    for entry in entries {
        let (key, item) = entry?;
        // A zval needs no conversion, which is all that could fail.
        let _ = protect(|| match key {
            Some(key) => array.insert(key, item),
            None => array.push(item),
        })?;
    }
    value(array)
}

pub fn list(items: impl IntoIterator<Item = Flow<Zval>>) -> Flow<Zval> {
    array(items.into_iter().map(|item| Ok((None, item?))))
}

pub fn type_name(value: &Zval) -> String {
    // SAFETY: Zend returns a C string that lasts as long as the value's class.
    unsafe { CStr::from_ptr(sys::zend_zval_type_name(value)) }.to_string_lossy().into()
}

pub fn is_closure(value: &Zval) -> bool {
    // SAFETY: Zend has registered the class before any module starts.
    Object::of(value).is_some_and(|object| object.is_a(unsafe { &*sys::zend_ce_closure }))
}

/// Quicker than `Zval::get_type`.
#[inline]
pub(super) fn is_type(value: &Zval, kind: u32) -> bool {
    // SAFETY: every value has a type, in the low byte of this field.
    unsafe { value.u1.type_info & 0xff == kind }
}
