//! A PHP value that a thread keeps between calls.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use ext_php_rs::types::Zval;

/// Never drops its value by itself: one that is stored late in a request goes with PHP's
/// memory, long before the thread ends.
pub struct Slot(ManuallyDrop<RefCell<Option<Zval>>>);

impl Slot {
    pub const fn new() -> Self {
        Self(ManuallyDrop::new(RefCell::new(None)))
    }

    pub fn replace(&self, value: Option<Zval>) -> Option<Zval> {
        self.0.replace(value)
    }

    pub fn is_filled(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// A reference of the caller's own, for the value may be replaced while it is in use.
    pub fn get(&self) -> Option<Zval> {
        self.0.borrow().as_ref().map(Zval::shallow_clone)
    }
}
