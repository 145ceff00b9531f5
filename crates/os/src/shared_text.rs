//! Text in memory that other processes may write at any time.

use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::machine::AtomicU64;

/// Bytes in little-endian words, padded with zeros.
#[repr(C)]
pub struct Text<const WORDS: usize> {
    length: AtomicU64,
    words: [AtomicU64; WORDS],
}

/// Up to 8 bytes as a word. Two halves that overlap are quicker than a loop.
#[inline]
fn padded(bytes: &[u8]) -> u64 {
    let half = |half: &[u8; 4]| u64::from(u32::from_le_bytes(*half));
    match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((first, last)) => half(first) | half(last) << (8 * (bytes.len() - 4)),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

impl<const WORDS: usize> Text<WORDS> {
    /// Keeps the end of a text that is too long.
    #[inline]
    pub fn store(&self, bytes: &[u8]) {
        let bytes = &bytes[bytes.len().saturating_sub(WORDS * 8)..];
        self.length.store(bytes.len() as u64, Relaxed);
        let (whole, rest) = bytes.as_chunks::<8>();
        for (word, chunk) in self.words.iter().zip(whole) {
            word.store(u64::from_le_bytes(*chunk), Relaxed);
        }
        if let Some(word) = self.words.get(whole.len()) {
            word.store(padded(rest), Relaxed);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn len(&self) -> usize {
        (self.length.load(Relaxed) as usize).min(WORDS * 8)
    }

    /// Whatever the padding holds reads as zeros.
    fn words(&self) -> impl Iterator<Item = u64> {
        let lefts = (1..=self.len()).rev().step_by(8);
        let mask = |left: usize| u64::MAX >> (64 - 8 * left.min(8));
        self.words.iter().zip(lefts).map(move |(word, left)| word.load(Relaxed) & mask(left))
    }

    pub fn load(&self) -> SmallVec<u8, 64> {
        let mut bytes = SmallVec::new();
        self.words().for_each(|word| bytes.extend(word.to_le_bytes()));
        bytes.truncate(self.len());
        bytes
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.len() == other.len() && self.words().eq(other.words())
    }
}
