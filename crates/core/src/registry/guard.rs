//! What the holder of a lock can do with it.

use std::rc::Rc;
use std::time::Duration;

use contract::error::{Error, Result, fail};

use super::Registry;
use crate::lock::{Lock, Part, in_order};

slotmap::new_key_type! {
    /// Names one acquisition in the thread that made it. It does not release itself; once it is
    /// released, or in a forked child, it names nothing.
    pub struct Guard;
}

impl Guard {
    /// Does nothing the second time. Fails with `Lost` if a hold ended before this.
    #[inline]
    pub fn release(self) -> Result<()> {
        super::fast_path::release(self)
            .unwrap_or_else(|| Registry::with(|registry| registry.release(self)))
    }

    /// Forgets a lease, which lives on in Redis.
    pub(crate) fn detach(self) {
        Registry::with(|registry| {
            registry
                .guards
                .remove(self)
                .into_iter()
                .flatten()
                .for_each(|id| registry.holds.remove(id));
        });
    }

    /// Asks the backends whether `lock`, which this guard came from, is still held.
    pub fn check(self, lock: &Lock) -> Result<()> {
        Registry::with(|registry| {
            let Some(ids) = registry.guards.get(self) else {
                return Err(fail!(Lost, "{} is not held: {GONE}.", lock.label()));
            };
            ids.iter().try_for_each(|&id| {
                let hold = &mut registry.holds[id];
                hold.ticket.get().check(true).map_err(|loss| lost(&hold.part, loss))
            })
        })
    }

    /// For how long the lock is sure to be held without a renewal; `None` once it is released.
    pub fn time_left(self) -> Option<Duration> {
        Registry::with(|registry| {
            let left = registry
                .guards
                .get(self)?
                .iter()
                .map(|&id| registry.holds[id].ticket.get().time_left());
            Some(left.min().unwrap_or(Duration::MAX))
        })
    }

    /// A number larger than that of every earlier exclusive holder of `lock`.
    pub fn fence(self, lock: &Lock) -> Result<u64> {
        lock.refuse_permits("fence()")?;
        Registry::with(|registry| {
            let refuse = |reason| fail!(Unsupported, "{} has no fence: {reason}.", lock.label());
            let ids = registry.guards.get(self).ok_or_else(|| refuse(GONE))?;
            if lock.parts.len() > 1 && in_order(&lock.parts)?.len() > 1 {
                return Err(refuse("its locks are granted in several places, each with its own"));
            }
            ids.iter()
                .try_fold(0, |fence, &id| Ok(registry.holds[id].ticket.get().fence()?.max(fence)))
        })
    }
}

const GONE: &str = "the Guard was released, or belongs to the parent process";

#[cold]
fn lost(part: &Part, loss: Error) -> Error {
    loss.after(&format!("Lost {} while the code ran", part.label()))
}

impl Registry {
    #[cold]
    pub(super) fn count_loss(&mut self, part: &Part, loss: Error) -> Error {
        let loss = lost(part, loss);
        self.meter.failed(part, &loss, None, &self.backends.settings);
        loss
    }

    pub(super) fn release(&mut self, guard: Guard) -> Result<()> {
        let Some(ids) = self.guards.remove(guard) else { return Ok(()) };
        let (mut outcome, now) = (Ok(()), os::coarse_now());
        for &id in ids.iter().rev() {
            let hold = &mut self.holds[id];
            hold.guards -= 1;
            if hold.guards > 0 {
                outcome = hold
                    .ticket
                    .get()
                    .check(false)
                    .map_err(|loss| lost(&hold.part, loss))
                    .and(outcome);
                continue;
            }
            // Before the release, since the next holder's note would not fit beside it.
            let _ = hold.note.take().map(|mut note| note.leave_at(now));
            let left = hold.ticket.leave(now);
            if hold.granted && !hold.part.is_turn {
                self.meter.released(&hold.part, hold.since, now, &self.backends.settings);
            }
            if let Err(loss) = left
                && !hold.part.is_turn
            {
                let part = Rc::clone(&hold.part);
                outcome = Err(self.count_loss(&part, loss));
            }
            self.holds.remove(id);
        }
        outcome
    }
}
