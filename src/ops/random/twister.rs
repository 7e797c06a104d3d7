//! The Mersenne Twister MT19937, with its state as torch keeps it.
//!
//! ```text
//! for each draw:
//!     if all 624 words have been used:  renew them, and set next = 0
//!     draw = temper(words[next]);  next += 1
//! ```
//!
//! The test is taken out of the loop: all the words that are left are tempered at once, with
//! vectors.

use symsum_base::simd::{SimdLevel, dispatch};

/// Words of state.
const N: usize = 624;
/// How far ahead lies the word that is mixed into each new one.
const M: usize = 397;

/// The state of a Mersenne Twister.
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct SymsumTwister {
    /// From these come the next draws, and then the next 624 words.
    pub words: [u32; 624],
    /// One more than the number of draws before the words are renewed.
    pub left: u32,
    /// The word of the next draw, if any is left.
    pub next: u32,
}

impl Default for SymsumTwister {
    /// That of the standard seed, 5489.
    fn default() -> Self {
        let mut word = 5489u32;
        let words = std::array::from_fn(|at| {
            let next = (word ^ word >> 30).wrapping_mul(1_812_433_253).wrapping_add(at as u32 + 1);
            std::mem::replace(&mut word, next)
        });
        Self { words, left: 1, next: 0 }
    }
}

impl SymsumTwister {
    /// Whether the draws that it has left lie among its words.
    pub(super) fn is_valid(&self) -> bool {
        self.left > 0 && self.next.saturating_add(self.left - 1) <= N as u32
    }

    /// Takes the next draws.
    pub(super) fn fill(&mut self, level: SimdLevel, draws: &mut [u32]) {
        let mut done = 0;
        dispatch!(level, |_simd| while done < draws.len() {
            if self.left == 1 {
                renew(&mut self.words);
                (self.left, self.next) = (N as u32 + 1, 0);
            }
            let count = (draws.len() - done).min(self.left as usize - 1);
            let now = &mut draws[done..done + count];
            for (draw, &word) in now.iter_mut().zip(&self.words[self.next as usize..]) {
                *draw = temper(word);
            }
            (self.left, self.next) = (self.left - count as u32, self.next + count as u32);
            done += count;
        })
    }
}

/// Replaces all the words by the next ones.
///
/// No word depends on a new one that is fewer than 227 places back, so these loops vectorise.
#[inline(always)]
fn renew(words: &mut [u32; N]) {
    let twist = |word: u32, after: u32| {
        let joined = word & 1 << 31 | after & !(1 << 31);
        joined >> 1 ^ (after & 1).wrapping_neg() & 0x9908_b0df
    };
    for at in 0..N - M {
        words[at] = words[at + M] ^ twist(words[at], words[at + 1]);
    }
    for at in N - M..N - 1 {
        words[at] = words[at + M - N] ^ twist(words[at], words[at + 1]);
    }
    words[N - 1] = words[M - 1] ^ twist(words[N - 1], words[0]);
}

/// Scrambles a word of state into a draw.
#[inline(always)]
fn temper(word: u32) -> u32 {
    let word = word ^ word >> 11;
    let word = word ^ word << 7 & 0x9d2c_5680;
    let word = word ^ word << 15 & 0xefc6_0000;
    word ^ word >> 18
}
