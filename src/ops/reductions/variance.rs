//! Variance and deviation, in one pass and in float64.
//!
//! ```text
//! centre = the first term
//! for each term:
//!     sum += term - centre
//!     squares += (term - centre)²
//! mean = centre + sum / count
//! variance = (squares - sum² / count) / (count - correction)
//! ```
//!
//! - Each lane takes its own first term as its centre. The loop thus needs no division, and the last
//!   subtraction cancels little.
//! - When two states are combined, the sums of both are moved to a new centre, their common mean.

use std::ops::{Add, Mul, Sub};

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x8, i16x8};
use half::f16;

use super::results::Results;
use crate::fields::{Fields, move_fields};
use symsum_base::driver::reduce::{Finish, Partial, Reducer, Reduction, State};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Baseline, Float};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// Which measure of spread [`variance`] writes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Spread {
    /// What is taken from the number of terms before dividing by it: 1 for Bessel's correction.
    pub correction: f64,
    /// Whether to take the root, for the standard deviation.
    pub root: bool,
}

/// Writes the variance of the floats `x`, over `dims` as [`sum`](crate::sum) does, to `out`, and
/// their mean to `mean`. Those hold any floats. With too few terms it is NaN or infinite, and with
/// a term that is not finite, or a square that overflows float64, neither need be finite.
pub fn variance(
    context: &Context,
    x: &View,
    dims: &[isize],
    spread: Spread,
    out: &mut ViewMut,
    mean: Option<&mut ViewMut>,
) -> Result<()> {
    x.expect_float("x")?;
    out.as_view().expect_float("out")?;
    let reduction = Reduction::new(x, dims)?;
    let dtype = out.as_view().dtype();
    let mut out = out.reborrow();
    let mut mean = mean.map(ViewMut::reborrow);
    mean.iter().try_for_each(|mean| mean.as_view().expect_dtype("mean", dtype))?;
    let terms = reduction.terms as f64;
    let repeats = reduction.repeats as f64;
    let finish = &Variances {
        results: Results::new(dtype, context.simd),
        share: 1.0 / terms,
        scale: repeats / (terms * repeats - spread.correction).max(0.0),
        root: spread.root,
    };
    let outputs =
        &mut [&mut out].into_iter().chain(&mut mean).collect::<smallvec::SmallVec<[_; 2]>>();
    match x.dtype() {
        DType::F32 => reduction.run(context, Singles, finish, outputs),
        DType::F64 => reduction.run(context, Doubles, finish, outputs),
        DType::F16 => reduction.run(context, Halves, finish, outputs),
        _ => reduction.run(context, Bfloats, finish, outputs),
    }
}

/// The number of terms, a centre near their mean, and the sums of their distances from it and of
/// the squares of those.
type Moments = Fields<f64, 4, Spread>;

/// A number, or a vector of them.
trait Ring: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}
impl<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Ring for T {}

/// The sum of some terms' distances from a centre, and the sum of the squares of those.
#[derive(Clone, Copy)]
struct Distances<T> {
    sum: T,
    squares: T,
}

/// What the sums of some moments would be, were they measured from the centre `other`.
#[inline(always)]
fn about<T: Ring>([count, centre, sum, squares]: [T; 4], other: T) -> Distances<T> {
    let moved = sum + count * (centre - other);
    Distances { sum: moved, squares: squares + (centre - other) * (sum + moved) }
}

/// The moments of the terms of both, centred on their mean. `share` is one over their number.
#[inline(always)]
fn joined<T: Ring>(left: [T; 4], right: [T; 4], share: T) -> [T; 4] {
    let [left_count, left_centre, left_sum, _] = left;
    let [right_count, right_centre, right_sum, _] = right;
    let centre =
        left_centre + (left_sum + right_sum + right_count * (right_centre - left_centre)) * share;
    let left = about(left, centre);
    let right = about(right, centre);
    [left_count + right_count, centre, left.sum + right.sum, left.squares + right.squares]
}

