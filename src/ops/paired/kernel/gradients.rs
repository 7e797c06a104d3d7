//! Each pair's weight, and its rows' slopes times that.
//!
//! ```text
//! for each pair (a, b) of rows:
//!     weight = grad[pair]                 # for RBF, times -2 * gamma * out[pair]
//!     for each k:
//!         grad_a[k] += weight * b[k]      # for RBF, weight * (a[k] - b[k])
//!         grad_b[k] += weight * a[k]      # for RBF, weight * (b[k] - a[k])
//! ```
//!
//! - There are three loops: `write_gradients` for rows that are each in one pair, `sum_gradients`
//!   for one row that is in all the batch's pairs, and `add_gradients` for rows that are each in a
//!   few pairs, one in every batch.
//! - In the first two, short rows are taken as one long row, with each weight repeated for every
//!   element of its row.
//! - `sum_gradients` moves its sums to 64-bit totals after each stretch of [`LANE_TERMS`] terms.

use super::{Batch, LANE_TERMS, Paired, value};
use symsum_base::driver::reduce::SHORT_ROW;
use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Float, Lanes, Real, Simd, SimdBase, SimdFloat, SimdMask, Vector};

/// Bytes ahead of a gradient's stores at which to prefetch: about the latency of main memory.
const AHEAD: usize = 2048;

impl<T: Float> Batch<'_, T> {
    /// For each side, the derivative of the sum (halved, for RBF) at a vector of columns.
    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(&self, [a, b]: [V; 2]) -> [V; 2] {
        match self.paired {
            Paired::Linear => [b, a],
            Paired::Rbf { .. } => [a - b, b - a],
        }
    }

    /// Writes each pair's slopes times its weight, as packed rows, to each `to` that is not empty.
    #[inline(always)]
    pub fn write_gradients<S: Simd>(
        self,
        simd: S,
        weights: &[T::Real],
        terms: &mut [T::Real],
        to: [SpanMut<T::Stored>; 2],
    ) {
        if let Some(joined) = self.packed() {
            spread(&weights[..self.pairs], self.width, terms);
            let rows = joined.pairs()(0);
            for index in 0..joined.width.div_ceil(T::LANES) {
                let both = joined.read_any(simd, rows, index);
                let weight = Span::of(terms).vector(simd, index);
                self.write::<S, false>(both, weight, to, index * T::LANES);
            }
            return;
        }
        let rows = self.pairs();
        let whole = self.width / T::LANES;
        for (pair, &weight) in weights[..self.pairs].iter().enumerate() {
            let weight = Vector::<T, S>::splat(simd, weight);
            let row = pair * self.width;
            let rows = rows(pair);
            for index in 0..whole {
                // These rows are in cache, so memory is free to bring the next batch's.
                for side in &self.sides {
                    side.span.prefetch((self.pairs + pair) * side.pitch + index * T::LANES, 1);
                }
                let both = self.read::<S, true>(simd, rows, index);
                self.write::<S, true>(both, weight, to, row + index * T::LANES);
            }
            if !self.width.is_multiple_of(T::LANES) {
                let both = self.read::<S, false>(simd, rows, whole);
                self.write::<S, false>(both, weight, to, row + whole * T::LANES);
            }
        }
    }

    /// Writes a vector of each wanted gradient at `at`. Unless `WHOLE`, the gradient may end in it.
    #[inline(always)]
    fn write<S: Simd, const WHOLE: bool>(
        &self,
        rows: [Vector<T, S>; 2],
        weight: Vector<T, S>,
        to: [SpanMut<T::Stored>; 2],
        at: usize,
    ) {
        for (to, slope) in to.into_iter().zip(self.slopes(rows)) {
            if to.len() > 0 && WHOLE {
                to.prefetch(at + AHEAD / size_of::<T>(), 1);
                to.store(at, T::narrow(slope * weight));
            } else if to.len() > 0 {
                to.store_some(at, T::narrow(slope * weight));
            }
        }
    }

    /// Adds the first side's slopes times their weights, over all pairs, to the row `totals`.
    #[inline(always)]
    pub fn sum_gradients<S: Simd>(
        self,
        simd: S,
        weights: &[T::Real],
        terms: &mut [T::Real],
        totals: &mut [f64],
    ) {
        if let Some(joined) = self.packed() {
            spread(&weights[..self.pairs], self.width, terms);
            terms[joined.width..][..T::LANES].fill(Default::default());
            let rows = joined.pairs()(0);
            let all = joined.width.div_ceil(T::LANES);
            let width = self.width;
            // Vectors that are `width` apart have the same columns in the same lanes, so they can
            // be added. Each sum takes a stretch of them, from vector number `first`.
            for first in (0..all).step_by(LANE_TERMS * width).flat_map(|at| at..all.min(at + width))
            {
                let mut sum = Vector::<T, S>::splat(simd, Default::default());
                for at in (first..all).step_by(width).take(LANE_TERMS) {
                    let [slope, _] = self.slopes(joined.read_any(simd, rows, at));
                    sum = slope.mul_add(Span::of(terms).vector::<S, Vector<T, S>>(simd, at), sum);
                }
                let columns = (0..width).cycle().skip(first * T::LANES % width);
                columns.zip(sum.as_slice()).for_each(|(column, &sum)| totals[column] += sum.into());
            }
            return;
        }
        let totals = &mut totals[..self.width.next_multiple_of(T::LANES)];
        let rows = self.pairs();
        for (vector, totals) in totals.chunks_exact_mut(T::LANES).enumerate() {
            for (stretch, weights) in weights[..self.pairs].chunks(LANE_TERMS).enumerate() {
                let mut sums = [Vector::<T, S>::splat(simd, Default::default()); 2];
                for (pair, &weight) in (LANE_TERMS * stretch..).zip(weights) {
                    let [slope, _] = self.slopes(self.read_any(simd, rows(pair), vector));
                    // Two sums take turns, so that one addition need not wait for the last.
                    sums = [sums[1], slope.mul_add(Vector::<T, S>::splat(simd, weight), sums[0])];
                }
                for (total, &sum) in totals.iter_mut().zip((sums[0] + sums[1]).as_slice()) {
                    *total += sum.into();
                }
            }
        }
    }

    /// Adds the first side's slopes times their weights to `rows`, which has one for each pair,
    /// padded to whole vectors.
    #[inline(always)]
    pub fn add_gradients<S: Simd>(self, simd: S, weights: &[T::Real], rows: &mut [T::Real]) {
        let gradients = rows.chunks_exact_mut(self.width.next_multiple_of(T::LANES));
        let rows = self.pairs();
        for (pair, (row, &weight)) in gradients.zip(&weights[..self.pairs]).enumerate() {
            for (vector, sums) in row.chunks_exact_mut(T::LANES).enumerate() {
                let [slope, _] = self.slopes(self.read_any(simd, rows(pair), vector));
                let before = Vector::<T, S>::from_slice(simd, sums);
                slope.mul_add(Vector::<T, S>::splat(simd, weight), before).store_slice(sums);
            }
        }
    }
}

