//! The SIMD loops over a batch of pairs of rows.

use super::Paired;
use crate::ops::reduce::{Partial, SHORT_ROW, fold_short_rows, with_short_row};
use crate::simd::{Float, Lanes, Reader, Real, Simd, SimdBase, SimdFloat, Vector};
use crate::simd::{exp, load, prefetch, store, store_before};

/// Pairs a batch: enough that setting one up costs little even when rows are short.
pub(super) const BATCH: usize = 512;
/// Vectors added in a row before their sum is set aside, which bounds the rounding error.
const BLOCK: usize = 64;
/// Bytes ahead of a read at which to prefetch.
const AHEAD: usize = 1024;

/// A number for each pair of a batch, with a vector to spare.
pub(super) type Values<T> = [<T as Float>::Real; BATCH + 16];
/// A number for each element of a batch of short rows.
pub(super) type Terms<T> = [<T as Float>::Real; BATCH * SHORT_ROW + 16];

/// One input's rows in a batch.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub reader: Reader,
    pub first: *const u8,
    /// Bytes from one row to the next.
    pub pitch: usize,
}

/// Up to [`BATCH`] pairs of rows. The methods are safe to call if these are rows of tensors of `T`;
/// `STRIDED` must be set unless both readers step by 1.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub paired: Paired,
    pub sides: [Rows; 2],
    pub pairs: usize,
    pub width: usize,
}

impl Batch {
    pub fn strided(&self) -> bool {
        self.sides.iter().any(|side| side.reader.step != 1)
    }

    /// If the rows are short and packed end to end, the batch seen as one long pair.
    #[inline(always)]
    fn packed<T, const STRIDED: bool>(self) -> Option<Self> {
        let packed = self.sides.iter().all(|side| side.pitch == self.width * size_of::<T>());
        (!STRIDED && packed && (1..=SHORT_ROW).contains(&self.width))
            .then_some(Self { pairs: 1, width: self.pairs * self.width, ..self })
    }

    /// Both rows' vectors at column `at`. Unless `WHOLE`, the rows end inside them.
    #[inline(always)]
    unsafe fn read<S: Simd, T: Float, const STRIDED: bool, const WHOLE: bool>(
        &self,
        simd: S,
        pair: usize,
        at: usize,
    ) -> [Vector<T, S>; 2] {
        let mut vectors = [Vector::<T, S>::splat(simd, Default::default()); 2];
        for (vector, side) in vectors.iter_mut().zip(&self.sides) {
            let row = side.first.wrapping_add(pair * side.pitch);
            if !STRIDED && WHOLE {
                prefetch(row.wrapping_add(at * size_of::<T>() + AHEAD), 1);
            }
            // SAFETY: the caller keeps `pair` and `at` inside the batch.
            *vector = T::widen(unsafe {
                if WHOLE {
                    side.reader.whole::<S, _, STRIDED>(simd, row, at)
                } else {
                    side.reader.partial::<S, _, STRIDED>(simd, row, at, self.width - at)
                }
            });
        }
        vectors
    }

