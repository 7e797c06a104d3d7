//! Layer normalisation and group normalisation, of contiguous float32.
//!
//! ```text
//! for each row:
//!     mean, variance = those of the row
//!     for each i:  out[i] = (x[i] - mean) / sqrt(variance + epsilon) * weight[..] + bias[..]
//! ```
//!
//! - A row is read a chunk at a time. Each chunk is summed, and then its distances from its own mean are
//!   summed while it is in cache. So a large mean costs no digits.
//! - The chunks' statistics are combined in float64.

use std::sync::atomic::{AtomicBool, Ordering};

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use symsum_base::driver::{Shared, Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::dispatch;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// The elements of a vector, and the fewest that share a weight or make a row.
pub const LANES: usize = 16;
/// The elements of a chunk, which take 8 KiB.
const CHUNK: usize = 2048;

/// A normalisation's parameters.
#[derive(Clone, Copy)]
pub struct Normalising<'a> {
    /// If the input is `[rows, len]`, there is one for each element of a row. If it is
    /// `[items, groups, channels, len]`, a row is a group, and there is one for each of its channels.
    pub weight: Option<&'a View<'a>>,
    /// The same.
    pub bias: Option<&'a View<'a>>,
    /// What is added to the variance.
    pub epsilon: f64,
}

/// Writes three results: the normalised `x`, each row's mean, and 1 over its standard deviation.
/// Returns whether every variance was finite. If not, a sum may have overflowed that need not.
pub fn normalise(
    context: &Context,
    x: &View,
    how: Normalising,
    outs: [&mut ViewMut; 3],
) -> Result<bool> {
    let (rows, groups, channels, len) = match *x.sizes() {
        [rows, len] => (rows, 1, None, len),
        [items, groups, channels, len] => (items * groups, groups, Some(channels), len),
        _ => (0, 0, None, 0),
    };
    ensure!(!x.is_empty() && len >= LANES, "x is not rows or groups, or those are short");
    let parameters = channels.map_or(len, |channels| groups * channels);
    let lens = [x.len(), rows, rows];
    let written = outs.iter().map(|out| out.as_view()).zip(lens);
    let read = [how.weight, how.bias].into_iter().flatten().map(|view| (view, parameters));
    for (view, len) in written.chain(read).chain([(x, x.len())]) {
        view.expect_dtype("a tensor", DType::F32)?;
        ensure!(view.is_contiguous() && view.len() == len, "a tensor has gaps, or the wrong size");
    }
    let row_len = x.len() / rows;
    // SAFETY: each task writes its own rows.
    let outs = outs.map(|out| unsafe { Shared::of(out) });
    let is_finite = AtomicBool::new(true);
    context.run(rows, Cost::of_bytes(8 * row_len), &|assigned| {
        let [out, means, scales] = outs.each_ref().map(|out| out.span().cast::<f32>());
        let [weight, bias] =
            [how.weight, how.bias].map(|view| view.map(|view| view.span().cast::<f32>()));
        dispatch!(context.simd, |simd| for row in assigned {
            let (from, to) = (x.span().cast::<f32>().chunk(row, row_len), out.chunk(row, row_len));
            let (mean, variance) = moments(simd, from);
            let scale = (1.0 / (variance + how.epsilon).sqrt()) as f32;
            if !variance.is_finite() {
                is_finite.store(false, Ordering::Relaxed);
            }
            let mean = mean as f32;
            means.set(row, mean);
            scales.set(row, scale);
            let Some(channels) = channels else {
                each_vector(
                    simd,
                    from,
                    to,
                    #[inline(always)]
                    |x, at| {
                        let weight = load_or(simd, weight, at, 1.0);
                        ((x - mean) * scale).mul_add(weight, load_or(simd, bias, at, 0.0))
                    },
                );
                continue;
            };
            for channel in 0..channels {
                let at = row % groups * channels + channel;
                let scale = scale * weight.map_or(1.0, |weight| weight.get(at));
                let bias = bias.map_or(0.0, |bias| bias.get(at));
                let (from, to) = (from.chunk(channel, len), to.chunk(channel, len));
                each_vector(
                    simd,
                    from,
                    to,
                    #[inline(always)]
                    |x, _| (x - mean).mul_add(scale, bias),
                );
            }
        });
    });
    Ok(is_finite.into_inner())
}

#[inline(always)]
fn load_or<S: Simd>(simd: S, values: Option<Span<f32>>, at: usize, absent: f32) -> f32x16<S> {
    match values {
        Some(values) => values.load(simd, at),
        None => f32x16::splat(simd, absent),
    }
}

/// Writes `map` of each vector and its place. A last, partial vector overlaps the one before.
#[inline(always)]
fn each_vector<S: Simd>(
    simd: S,
    from: Span<f32>,
    to: SpanMut<f32>,
    map: impl Fn(f32x16<S>, usize) -> f32x16<S>,
) {
    for step in 0..from.len().div_ceil(LANES) {
        let at = (step * LANES).min(from.len() - LANES);
        to.store(at, map(from.load(simd, at), at));
    }
}

/// The mean and the variance of a row.
#[inline(always)]
fn moments<S: Simd>(simd: S, row: Span<f32>) -> (f64, f64) {
    // The mean so far, and the sum of the squared distances from it.
    let (mut mean, mut squares) = (0.0, 0.0);
    for done in (0..row.len()).step_by(CHUNK) {
        let chunk = row.part(done, CHUNK.min(row.len() - done));
        let share = 1.0 / chunk.len() as f64;
        let guess = sums_about(simd, chunk, 0.0)[0] * share as f32;
        let [distances, own_squares] = sums_about(simd, chunk, guess).map(f64::from);
        let gap = f64::from(guess) + distances * share - mean;
        let weight = if done == 0 { 1.0 } else { chunk.len() as f64 / (done + chunk.len()) as f64 };
        mean += gap * weight;
        squares += own_squares - distances * distances * share + gap * gap * weight * done as f64;
    }
    // This keeps a NaN, as `max` would not.
    (mean, if squares < 0.0 { 0.0 } else { squares / row.len() as f64 })
}

/// The sum of the distances of some `values` from a `centre`, and that of their squares.
#[inline(always)]
fn sums_about<S: Simd>(simd: S, values: Span<f32>, centre: f32) -> [f32; 2] {
    let zero = f32x16::splat(simd, 0.0);
    // Two sets of sums, so that an addition need not wait for the one before.
    let (mut sums, mut squares) = ([zero; 2], [zero; 2]);
    for pair in 0..values.len() / (2 * LANES) {
        for half in 0..2 {
            let distance =
                values.chunk(pair, 2 * LANES).vector::<S, f32x16<S>>(simd, half) - centre;
            sums[half] += distance;
            squares[half] = distance.mul_add(distance, squares[half]);
        }
    }
    for at in (values.len() / (2 * LANES) * 2 * LANES..values.len()).step_by(LANES) {
        let count = LANES.min(values.len() - at);
        let is_inside = f32x16::from_fn(simd, |lane| lane as f32).simd_lt(count as f32);
        let distance =
            is_inside.select(values.load_some::<S, f32x16<S>>(simd, at, count) - centre, zero);
        sums[0] += distance;
        squares[0] = distance.mul_add(distance, squares[0]);
    }
    [(sums[0] + sums[1]).reduce_sum(), (squares[0] + squares[1]).reduce_sum()]
}
