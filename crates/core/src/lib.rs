//! Baton's locks as users see them, with no PHP in them.
//!
//! A [`Lock`] describes claims and the places that grant them. [`acquire`] takes it for a
//! [`Caller`] and returns a [`Guard`]. Each module uses only those after it in this list:
//! `lease` and `monitor`, `blockers`, `acquire`, `registry`, `meter`, `lock`, `stand_in`, `place`
//! and `caller`.

mod acquire;
mod blockers;
mod caller;
mod lease;
mod lock;
mod meter;
pub mod monitor;
mod place;
mod registry;
mod stand_in;

pub use acquire::{acquire, back_off, holds, timeout_of, try_acquire};
pub use caller::{Caller, Thread};
pub use contract::backend::{Backend, Feature, Site};
pub use contract::claim::MAX_NAME;
pub use contract::error::{Error, Kind, Result, escape, quote};
pub use contract::settings::{Setting, Settings};
pub use contract::time::{Deadline, seconds};
pub use lease::Lease;
pub use lock::{Limits, Lock};
pub use registry::{Guard, configure, end_request};
