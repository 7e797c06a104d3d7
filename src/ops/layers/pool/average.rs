//! Average pooling and its backward pass, with torch's bits.
//!
//! ```text
//! forward:  sum = 0;  for each pixel of the window, row by row:  sum += x;  out = sum / count
//! backward: for each window, row by row, and each of its pixels:  grad_x += grad / count
//! ```
//!
//! A *row* lies along the width of one image.
//!
//! - The terms are added in just that order, with a lane for each sum.
//! - A padded image is split into *phases*: the pixels whose row and column leave the same
//!   remainders by the stride. A pixel's *place* in its phase is the quotient. With a stride of 2,
//!   padded column 5 is at place 2 of phase 1.
//! - Within a phase, windows are one place apart, so each term is a fixed offset into a flat
//!   buffer.
//! - Vectors run straight across the ends of rows and images. What they compute in the margins is
//!   thrown away.

use std::ops::Range;

use fearless_simd::f32x16;

use super::Window;
use symsum_base::driver::{Bands, Grid, Span, SpanMut, copy_grid};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::collect;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::{SimdBase, SimdLevel, dispatch};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

const LANES: usize = 16;
/// Vectors of sums that are held at once: enough to hide the latency of an addition.
const HELD: usize = 4;
/// Pixels of the larger image that a task aims for, so that its buffers stay in cache.
const BAND: usize = 8192;

/// How images are averaged.
#[derive(Clone, Copy, Debug)]
pub struct Averaging {
    /// The window, of any size and stride.
    pub window: Window,
    /// Whether the divisor counts the padding. It never counts what lies beyond that.
    pub counts_padding: bool,
}

/// The windows along the height or the width.
#[derive(Clone, Copy)]
struct Side {
    pixels: usize,
    windows: usize,
    size: usize,
    stride: usize,
    padding: usize,
    counts_padding: bool,
}

/// The pixels of one phase that lie in a range.
struct Run {
    /// The place of the first in its phase.
    place: usize,
    /// The position of the first in the image.
    pixel: usize,
    len: usize,
}

/// Rows of float32 in a [`Span`] or a [`SpanMut`].
#[derive(Clone, Copy)]
struct Pitched<S> {
    values: S,
    /// The distance from one row to the next.
    pitch: usize,
}

impl Side {
    /// How many places further in its phase a window's last pixel lies than its first.
    fn reach(self) -> usize {
        (self.size - 1) / self.stride
    }

    /// This side's factor of a window's divisor: how many of its pixels count.
    fn count(self, window: usize) -> f32 {
        let start = window * self.stride;
        let padding = self.padding;
        let (first, end) = match self.counts_padding {
            true => (start, self.pixels + 2 * padding),
            false => (start.max(padding), self.pixels + padding),
        };
        ((start + self.size).min(end) - first) as f32
    }

    /// The `pixels` that are in a phase, and at some `places` of it.
    fn run(self, phase: usize, pixels: Range<usize>, places: Range<usize>) -> Run {
        let place_of =
            |pixel: usize| (pixel + self.padding).saturating_sub(phase).div_ceil(self.stride);
        let place = place_of(pixels.start).max(places.start);
        let end = place_of(pixels.end).min(places.end);
        Run {
            place,
            pixel: place * self.stride + phase - self.padding,
            len: end.saturating_sub(place),
        }
    }

    /// The places, in any phase, of some pixels.
    fn places(self, pixels: Range<usize>) -> Range<usize> {
        (pixels.start + self.padding) / self.stride
            ..(pixels.end + self.padding).div_ceil(self.stride)
    }
}

/// Checks contiguous `F32` images `[count, height, width]`, and what they are pooled to.
fn sides(images: &View, pooled: &View, how: Averaging) -> Result<[Side; 2]> {
    for each in [images, pooled] {
        each.expect_dtype("an image", DType::F32)?;
        let is_batch = each.sizes().len() == 3 && each.sizes()[0] == images.sizes()[0];
        ensure!(is_batch && each.is_contiguous() && !each.is_empty(), "they are not images");
    }
    let Window { size, stride, padding } = how.window;
    let counts_padding = how.counts_padding;
    let sides = [0, 1].map(|axis| {
        let pixels = images.sizes()[axis + 1];
        let windows = pooled.sizes()[axis + 1];
        let size = size[axis];
        let stride = stride[axis];
        let padding = padding[axis];
        Side { pixels, windows, size, stride, padding, counts_padding }
    });
    let fits = |side: &Side| {
        side.padding < side.size
            && side.stride > 0
            && (side.windows - 1) * side.stride < side.pixels + side.padding
    };
    ensure!(sides.iter().all(fits), "some window has no pixel");
    Ok(sides)
}

