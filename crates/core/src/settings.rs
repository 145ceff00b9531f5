//! The host-wide settings.

use std::path::PathBuf;
use std::time::Duration;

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
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            table: "/dev/shm/baton".into(),
            table_size: 28 << 20,
            group: None,
        }
    }
}
