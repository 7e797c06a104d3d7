//! Each pair's sum, and its value.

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
        if let Some(line) = self.packed() {
            let zero = Vector::<T, S>::splat(simd, Default::default());
            let ((terms, to), rows) = (SpanMut::both(terms), line.pairs()(0));
            let (whole, cut) = (line.width / T::LANES, to.part(0, line.width));
            for at in 0..whole {
                let term = add_term::<S, _, RBF>(zero, line.read::<S, true>(simd, rows, at));
                cut.chunk(at, T::LANES).store(0, term);
            }
            let term = add_term::<S, _, RBF>(zero, line.read::<S, false>(simd, rows, whole));
            to.store(whole * T::LANES, term);
            return Partial::fold_rows(self.level, terms, [self.width, 0], SpanMut::of_mut(sums));
        }
        // Two distant pairs at a time: four streams read memory faster than two.
        let (half, pair) = (self.pairs / 2, self.pairs());
        let (near, far) = sums.split_at_mut(half);
        for (i, (near, far)) in near.iter_mut().zip(&mut *far).enumerate() {
            [*near, *far] = self.sum::<S, RBF, 2>(simd, [pair(i), pair(i + half)]);
        }
        if let Some(last) = far.get_mut(half) {
            [*last] = self.sum::<S, RBF, 1>(simd, [pair(2 * half)]);
        }
    }

    #[inline(always)]
    fn sum<S: Simd, const RBF: bool, const N: usize>(
        &self,
        simd: S,
        pairs: [Pair<T>; N],
    ) -> [T::Real; N] {
        let zeros = [Vector::<T, S>::splat(simd, Default::default()); N];
        let (mut sums, mut totals, whole) = (zeros, [0.0; N], self.width / T::LANES);
        let blocks = whole.saturating_sub(1) / LANE_TERMS;
        for block in 0..blocks {
            self.add::<S, RBF, N>(
                simd,
                &mut sums,
                pairs,
                block * LANE_TERMS..(block + 1) * LANE_TERMS,
            );
            for (total, sum) in totals.iter_mut().zip(std::mem::replace(&mut sums, zeros)) {
                *total += sum.reduce_sum().into();
            }
        }
        self.add::<S, RBF, N>(simd, &mut sums, pairs, blocks * LANE_TERMS..whole);
        if !self.width.is_multiple_of(T::LANES) {
            for (sum, pair) in sums.iter_mut().zip(pairs) {
                *sum = add_term::<S, _, RBF>(*sum, self.read::<S, false>(simd, pair, whole));
            }
        }
        let mut results = [T::Real::default(); N];
        for (result, sum) in results.iter_mut().zip(sums) {
            *result = sum.reduce_sum();
        }
        for (result, total) in results.iter_mut().zip(totals).take(N * blocks) {
            *result = Real::from_f64(total + (*result).into());
        }
        results
    }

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
    pub apart: usize,
    pub repeated: bool,
}

/// Adds `columns` columns' terms to `pairs` sums, for inputs that are stored column by column.
#[inline(always)]
pub(crate) fn add_columns<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    sides: [Columns<T>; 2],
    [pairs, columns]: [usize; 2],
    sums: &mut [T::Real],
) {
    let (from, to) = SpanMut::both(&mut sums[..pairs.next_multiple_of(T::LANES)]);
    let len = |side: Columns<T>| if side.repeated { 1 } else { pairs };
    let lines = sides.map(|side| side.span.rows(0, [len(side); 2], [(columns, side.apart)]));
    // Two columns at a time: four streams.
    for first in (0..columns).step_by(2) {
        let both =
            [first, (first + 1).min(columns - 1)].map(|i| (i, lines.map(|all| all.get([i]))));
        for index in 0..from.len() / T::LANES {
            let (mut sum, at): (Vector<T, S>, _) = (from.vector(simd, index), index * T::LANES);
            for (i, (column, lines)) in both.into_iter().enumerate() {
                let mut vectors = [sum; 2];
                for ((vector, side), line) in vectors.iter_mut().zip(sides).zip(lines) {
                    *vector = T::widen(if index < line.len() / T::LANES {
                        line.vector(simd, index)
                    } else if side.repeated {
                        T::Raw::<S>::splat(simd, line.get(0))
                    } else {
                        side.span.load_some(simd, column * side.apart + at, pairs - at)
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

/// Fills `to` with the values of `sums`. Memory would be idle meanwhile, so as many of the `next`
/// rows are fetched.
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
