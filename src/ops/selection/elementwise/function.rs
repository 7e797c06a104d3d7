//! Functions of one float32.
//!
//! ```text
//! for each i:
//!     out[i] = function(x[i])
//! ```
//!
//! The vector forms of `exp`, `log` and `tanh` are in [`symsum_base::simd`]. The function is chosen
//! once for each step, outside the loop over its vectors.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, SQRT_2};

use fearless_simd::f32x16;

use symsum_base::driver::map::{MAP_LANES, Map, map, map_in_place};
use symsum_base::driver::{Short, Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Select, Simd, SimdBase, SimdFloat, exp, exp_of_negative, log, tanh};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// A function of one number. Where multiply-adds are fused, the first four are within 1 unit
/// in the last place.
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
    /// `x` times the probability that a standard normal number is under it.
    Gelu,
    /// `x / (1 + e^-x)`.
    Silu,
}

/// An activation whose gradient has a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slope {
    /// That of [`Function::Gelu`].
    Gelu,
    /// That of [`Function::Silu`].
    Silu,
}

/// Writes `grad` times the `slope` at `x` to `out`, whose shape they broadcast to. All are `F32`.
pub fn differentiate(
    context: &Context,
    slope: Slope,
    grad: &View,
    x: &View,
    out: &mut ViewMut,
) -> Result<()> {
    [grad, x, out.as_view()]
        .into_iter()
        .try_for_each(|view| view.expect_dtype("a tensor", DType::F32))?;
    map(context, slope, [grad, x], out)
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

/// As [`apply`], on the first input of a short call.
pub fn short_function(call: Short, function: Function) {
    call.run(function);
}

/// As [`differentiate`], on the two inputs of a short call.
pub fn short_gradient(call: Short, slope: Slope) {
    call.run(slope);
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
            Self::Gelu => {
                let x = vectors(simd, from);
                for (at, (x, below)) in x.into_iter().zip(normal_distribution(x)).enumerate() {
                    out.cast().store(at * f32x16::<S>::LEN, x * below);
                }
            }
            Self::Silu => each!(|x| x * sigmoid(x)),
            // (1 + tanh(u)) / 2 is 1 / (1 + e^(-2u)), in which nothing cancels.
            Self::TanhGelu => {
                each!(|x| x / (exp(x * (x * x).mul_add(-SLOPE * 0.044715, -SLOPE)) + 1.0))
            }
        }
    }
}

impl Map<2> for Slope {
    const WIDTHS: ([usize; 2], usize) = ([4; 2], 4);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [grad, from]: [Span<u8>; 2], out: SpanMut<u8>) {
        /// The normal density at 0, which is `1 / √(2π)`.
        const PEAK: f32 = FRAC_2_SQRT_PI / (2.0 * SQRT_2);
        let all = vectors(simd, from);
        let below = if self == Self::Gelu { normal_distribution(all) } else { all };
        for (number, (x, below)) in all.into_iter().zip(below).enumerate() {
            let at = number * f32x16::<S>::LEN;
            let slope = match self {
                // Further out, the density would only make subnormal gradients.
                Self::Gelu => (x * PEAK).mul_add(exp_of_negative(x * x * -0.5, -40.0), below),
                Self::Silu => {
                    let sigmoid = sigmoid(x);
                    sigmoid * x.mul_add(-sigmoid + 1.0, 1.0)
                }
            };
            out.cast().store(at, slope * grad.cast().load::<S, f32x16<S>>(simd, at));
        }
    }
}

#[inline(always)]
fn sigmoid<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let small = exp_of_negative(-x.abs(), -87.0);
    x.simd_lt(0.0).select(small, f32x16::splat(x.simd, 1.0)) / (small + 1.0)
}

/// The vectors of one step.
type Step<S> = [f32x16<S>; MAP_LANES / 16];

#[inline(always)]
fn vectors<S: Simd>(simd: S, from: Span<u8>) -> Step<S> {
    let from = from.cast::<f32>();
    [from.vector(simd, 0), from.vector(simd, 1), from.vector(simd, 2), from.vector(simd, 3)]
}

/// The probability that a standard normal number is under each `x`, within 1e-7. The vectors take each
/// term of the polynomial in turn, so that none waits for its last multiplication.
#[inline(always)]
fn normal_distribution<S: Simd>(x: Step<S>) -> Step<S> {
    /// The logarithm of the tail beyond a distance of up to 6: a minimax fit, from the highest power down.
    const LOG_TAIL: [f32; 9] = [
        -9.904_92e-7,
        1.633_676e-5,
        -8.127_78e-5,
        -1.981_672_5e-4,
        5.013_131e-3,
        -3.645_533e-2,
        -0.318_281_2,
        -0.797_886_8,
        -LN_2,
    ];
    let (mut distances, mut found) = (x, [f32x16::splat(x[0].simd, LOG_TAIL[0]); MAP_LANES / 16]);
    for distance in &mut distances {
        *distance = distance.abs().min(6.0);
    }
    for &coefficient in &LOG_TAIL[1..] {
        for (log_tail, distance) in found.iter_mut().zip(distances) {
            *log_tail = log_tail.mul_add(distance, coefficient);
        }
    }
    for (found, x) in found.iter_mut().zip(x) {
        // Just short of 6, the tail becomes 0.
        let tail = exp_of_negative(*found, -20.0);
        *found = x.simd_lt(0.0).select(tail, -tail + 1.0);
    }
    found
}
