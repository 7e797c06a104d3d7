//! The transforms of Winograd's F(2, 3) and F(4, 3), which give `M` = 2 or 4 outputs along each axis.
//!
//! A filter is a product of polynomials, and so can be worked out from their values at `M + 2`
//! points. For F(2, 3) those are 0, ±1 and infinity. For F(4, 3) they are 0, ±[`A`], ±[`B`] and infinity.
//! Each function takes and gives as many of its six vectors as it needs.

use fearless_simd::prelude::*;

use symsum_base::simd::Native;

/// These points make the error about 1.8 times that of a plain sum. With 1 and 2 it is 3.9 times.
/// Their powers are exact in float32.
const A: f32 = 0.625;
const B: f32 = 1.5;
const AA: f32 = A * A;
const BB: f32 = B * B;
/// The weights that interpolation gives the values at 0, at ±A, at ±B and at infinity. They are all
/// multiplied by the last, which makes them exact, so a rounded constant adds no error to the sums.
const AT_ZERO: f32 = 2.0 * (BB - AA);
const AT_A: f32 = -BB;
const AT_B: f32 = AA;
const AT_INFINITY: f32 = 2.0 * AA * BB * (BB - AA);

/// What undoes that, once both axes have been transformed back.
pub(super) const fn final_scale(side: usize) -> f32 {
    if side == 2 { 1.0 } else { 1.0 / (AT_INFINITY * AT_INFINITY) }
}

/// The transforms, as the values of a constant parameter.
pub(super) mod kind {
    /// From `M + 2` pixels to the points.
    pub const INPUT: u8 = 0;
    /// From 3 weights to the points.
    pub const FILTER: u8 = 1;
    /// From the points to `M` outputs.
    pub const OUTPUT: u8 = 2;
    /// The transposes of the last two, for F(4, 3): from the outputs' gradients to the points, and
    /// from the points to the weights' gradients.
    pub const OUTPUT_GRADIENT: u8 = 3;
    pub const FILTER_GRADIENT: u8 = 4;
}

/// Applies a transform along both axes of a square. `load` and `store` are given a row and a column.
#[inline(always)]
pub(super) fn square<S: Simd, const M: usize, const KIND: u8>(
    simd: S,
    load: impl Fn(usize, usize) -> Native<S>,
    store: impl Fn(usize, usize, Native<S>),
) {
    let (taken, given) = match KIND {
        kind::INPUT => (M + 2, M + 2),
        kind::FILTER => (3, M + 2),
        kind::OUTPUT => (M + 2, M),
        kind::OUTPUT_GRADIENT => (M, M + 2),
        _ => (M + 2, 3),
    };
    let zeros = [Native::<S>::splat(simd, 0.0); 6];
    let mut rows = [zeros; 6];
    for (row, result) in rows.iter_mut().enumerate().take(taken) {
        let mut line = zeros;
        for (column, value) in line.iter_mut().enumerate().take(taken) {
            *value = load(row, column);
        }
        *result = line_of::<S, M, KIND>(line);
    }
    for column in 0..given {
        let mut line = zeros;
        for (value, row) in line.iter_mut().zip(&rows).take(taken) {
            *value = row[column];
        }
        for (row, value) in line_of::<S, M, KIND>(line).into_iter().enumerate().take(given) {
            store(row, column, value);
        }
    }
}

#[inline(always)]
fn line_of<S: Simd, const M: usize, const KIND: u8>(x: [Native<S>; 6]) -> [Native<S>; 6] {
    let unused = x[0];
    match (M, KIND) {
        (2, kind::INPUT) => [x[0] - x[2], x[1] + x[2], x[2] - x[1], x[3] - x[1], unused, unused],
        (2, kind::FILTER) => {
            let even = (x[0] + x[2]) * 0.5;
            [x[0], x[1].mul_add(0.5, even), x[1].mul_add(-0.5, even), x[2], unused, unused]
        }
        (2, _) => [x[0] + x[1] + x[2], x[1] - x[2] + x[3], unused, unused, unused, unused],
        (_, kind::INPUT) => {
            let (even_a, odd_a) = (x[2].mul_add(-BB, x[4]), x[1].mul_add(-BB, x[3]));
            let (even_b, odd_b) = (x[2].mul_add(-AA, x[4]), x[1].mul_add(-AA, x[3]));
            [
                x[0].mul_add(AA * BB, x[2].mul_add(-AA - BB, x[4])),
                odd_a.mul_add(A, even_a),
                odd_a.mul_add(-A, even_a),
                odd_b.mul_add(B, even_b),
                odd_b.mul_add(-B, even_b),
                x[1].mul_add(AA * BB, x[3].mul_add(-AA - BB, x[5])),
            ]
        }
        (_, kind::FILTER) => {
            let (even_a, even_b) = (x[2].mul_add(AA, x[0]), x[2].mul_add(BB, x[0]));
            [
                x[0],
                x[1].mul_add(A, even_a),
                x[1].mul_add(-A, even_a),
                x[1].mul_add(B, even_b),
                x[1].mul_add(-B, even_b),
                x[2],
            ]
        }
        (_, kind::OUTPUT) => {
            let (even_a, odd_a, even_b, odd_b) =
                (x[1] + x[2], x[1] - x[2], x[3] + x[4], x[3] - x[4]);
            [
                even_b.mul_add(AT_B, even_a.mul_add(AT_A, x[0] * AT_ZERO)),
                odd_b.mul_add(B * AT_B, odd_a * (A * AT_A)),
                even_b.mul_add(BB * AT_B, even_a * (AA * AT_A)),
                odd_b.mul_add(BB * B * AT_B, odd_a.mul_add(AA * A * AT_A, x[5] * AT_INFINITY)),
                unused,
                unused,
            ]
        }
        (_, kind::OUTPUT_GRADIENT) => {
            let (even_a, odd_a) = (x[2].mul_add(AA, x[0]), x[3].mul_add(AA, x[1]));
            let (even_b, odd_b) = (x[2].mul_add(BB, x[0]), x[3].mul_add(BB, x[1]));
            [
                x[0],
                odd_a.mul_add(A, even_a),
                odd_a.mul_add(-A, even_a),
                odd_b.mul_add(B, even_b),
                odd_b.mul_add(-B, even_b),
                x[3],
            ]
        }
        _ => {
            let (even_a, odd_a, even_b, odd_b) =
                (x[1] + x[2], x[1] - x[2], x[3] + x[4], x[3] - x[4]);
            [
                even_b.mul_add(AT_B, even_a.mul_add(AT_A, x[0] * AT_ZERO)),
                odd_b.mul_add(B * AT_B, odd_a * (A * AT_A)),
                even_b.mul_add(BB * AT_B, even_a.mul_add(AA * AT_A, x[5] * AT_INFINITY)),
                unused,
                unused,
                unused,
            ]
        }
    }
}