impl State for Moments {
    const START: Self = Self::new([0.0; 4]);

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        let count = self.0[0] + other.0[0];
        Self::new(joined(self.0, other.0, 1.0 / count.max(1.0)))
    }
}

impl Partial for Moments {
    type Total = Self;
    type Lanes<S: Simd> = [f64x8<S>; 4];
    const LANES: usize = 8;
    const BULKY: bool = true;
    const STEPS: usize = 256;
    move_fields!();

    #[inline(always)]
    fn merge<S: Simd>(a: [f64x8<S>; 4], b: [f64x8<S>; 4]) -> [f64x8<S>; 4] {
        let counts = a[0] + b[0];
        joined(a, b, counts.max(1.0).recip())
    }

    #[inline(always)]
    fn fold<S: Simd>(lanes: [f64x8<S>; 4], _: usize) -> Self {
        let [counts, centres, ..] = lanes;
        let count = counts.reduce_sum();
        let first = centres[0];
        let centre =
            first + about(lanes, f64x8::splat(counts.simd, first)).sum.reduce_sum() / count;
        let Distances { sum, squares } = about(lanes, f64x8::splat(counts.simd, centre));
        Self::new([count, centre, sum.reduce_sum(), squares.reduce_sum()])
    }
}

macro_rules! reducers {
    ($($name:ident: $raw:ident, |$x:ident| $wide:expr;)+) => {$(
        #[derive(Clone, Copy)]
        struct $name;

        impl Reducer for $name {
            type Element = <$raw<Baseline> as SimdBase<Baseline>>::Element;
            type Raw<S: Simd> = $raw<S>;
            type Partial = Moments;

            #[inline(always)]
            fn start<S: Simd>(self, $x: $raw<S>) -> [f64x8<S>; 4] {
                let zero = f64x8::splat($x.simd, 0.0);
                [zero, $wide, zero, zero]
            }

            #[inline(always)]
            fn add<S: Simd>(self, lanes: [f64x8<S>; 4], $x: $raw<S>, _: usize) -> [f64x8<S>; 4] {
                let [count, centre, sum, squares] = lanes;
                let distance = $wide - centre;
                [count + 1.0, centre, sum + distance, distance.mul_add(distance, squares)]
            }
        }
    )+};
}
reducers! {
    Singles: f32x8, |x| doubled(x);
    Doubles: f64x8, |x| x;
    Halves: i16x8, |x| doubled(f16::widen(x.combine(x)).split().0);
    Bfloats: i16x8, |x| doubled(f32x8::from_fn(x.simd, #[inline(always)] |i| f32::from_bits((x[i] as u32) << 16)));
}

#[inline(always)]
fn doubled<S: Simd>(x: f32x8<S>) -> f64x8<S> {
    let (low, high) = x.widen();
    low.combine(high)
}

/// Writes the variances or deviations to the first output, and the means to the second.
struct Variances {
    results: Results,
    /// One over the number of terms that were read.
    share: f64,
    /// What turns the sum of the squared distances from the mean into the variance.
    scale: f64,
    root: bool,
}

impl Finish<Moments> for Variances {
    fn finish(&self, output: usize, totals: &[Moments], results: SpanMut<u8>) {
        let Self { share, scale, root, .. } = *self;
        if output == 1 {
            return self.results.write_each(totals, results, move |total| {
                let [_, centre, sum, _] = total.0;
                centre + sum * share
            });
        }
        self.results.write_each(totals, results, move |total| {
            let [_, _, sum, squares] = total.0;
            let spread = squares - sum * (sum * share);
            // Rounding may leave it just under zero, and a NaN must stay.
            let variance = if spread < 0.0 { 0.0 } else { spread } * scale;
            if root { variance.sqrt() } else { variance }
        });
    }

    fn finish_partial(&self, output: usize, states: &[Moments], results: SpanMut<u8>) -> bool {
        self.finish(output, states, results);
        true
    }
}