/// Replaces `pairs` sums with their weights, given their values' gradients.
/// Returns their share of gamma's gradient.
#[inline(always)]
pub(crate) fn weights<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    grads: Span<T::Stored>,
    pairs: usize,
    sums: &mut [T::Real],
) -> f64 {
    let zero = Vector::<T, S>::splat(simd, Default::default());
    let mut for_gamma = zero;
    let mut total = 0.0;
    for at in (0..pairs).step_by(T::LANES) {
        let mut weight = T::widen(grads.load(simd, at));
        if let Paired::Rbf { gamma } = paired {
            let distance: Vector<T, S> = Span::of(sums).load(simd, at);
            weight *= value(paired, distance);
            // Lanes past the last pair hold leftovers.
            let live = SimdMask::from_bitmask(simd, (1 << T::LANES.min(pairs - at)) - 1);
            for_gamma -= (weight * distance).only(live);
            if (at / T::LANES + 1).is_multiple_of(LANE_TERMS / 2) {
                total += std::mem::replace(&mut for_gamma, zero).reduce_sum().into();
            }
            // In two steps, since twice gamma may overflow where the weight is 0.
            weight = weight * weight.constant(gamma) * weight.constant(-2.0);
        }
        SpanMut::of_mut(sums).store(at, weight);
    }
    total + for_gamma.reduce_sum().into()
}

/// Fills `terms` with each weight `width` times over, and may overwrite up to a short row's
/// worth of numbers after them.
#[inline(always)]
fn spread<R: Real>(weights: &[R], width: usize, terms: &mut [R]) {
    #[inline(always)]
    fn repeat<R: Real, const N: usize>(weights: &[R], terms: &mut [R]) {
        SpanMut::of_mut(terms).arrays().set_each(1, Span::of(weights), |weight| [weight; N]);
    }
    // The compiler shuffles the narrowest rows into place, several to a vector.
    match width {
        1 => repeat::<R, 1>(weights, terms),
        2 => repeat::<R, 2>(weights, terms),
        3 => repeat::<R, 3>(weights, terms),
        _ => {
            for (pair, &weight) in weights.iter().enumerate() {
                terms[pair * width..][..SHORT_ROW].fill(weight);
            }
        }
    }
}