/// What a task writes: some rows of one image, or all the rows of several.
struct Band {
    images: Range<usize>,
    rows: Range<usize>,
}

/// Has `fill` write each band of `out`.
fn each_band(
    context: &Context,
    [down, across]: [Side; 2],
    out: &mut ViewMut,
    fill: &(impl Fn(&mut [Workspace; 2], Band, SpanMut<f32>) + Sync),
) {
    let (area, &[count, height, width]) = (down.pixels * across.pixels, out.as_view().sizes())
    else {
        unreachable!("they are images")
    };
    // Neighbouring bands both read the rows that their windows share, so a band covers at least
    // twice the height of a window.
    let rows = (BAND * height / area).max((2 * down.size * height).div_ceil(down.pixels));
    let [period, band_rows] = match rows / height {
        0 => [height, height.div_ceil(height.div_ceil(rows))],
        images => [count * height, (BAND / area).clamp(1, images) * height],
    };
    let additions = down.windows * across.windows * down.size * across.size;
    let bytes = (8 * area + additions) * band_rows / height;
    let bands = Bands {
        order: &[0, 1, 2],
        period: period * width,
        len: band_rows * width,
        cost: Cost::of_bytes(bytes),
    };
    bands.fill(context, &[out], &|buffers, range, to| {
        let first = range.start / width;
        let rows = range.len() / width;
        let images = first / height..first / height + rows.div_ceil(height);
        let rows = first % height..first % height + rows.min(height);
        fill(buffers, Band { images, rows }, to[0].cast());
    });
}

/// Writes the mean of each window on the contiguous `F32` images `[count, height, width]`.
pub fn average_pool(context: &Context, x: &View, how: Averaging, out: &mut ViewMut) -> Result<()> {
    let [down, across] = sides(x, out.as_view(), how)?;
    let pitch = across.windows + across.reach();
    let counts = counts(across);
    let phases = [down, across].map(|side| side.size.min(side.stride));
    each_band(context, [down, across], out, &|[pixels, sums], Band { images, rows }, to| {
        let places = rows.start..rows.end + down.reach();
        let image_len = places.len() * pitch;
        let phase_len = images.len() * image_len;
        let last = down.reach() * pitch + across.reach();
        let pixels = pixels.reserve(phases[0] * phases[1] * phase_len + HELD * LANES);
        pixels.fill(0.0);
        let phase_start = |y: usize, x: usize| (y * phases[1] + x) * phase_len;
        for (y, x_phase) in pairs(phases) {
            let high = down.run(y, 0..down.pixels, places.clone());
            let wide = across.run(x_phase, 0..across.pixels, 0..pitch);
            let corner = phase_start(y, x_phase) + (high.place - places.start) * pitch + wide.place;
            for (number, image) in images.clone().enumerate() {
                let from = pixels_of([down, across], image * down.pixels + high.pixel, wide.pixel);
                let to = Grid { start: corner + number * image_len, pitch, step: 1 };
                copy_grid(
                    4,
                    x.span().at(from),
                    SpanMut::of_mut(pixels).cast().at(to),
                    [high.len, wide.len],
                );
            }
        }
        let offsets = collect(pairs([down.size, across.size]).map(|(y, x)| {
            phase_start(y % down.stride, x % across.stride)
                + y / down.stride * pitch
                + x / across.stride
        }));
        let sums = add_up(context.simd, pixels, &offsets, phase_len - last, sums);
        for number in 0..images.len() {
            let to = to.skip(number * rows.len() * across.windows);
            divide(
                context.simd,
                Pitched { values: sums.skip(number * image_len), pitch },
                Pitched { values: to, pitch: across.windows },
                down,
                rows.clone(),
                &counts,
            );
        }
    });
    Ok(())
}

