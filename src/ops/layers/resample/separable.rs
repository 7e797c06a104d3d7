//! Resampling images along one axis and then the other. A *row* is a row of pixels of one image.
//!
//! ```text
//! across:  between[y, j] = sum over the taps of column j:  weight * x[y, input]
//! down:    out[i, j]     = sum over the taps of row i:     weight * between[input, j]
//! ```
//!
//! - Down an image, a row of the result is a weighted sum of whole rows, which suits vectors.
//! - To go across, some rows are transposed, resampled down, and transposed back.
//! - An image is resampled across first. Torch does so too, and this gives its bits.
//! - A gradient may take either order. Going across costs more, so it is done at the stage that has
//!   fewer rows.

use std::ops::Range;

use fearless_simd::f32x16;

use super::taps::{Tap, Taps};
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
/// Vectors of sums that are held at once. It is odd because as many lanes make the pitch of the
/// transposed rows: at an odd number of cache lines apart, they do not evict each other.
const HELD: usize = 3;
/// A band is tall enough to read a vector's worth of input rows, so that the transposed rows fill
/// their lanes. That rule counts at most this many rows of output for each row of input.
const MOST_ENLARGEMENT: usize = 8;

/// Some consecutive rows of the input to a resampling down.
#[derive(Clone, Copy)]
struct InputRows<'a> {
    values: Span<'a, f32>,
    /// The number of the row that `values` starts with.
    first: usize,
    /// The distance from one row to the next, both here and in the output.
    pitch: usize,
}

/// Maps each of the contiguous `F32` images `[count, height, width]` by the taps for those two
/// axes.
pub fn resample(
    context: &Context,
    x: &View,
    [down, across]: [&Taps; 2],
    out: &mut ViewMut,
) -> Result<()> {
    let count = x.sizes().first().copied().unwrap_or(0);
    let height = down.outputs();
    let width = across.outputs();
    x.expect_shape("x", &[count, down.inputs, across.inputs])?;
    out.as_view().expect_shape("out", &[count, height, width])?;
    [x, out.as_view()]
        .into_iter()
        .try_for_each(|view| view.expect_dtype("an image", DType::F32))?;
    ensure!(
        x.is_contiguous() && !x.is_empty() && !out.as_view().is_empty(),
        "x has gaps, or one is empty"
    );

    // A band is several whole images, or some rows of one.
    let area = (x.len() / count).max(height * width);
    let rows =
        (BAND * height / area).max(LANES * height.div_ceil(down.inputs).min(MOST_ENLARGEMENT));
    let [period, band_rows] = if rows >= height {
        [count * height, rows / height * height]
    } else {
        [height, height.div_ceil(height.div_ceil(rows))]
    };
    let bands = Bands {
        order: &[0, 1, 2],
        period: period * width,
        len: band_rows * width,
        cost: Cost::of_bytes(4 * band_rows * area.div_ceil(height)),
    };
    bands.fill(context, &[out], &|[between, turned @ ..]: &mut [Workspace; 3], range, to| {
        let rows = range.start / width..range.end / width;
        let to = to[0].cast();
        let level = context.simd;
        let first = rows.start / height;
        let images = rows.len().div_ceil(height);
        // The rows of each image that the band writes, and those that it reads.
        let written = rows.start % height..rows.start % height + rows.len() / images;
        let reach = if images > 1 { 0..down.inputs } else { down.reach(written.clone()) };
        let from = x.span().cast::<f32>().skip((first * down.inputs + reach.start) * across.inputs);
        let vertical = |from: Span<f32>, to: SpanMut<f32>, len: usize| {
            for image in 0..images {
                let from = from.skip(image * reach.len() * len);
                let to = to.skip(image * written.len() * len);
                let from = InputRows { values: from, first: reach.start, pitch: len };
                combine_rows(level, down, written.clone(), from, to, len);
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

/// Resamples some contiguous rows across. The workspaces hold them transposed, before and after.
fn horizontal(
    level: SimdLevel,
    taps: &Taps,
    from: Span<f32>,
    to: SpanMut<f32>,
    rows: usize,
    [before, after]: &mut [Workspace; 2],
) {
    let inputs = taps.inputs;
    let outputs = taps.outputs();
    let most = HELD * LANES;
    let (read_before, write_before) = before.spans(inputs * most);
    let (read_after, write_after) = after.spans(outputs * most);
    for first in (0..rows).step_by(most) {
        let count = most.min(rows - first);
        transpose(
            level,
            from.skip(first * inputs).with_pitch(inputs),
            write_before.with_pitch(most),
            [count, inputs],
        );
        let columns = InputRows { values: read_before, first: 0, pitch: most };
        combine_rows(level, taps, 0..outputs, columns, write_after, count);
        transpose(
            level,
            read_after.with_pitch(most),
            to.skip(first * outputs).with_pitch(outputs),
            [outputs, count],
        );
    }
}

/// Writes a row of `len` for each of some `outputs`. Each may overrun into the next, which is
/// written after it.
fn combine_rows(
    level: SimdLevel,
    taps: &Taps,
    outputs: Range<usize>,
    from: InputRows,
    to: SpanMut<f32>,
    len: usize,
) {
    dispatch!(level, |simd| for (row, output) in outputs.enumerate() {
        let terms = taps.of(output);
        let to = to.skip(row * from.pitch);
        let whole = len / (HELD * LANES) * HELD * LANES;
        combine::<_, HELD>(simd, terms, from, to, 0..whole);
        combine::<_, 1>(simd, terms, from, to, whole..len);
    })
}

/// Writes some `columns` of a row, `N` vectors at a time. Unless `N` is 1, the columns must fill
/// whole steps.
#[inline(always)]
fn combine<S: Simd, const N: usize>(
    simd: S,
    taps: &[Tap],
    InputRows { values: from, first, pitch }: InputRows,
    to: SpanMut<f32>,
    columns: Range<usize>,
) {
    let mut column = columns.start;
    while column < columns.end {
        let mut sums = [f32x16::splat(simd, 0.0); N];
        for &Tap { input, weight } in taps {
            let start = (input - first) * pitch + column;
            for (at, sum) in sums.iter_mut().enumerate() {
                let pixels: f32x16<S> = match N {
                    1 => from.load_some(simd, start, LANES.min(columns.end - column)),
                    _ => from.part(start, N * LANES).vector(simd, at),
                };
                *sum = pixels.mul_add(weight, *sum);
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
