//! Numbers that show when something other than Baton has written them.
//!
//! A sealed word has its value in the low half. The high half is a check of the value and of the
//! word's offset in the file. Both change in one store, so a crash never leaves a seal broken.

use std::sync::atomic::Ordering::{self, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use os::machine::AtomicU64;

use super::mapping::Mapping;

/// 2^64 divided by the golden ratio, which spreads near values far apart.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// Offsets are multiples of 8, so with these low bits a word of all zeros or ones is never valid.
const SALT: u64 = 0xba70_4c52;

#[repr(transparent)]
pub struct Sealed(pub AtomicU64);

/// A number of 64 bits, low half first. Only the latch, or a record's gate, makes it one value.
pub type Long = [Sealed; 2];

impl Mapping {
    #[inline(always)]
    pub fn seal(&self, word: &Sealed, value: u32) -> u64 {
        let value = u64::from(value);
        let check = value.wrapping_mul(MULTIPLIER) >> 32 ^ SALT ^ self.offset_of(word);
        check << 32 | value
    }

    /// A broken seal condemns the table, and reads as 0.
    #[inline(always)]
    fn unseal(&self, word: &Sealed, bits: u64) -> u32 {
        if self.verify(bits == self.seal(word, bits as u32)) { bits as u32 } else { 0 }
    }

    #[inline(always)]
    pub fn read(&self, word: &Sealed) -> u32 {
        self.read_with(word, Relaxed)
    }

    #[inline(always)]
    pub fn read_with(&self, word: &Sealed, order: Ordering) -> u32 {
        self.unseal(word, word.0.load(order))
    }

    /// False for a broken seal, which is left for a reader to report.
    #[inline(always)]
    pub fn is(&self, word: &Sealed, value: u32, order: Ordering) -> bool {
        word.0.load(order) == self.seal(word, value)
    }

    #[inline(always)]
    pub fn write(&self, word: &Sealed, value: u32) {
        self.write_with(word, value, Relaxed);
    }

    #[inline(always)]
    pub fn write_with(&self, word: &Sealed, value: u32, order: Ordering) {
        word.0.store(self.seal(word, value), order);
    }

    #[inline(always)]
    pub fn read_long(&self, [low, high]: &Long) -> u64 {
        u64::from(self.read(high)) << 32 | u64::from(self.read(low))
    }

    /// A counter whose writer is killed between the halves has still grown.
    #[inline(always)]
    pub fn write_long(&self, [low, high]: &Long, value: u64) {
        self.write(high, (value >> 32) as u32);
        compiler_fence(Release);
        self.write(low, value as u32);
    }

    /// A store that repair relies on: a process killed here has made all earlier stores and no later.
    pub fn commit(&self, word: &Sealed, value: u32) {
        compiler_fence(SeqCst);
        self.write_with(word, value, Release);
        compiler_fence(SeqCst);
    }

    pub fn swap(&self, word: &Sealed, value: u32, order: Ordering) -> u32 {
        self.unseal(word, word.0.swap(self.seal(word, value), order))
    }

    /// Returns whether the word was `from`, and so is now `to`.
    #[inline(always)]
    pub fn exchange(&self, word: &Sealed, from: u32, to: u32, order: Ordering) -> bool {
        word.0.compare_exchange(self.seal(word, from), self.seal(word, to), order, Relaxed).is_ok()
    }

    /// Changes the word in one step and returns its old value. A broken seal stays broken.
    pub fn update(&self, word: &Sealed, change: impl Fn(u32) -> u32) -> u32 {
        let mut bits = word.0.load(Relaxed);
        loop {
            let old = self.unseal(word, bits);
            if self.is_damaged() {
                return old;
            }
            match word.0.compare_exchange(bits, self.seal(word, change(old)), SeqCst, Relaxed) {
                Ok(_) => return old,
                Err(found) => bits = found,
            }
        }
    }
}
