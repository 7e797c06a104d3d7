//! Convolutions with too few channels to fill a vector: blurs, gradients and other image filters.
//!
//! A task copies a patch of an image, with its margins, into one flat buffer. There each tap of a
//! filter is a fixed offset, whatever the number of axes, and vectors run straight across the ends
//! of rows. What they compute in the margins is thrown away.

use crate::driver::{Grid, Shared, Tile, TileMut, copy_grid};
use crate::runtime::context::Context;
use crate::runtime::scratch::Scratch;
use crate::simd::{Baseline, Real, Simd, SimdBase, SimdFloat, dispatch};
use crate::tensor::dtype::{DType, with_type};
use crate::tensor::error::{Result, ensure};
use crate::tensor::view::{View, ViewMut};

/// The most taps of a filter.
pub(crate) const MOST_TAPS: usize = 1024;
/// The most columns of a patch, and the elements that it aims for.
const WIDEST: usize = 4096;
const PATCH: usize = 4096;
/// Vectors of sums that are held at once.
const HELD: usize = 4;

/// Filters of one size, with a stride of 1, and which channels each one joins.
pub struct Filters<'a> {
    /// Along depth, height and width.
    pub size: [usize; 3],
    /// Zeros before the image along each axis. After it, there are as many as the output needs.
    pub padding: [usize; 3],
    /// The taps of each filter, row-major, one filter after another.
    pub taps: &'a [f64],
    /// One for each channel of the output.
    pub biases: &'a [f64],
}

/// Correlates `x` with the filters. It and `out` are `[batch, channels, depth, height, width]`, in
/// `F32` or `F64`.
///
/// There is a filter for each channel of whichever has more. Each channel of the other has an equal
/// run of them: it is either read by each, or the sum of them.
pub fn filter(context: &Context, x: &View, filters: &Filters, out: &mut ViewMut) -> Result<()> {
    x.expect_kind("x", matches!(x.dtype(), DType::F32 | DType::F64), "float32 or float64")?;
    out.view.expect_dtype("out", x.dtype())?;
    let are_volumes = [x, &out.view].iter().all(|own| own.sizes().len() == 5 && !own.is_empty());
    ensure!(are_volumes && x.sizes()[0] == out.view.sizes()[0], "they are not batches of volumes");
    let (inputs, outputs) = (x.sizes()[1], out.view.sizes()[1]);
    let (count, taps) =
        (inputs.max(outputs), filters.size.iter().fold(1usize, |a, &b| a.saturating_mul(b)));
    let fits = count % inputs.min(outputs) == 0
        && (1..=MOST_TAPS).contains(&taps)
        && filters.padding.iter().all(|&own| own <= MOST_TAPS);
    ensure!(
        fits && filters.taps.len() == count * taps && filters.biases.len() == outputs,
        "the filters do not fit {inputs} and {outputs} channels"
    );
    with_type!(x.dtype(), [DType::F32 => f32, DType::F64 => f64], |T| run::<T>(context, x, filters, out));
    Ok(())
}

