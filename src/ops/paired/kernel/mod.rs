//! The SIMD loops over a batch of pairs of rows.

mod gradients;
mod sums;

pub(super) use gradients::weights;
pub(super) use sums::{Columns, add_columns, values};

use super::Paired;
use crate::SimdLevel;
use crate::simd::{Float, Lanes, Reader, SHORT_ROW, Simd, SimdBase, Vector, exp};

/// Terms added to a lane before its sum moves to an `f64`, which bounds the rounding error.
pub(super) const BLOCK: usize = 64;

/// One input's rows in a batch.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub reader: Reader,
    pub first: *const u8,
    /// Bytes from one row to the next.
    pub pitch: usize,
}

/// Pairs of contiguous rows. Those no wider than [`SHORT_ROW`] lie end to end.
///
/// The methods are safe to call if the rows hold `T`, each slice of numbers has one for each pair
/// (`terms`, for each element of short rows), and each has a vector to spare.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub level: SimdLevel,
    pub paired: Paired,
    pub sides: [Rows; 2],
    pub pairs: usize,
    pub width: usize,
}

impl Batch {
    /// If the rows are short, the batch seen as one long pair.
    #[inline(always)]
    fn packed(self) -> Option<Self> {
        let line = Self { pairs: 1, width: self.pairs * self.width, ..self };
        (1..=SHORT_ROW).contains(&self.width).then_some(line)
    }

    /// Both rows' vectors at column `at`. Unless `WHOLE`, the rows end inside them.
    #[inline(always)]
    unsafe fn read<S: Simd, T: Float, const WHOLE: bool>(
        &self,
        simd: S,
        pair: usize,
        at: usize,
    ) -> [Vector<T, S>; 2] {
        let mut vectors = [Vector::<T, S>::splat(simd, Default::default()); 2];
        for (vector, side) in vectors.iter_mut().zip(&self.sides) {
            let row = side.first.wrapping_add(pair * side.pitch);
            // SAFETY: the caller keeps `pair` and `at` inside the batch.
            *vector = T::widen(unsafe {
                side.reader.read::<S, _, false, WHOLE>(simd, row, at, self.width)
            });
        }
        vectors
    }

    /// As [`Self::read`], wherever the rows end.
    #[inline(always)]
    unsafe fn read_any<S: Simd, T: Float>(
        &self,
        simd: S,
        pair: usize,
        at: usize,
    ) -> [Vector<T, S>; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            if at + T::LANES <= self.width {
                self.read::<S, T, true>(simd, pair, at)
            } else {
                self.read::<S, T, false>(simd, pair, at)
            }
        }
    }
}

/// The kernel's value, from a vector of [`Batch::sums`].
#[inline(always)]
fn value<S: Simd, V: Lanes<S>>(paired: Paired, sums: V) -> V {
    match paired {
        Paired::Linear => sums,
        Paired::Rbf { gamma } => exp(sums * sums.constant(-gamma)),
    }
}
