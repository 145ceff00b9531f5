//! Baton's locks, with no PHP in them.
//!
//! A [`Lock`] describes *claims* and the places that grant them. [`acquire`] takes a lock for a
//! [`Caller`] and returns a [`Guard`]. Ownership, re-entry, deadlines and retries live in
//! `acquire` and `registry`, above the three backends `table`, `flock` and `redis`.

mod acquire;
mod backend;
mod claim;
mod error;
mod flock;
mod lock;
#[cfg(test)]
mod model;
pub mod monitor;
mod os;
mod redis;
mod registry;
mod settings;
mod table;
mod time;

pub use acquire::{Caller, Site, Thread, acquire, back_off, holds, try_acquire};
pub use error::{Error, Kind, Result, escape, quote};
pub use lock::{Limits, Lock};
pub use redis::{Eviction, Lease, Primary, Url};
pub use registry::{Guard, configure, end_request};
pub use settings::{Setting, Settings};
pub use time::{Deadline, seconds};

/// The longest lock name, in bytes.
pub const MAX_NAME: usize = 1024;
/// The seconds that a hold on Redis may last between renewals: 10 ms to ten years.
pub const TTL: std::ops::RangeInclusive<f64> = 0.01..=315_360_000.0;
