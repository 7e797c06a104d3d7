//! The elementwise steps of attention. Each matrix has a column for each query, and room for whole
//! vectors of them.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use crate::head::QUERIES;
use symsum_base::driver::{Rows, Span, SpanMut};
use symsum_base::simd::{SimdLevel, dispatch, exp_of_negative};
use symsum_product::Buffer;

/// The queries in a vector.
pub(crate) const LANES: usize = 16;
/// A score that is this far below the greatest gets a weight of 0, and not of 1e-28 or less. The
/// products of such weights could be subnormal, which is slow.
const LOWEST: f32 = -64.0;

/// A number for each query.
pub(crate) type PerQuery = [f32; QUERIES];

/// One vector of queries in every row of a matrix.
#[derive(Clone, Copy)]
struct Column<'a> {
    from: Rows<'a, f32>,
    to: Rows<'a, f32, 1, true>,
    len: usize,
}

impl<'a> Column<'a> {
    #[inline(always)]
    fn of(matrix: Buffer<'a, 2>, first: usize) -> Self {
        let ((from, to), len) = (matrix.spans(), matrix.sizes[0]);
        let axes = [(len, QUERIES)];
        Self { from: from.rows(first, LANES, axes), to: to.rows(first, LANES, axes), len }
    }

    #[inline(always)]
    fn get<S: Simd>(self, simd: S, row: usize) -> f32x16<S> {
        self.from.get([row]).load(simd, 0)
    }

    #[inline(always)]
    fn set<S: Simd>(self, row: usize, value: f32x16<S>) {
        self.to.get([row]).store(0, value);
    }

