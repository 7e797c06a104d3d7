//! Each pair's sum, and its value.
//!
//! ```text
//! for each pair (a, b) of rows:
//!     sum = 0
//!     for each k:
//!         sum += a[k] * b[k]              # for RBF, (a[k] - b[k])^2
//!     out[pair] = sum                     # for RBF, exp(-gamma * sum)
//! ```
//!
//! - Short rows lie end to end. Their terms are computed as if they were one long row, and then
//!   added up, many rows to a vector.
//! - Longer rows are summed two distant pairs at a time, which makes four streams.
//! - After each stretch of [`LANE_TERMS`] vectors, a sum moves to a 64-bit total.
//! - For inputs that are stored column by column, [`add_columns`] gives each pair a lane.

use std::ops::Range;

use super::{Batch, LANE_TERMS, Pair, Paired, Side, value};
use symsum_base::driver::reduce::{Number, Partial};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Float, Real, Simd, SimdBase, SimdFloat, Vector};

impl<T: Float<Real: Number>> Batch<'_, T> {
    /// Each pair's squared distance (RBF) or dot product (linear).
    #[inline(always)]
    pub fn sums<S: Simd>(self, simd: S, terms: &mut [T::Real], sums: &mut [T::Real]) {
        match self.paired {
            Paired::Linear => self.each::<S, false>(simd, terms, &mut sums[..self.pairs]),
            Paired::Rbf { .. } => self.each::<S, true>(simd, terms, &mut sums[..self.pairs]),
        }
    }

    #[inline(always)]
    fn each<S: Simd, const RBF: bool>(self, simd: S, terms: &mut [T::Real], sums: &mut [T::Real]) {
        if let Some(joined) = self.packed() {
            let zero = Vector::<T, S>::splat(simd, Default::default());
            let (terms, to) = SpanMut::both(terms);
            let rows = joined.pairs()(0);
            let whole = joined.width / T::LANES;
            let cut = to.part(0, joined.width);
            for at in 0..whole {
                let term = add_term::<S, _, RBF>(zero, joined.read::<S, true>(simd, rows, at));
                cut.chunk(at, T::LANES).store(0, term);
            }
            let term = add_term::<S, _, RBF>(zero, joined.read::<S, false>(simd, rows, whole));
            to.store(whole * T::LANES, term);
            return Partial::fold_rows(self.level, terms, [self.width, 0], SpanMut::of_mut(sums));
        }
        // Two distant pairs at a time: four streams read memory faster than two.
        let half = self.pairs / 2;
        let pair = self.pairs();
        let (near, far) = sums.split_at_mut(half);
        for (i, (near, far)) in near.iter_mut().zip(&mut *far).enumerate() {
            [*near, *far] = self.sum::<S, RBF, 2>(simd, [pair(i), pair(i + half)]);
        }
        if let Some(last) = far.get_mut(half) {
            [*last] = self.sum::<S, RBF, 1>(simd, [pair(2 * half)]);
        }
    }

    /// The sums of `N` pairs, which are read side by side.
    #[inline(always)]
    fn sum<S: Simd, const RBF: bool, const N: usize>(
        &self,
        simd: S,
        pairs: [Pair<T>; N],
    ) -> [T::Real; N] {
        let zeros = [Vector::<T, S>::splat(simd, Default::default()); N];
        let mut sums = zeros;
        let mut totals = [0.0; N];
        let whole = self.width / T::LANES;
        // The stretches before the last, whose sums move to the totals.
        let stretches = whole.saturating_sub(1) / LANE_TERMS;
        for stretch in 0..stretches {
            self.add::<S, RBF, N>(
                simd,
                &mut sums,
                pairs,
                stretch * LANE_TERMS..(stretch + 1) * LANE_TERMS,
            );
            for (total, sum) in totals.iter_mut().zip(std::mem::replace(&mut sums, zeros)) {
                *total += sum.reduce_sum().into();
            }
        }
        self.add::<S, RBF, N>(simd, &mut sums, pairs, stretches * LANE_TERMS..whole);
        if !self.width.is_multiple_of(T::LANES) {
            for (sum, pair) in sums.iter_mut().zip(pairs) {
                *sum = add_term::<S, _, RBF>(*sum, self.read::<S, false>(simd, pair, whole));
            }
        }
        let mut results = [T::Real::default(); N];
        for (result, sum) in results.iter_mut().zip(sums) {
            *result = sum.reduce_sum();
        }
        // With only one stretch there are no totals, and this loop is skipped.
        for (result, total) in results.iter_mut().zip(totals).take(N * stretches) {
            *result = Real::from_f64(total + (*result).into());
        }
        results
    }

    /// Adds the terms of some whole `vectors` of each pair to its sum.
    #[inline(always)]
    fn add<S: Simd, const RBF: bool, const N: usize>(
        &self,
        simd: S,
        sums: &mut [Vector<T, S>; N],
        pairs: [Pair<T>; N],
        vectors: Range<usize>,
    ) {
        for at in vectors {
            for (sum, pair) in sums.iter_mut().zip(pairs) {
                *sum = add_term::<S, _, RBF>(*sum, self.read::<S, true>(simd, pair, at));
            }
        }
    }
}

