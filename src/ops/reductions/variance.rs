//! Variance and deviation, in one pass and in float64.
//!
//! A lane sums its terms' distances from its first term, and their squares, which needs no division
//! and cancels little. Where two meet, both move to their common mean.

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
    let (reduction, dtype) = (Reduction::new(x, dims)?, out.as_view().dtype());
    let (mut out, mut mean) = (out.reborrow(), mean.map(ViewMut::reborrow));
    mean.iter().try_for_each(|mean| mean.as_view().expect_dtype("mean", dtype))?;
    let (terms, repeats) = (reduction.terms as f64, reduction.repeats as f64);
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

/// The two sums, about another centre.
#[inline(always)]
fn about<T: Ring>([count, centre, sum, squares]: [T; 4], other: T) -> [T; 2] {
    let moved = sum + count * (centre - other);
    [moved, squares + (centre - other) * (sum + moved)]
}

/// `share` is one over their number of terms.
#[inline(always)]
fn joined<T: Ring>(a: [T; 4], b: [T; 4], share: T) -> [T; 4] {
    let centre = a[1] + (a[2] + b[2] + b[0] * (b[1] - a[1])) * share;
    let (x, y) = (about(a, centre), about(b, centre));
    [a[0] + b[0], centre, x[0] + y[0], x[1] + y[1]]
}

impl State for Moments {
    const START: Self = Self::new([0.0; 4]);

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        Self::new(joined(self.0, other.0, 1.0 / (self.0[0] + other.0[0]).max(1.0)))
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
        joined(a, b, (a[0] + b[0]).max(1.0).recip())
    }

    #[inline(always)]
    fn fold<S: Simd>(lanes: [f64x8<S>; 4], _: usize) -> Self {
        let (count, first) = (lanes[0].reduce_sum(), lanes[1][0]);
        let centre =
            first + about(lanes, f64x8::splat(lanes[0].simd, first))[0].reduce_sum() / count;
        let [sum, squares] = about(lanes, f64x8::splat(lanes[0].simd, centre));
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

/// The variances or deviations, and then the means.
struct Variances {
    results: Results,
    /// One over the number of terms that were read.
    share: f64,
    scale: f64,
    root: bool,
}

impl Finish<Moments> for Variances {
    fn finish(&self, output: usize, totals: &[Moments], results: SpanMut<u8>) {
        let Self { share, scale, root, .. } = *self;
        if output == 1 {
            return self
                .results
                .write_each(totals, results, move |total| total.0[1] + total.0[2] * share);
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
