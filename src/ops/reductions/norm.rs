//! The 1-norm, the 2-norm and the infinity norm.
//!
//! ```text
//! for each term:
//!     sum += |term|               (for the 2-norm: term²)
//! result = sum                    (for the 2-norm: √sum)
//! ```
//!
//! One kernel serves both sums, since a magnitude is the term times 1 with its sign. The infinity norm
//! is the upper of the [`bounds`] of the magnitudes.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use half::{bf16, f16};

use super::range::bounds;
use super::results::Results;
use symsum_base::driver::SpanMut;
use symsum_base::driver::reduce::{Finish, Lanes, Number, Reducer, Reduction};
use symsum_base::runtime::context::Context;
use symsum_base::simd::Float;
use symsum_base::tensor::dtype::with_float;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// How the length of a vector is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Norm {
    /// The sum of the magnitudes.
    One = 0,
    /// The root of the sum of the squares, which like torch's may overflow or underflow.
    Two = 1,
    /// The largest magnitude.
    Infinity = 2,
}

impl Norm {
    #[doc(hidden)]
    /// cbindgen:ignore
    pub const ALL: [Self; 3] = [Self::One, Self::Two, Self::Infinity];
}

/// Writes the norm of the floats `x`, over `dims` as [`sum`](crate::sum) does, to `out`, which has
/// their dtype.
pub fn norm(
    context: &Context,
    x: &View,
    norm: Norm,
    dims: &[isize],
    out: &mut ViewMut,
) -> Result<()> {
    x.expect_float("x")?;
    out.as_view().expect_dtype("out", x.dtype())?;
    if norm == Norm::Infinity {
        return bounds(context, x, dims, true, None, Some(out));
    }
    let reduction = Reduction::new(x, dims)?;
    let squares = norm == Norm::Two;
    let results = Results::new(x.dtype(), context.simd);
    let finish = Lengths { results, squares, repeats: reduction.repeats as f64 };
    with_float!(x.dtype(), |F| {
        reduction.run(context, Powers::<F> { squares, float: PhantomData }, &finish, &mut [out])
    })
}

/// The reducer for floats of type `F`.
#[derive(Clone, Copy)]
struct Powers<F> {
    /// Whether it adds up their squares, and not their magnitudes.
    squares: bool,
    float: PhantomData<F>,
}

macro_rules! powers {
    ($($float:ty),+) => {$(
        impl Reducer for Powers<$float> {
            type Element = <$float as Float>::Stored;
            type Raw<S: Simd> = <$float as Float>::Raw<S>;
            type Partial = <$float as Float>::Real;

            #[inline(always)]
            fn add<S: Simd>(self, sums: Lanes<Self, S>, raw: Self::Raw<S>, _: usize) -> Lanes<Self, S> {
                // The other factor is the element itself, or 1 with its sign.
                let x = <$float>::widen::<S>(raw);
                let one = Self::Partial::to_bits(1.0);
                let (kept, set) = if self.squares { (!0, 0) } else { (Self::Partial::to_bits(-0.0), one) };
                sums + x * Lanes::<Self, S>::from_bits((x.to_bits() & kept) | set)
            }
        }
    )+};
}
powers!(f32, f64, f16, bf16);

/// Turns sums into norms.
struct Lengths {
    results: Results,
    squares: bool,
    repeats: f64,
}

impl Lengths {
    fn write<N: Number>(&self, sums: &[N], results: SpanMut<u8>) {
        let Self { squares, repeats, .. } = *self;
        self.results.write_each(sums, results, move |sum| {
            let sum = sum.to_f64() * repeats;
            if squares { sum.sqrt() } else { sum }
        });
    }
}

macro_rules! finishes {
    ($($real:ty),+) => {$(
        impl Finish<$real> for Lengths {
            fn finish(&self, _: usize, totals: &[f64], results: SpanMut<u8>) {
                self.write(totals, results);
            }

            fn finish_partial(&self, _: usize, sums: &[$real], results: SpanMut<u8>) -> bool {
                if self.squares && self.repeats == 1.0 {
                    self.results.write_each(sums, results, <$real>::sqrt);
                } else {
                    self.write(sums, results);
                }
                true
            }
        }
    )+};
}
finishes!(f32, f64);