/// Writes the gradient of the images that [`average_pool`] read, from that of its result.
pub fn average_pool_backward(
    context: &Context,
    grad: &View,
    how: Averaging,
    grad_x: &mut ViewMut,
) -> Result<()> {
    let [down, across] = sides(grad_x.as_view(), grad, how)?;
    // A window's *share* is its gradient over its count. The buffer has each at the place of its
    // window's first pixel, with a margin of zeros above and to the left.
    let columns = across.places(0..across.pixels).end;
    let counts = counts(across);
    let pitch = across.reach() + columns.max(across.windows);
    each_band(context, [down, across], grad_x, &|[shares, sums], Band { images, rows }, to| {
        let places = down.places(rows.clone());
        let image_len = (down.reach() + places.len()) * pitch;
        let len = images.len() * image_len;
        let last = down.reach() * pitch + across.reach();
        let shares = shares.reserve(len + HELD * LANES);
        shares.fill(0.0);
        let windows = places.start.saturating_sub(down.reach())..places.end.min(down.windows);
        for (number, image) in images.clone().enumerate().filter(|_| !windows.is_empty()) {
            let from =
                grad.span().cast().skip((image * down.windows + windows.start) * across.windows);
            let corner = number * image_len + last + windows.start * pitch - places.start * pitch;
            let to = SpanMut::of_mut(shares).skip(corner);
            divide(
                context.simd,
                Pitched { values: from, pitch: across.windows },
                Pitched { values: to, pitch },
                down,
                windows.clone(),
                &counts,
            );
        }
        for (y, x) in pairs([down.stride, across.stride]) {
            // The windows that hold a pixel start at its own place and a few before. The first of
            // them lies furthest back.
            let terms = [(down, y), (across, x)]
                .map(|(side, phase)| side.size.saturating_sub(phase).div_ceil(side.stride));
            let back = |(i, j): (usize, usize)| (terms[0] - 1 - i) * pitch + terms[1] - 1 - j;
            let offsets = collect(pairs(terms).map(|term| last - back(term)));
            let sums = add_up(context.simd, shares, &offsets, len - last, sums);
            let high = down.run(y, rows.clone(), places.clone());
            let wide = across.run(x, 0..across.pixels, 0..columns);
            let corner = (high.place - places.start) * pitch + wide.place;
            for number in 0..images.len() {
                let from = Grid { start: corner + number * image_len, pitch, step: 1 };
                let row = number * rows.len() + high.pixel - rows.start;
                let grid = pixels_of([down, across], row, wide.pixel);
                copy_grid(4, sums.cast().at(from), to.cast().at(grid), [high.len, wide.len]);
            }
        }
    });
    Ok(())
}

/// Each row and column of a rectangle, row by row.
fn pairs([rows, columns]: [usize; 2]) -> impl ExactSizeIterator<Item = (usize, usize)> {
    (0..rows * columns).map(move |at| (at / columns, at % columns))
}

/// One phase of some images that lie end to end, from a row and a column on.
fn pixels_of([down, across]: [Side; 2], row: usize, column: usize) -> Grid {
    Grid {
        start: row * across.pixels + column,
        pitch: down.stride * across.pixels,
        step: across.stride,
    }
}

/// [`Side::count`] of each window along the width.
fn counts(across: Side) -> Vec<f32> {
    collect((0..across.windows).map(|window| across.count(window)))
}

/// For each `i` below `len`, the sum of `terms[i + offset]` over the `offsets`, in their order.
fn add_up<'a>(
    level: SimdLevel,
    terms: &[f32],
    offsets: &[usize],
    len: usize,
    sums: &'a mut Workspace,
) -> Span<'a, f32> {
    let terms = Span::of(terms);
    let step = HELD * LANES;
    let (written, to) = sums.spans(len.next_multiple_of(step));
    dispatch!(level, |simd| for start in (0..len).step_by(step) {
        let mut sums = [f32x16::splat(simd, 0.0); HELD];
        for offset in offsets {
            let terms = terms.part(start + offset, step);
            for (at, sum) in sums.iter_mut().enumerate() {
                *sum += terms.vector::<_, f32x16<_>>(simd, at);
            }
        }
        sums.into_iter().enumerate().for_each(|(at, sum)| to.store(start + at * LANES, sum));
    });
    written
}

/// Divides some rows of windows by each one's count. `windows` are their numbers along `down`, and
/// `counts` has each column's factor of the count.
fn divide(
    level: SimdLevel,
    from: Pitched<Span<f32>>,
    to: Pitched<SpanMut<f32>>,
    down: Side,
    windows: Range<usize>,
    counts: &[f32],
) {
    let width = counts.len();
    let counts = Span::of(counts);
    dispatch!(level, |simd| for (row, window) in windows.enumerate() {
        let from = from.values.part(row * from.pitch, width);
        let to = to.values.part(row * to.pitch, width);
        let height = down.count(window);
        // The last vector overlaps the one before. A row shorter than a vector is divided an
        // element at a time.
        if width >= LANES {
            for at in (0..width).step_by(LANES).map(|at| at.min(width - LANES)) {
                let count = counts.load::<_, f32x16<_>>(simd, at) * height;
                to.store(at, from.load::<_, f32x16<_>>(simd, at) / count);
            }
        } else {
            (0..width).for_each(|at| to.set(at, from.get(at) / (counts.get(at) * height)));
        }
    })
}
