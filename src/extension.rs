//! What the extension does when PHP starts, and at the end of each request.

use baton_core::{Setting, Settings};

use crate::zend::module::{IniEntry, Module};
use crate::zend::pdo;
use crate::{alerts, caller, classes, ending};

pub struct Baton;

impl Module for Baton {
    const INFO: &[(&str, &str)] =
        &[("Baton support", "enabled"), ("Version", env!("CARGO_PKG_VERSION"))];

    fn ini_entries() -> impl Iterator<Item = IniEntry> {
        let entry = |Setting { name, default, is_dynamic }| IniEntry { name, default, is_dynamic };
        Settings::ALL.into_iter().map(entry)
    }

    fn start() {
        classes::register();
        ending::start();
    }

    fn take_values() -> impl Sized {
        (caller::replace_sleep(None), alerts::replace_listener(None))
    }

    fn wind_down() {
        let _ = alerts::deliver();
    }

    /// A lock on a database needs its PDO to be released.
    fn last_call() {
        baton_sql::end_request();
    }

    /// Holds last until here, beyond `wind_down`, since a session handler may still need its lock.
    fn end_request() {
        alerts::end_request();
        pdo::end_request();
        baton_sql::end_request();
        baton_core::end_request();
        let _ = alerts::deliver();
    }

    fn stop_in_request() {
        ending::on_shutdown_in_request();
    }
}
