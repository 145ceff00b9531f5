//! The dead holders whose locks this thread has freed.
//!
//! A back end can come across one in any call, even as it is dropped. So it leaves them here, and
//! the core collects them, counts them and raises the alerts.

use std::cell::{Cell, RefCell};

use crate::backend::Class;
use crate::party::Process;

pub struct DeadHolder {
    pub class: Class,
    pub name: Vec<u8>,
    pub process: Process,
    /// What became of it, to end a sentence: `which died`.
    pub fate: &'static str,
}

thread_local! {
    static FOUND: RefCell<Vec<DeadHolder>> = const { RefCell::new(Vec::new()) };
    /// Whether `FOUND` has any. It has no destructor, and so is quicker to read.
    static ANY: Cell<bool> = const { Cell::new(false) };
}

pub fn report(holder: DeadHolder) {
    // A thread that is ending may have dropped the list already.
    let _ = FOUND.try_with(|found| found.borrow_mut().push(holder));
    ANY.set(true);
}

#[inline]
pub fn any() -> bool {
    ANY.get()
}

pub fn take() -> Vec<DeadHolder> {
    ANY.set(false);
    FOUND.take()
}
