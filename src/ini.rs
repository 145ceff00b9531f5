//! Hands PHP's settings to the core.

use baton_core::Settings;
use baton_redis::Url;

use crate::classes::exceptions::OrThrow;
use crate::zend::{Flow, module};

/// Throws a ValueError for a wrong setting.
#[inline]
pub fn apply() -> Flow {
    module::when_ini_changed(load)
}

pub fn url(text: &[u8]) -> Url<'_> {
    Url { text, ini: &module::ini_value }
}

#[cold]
fn load() -> Flow {
    Settings::parse(|name| Some(module::ini_value(name))).or_throw().map(baton_core::configure)
}
