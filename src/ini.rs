//! Hands the `baton.*` settings to the core.

use baton_core::Settings;

use crate::classes::exceptions::OrThrow;
use crate::zend::{Flow, module};

/// Throws a ValueError for a wrong setting.
#[inline]
pub fn apply() -> Flow {
    module::when_ini_changed(load)
}

#[cold]
fn load() -> Flow {
    Settings::parse(module::ini_value).or_throw().map(baton_core::configure)
}