    #[inline(always)]
    fn scale<S: Simd>(self, factor: f32x16<S>) {
        for row in 0..self.len {
            self.set(row, self.get(factor.simd, row) * factor);
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, numbers: &[f32], at: usize) -> f32x16<S> {
    Span::of(numbers).load(simd, at)
}

/// Masks each score whose row is after its column.
pub(crate) fn hide_later_keys(level: SimdLevel, scores: Buffer<2>) {
    dispatch!(
        level,
        |simd| for first in (0..scores.sizes[0].min(scores.sizes[1])).step_by(LANES) {
            let column = Column::of(scores, first);
            let queries = f32x16::from_fn(simd, |lane| lane as f32) + first as f32;
            for key in first..column.len {
                let hidden = f32x16::splat(simd, f32::NEG_INFINITY);
                column.set(key, queries.simd_lt(key as f32).select(hidden, column.get(simd, key)));
            }
        }
    );
}

/// The softmax of each query over the keys so far: a weight is `exp(score - greatest) / total`.
pub(crate) struct Softmax {
    pub greatest: PerQuery,
    pub totals: PerQuery,
}

impl Softmax {
    /// With the least finite number for a start, a query that sees no key gets weights of 0, not NaN.
    pub const EMPTY: Self = Self { greatest: [f32::MIN; QUERIES], totals: [0.0; QUERIES] };

    /// Takes in the `scores` of the queries from `first` on, and replaces each by `exp(score - greatest)`.
    /// `sums` were weighed with the earlier greatest scores, and are brought up to date.
    pub fn add(
        &mut self,
        level: SimdLevel,
        first: usize,
        scores: Buffer<2>,
        sums: Option<Buffer<2>>,
    ) {
        dispatch!(level, |simd| for at in (0..scores.sizes[1]).step_by(LANES) {
            let (column, query) = (Column::of(scores, at), first + at);
            let before = load(simd, &self.greatest, query);
            let mut greatest = before;
            for pair in 0..column.len / 2 {
                greatest =
                    greatest.max(column.get(simd, 2 * pair).max(column.get(simd, 2 * pair + 1)));
            }
            greatest = greatest.max(column.get(simd, column.len - 1));
            let mut total = f32x16::splat(simd, 0.0);
            for key in 0..column.len {
                let weight = exp_of_negative(column.get(simd, key) - greatest, LOWEST);
                column.set(key, weight);
                total += weight;
            }
            let correction = exp_of_negative(before - greatest, LOWEST);
            let total = load(simd, &self.totals, query).mul_add(correction, total);
            SpanMut::of_mut(&mut self.totals).store(query, total);
            SpanMut::of_mut(&mut self.greatest).store(query, greatest);
            if let Some(sums) = sums {
                Column::of(sums, query).scale(correction);
            }
        });
    }

    /// What each query's weights must be multiplied by.
    pub fn factors(&self) -> PerQuery {
        self.totals.map(|total| if total == 0.0 { 0.0 } else { 1.0 / total })
    }

    /// The logarithm of the sum of each query's exponentials. As in torch, that of no keys is 0.
    pub fn log_totals(&self, level: SimdLevel) -> PerQuery {
        let mut logs = [0.0; QUERIES];
        dispatch!(level, |simd| for at in (0..QUERIES).step_by(LANES) {
            let total = load(simd, &self.totals, at);
            let found = load(simd, &self.greatest, at) + symsum_base::simd::log(total);
            SpanMut::of_mut(&mut logs).store(at, total.simd_eq(0.0).select(total, found));
        });
        logs
    }
}

/// Multiplies each column by its factor. Returns whether the results are all finite.
pub(crate) fn scale_columns(level: SimdLevel, matrix: Buffer<2>, factors: &PerQuery) -> bool {
    dispatch!(level, |simd| {
        let mut is_finite = true;
        for at in (0..matrix.sizes[1]).step_by(LANES) {
            let (column, factor) = (Column::of(matrix, at), load(simd, factors, at));
            let mut zeros = f32x16::splat(simd, 0.0).to_bits();
            for row in 0..column.len {
                let value = column.get(simd, row) * factor;
                column.set(row, value);
                // A finite number times 0 has no bit set but its sign.
                zeros |= (value * 0.0).to_bits();
            }
            let count = LANES.min(matrix.sizes[1] - at);
            is_finite &= zeros.as_slice()[..count].iter().all(|bits| bits << 1 == 0);
        }
        is_finite
    })
}

/// The dot product of each column of `a` with the same column of `b`.
pub(crate) fn dot_columns(level: SimdLevel, a: Buffer<2>, b: Buffer<2>) -> PerQuery {
    let mut dots = [0.0; QUERIES];
    dispatch!(level, |simd| for at in (0..a.sizes[1]).step_by(LANES) {
        let (a, b) = (Column::of(a, at), Column::of(b, at));
        let mut sum = f32x16::splat(simd, 0.0);
        for row in 0..a.len {
            sum = a.get(simd, row).mul_add(b.get(simd, row), sum);
        }
        SpanMut::of_mut(&mut dots).store(at, sum);
    });
    dots
}

/// What the backward pass knows of each query's softmax.
pub(crate) struct Finished {
    /// A weight is `exp(score - shift) * factor`.
    pub shifts: PerQuery,
    pub factors: PerQuery,
    /// The weighted mean of the gradients of its weights.
    pub means: PerQuery,
}

impl Finished {
    /// For the queries from `first` on, turns the `scores` into weights, and the gradients of those
    /// weights into the gradients of the scores.
    pub fn differentiate(
        &self,
        level: SimdLevel,
        first: usize,
        scores: Buffer<2>,
        grads: Buffer<2>,
    ) {
        dispatch!(level, |simd| for at in (0..scores.sizes[1]).step_by(LANES) {
            let (scores, grads) = (Column::of(scores, at), Column::of(grads, at));
            let shift = load(simd, &self.shifts, first + at);
            let factor = load(simd, &self.factors, first + at);
            let mean = load(simd, &self.means, first + at);
            for key in 0..scores.len {
                let weight = exp_of_negative(scores.get(simd, key) - shift, LOWEST) * factor;
                scores.set(key, weight);
                grads.set(key, (grads.get(simd, key) - mean) * weight);
            }
        });
    }
}
