//! Fences: microseconds of the wall clock, or one more than the last if that is larger. The clock
//! carries them over a reboot, which the table does not survive.

use std::sync::atomic::Ordering::SeqCst;

use super::mapping::Mapping;

/// A fence is too long for a seal, so its *epoch* is sealed: all but this many of its low bits.
const IN_EPOCH: u32 = 24;

impl Mapping {
    /// `None` if the table is damaged.
    pub fn next_fence(&self) -> Option<u64> {
        let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64);
        let header = self.header();
        loop {
            let last = header.last_fence.load(SeqCst);
            let latest_epoch = self.read_with(&header.fence_epoch, SeqCst);
            self.verify(last >> IN_EPOCH <= latest_epoch.into());
            if self.is_damaged() {
                return None;
            }
            let fence = now.max(last + 1);
            let epoch = (fence >> IN_EPOCH) as u32;
            if epoch > latest_epoch {
                self.update(&header.fence_epoch, |latest| latest.max(epoch));
            } else if header.last_fence.compare_exchange(last, fence, SeqCst, SeqCst).is_ok() {
                return Some(fence);
            }
        }
    }
}