    /// As [`Self::read`], wherever the rows end.
    #[inline(always)]
    unsafe fn read_any<S: Simd, T: Float, const STRIDED: bool>(&self, simd: S, pair: usize, at: usize) -> [Vector<T, S>; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            if at + T::LANES <= self.width {
                self.read::<S, T, STRIDED, true>(simd, pair, at)
            } else {
                self.read::<S, T, STRIDED, false>(simd, pair, at)
            }
        }
    }

    /// Each pair's squared distance (RBF) or dot product (linear).
    #[inline(always)]
    pub unsafe fn sums<S: Simd, T: Float<Real: Partial>, const STRIDED: bool>(
        self,
        simd: S,
        terms: &mut Terms<T>,
        sums: &mut Values<T>,
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.paired {
                Paired::Linear => self.sums_of::<S, T, STRIDED, false>(simd, terms, sums),
                Paired::Rbf { .. } => self.sums_of::<S, T, STRIDED, true>(simd, terms, sums),
            }
        }
    }

    #[inline(always)]
    unsafe fn sums_of<S: Simd, T: Float<Real: Partial>, const STRIDED: bool, const RBF: bool>(
        self,
        simd: S,
        terms: &mut Terms<T>,
        sums: &mut Values<T>,
    ) {
        let (zero, lanes) = (Vector::<T, S>::splat(simd, Default::default()), T::LANES);
        // SAFETY: reads stop at the width, and `terms` holds a batch of short rows and a vector.
        unsafe {
            if let Some(line) = self.packed::<T, STRIDED>() {
                for at in (0..line.width).step_by(lanes) {
                    let term = add_term::<S, _, RBF>(zero, line.read_any::<S, T, false>(simd, 0, at));
                    store(term, terms.as_mut_ptr().add(at));
                }
                return fold_short_rows(terms, self.width, &mut sums[..self.pairs]);
            }
            for (pair, sum) in sums[..self.pairs].iter_mut().enumerate() {
                let (mut total, mut at) = (zero, 0);
                while at + 2 * lanes <= self.width {
                    let (mut even, mut odd, end) = (zero, zero, self.width.min(at + BLOCK * lanes));
                    while at + 2 * lanes <= end {
                        even = add_term::<S, _, RBF>(even, self.read::<S, T, STRIDED, true>(simd, pair, at));
                        odd = add_term::<S, _, RBF>(odd, self.read::<S, T, STRIDED, true>(simd, pair, at + lanes));
                        at += 2 * lanes;
                    }
                    total += even + odd;
                }
                if at + lanes <= self.width {
                    total = add_term::<S, _, RBF>(total, self.read::<S, T, STRIDED, true>(simd, pair, at));
                    at += lanes;
                }
                if at < self.width {
                    total = add_term::<S, _, RBF>(total, self.read::<S, T, STRIDED, false>(simd, pair, at));
                }
                *sum = total.reduce_sum();
            }
        }
    }

    /// The kernel's value, from a vector of [`Self::sums`].
    #[inline(always)]
    pub fn value<S: Simd, V: Lanes<S>>(&self, sums: V) -> V {
        match self.paired {
            Paired::Linear => sums,
            Paired::Rbf { gamma } => exp(sums * sums.constant(-gamma)),
        }
    }

    /// For each side, the derivative of the sum (halved, for RBF) at a vector of columns.
    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(&self, [a, b]: [V; 2]) -> [V; 2] {
        match self.paired {
            Paired::Linear => [b, a],
            Paired::Rbf { .. } => [a - b, b - a],
        }
    }

    /// Writes each pair's slopes times its weight, as packed rows from each non-null `to`.
    #[inline(always)]
    pub unsafe fn write_gradients<S: Simd, T: Float, const STRIDED: bool>(
        self,
        simd: S,
        weights: &Values<T>,
        terms: &mut Terms<T>,
        to: [*mut T; 2],
    ) {
        let line = self.packed::<T, STRIDED>();
        if line.is_some() {
            with_short_row!(self.width, LEN => {
                for (row, &weight) in terms.as_chunks_mut::<LEN>().0.iter_mut().zip(&weights[..self.pairs]) {
                    *row = [weight; LEN];
                }
            });
        }
        let batch = line.unwrap_or(self);
        for (pair, &weight) in weights[..batch.pairs].iter().enumerate() {
            for at in (0..batch.width).step_by(T::LANES) {
                // SAFETY: reads stop at the width, and writes at the end of the batch's rows.
                unsafe {
                    let weight = match line {
                        Some(_) => load(simd, terms.as_ptr().add(at)),
                        None => Vector::<T, S>::splat(simd, weight),
                    };
                    let slopes = batch.slopes(batch.read_any::<S, T, STRIDED>(simd, pair, at));
                    for (to, slope) in to.into_iter().zip(slopes) {
                        if !to.is_null() {
                            let (to, end) = (to.add(pair * batch.width + at), to.add(batch.pairs * batch.width));
                            store_before(T::narrow(slope * weight), to.cast(), end.cast());
                        }
                    }
                }
            }
        }
    }

    /// Adds the first side's slopes times their weights, over all pairs, to the row `totals`.
    #[inline(always)]
    pub unsafe fn add_gradients<S: Simd, T: Float, const STRIDED: bool>(
        self,
        simd: S,
        weights: &Values<T>,
        totals: &mut [f64],
    ) {
        for (vector, totals) in totals.chunks_exact_mut(T::LANES).enumerate() {
            let mut sums = [Vector::<T, S>::splat(simd, Default::default()); 2];
            for (pair, &weight) in weights[..self.pairs].iter().enumerate() {
                // SAFETY: `totals` is the width rounded up, so the vector starts inside the row.
                let [slope, _] = self.slopes(unsafe { self.read_any::<S, T, STRIDED>(simd, pair, vector * T::LANES) });
                // Two sums take turns, so that one addition need not wait for the last.
                sums = [sums[1], slope.mul_add(Vector::<T, S>::splat(simd, weight), sums[0])];
            }
            for (total, &sum) in totals.iter_mut().zip((sums[0] + sums[1]).as_slice()) {
                *total += sum.into();
            }
        }
    }
}

#[inline(always)]
fn add_term<S: Simd, V: SimdFloat<S, Element: Real>, const RBF: bool>(sum: V, [a, b]: [V; 2]) -> V {
    if RBF { (a - b).mul_add(a - b, sum) } else { a.mul_add(b, sum) }
}
