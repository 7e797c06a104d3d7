//! Cutting images into patches.
//!
//! A task copies a patch of an image, with its margins, into one flat buffer. There each tap of a
//! filter is a fixed offset, whatever the number of axes, and vectors run straight across the ends
//! of rows. What they compute in the margins is thrown away.

use std::ops::Range;

use symsum_base::driver::{Grid, SpanMut, copy_grid};
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::Real;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::View;

/// The most taps of a filter.
pub const MOST_TAPS: usize = 1024;
/// The most columns of a patch, and the elements that it aims for.
const WIDEST: usize = 4096;
const PATCH: usize = 4096;
/// The fewest rows that a patch is cut down to for its cost.
const FEWEST_ROWS: usize = 8;
/// Rows that lie end to end are rounded up to this many elements, so that no step is partial.
const BLOCK: usize = 64;

/// How the output of some filters is cut up, and what each piece needs of the input.
pub(super) struct Patches<'a> {
    x: &'a View<'a>,
    padding: [usize; 3],
    /// The height and width of the output, and of a whole patch of it.
    image: [usize; 2],
    whole: [usize; 2],
    /// Patches along the batch, the groups of channels, depth, height and width.
    counts: [usize; 5],
    /// The channels of a group, in the input and in the output.
    read: usize,
    written: usize,
    /// A buffer has a slice for each plane, of each channel, that the filters reach.
    deep: usize,
    slice: usize,
    /// From one row of a buffer to the next.
    pub pitch: usize,
    /// Where in a buffer each tap of an output channel's filters reads.
    pub offsets: Vec<usize>,
}

/// One piece of the output.
pub(super) struct Patch {
    pub channels: Range<usize>,
    /// Its rows and columns.
    pub size: [usize; 2],
    /// The elements of a buffer that hold those, margins included.
    pub len: usize,
    corner: [usize; 5],
}

impl Patch {
    /// Where one of its channels lies, in a tensor of the output's shape.
    pub fn grid(&self, channel: usize, strides: &[usize]) -> Grid {
        let [item, _, z, y, left] = self.corner;
        grid_at([item, channel, z, y, left], strides)
    }
}

/// The cost of some `outputs` that each have so many `taps`. Each is also copied twice.
fn cost_of_row(x: &View, outputs: usize, taps: usize) -> Cost {
    let size = x.dtype().size();
    Cost::of_multiply_adds(outputs * taps, size) + Cost::of_bytes(2 * outputs * size)
}

fn grid_at(corner: [usize; 5], strides: &[usize]) -> Grid {
    let start = corner.iter().zip(strides).map(|(at, stride)| at * stride).sum();
    Grid { start, pitch: strides[3], step: strides[4] }
}

impl<'a> Patches<'a> {
    /// Checks that filters of this `size` can make something like `out` from `x`.
    pub fn new(x: &'a View, size: [usize; 3], padding: [usize; 3], out: &View) -> Result<Self> {
        x.expect_kind("x", matches!(x.dtype(), DType::F32 | DType::F64), "float32 or float64")?;
        out.expect_dtype("the output", x.dtype())?;
        let are_volumes = [x, out].iter().all(|own| own.sizes().len() == 5 && !own.is_empty());
        ensure!(are_volumes && x.sizes()[0] == out.sizes()[0], "they are not batches of volumes");
        let [batch, outputs, depth, height, width] = std::array::from_fn(|axis| out.sizes()[axis]);
        let (inputs, taps) = (x.sizes()[1], size.iter().fold(1usize, |a, &b| a.saturating_mul(b)));
        let ([deep, high, wide], groups) = (size, inputs.min(outputs));
        let fits = inputs.max(outputs) % groups == 0
            && (1..=MOST_TAPS).contains(&taps)
            && padding.iter().all(|&own| own <= MOST_TAPS);
        ensure!(fits, "the filters do not fit {inputs} and {outputs} channels");

        let columns = width.div_ceil(width.div_ceil(WIDEST));
        let pitch = columns + wide - 1;
        let (read, written) = (inputs / groups, outputs / groups);
        // A patch is tall enough that its margins are a small part of what it copies. But where the
        // arithmetic far outweighs that copy, it is cut by cost, so that all threads have work.
        let by_cost = cost_of_row(x, columns * written, read * taps).to_fill_a_task();
        let rows =
            (PATCH / pitch).max(4 * (high - 1)).min(by_cost.max(FEWEST_ROWS)).clamp(1, height);
        let slice = (rows + high - 1) * pitch;
        let offsets = (0..read * taps)
            .map(|tap| tap / (high * wide) * slice + tap / wide % high * pitch + tap % wide)
            .collect();
        let counts = [batch, groups, depth, height.div_ceil(rows), width.div_ceil(columns)];
        let (image, whole) = ([height, width], [rows, columns]);
        Ok(Self { x, padding, image, whole, counts, read, written, deep, slice, pitch, offsets })
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    /// That of one patch.
    pub fn cost(&self) -> Cost {
        cost_of_row(self.x, self.whole[1] * self.written, self.offsets.len()) * self.whole[0]
    }

    /// The length of a buffer for [`Self::load`]. The last tap too can read a whole patch from it.
    pub fn buffer_len(&self) -> usize {
        self.read * self.deep * self.slice + self.pitch - self.whole[1] + BLOCK
    }

    /// Copies what the patch with this `number` needs of the input.
    pub fn load<T: Real>(&self, mut number: usize, buffer: &mut [T]) -> Patch {
        let mut place = self.counts;
        for own in place.iter_mut().rev() {
            (number, *own) = (number / *own, number % *own);
        }
        let [item, group, z, down, across] = place;
        let [y, left] = [down * self.whole[0], across * self.whole[1]];
        for (at, to) in buffer.chunks_exact_mut(self.slice).take(self.read * self.deep).enumerate()
        {
            let corner = [item, group * self.read + at / self.deep, z + at % self.deep, y, left];
            copy_padded(self.x, corner, self.padding, to, self.pitch);
        }
        let size = [self.whole[0].min(self.image[0] - y), self.whole[1].min(self.image[1] - left)];
        Patch {
            channels: group * self.written..(group + 1) * self.written,
            size,
            len: (size[0] * self.pitch).next_multiple_of(BLOCK),
            corner: [item, group, z, y, left],
        }
    }
}

/// Fills rows of `pitch` from the padded `x`, starting at a `corner` of that.
fn copy_padded<T: Real>(
    x: &View,
    corner: [usize; 5],
    padding: [usize; 3],
    to: &mut [T],
    pitch: usize,
) {
    let (sizes, wanted) = (x.sizes(), [1, to.len() / pitch, pitch]);
    // Along each axis: where the image starts in the patch, how much of it there is, and from where.
    let [(_, any, z), (top, rows, y), (left, columns, first)] = [0, 1, 2].map(|axis| {
        let (at, before) = (corner[axis + 2], padding[axis]);
        let (start, end) = (at.max(before), (at + wanted[axis]).min(before + sizes[axis + 2]));
        (start - at, end.saturating_sub(start), start - before)
    });
    if any * rows * columns < to.len() {
        to.fill(T::default());
    }
    let from = (x.span(), grid_at([corner[0], corner[1], z, y, first], x.strides()));
    let to = (SpanMut::of_mut(to).cast(), Grid { start: top * pitch + left, pitch, step: 1 });
    copy_grid(size_of::<T>(), from, to, [any * rows, columns]);
}
