//! Cutting images into patches.
//!
//! A task copies a patch of an image, with its margins, into one flat buffer. There each tap of a
//! filter is a fixed offset, whatever the number of axes, and vectors run straight across the ends
//! of rows. What they compute in the margins is thrown away.
//!
//! A *row* lies along the width, and a patch is some rows and columns at one depth. A *group* is
//! the input and output channels that filters join to each other.

use std::ops::Range;

use symsum_base::driver::{Grid, SpanMut, copy_grid};
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::Real;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::View;

/// The most taps of a filter.
pub const MOST_TAPS: usize = 1024;
/// The most columns of a patch.
const WIDEST: usize = 4096;
/// The elements that a patch aims for.
const PATCH: usize = 4096;
/// The fewest rows that a patch is cut down to for its cost.
const FEWEST_ROWS: usize = 8;
/// A patch aims for at least this many rows for each row of its margin.
const ROWS_PER_MARGIN_ROW: usize = 4;
/// The longest step of the kernels. A patch's length is rounded up to this, so that no step is
/// partial.
const STEP: usize = 64;

/// How the output of some filters is cut up, and what each piece needs of the input.
pub(super) struct Patches<'a> {
    x: &'a View<'a>,
    padding: [usize; 3],
    /// The height and width of the output.
    image: [usize; 2],
    /// The height and width of a patch that no edge of the output cuts short.
    whole: [usize; 2],
    /// Patches along the batch, the groups of channels, depth, height and width.
    counts: [usize; 5],
    /// The input channels of a group.
    read: usize,
    /// The output channels of a group.
    written: usize,
    /// The depth of a filter. A buffer has this many slices for each input channel of a group.
    deep: usize,
    /// The elements of a slice: the rows and columns of a patch, with their margins.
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
    /// Its item, group, depth, first row and first column.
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
        let are_volumes = [x, out].iter().all(|view| view.sizes().len() == 5 && !view.is_empty());
        ensure!(are_volumes && x.sizes()[0] == out.sizes()[0], "they are not batches of volumes");
        let [batch, outputs, depth, height, width] = std::array::from_fn(|axis| out.sizes()[axis]);
        let inputs = x.sizes()[1];
        let taps = size.iter().fold(1usize, |taps, &side| taps.saturating_mul(side));
        let [deep, high, wide] = size;
        let groups = inputs.min(outputs);
        let fits = inputs.max(outputs) % groups == 0
            && (1..=MOST_TAPS).contains(&taps)
            && padding.iter().all(|&zeros| zeros <= MOST_TAPS);
        ensure!(fits, "the filters do not fit {inputs} and {outputs} channels");

        let columns = width.div_ceil(width.div_ceil(WIDEST));
        let pitch = columns + wide - 1;
        let read = inputs / groups;
        let written = outputs / groups;
        // A patch is tall enough that its margins are a small part of what it copies. But where the
        // arithmetic far outweighs that copy, it is cut by cost, so that all threads have work.
        let by_cost = cost_of_row(x, columns * written, read * taps).to_fill_a_task();
        let rows = (PATCH / pitch)
            .max(ROWS_PER_MARGIN_ROW * (high - 1))
            .min(by_cost.max(FEWEST_ROWS))
            .clamp(1, height);
        let slice = (rows + high - 1) * pitch;
        let offsets = (0..read * taps)
            .map(|tap| tap / (high * wide) * slice + tap / wide % high * pitch + tap % wide)
            .collect();
        let counts = [batch, groups, depth, height.div_ceil(rows), width.div_ceil(columns)];
        let image = [height, width];
        let whole = [rows, columns];
        Ok(Self { x, padding, image, whole, counts, read, written, deep, slice, pitch, offsets })
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    /// The cost of one patch.
    pub fn cost(&self) -> Cost {
        cost_of_row(self.x, self.whole[1] * self.written, self.offsets.len()) * self.whole[0]
    }

    /// The length of a buffer for [`Self::load`]. It has room after the last slice, so that even
    /// the last tap can read a patch's whole length from its offset.
    pub fn buffer_len(&self) -> usize {
        self.read * self.deep * self.slice + self.pitch - self.whole[1] + STEP
    }

    /// Copies what the patch with this `number` needs of the input.
    pub fn load<T: Real>(&self, mut number: usize, buffer: &mut [T]) -> Patch {
        // Take the number apart into its digits, each of which replaces its count.
        let mut place = self.counts;
        for count in place.iter_mut().rev() {
            (number, *count) = (number / *count, number % *count);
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
            len: (size[0] * self.pitch).next_multiple_of(STEP),
            corner: [item, group, z, y, left],
        }
    }
}

/// What a slice of a buffer has of the input, along one axis. The rest of it is padding.
#[derive(Clone, Copy)]
struct Overlap {
    /// Where it starts in the slice.
    in_slice: usize,
    /// Where it starts in the input.
    in_input: usize,
    len: usize,
}

/// Fills rows of `pitch` from the padded `x`, starting at a `corner` of that.
fn copy_padded<T: Real>(
    x: &View,
    corner: [usize; 5],
    padding: [usize; 3],
    to: &mut [T],
    pitch: usize,
) {
    let sizes = x.sizes();
    let wanted = [1, to.len() / pitch, pitch];
    let [planes, rows, columns] = [0, 1, 2].map(|axis| {
        let at = corner[axis + 2];
        let before = padding[axis];
        let start = at.max(before);
        let end = (at + wanted[axis]).min(before + sizes[axis + 2]);
        Overlap { in_slice: start - at, in_input: start - before, len: end.saturating_sub(start) }
    });
    // `planes.len` is 1, or 0 if the whole slice lies in the padding.
    if planes.len * rows.len * columns.len < to.len() {
        to.fill(T::default());
    }
    let first = [corner[0], corner[1], planes.in_input, rows.in_input, columns.in_input];
    let from = x.span().at(grid_at(first, x.strides()));
    let start = rows.in_slice * pitch + columns.in_slice;
    let to = SpanMut::of_mut(to).cast().at(Grid { start, pitch, step: 1 });
    copy_grid(size_of::<T>(), from, to, [planes.len * rows.len, columns.len]);
}
