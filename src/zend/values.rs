//! Making and reading PHP's values.

use ext_php_rs::types::Zval;

use super::{Flow, pending, protect};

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

/// Quicker than `Zval::get_type`.
#[inline]
pub(super) fn is_type(value: &Zval, kind: u32) -> bool {
    // SAFETY: every value has a type, in the low byte of this field.
    unsafe { value.u1.type_info & 0xff == kind }
}
