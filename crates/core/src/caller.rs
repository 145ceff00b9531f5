//! The code that asks for a lock.

use std::rc::Rc;
use std::time::Duration;

use contract::backend::{Backend, Site};
use contract::error::{Result, fail};

/// The code that asks for a lock, as its runtime knows it.
pub trait Caller {
    /// Tells apart the owners within one thread, and is never reused.
    fn owner(&self) -> u64 {
        0
    }

    fn site(&self) -> Site<'_> {
        Site::default()
    }

    /// Whether the caller can wait without blocking its thread.
    fn can_suspend(&self) -> bool {
        false
    }

    /// Lets the thread's other owners run for about `time`. An error ends the wait.
    fn suspend(&self, _time: Duration) -> Result<()> {
        Ok(())
    }

    /// For a back end that has no connection of its own: the same place, on one of the caller's.
    fn connect(&self, _place: &dyn Backend) -> Result<Rc<dyn Backend>> {
        Err(fail!(Unavailable, "it has no connection"))
    }

    /// Runs pending signal handlers. An error ends the wait.
    fn serve_interrupts(&self) -> Result<()> {
        Ok(())
    }
}

/// A plain thread: one owner, whose waits block and are never interrupted.
pub struct Thread;

impl Caller for Thread {}
