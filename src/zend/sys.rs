//! The functions of `shim/`, and those of Zend that `ext-php-rs` does not declare.

use std::ffi::{c_char, c_int, c_void};

pub use ext_php_rs::ffi::*;

pub const INTERNAL_CLASS: u32 = 1;
pub const RETURNED: u32 = 0;
pub const THREW: u32 = 1;
pub const GENERATOR: u32 = 2;
pub const WANTS_ARGUMENT: u32 = 4;

unsafe extern "C" {
    pub fn baton_allows_null(call: *const zend_execute_data, number: u32) -> bool;
    pub fn baton_check_arity(call: *const zend_execute_data) -> bool;
    pub fn baton_check_callable(callable: *const zval, number: u32) -> u32;
    pub fn baton_call(callable: *const zval, argument: *const zval, result: *mut zval) -> u32;
    pub fn baton_to_closure(callable: *const zval, closure: *mut zval);
    pub fn baton_watch(object: *const zend_object, message: *const c_char);
    pub safe fn baton_unwatch(object: *const zend_object);
    pub fn baton_refuse_if_dropped(object: *const zend_object);
    pub fn baton_refuse_if_called_in_passing(object: *const zend_object);
    pub fn baton_cast(object: *mut zend_object, result: *mut zval, kind: c_int) -> c_int;
    pub safe fn baton_exception() -> *mut zend_object;
    pub fn baton_swap_exception(exception: *mut zend_object) -> *mut zend_object;
    pub fn baton_release_object(object: *mut zend_object);
    pub fn baton_log(line: *const c_char);
    pub safe fn baton_is_exiting() -> bool;
    /// Whether PHP is disposing of what the script left. It still calls destructors and writes the
    /// session after it has freed the first objects.
    pub safe fn baton_is_cleaning_up() -> bool;
    pub safe fn baton_can_call() -> bool;
    /// From `exit()` or the end of the script on.
    pub safe fn baton_is_request_ending() -> bool;
    pub safe fn baton_is_interrupted() -> bool;
    pub fn baton_serve_interrupt();
    pub safe fn baton_vm_stack() -> *const c_void;
    pub fn baton_fiber_number(numbers: *mut zval, unused_number: i64) -> i64;
    pub fn baton_coroutine_number() -> i64;
    pub fn baton_replace_default_actions(handler: extern "C" fn(c_int));
    pub fn baton_watch_pcntl_signal();
    pub fn baton_new_object(
        size: usize,
        offset: usize,
        class: *mut zend_class_entry,
        handlers: *const zend_object_handlers,
    ) -> *mut c_void;
    pub fn baton_hide_first_argument(class: *const zend_class_entry);
    pub fn baton_stream(resource: *const zval) -> *mut c_void;
    pub fn baton_stream_descriptor(stream: *mut c_void) -> c_int;
    pub fn baton_flush_if_open(resource: *const zval);
    pub fn baton_register_last_call(last_call: extern "C" fn(*mut c_void), module: c_int);
    pub fn baton_request_last_call() -> bool;
    pub fn baton_get_gc(
        object: *mut zend_object,
        values: *const zval,
        count: usize,
        table: *mut *mut zval,
        length: *mut c_int,
    ) -> *mut HashTable;
    pub fn baton_working_directory(buffer: *mut u8, size: usize) -> bool;

    pub fn zend_parse_parameter(
        flags: c_int,
        number: u32,
        argument: *mut zval,
        format: *const c_char,
        ...
    ) -> c_int;
    pub fn zend_argument_error(
        class: *const zend_class_entry,
        number: u32,
        format: *const c_char,
        ...
    );
    pub fn zend_zval_type_name(value: *const zval) -> *const c_char;
    pub fn object_init_ex(value: *mut zval, class: *const zend_class_entry) -> c_int;
    pub fn zend_update_property(
        scope: *const zend_class_entry,
        object: *mut zend_object,
        name: *const c_char,
        length: usize,
        value: *const zval,
    );
    pub fn zend_clear_exception();
    pub safe fn zend_fiber_switch_blocked() -> bool;
    pub fn zend_objects_destroy_object(object: *mut zend_object);
    pub fn zend_std_compare_objects(one: *mut zval, other: *mut zval) -> c_int;
    pub fn zend_ini_string(name: *const c_char, length: usize, original: c_int) -> *const c_char;
    pub fn zend_unregister_ini_entries(module: c_int);
    pub fn display_ini_entries(module: *mut zend_module_entry);
    pub fn php_check_open_basedir_ex(path: *const c_char, warn: c_int) -> c_int;

    pub static zend_ce_closure: *const zend_class_entry;
    pub static spl_ce_RuntimeException: *const zend_class_entry;
    pub static spl_ce_LogicException: *const zend_class_entry;
}
