//! Functions of one float32.
//!
//! ```text
//! for each i:
//!     out[i] = function(x[i])
//! ```
//!
//! The vector forms of `exp`, `log` and `tanh` are in [`symsum_base::simd`]. The function is chosen
//! once for each step, outside the loop over its vectors.

use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};

use fearless_simd::f32x16;

use symsum_base::driver::map::{MAP_LANES, Map, map, map_in_place};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Simd, SimdBase, SimdFloat, exp, log, tanh};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// A function of one number. Where multiply-adds are fused, all but the last are within 1 unit in
/// the last place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// The square root.
    Sqrt,
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The hyperbolic tangent.
    Tanh,
    /// `x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2`.
    TanhGelu,
}

/// Writes `function` of each element of `x` to `out`. Both are `F32`.
pub fn apply(context: &Context, function: Function, x: &View, out: &mut ViewMut) -> Result<()> {
    x.expect_dtype("x", DType::F32)?;
    out.as_view().expect_dtype("out", DType::F32)?;
    map(context, function, [x], out)
}

/// Replaces each element of the `F32` tensor `x` by `function` of it.
pub fn apply_in_place(context: &Context, function: Function, x: &mut ViewMut) -> Result<()> {
    x.as_view().expect_dtype("x", DType::F32)?;
    map_in_place(context, function, x)
}

impl Map<1> for Function {
    const WIDTHS: ([usize; 1], usize) = ([4], 4);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [from]: [Span<u8>; 1], out: SpanMut<u8>) {
        macro_rules! each {
            (|$x:ident| $value:expr) => {
                for at in (0..MAP_LANES).step_by(f32x16::<S>::LEN) {
                    let $x: f32x16<S> = from.cast().load(simd, at);
                    out.cast().store(at, $value);
                }
            };
        }
        /// `2 √(2/π)`.
        const SLOPE: f32 = SQRT_2 * FRAC_2_SQRT_PI;
        match self {
            Self::Sqrt => each!(|x| x.sqrt()),
            Self::Exp => each!(|x| exp(x)),
            Self::Log => each!(|x| log(x)),
            Self::Tanh => each!(|x| tanh(x)),
            // (1 + tanh(u)) / 2 is 1 / (1 + e^(-2u)), in which nothing cancels.
            Self::TanhGelu => {
                each!(|x| x / (exp(x * (x * x).mul_add(-SLOPE * 0.044715, -SLOPE)) + 1.0))
            }
        }
    }
}
