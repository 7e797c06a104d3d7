//! The Box-Muller transform in float32, rounded at each step as torch's is with AVX2.
//!
//! ```text
//! for each group of 16 uniform numbers u, and each i in 0..8:
//!     radius = sqrt(-2 * log(1 - u[i]));  angle = 2π * u[i + 8]
//!     out[i] = radius * cos(angle);  out[i + 8] = radius * sin(angle)
//! ```
//!
//! Two groups are taken at once, so that their radii fill one vector and their angles another.
//!
//! Torch takes the logarithm, sine and cosine by Cephes' polynomials. Other coefficients, or
//! another choice of which products are fused, would be as accurate but would not give its bits.

use std::f32::consts::{FRAC_1_SQRT_2, TAU};

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};

/// The polynomials' coefficients, here and below, go from the highest power down.
const LOG: [f32; 9] = [
    7.037_683_6e-2,
    -1.151_461e-1,
    1.167_699_84e-1,
    -1.242_014_1e-1,
    1.424_932_3e-1,
    -1.666_805_7e-1,
    2.000_071_4e-1,
    -2.499_999_4e-1,
    3.333_333e-1,
];
const SINE: [f32; 3] = [-1.951_529_6e-4, 8.332_161e-3, -1.666_665_5e-1];
const COSINE: [f32; 3] = [2.443_315_7e-5, -1.388_731_6e-3, 4.166_664_6e-2];
/// `π / 4`, in parts whose products with a small integer are exact or negligible.
const OCTANT: [f32; 3] = [201.0 / 256.0, 2.418_756_5e-4, 3.774_895e-8];

#[inline(always)]
fn polynomial<S: Simd>(x: f32x16<S>, coefficients: &[f32]) -> f32x16<S> {
    let mut sum = f32x16::splat(x.simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add_precise(x, coefficient);
    }
    sum
}

/// For `x` in `[2^-24, 1]`.
#[inline(always)]
fn log<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let bits: i32x16<S> = x.bitcast();
    let fraction: f32x16<S> = (bits & 0x007f_ffff | 0x3f00_0000).bitcast();
    let power = ((bits >> 23) - 126).to_float::<f32x16<S>>();
    let is_low = fraction.simd_lt(FRAC_1_SQRT_2);
    let power = is_low.select(power - 1.0, power);
    let x = is_low.select(fraction + fraction, fraction) - 1.0;
    let square = x * x;
    let rest = (polynomial(x, &LOG) * x).mul_add_precise(square, power * -2.121_944_4e-4);
    x + (rest - square * 0.5) + power * (355.0 / 512.0)
}

/// For `angle` in `[0, 2π]`.
#[inline(always)]
fn cosine_and_sine<S: Simd>(angle: f32x16<S>) -> [f32x16<S>; 2] {
    // Take away the nearest even multiple of π / 4. The factor is 4 / π.
    let octants = ((angle * 1.273_239_5).to_int::<i32x16<S>>() + 1) & !1;
    let mut x = angle;
    for part in OCTANT {
        x = octants.to_float::<f32x16<S>>().mul_add_precise(-part, x);
    }
    let square = x * x;
    let cosine =
        (polynomial(square, &COSINE) * square).mul_add_precise(square, square * -0.5) + 1.0;
    let sine = (polynomial(square, &SINE) * square).mul_add_precise(x, x);
    // Each quarter turn takes (cosine, sine) to (-sine, cosine).
    let swapped = (octants & 2).simd_eq(2);
    let across = swapped.select(sine, cosine);
    let up = swapped.select(cosine, sine);
    [
        ((octants + 2) & 4).simd_eq(4).select(-across, across),
        (octants & 4).simd_eq(4).select(-up, up),
    ]
}

/// Makes two groups of 16 normal numbers from two of uniform ones, in `[0, 1)`. In each group the
/// first eight give radii and the rest angles.
#[inline(always)]
pub(super) fn box_muller<S: Simd>([first, second]: [f32x16<S>; 2]) -> [f32x16<S>; 2] {
    let (first_radii, first_angles) = first.split();
    let (second_radii, second_angles) = second.split();
    let radii = (log(-first_radii.combine(second_radii) + 1.0) * -2.0).sqrt();
    let [cosines, sines] = cosine_and_sine(first_angles.combine(second_angles) * TAU);
    let (first_across, second_across) = (radii * cosines).split();
    let (first_up, second_up) = (radii * sines).split();
    [first_across.combine(first_up), second_across.combine(second_up)]
}
