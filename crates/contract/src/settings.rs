//! The host-wide settings, as `php.ini` gives them.

use std::ffi::{CStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Result, fail, quote};
use crate::time::seconds;

#[derive(Debug, Clone)]
pub struct Settings {
    /// Used where neither the call nor the lock gives a timeout.
    pub timeout: Duration,
    /// The path of the lock table.
    pub table: PathBuf,
    /// The size in bytes of a table that has to be created.
    pub table_size: u64,
    /// The group, by name or number, that shares the table and new lock files.
    pub group: Option<String>,
    /// Longer waits and holds raise an alert.
    pub slow_wait: Duration,
    pub slow_hold: Duration,
}

#[derive(Clone, Copy)]
pub struct Setting {
    pub name: &'static CStr,
    pub default: &'static CStr,
    /// Whether a running program may change it.
    pub is_dynamic: bool,
}

const TIMEOUT: Setting = Setting { name: c"baton.timeout", default: c"30", is_dynamic: true };
const TABLE: Setting =
    Setting { name: c"baton.table", default: c"/dev/shm/baton", is_dynamic: false };
const TABLE_SIZE: Setting =
    Setting { name: c"baton.table_size", default: c"28M", is_dynamic: false };
const GROUP: Setting = Setting { name: c"baton.group", default: c"", is_dynamic: false };
const SLOW_WAIT: Setting = Setting { name: c"baton.slow_wait", default: c"5", is_dynamic: true };
const SLOW_HOLD: Setting = Setting { name: c"baton.slow_hold", default: c"30", is_dynamic: true };

impl Settings {
    pub const ALL: [Setting; 6] = [TIMEOUT, TABLE, TABLE_SIZE, GROUP, SLOW_WAIT, SLOW_HOLD];

    /// An empty value means the default, except where it can mean `Off`. A wrong one is an error,
    /// since the default might be another table than the other processes use.
    pub fn parse(value_of: impl Fn(&CStr) -> Option<Vec<u8>>) -> Result<Self> {
        let time = |setting: Setting| {
            setting.read(
                &value_of,
                "a number of seconds, or INF",
                text(|it| seconds(it.parse().ok()?)),
            )
        };
        let threshold = |setting: Setting| {
            if value_of(setting.name).is_some_and(|value| is_off(&value)) {
                return Ok(Duration::MAX);
            }
            time(setting).map(|time| if time.is_zero() { Duration::MAX } else { time })
        };
        let size = |it: &str| {
            parse_size::Config::new()
                .with_binary()
                .parse_size(it)
                .ok()
                .filter(|size| (3 << 20..=16 << 30).contains(size))
        };
        let path = |bytes: &[u8]| {
            Some(PathBuf::from(OsString::from_vec(bytes.into()))).filter(|path| path.is_absolute())
        };
        Ok(Self {
            timeout: time(TIMEOUT)?,
            table: TABLE.read(&value_of, "an absolute path", path)?,
            table_size: TABLE_SIZE.read(&value_of, "a size from 3M to 16G", text(size))?,
            group: GROUP.read(
                &value_of,
                "a group",
                text(|name| Some((!name.is_empty()).then(|| name.into()))),
            )?,
            slow_wait: threshold(SLOW_WAIT)?,
            slow_hold: threshold(SLOW_HOLD)?,
        })
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::parse(|_| None).expect("the defaults are valid")
    }
}

/// PHP's INI parser turns these words into an empty value. `ini_set()` passes them on.
fn is_off(value: &[u8]) -> bool {
    let words = ["", "off", "no", "none", "false"];
    words.iter().any(|word| value.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

fn text<T>(parse: impl Fn(&str) -> Option<T>) -> impl Fn(&[u8]) -> Option<T> {
    move |bytes| parse(str::from_utf8(bytes).ok()?)
}

impl Setting {
    fn read<T>(
        self,
        value_of: impl Fn(&CStr) -> Option<Vec<u8>>,
        expected: &str,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T> {
        let value = value_of(self.name).unwrap_or_default();
        let value = Some(value.trim_ascii())
            .filter(|value| !value.is_empty())
            .unwrap_or(self.default.to_bytes());
        parse(value).ok_or_else(|| {
            fail!(
                Invalid,
                "{} must be {expected}, not {}.",
                self.name.to_string_lossy(),
                quote(value)
            )
        })
    }
}
