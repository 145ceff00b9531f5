//! The module's hooks and its INI entries.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};

use baton_core::{Setting, Settings};
use ext_php_rs::builders::ModuleBuilder;
use ext_php_rs::flags::IniEntryPermission;
use ext_php_rs::zend::{IniEntryDef, ModuleEntry};
use ext_php_rs::{info_table_end, info_table_row, info_table_start};

use super::{owner, protect, sys};

thread_local! {
    static INI_CHANGED: Cell<bool> = const { Cell::new(true) };
}

pub fn with_hooks(module: ModuleBuilder) -> ModuleBuilder {
    module
        .startup_function(start)
        .shutdown_function(stop)
        .request_startup_function(begin_request)
        .request_shutdown_function(wind_down)
        .post_deactivate_function(end_request)
        .info_function(describe)
}

extern "C" fn start(_: c_int, module: c_int) -> c_int {
    let entries = Settings::ALL.iter().map(|&Setting { name, default, is_dynamic }| {
        let permission =
            if is_dynamic { IniEntryPermission::All } else { IniEntryPermission::System };
        IniEntryDef { on_modify: Some(note_change), ..IniEntryDef::new(name, default, permission) }
    });
    IniEntryDef::register(
        super::keep_for_ever(entries.chain([IniEntryDef::end()]).collect::<Vec<_>>()),
        module,
    );
    crate::classes::register();
    0
}

extern "C" fn stop(_: c_int, module: c_int) -> c_int {
    // SAFETY: PHP is shutting this module down.
    unsafe { sys::zend_unregister_ini_entries(module) };
    0
}

extern "C" fn begin_request(_: c_int, _: c_int) -> c_int {
    owner::begin_request();
    0
}

/// The PHP values that the extension keeps for the length of a request.
fn take_values() -> impl Sized {
    (
        crate::caller::replace_sleep(None),
        crate::alerts::replace_listener(None),
        owner::take_fibers(),
    )
}

/// Lets go of PHP's values while they can still be destroyed.
extern "C" fn wind_down(_: c_int, _: c_int) -> c_int {
    let _ = protect(|| drop(take_values()));
    let _ = crate::alerts::deliver();
    0
}

/// Later than other modules' shutdown, where a session handler may still need its lock.
extern "C" fn end_request() -> c_int {
    // Those that were set after `wind_down` have gone with the request's objects.
    std::mem::forget(take_values());
    crate::alerts::end_request();
    baton_core::end_request();
    let _ = crate::alerts::deliver();
    0
}

extern "C" fn describe(module: *mut ModuleEntry) {
    info_table_start!();
    info_table_row!("Baton support", "enabled");
    info_table_row!("Version", env!("CARGO_PKG_VERSION"));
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
