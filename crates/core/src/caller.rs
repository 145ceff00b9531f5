//! The code that asks for a lock.

use std::time::Duration;

use contract::backend::Site;
use contract::error::Result;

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

    /// Runs pending signal handlers. An error ends the wait.
    fn serve_interrupts(&self) -> Result<()> {
        Ok(())
    }
}

/// A plain thread: one owner, whose waits block and are never interrupted.
pub struct Thread;

impl Caller for Thread {}
