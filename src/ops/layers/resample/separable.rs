//! Resampling images along one axis and then the other.
//!
//! Down an image, a row of the result is a weighted sum of whole rows, which suits vectors. Across
//! it, the rows are transposed to make that so. That costs more, so for a gradient it is done where
//! there are fewer. An image is resampled across first, as it is by torch, whose bits that gives.

use std::ops::Range;

use fearless_simd::f32x16;

use super::Taps;
use symsum_base::driver::{Bands, Span, SpanMut, transpose};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::{Simd, SimdBase, SimdFloat, SimdLevel, dispatch};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

const LANES: usize = 16;
/// Pixels of the larger image that a task aims for.
const BAND: usize = 16384;

/// Maps each of the contiguous `F32` images `[count, height, width]` by the taps for those two axes.
pub fn resample(
    context: &Context,
    x: &View,
    [down, across]: [&Taps; 2],
    out: &mut ViewMut,
) -> Result<()> {
    let count = x.sizes().first().copied().unwrap_or(0);
    let (height, width) = (down.outputs(), across.outputs());
    x.expect_shape("x", &[count, down.inputs, across.inputs])?;
    out.as_view().expect_shape("out", &[count, height, width])?;
    [x, out.as_view()].into_iter().try_for_each(|own| own.expect_dtype("an image", DType::F32))?;
    ensure!(
        x.is_contiguous() && !x.is_empty() && !out.as_view().is_empty(),
        "x has gaps, or one is empty"
    );

    // A band is several whole images, or some rows of one.
    let area = (x.len() / count).max(height * width);
    let rows = (BAND * height / area).max(LANES * height.div_ceil(down.inputs).min(8));
    let lens = if rows >= height {
        [count * height, rows / height * height]
    } else {
        [height, height.div_ceil(height.div_ceil(rows))]
    };
    let bands = Bands {
        order: &[0, 1, 2],
        lens: lens.map(|rows| rows * width),
        cost: Cost::of_bytes(4 * lens[1] * area.div_ceil(height)),
    };
    bands.fill(context, &[out], &|[between, turned @ ..]: &mut [Workspace; 3], range, to| {
        let (rows, to, level) =
            (range.start / width..range.end / width, to[0].cast(), context.simd);
        let (first, images) = (rows.start / height, rows.len().div_ceil(height));
        let own = rows.start % height..rows.start % height + rows.len() / images;
        let reach = if images > 1 { 0..down.inputs } else { down.reach(own.clone()) };
        let from = x.span().cast::<f32>().skip((first * down.inputs + reach.start) * across.inputs);
        let vertical = |from: Span<f32>, to: SpanMut<f32>, len: usize| {
            for image in 0..images {
                let (from, to) =
                    (from.skip(image * reach.len() * len), to.skip(image * own.len() * len));
                combine_rows(level, down, (own.clone(), reach.start), from, to, [len; 2]);
            }
        };
        if down.inputs < height || !down.is_transposed {
            let (read, write) = between.spans(images * reach.len() * width + LANES);
            horizontal(level, across, from, write, images * reach.len(), turned);
            vertical(read, to, width);
        } else {
            let (read, write) = between.spans(rows.len() * across.inputs + LANES);
            vertical(from, write, across.inputs);
            horizontal(level, across, read, to, rows.len(), turned);
        }
    });
    Ok(())
}

fn horizontal(
    level: SimdLevel,
    taps: &Taps,
    from: Span<f32>,
    to: SpanMut<f32>,
    rows: usize,
    [before, after]: &mut [Workspace; 2],
) {
    // An odd number of cache lines, so that the columns do not evict each other.
    let (inputs, outputs, most) = (taps.inputs, taps.outputs(), 3 * LANES);
    let (before, after) = (before.spans(inputs * most), after.spans(outputs * most));
    for first in (0..rows).step_by(most) {
        let count = most.min(rows - first);
        transpose(level, (from.skip(first * inputs), inputs), (before.1, most), [count, inputs]);
        combine_rows(level, taps, (0..outputs, 0), before.0, after.1, [count, most]);
        transpose(level, (after.0, most), (to.skip(first * outputs), outputs), [outputs, count]);
    }
}

/// Writes the rows of some `outputs`, from those of the inputs from `first`. Rows have a length and
/// a pitch. Each may overrun into the next, which is written after it.
fn combine_rows(
    level: SimdLevel,
    taps: &Taps,
    (outputs, first): (Range<usize>, usize),
    from: Span<f32>,
    to: SpanMut<f32>,
    [len, pitch]: [usize; 2],
) {
    dispatch!(level, |simd| for (row, output) in outputs.enumerate() {
        let (sum, to) = (taps.of(output), to.skip(row * pitch));
        let (from, whole) = ((from, first, pitch), len / (3 * LANES) * 3 * LANES);
        combine::<_, 3>(simd, sum, from, to, 0..whole);
        combine::<_, 1>(simd, sum, from, to, whole..len);
    })
}

/// Writes some `columns` of a row, `N` vectors at a time. Only a single vector may be partly used.
#[inline(always)]
fn combine<S: Simd, const N: usize>(
    simd: S,
    taps: &[(usize, f32)],
    (from, first, pitch): (Span<f32>, usize, usize),
    to: SpanMut<f32>,
    columns: Range<usize>,
) {
    let mut column = columns.start;
    while column < columns.end {
        let mut sums = [f32x16::splat(simd, 0.0); N];
        for &(input, weight) in taps {
            let start = (input - first) * pitch + column;
            for (at, sum) in sums.iter_mut().enumerate() {
                let own: f32x16<S> = match N {
                    1 => from.load_some(simd, start, LANES.min(columns.end - column)),
                    _ => from.part(start, N * LANES).vector(simd, at),
                };
                *sum = own.mul_add(weight, *sum);
            }
        }
        for (at, sum) in sums.into_iter().enumerate() {
            match N {
                1 => to.store_some(column, sum),
                _ => to.part(column, N * LANES).store(at * LANES, sum),
            }
        }
        column += N * LANES;
    }
}