fn run<T: Real>(context: &Context, x: &View, filters: &Filters, out: &mut ViewMut) {
    let [batch, outputs, depth, height, width] = std::array::from_fn(|axis| out.view.sizes()[axis]);
    let ([deep, high, wide], inputs, strides) = (filters.size, x.sizes()[1], out.view.strides());
    let groups = inputs.min(outputs);
    let (read, written) = (inputs / groups, outputs / groups);

    let columns = width.div_ceil(width.div_ceil(WIDEST));
    let pitch = columns + wide - 1;
    let rows = (PATCH / pitch).max(4 * (high - 1)).clamp(1, height);
    let (slice, block) = ((rows + high - 1) * pitch, HELD * T::Vector::<Baseline>::LEN);
    // The slices of all the channels that are read lie end to end.
    let offsets: Vec<usize> = (0..read * deep * high * wide)
        .map(|tap| tap / (high * wide) * slice + tap / wide % high * pitch + tap % wide)
        .collect();
    let weights: Vec<T> = filters.taps.iter().map(|&tap| T::from_f64(tap)).collect();

    // SAFETY: each task writes the elements of its own patch.
    let to = unsafe { Shared::of(out) };
    let counts = [batch, groups, depth, height.div_ceil(rows), width.div_ceil(columns)];
    let bytes = rows * columns * size_of::<T>() * written * offsets.len().div_ceil(4);
    context.run(counts.iter().product(), bytes, &|tasks| {
        let (mut patch, mut sums) = (Scratch::default(), Scratch::default());
        let patch = patch.reserve(read * deep * slice + block + wide, T::default());
        let sums = sums.reserve((rows * pitch).next_multiple_of(block), T::default());
        for mut task in tasks {
            let mut place = counts;
            for own in place.iter_mut().rev() {
                (task, *own) = (task / *own, task % *own);
            }
            let ([item, group, z, ..], [y, left]) = (place, [place[3] * rows, place[4] * columns]);
            let size = [rows.min(height - y), columns.min(width - left)];
            for (number, to) in patch.chunks_exact_mut(slice).take(read * deep).enumerate() {
                let corner = [item, group * read + number / deep, z + number % deep, y, left];
                copy_padded(x, corner, filters.padding, to, pitch);
            }
            for channel in group * written..(group + 1) * written {
                let (weights, bias) = (
                    Tile::of(&weights).chunk(channel, offsets.len()),
                    T::from_f64(filters.biases[channel]),
                );
                let used = &mut sums[..(size[0] * pitch).next_multiple_of(block)];
                dispatch!(context.simd, |simd| correlate(
                    simd,
                    Tile::of(patch),
                    &offsets,
                    weights,
                    bias,
                    TileMut::of_mut(used)
                ));
                let start = [item, channel, z, y, left]
                    .iter()
                    .zip(strides)
                    .map(|(at, stride)| at * stride)
                    .sum();
                let grid = Grid { start, pitch: strides[3], step: strides[4] };
                copy_grid(
                    size_of::<T>(),
                    (Tile::of(used).cast(), Grid::packed(pitch)),
                    (to.tile(), grid),
                    size,
                );
            }
        }
    });
}

/// Fills rows of `pitch` from the padded `x`, starting at a `corner` of that.
fn copy_padded<T: Real>(
    x: &View,
    corner: [usize; 5],
    padding: [usize; 3],
    to: &mut [T],
    pitch: usize,
) {
    let (sizes, strides, wanted) = (x.sizes(), x.strides(), [1, to.len() / pitch, pitch]);
    // Along each axis: where the image starts in the patch, how much of it there is, and from where.
    let [(_, any, z), (top, rows, y), (left, columns, first)] = [0, 1, 2].map(|axis| {
        let (at, before) = (corner[axis + 2], padding[axis]);
        let (start, end) = (at.max(before), (at + wanted[axis]).min(before + sizes[axis + 2]));
        (start - at, end.saturating_sub(start), start - before)
    });
    if any * rows * columns < to.len() {
        to.fill(T::default());
    }
    let start = [corner[0], corner[1], z, y, first]
        .iter()
        .zip(strides)
        .map(|(at, stride)| at * stride)
        .sum();
    let from = (x.tile(), Grid { start, pitch: strides[3], step: strides[4] });
    let to = (TileMut::of_mut(to).cast(), Grid { start: top * pitch + left, pitch, step: 1 });
    copy_grid(size_of::<T>(), from, to, [any * rows, columns]);
}

#[inline(always)]
fn correlate<S: Simd, T: Real>(
    simd: S,
    patch: Tile<T>,
    offsets: &[usize],
    weights: Tile<T>,
    bias: T,
    out: TileMut<T>,
) {
    let block = HELD * T::Vector::<S>::LEN;
    for start in (0..out.len()).step_by(block) {
        let mut sums = [T::Vector::splat(simd, T::default()); HELD];
        for (tap, offset) in offsets.iter().enumerate() {
            let (from, weight) = (patch.part(start + offset, block), weights.get(tap));
            for (at, sum) in sums.iter_mut().enumerate() {
                *sum = from.vector::<S, T::Vector<S>>(simd, at).mul_add(weight, *sum);
            }
        }
        for (at, sum) in sums.into_iter().enumerate() {
            out.store(start + at * T::Vector::<S>::LEN, sum + bias);
        }
    }
}
