//! The `baton.*` settings. A wrong value fails each acquisition, naming the setting, where PHP
//! would quietly use the default, and with it perhaps another table.

use std::ffi::{CStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use baton_core::{Settings, quote, seconds};
use ext_php_rs::zend::ce;

use crate::zend::{self, Flow, module};

const TIMEOUT: Entry = (c"baton.timeout", c"30", true);
const TABLE: Entry = (c"baton.table", c"/dev/shm/baton", false);
const TABLE_SIZE: Entry = (c"baton.table_size", c"28M", false);
const GROUP: Entry = (c"baton.group", c"", false);

/// The name, the default, and whether `ini_set()` may change it.
type Entry = (&'static CStr, &'static CStr, bool);

pub const ENTRIES: [Entry; 4] = [TIMEOUT, TABLE, TABLE_SIZE, GROUP];

/// Hands the current settings to the core.
#[inline]
pub fn apply() -> Flow {
    module::when_ini_changed(|| load().map(baton_core::configure))
}

#[cold]
fn load() -> Flow<Settings> {
    let size = |text: &str| parse_size::Config::new().with_binary().parse_size(text).ok();
    let path = |bytes: &[u8]| {
        Some(PathBuf::from(OsString::from_vec(bytes.into()))).filter(|path| path.is_absolute())
    };
    Ok(Settings {
        timeout: read(
            TIMEOUT,
            "a number of seconds, or INF",
            text(|text| seconds(text.parse().ok()?)),
        )?,
        table: read(TABLE, "an absolute path", path)?,
        table_size: read(TABLE_SIZE, "a size such as 28M", text(size))?,
        group: read(GROUP, "a group", text(|name| Some((!name.is_empty()).then(|| name.into()))))?,
    })
}

fn text<T>(parse: impl Fn(&str) -> Option<T>) -> impl Fn(&[u8]) -> Option<T> {
    move |bytes| parse(str::from_utf8(bytes).ok()?)
}

/// An empty value means the default.
fn read<T>(
    (name, default, _): Entry,
    expected: &str,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Flow<T> {
    let value = module::ini_value(name);
    let value =
        Some(value.trim_ascii()).filter(|value| !value.is_empty()).unwrap_or(default.to_bytes());
    parse(value).ok_or_else(|| {
        zend::throw(
            ce::value_error(),
            &format!("{} must be {expected}, not {}.", name.to_string_lossy(), quote(value)),
        )
    })
}
