//! The module's hooks and its INI entries.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};

use ext_php_rs::builders::ModuleBuilder;
use ext_php_rs::flags::IniEntryPermission;
use ext_php_rs::zend::{IniEntryDef, ModuleEntry};
use ext_php_rs::{info_table_end, info_table_row, info_table_start};

use super::{Flow, owner, protect, signals, sys};

thread_local! {
    static INI_CHANGED: Cell<bool> = const { Cell::new(true) };
    static HAS_LAST_CALL: Cell<bool> = const { Cell::new(false) };
    static IS_IN_REQUEST: Cell<bool> = const { Cell::new(false) };
}

pub struct IniEntry {
    pub name: &'static CStr,
    pub default: &'static CStr,
    /// Whether a running program may change it.
    pub is_dynamic: bool,
}

/// An extension's part in the life of PHP.
pub trait Module {
    /// Its rows in `phpinfo()`.
    const INFO: &[(&str, &str)];

    fn ini_entries() -> impl Iterator<Item = IniEntry>;

    /// Runs once, and registers its classes.
    fn start();

    /// Gives up the PHP values that it keeps for the length of a request.
    fn take_values() -> impl Sized;

    /// Runs after a request's destructors, and before or after other modules have shut down.
    fn wind_down();

    /// After [`request_last_call`]: runs after all of them have, while objects still exist.
    fn last_call();

    /// Runs after all of them have, when no PHP code can run any more.
    fn end_request();

    /// Runs if PHP is shut down without `end_request`, perhaps from a signal handler.
    fn stop_in_request();
}

pub fn with_hooks<M: Module>(module: ModuleBuilder) -> ModuleBuilder {
    module
        .startup_function(start::<M>)
        .shutdown_function(stop::<M>)
        .request_startup_function(begin_request::<M>)
        .request_shutdown_function(wind_down::<M>)
        .post_deactivate_function(end_request::<M>)
        .info_function(describe::<M>)
}

extern "C" fn start<M: Module>(_: c_int, module: c_int) -> c_int {
    let entries = M::ini_entries().map(|IniEntry { name, default, is_dynamic }| {
        let permission =
            if is_dynamic { IniEntryPermission::All } else { IniEntryPermission::System };
        IniEntryDef { on_modify: Some(note_change), ..IniEntryDef::new(name, default, permission) }
    });
    IniEntryDef::register(
        super::keep_for_ever(entries.chain([IniEntryDef::end()]).collect::<Vec<_>>()),
        module,
    );
    // SAFETY: the module is starting.
    unsafe { sys::baton_register_last_call(last_call::<M>, module) };
    signals::start();
    M::start();
    0
}

extern "C" fn stop<M: Module>(_: c_int, module: c_int) -> c_int {
    if IS_IN_REQUEST.get() {
        M::stop_in_request();
    }
    // SAFETY: PHP is shutting this module down.
    unsafe { sys::zend_unregister_ini_entries(module) };
    0
}

extern "C" fn begin_request<M: Module>(_: c_int, _: c_int) -> c_int {
    // A fatal error in another module's hook skips `end_request`.
    forget_values::<M>();
    HAS_LAST_CALL.set(false);
    owner::begin_request();
    signals::begin_request();
    IS_IN_REQUEST.set(true);
    0
}

/// Lets go of PHP's values while they can still be destroyed.
extern "C" fn wind_down<M: Module>(_: c_int, _: c_int) -> c_int {
    let _ = protect(|| drop((M::take_values(), owner::take_fibers())));
    M::wind_down();
    0
}

/// Returns `false` if it is too late for that in this request.
pub fn request_last_call() -> Flow<bool> {
    if !HAS_LAST_CALL.get() {
        // SAFETY: a request is running.
        HAS_LAST_CALL.set(protect(|| unsafe { sys::baton_request_last_call() })?);
    }
    Ok(HAS_LAST_CALL.get())
}

extern "C" fn last_call<M: Module>(_: *mut c_void) {
    HAS_LAST_CALL.set(false);
    M::last_call();
}

extern "C" fn end_request<M: Module>() -> c_int {
    forget_values::<M>();
    M::end_request();
    IS_IN_REQUEST.set(false);
    0
}

/// Those that were set after `wind_down` have gone with the request's objects.
fn forget_values<M: Module>() {
    std::mem::forget((M::take_values(), owner::take_fibers()));
}

extern "C" fn describe<M: Module>(module: *mut ModuleEntry) {
    info_table_start!();
    for &(label, value) in M::INFO {
        info_table_row!(label, value);
    }
    info_table_end!();
    // SAFETY: PHP passes this module's entry.
    unsafe { sys::display_ini_entries(module) };
}

extern "C" fn note_change(
    _: *mut sys::zend_ini_entry,
    _: *mut sys::zend_string,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    _: c_int,
) -> c_int {
    INI_CHANGED.set(true);
    0
}

/// Calls `load` if an entry has changed since `load` last succeeded.
#[inline]
pub fn when_ini_changed<E>(load: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    if INI_CHANGED.get() {
        load()?;
        INI_CHANGED.set(false);
    }
    Ok(())
}

pub fn ini_value(name: &CStr) -> Vec<u8> {
    // SAFETY: Zend returns null or a C string, which is copied before it can change.
    unsafe {
        let value = sys::zend_ini_string(name.as_ptr(), name.count_bytes(), 0);
        if value.is_null() { Vec::new() } else { CStr::from_ptr(value).to_bytes().into() }
    }
}