/// One input's columns, in a batch whose pairs are neighbours in memory, or all one `repeated` row.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a, T: Float> {
    pub span: Span<'a, T::Stored>,
    /// Elements from one column to the next.
    pub stride: usize,
    /// Whether every pair has the same row, so that a column is a single element.
    pub repeated: bool,
}

/// Adds `columns` columns' terms to `pairs` sums, for inputs that are stored column by column.
#[inline(always)]
pub(crate) fn add_columns<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    sides: [Columns<T>; 2],
    pairs: usize,
    columns: usize,
    sums: &mut [T::Real],
) {
    let (from, to) = SpanMut::both(&mut sums[..pairs.next_multiple_of(T::LANES)]);
    let len = |side: Columns<T>| if side.repeated { 1 } else { pairs };
    let all_columns = sides.map(|side| side.span.rows(0, len(side), [(columns, side.stride)]));
    // Two columns at a time make four streams. An odd last column is read twice, and added once.
    for first in (0..columns).step_by(2) {
        let both =
            [first, (first + 1).min(columns - 1)].map(|i| (i, all_columns.map(|all| all.get([i]))));
        for index in 0..from.len() / T::LANES {
            let mut sum: Vector<T, S> = from.vector(simd, index);
            let at = index * T::LANES;
            for (i, (column, spans)) in both.into_iter().enumerate() {
                let mut vectors = [sum; 2];
                for ((vector, side), span) in vectors.iter_mut().zip(sides).zip(spans) {
                    *vector = T::widen(if index < span.len() / T::LANES {
                        span.vector(simd, index)
                    } else if side.repeated {
                        T::Raw::<S>::splat(simd, span.get(0))
                    } else {
                        side.span.load_some(simd, column * side.stride + at, pairs - at)
                    });
                }
                sum = match paired {
                    _ if first + i >= columns => sum,
                    Paired::Linear => add_term::<S, _, false>(sum, vectors),
                    Paired::Rbf { .. } => add_term::<S, _, true>(sum, vectors),
                };
            }
            to.chunk(index, T::LANES).store(0, sum);
        }
    }
}

/// Fills `to` with the values of `sums`. Memory would be idle meanwhile, so for each value it
/// prefetches one of the `next` rows of each input.
#[inline(always)]
pub(crate) fn values<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    sums: &[T::Real],
    to: SpanMut<T::Stored>,
    next: [Side<T>; 2],
) {
    for at in (0..to.len()).step_by(T::LANES) {
        for Side { span, pitch } in next {
            span.prefetch(at * pitch, T::LANES * pitch);
        }
        to.store_some(
            at,
            T::narrow(value(paired, Span::of(sums).load::<S, Vector<T, S>>(simd, at))),
        );
    }
}

#[inline(always)]
fn add_term<S: Simd, V: SimdFloat<S, Element: Real>, const RBF: bool>(sum: V, [a, b]: [V; 2]) -> V {
    if RBF { (a - b).mul_add(a - b, sum) } else { a.mul_add(b, sum) }
}
