//! Functions in float32 alone. `log` and `tanh` are within 1 unit in the last place where
//! multiply-adds are fused.
//!
//! The coefficients are minimax fits, from the lowest power up.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, i32x16};

use super::math::{LN_2_HIGH, LN_2_LOW, series};

/// `(ln(1 + f) - f + f²/2) / f³`, where `1 + f` is within a factor of √2 of 1.
const LOG: [f64; 9] = [
    0.3333331346511841,
    -0.25000008940696716,
    0.20002123713493347,
    -0.16668008267879486,
    0.14219452440738678,
    -0.12405277043581009,
    0.11888633668422699,
    -0.11677886545658112,
    0.06748345494270325,
];

/// `e^x`, where `x` is within `ln(2) / 2` of 0.
const EXP: [f64; 7] = [
    1.0,
    1.0,
    0.4999999403953552,
    0.1666652113199234,
    0.04166838899254799,
    0.008368713781237602,
    0.0013814620906487107,
];

/// `tanh(x) / x` is the ratio of these two, in `x²`, within 2e-9 of itself up to [`SATURATED`].
const TANH_ABOVE: [f64; 5] =
    [1.0, 0.1376378396824301, 0.003981012730326212, 3.0992148921166005e-05, 4.867702583487018e-08];
const TANH_BELOW: [f64; 6] = [
    1.0,
    0.4709711624560064,
    0.027638086782042257,
    0.00041577166663897146,
    1.571311835548642e-06,
    6.956844508190258e-10,
];
/// From here on, `tanh` rounds to 1.
const SATURATED: f32 = 9.5;

/// `e^x` for an `x` that is not positive, in two thirds of the time of [`exp`](super::exp). It keeps a
/// NaN, and gives 0 below `lowest`, which is at least -87.
#[inline(always)]
pub fn exp_of_negative<S: Simd>(x: f32x16<S>, lowest: f32) -> f32x16<S> {
    // Adding this rounds to an integer, and leaves it as a biased exponent in the low bits.
    const MAGIC: f32 = ((3 << 22) + 127) as f32;
    let power = x.mul_add(LOG2_E, MAGIC);
    let n = power - MAGIC;
    let rest = n.mul_add(-LN_2_LOW as f32, n.mul_add(-LN_2_HIGH as f32, x));
    // Zeroing the power first spares the processor a subnormal product, which is slow.
    let (zero, is_low) = (f32x16::splat(x.simd, 0.0), x.simd_lt(lowest));
    let power = is_low.select(zero, f32x16::from_bits(power.to_bits() << 23));
    is_low.select(zero, series(rest, &EXP, EXP.len()) * power)
}

#[inline(always)]
pub fn log<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let constant = |value: f32| f32x16::splat(x.simd, value);
    let is_tiny = x.simd_lt(f32::MIN_POSITIVE);
    let bits: i32x16<S> = is_tiny.select(x * (1 << 23) as f32, x).bitcast();
    // x is 2^power times 1 + f.
    let power = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let f = (bits - (power << 23)).bitcast::<f32x16<S>>() - 1.0;
    let power = power.to_float::<f32x16<S>>() - is_tiny.select(constant(23.0), constant(0.0));

    let rest = series(f, &LOG, LOG.len()).mul_add(f, -0.5).mul_add(f * f, power * LN_2_LOW as f32);
    let found = power.mul_add(LN_2_HIGH as f32, f + rest);
    let is_usual = x.simd_gt(0.0) & x.simd_lt(f32::INFINITY);
    let special = x
        .simd_eq(0.0)
        .select(constant(f32::NEG_INFINITY), x.simd_lt(0.0).select(constant(f32::NAN), x));
    is_usual.select(found, special)
}

/// It is worked out in float64, and rounded once.
#[inline(always)]
pub fn tanh<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let (low, high) =
        x.abs().simd_gt(SATURATED).select(f32x16::splat(x.simd, SATURATED).copysign(x), x).widen();
    wide_tanh(low).narrow(wide_tanh(high))
}

#[inline(always)]
fn wide_tanh<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    x * series(x * x, &TANH_ABOVE, 0) / series(x * x, &TANH_BELOW, 0)
}
