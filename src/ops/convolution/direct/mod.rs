//! Any convolution as a matrix product.
//!
//! ```text
//! sums[output channel, pixel] = weights[output channel, k] @ planes[k, pixel]
//! ```
//!
//! Here `k` is an input channel and a tap. The weights are the left factor, and are read where they
//! lie. Row `k` of the right factor is not copied out: it is an offset into a patch's [`planes`].

mod gradient;
mod planes;

use std::ops::Range;

use crate::geometry::{Forward, Slide};
use crate::patches::{Patch, Patches};
pub(crate) use gradient::weight_gradient;
use planes::{LINE, Planes};
use symsum_base::driver::Span;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::workspace::Workspace;
use symsum_product::{
    Ahead, Block, Buffer, Factor, Input, MR, Region, STRIP, Starts, chunks, copy, even_share,
    rows_ahead,
};

/// The outputs of one channel in a patch.
const PATCH: usize = 512;
/// The elements of the planes that are loaded at a time. Their 256 KiB stay in the second cache.
const PLANES: usize = 64 << 10;
/// The most terms in a block, unless one channel has more.
const MOST_TERMS: usize = 1536;
/// The output channels of a task.
const SLICE: usize = 2 * MR;
/// The most slices that a thread joins. Their sums take about 480 × 512 × 4 bytes, or 1 MiB.
const MOST_JOINED: usize = 40;

/// Patches whose planes fit the cache, even if every one of so many `taps` has a phase of its own.
fn patches(pixels: [usize; 3], taps: usize) -> Patches {
    let area = (4 * PLANES / taps).min(PATCH);
    Patches::new(pixels, area, area, LINE)
}

pub(crate) fn convolve(call: &Forward) {
    let is_pointwise = call.slides == [Slide::SAME; 2] && call.x.sizes[2..] == call.out.sizes[2..];
    match (call.x.merged(2), call.out.merged(2)) {
        // An image is then one long row, which can be cut at whole vectors.
        (Some(x), Some(out)) if is_pointwise => share_out(&Forward { x, out, ..*call }),
        _ => share_out(call),
    }
}

fn share_out(call: &Forward) {
    let [groups, outputs, inputs, height, width] = call.weights.sizes;
    let patches = patches(call.pixels(), height * width);
    let slices = outputs.div_ceil(SLICE);
    let results = patches.area() * SLICE.min(outputs);
    let cost = Cost::of_multiply_adds(results * inputs * height * width, size_of::<f32>())
        + Cost::of_bytes(8 * results);
    call.context.run(groups * patches.count() * slices, cost, &|tasks| {
        let (mut workspace, mut starts) = (Workspace::default(), Vec::new());
        let end = tasks.end.div_ceil(slices);
        for (number, slices) in joined(tasks, slices, MOST_JOINED) {
            let has_next = number + 1 < end && (number + 1) % patches.count() > 0;
            let task = Task {
                next: has_next.then(|| patches.get((number + 1) % patches.count())),
                call,
                group: number / patches.count(),
                patch: &patches.get(number % patches.count()),
                outputs: slices.start * SLICE..outputs.min(slices.end * SLICE),
            };
            task.run(&mut workspace, &mut starts);
        }
    });
}

/// One patch of some output channels.
struct Task<'a> {
    call: &'a Forward<'a>,
    group: usize,
    patch: &'a Patch,
    /// The patch that this thread will take next.
    next: Option<Patch>,
    /// They are numbered within the group.
    outputs: Range<usize>,
}

impl Task<'_> {
    fn run(&self, workspace: &mut Workspace, starts: &mut Vec<usize>) {
        let Self { call, group, patch, .. } = *self;
        let level = call.context.simd;
        let weights = call.weights.at(0, group).axes([1, 2, 3, 4]);
        let [outputs, inputs, height, width] = weights.sizes;
        let taps = height * width;
        let planes = Planes::new(call.slides, patch);
        let at_once = (PLANES / planes.channel_pitch()).min(MOST_TERMS / taps).max(1);
        let at_once = even_share(inputs, at_once, 1);
        let starts = if taps == 1 {
            Starts::Even(planes.channel_pitch())
        } else {
            planes.list_starts(at_once, call.is_reversed, starts);
            Starts::Listed(starts)
        };
        // If all the channels are loaded at once, the strips take turns in the same sums.
        let sums_rows = if at_once == inputs { STRIP } else { self.outputs.len() };
        let pitch = planes.len.next_multiple_of(LINE);
        let buffer_len = planes.buffer_len(at_once);
        let memory: &mut [f32] =
            workspace.reserve(buffer_len + sums_rows * pitch + STRIP * at_once * taps);
        let (buffer, memory) = memory.split_at_mut(buffer_len);
        let (sums, spare) = memory.split_at_mut(sums_rows * pitch);
        planes.clear(call.x, buffer);
        // Only where padding is multiplied can a NaN or an infinity spread too far.
        let has_padding = planes.has_padding(call.x);
        let is_plain = !has_padding && planes.len == patch.len() && patch.sizes()[0] == 1;

        for channels in chunks(0..inputs, at_once) {
            planes.load(level, call.x, offset(&channels, group * inputs), buffer);
            for strip in chunks(self.outputs.clone(), STRIP) {
                let first = (strip.start - self.outputs.start) % sums_rows * pitch;
                let sums = &mut sums[first..][..strip.len() * pitch];
                let in_output = offset(&strip, group * outputs);
                let out = patch.of(call.out, in_output.clone());
                let as_rows = out.merged(2).filter(|_| is_plain).map(|out| out.axes([1, 3]));
                // SAFETY: the sums are first written from the bias, or by a product that does not add.
                let in_place = as_rows.and_then(|rows| unsafe { rows.as_sums(LINE) });
                let all = in_place.unwrap_or(Buffer::new(sums, [strip.len(), pitch], [pitch, 1]));
                let bias = call.bias.filter(|_| channels.start == 0);
                if let Some(bias) = bias {
                    copy(
                        level,
                        bias.narrow(0, in_output.clone()).axes([0, 0]).repeated(1, pitch),
                        all,
                    );
                }
                let filters = weights.narrow(0, strip.clone()).narrow(1, channels.clone());
                let matrix = as_matrix(filters);
                let left = match &matrix {
                    Some(matrix) => Factor::left(level, matrix, spare),
                    None => self.pack(filters, spare),
                };
                let is_packed = matrix.is_none_or(|matrix| !Factor::is_in_place(matrix));
                let later = rows_ahead(level, &strip, self.outputs.end, planes.len, is_packed);
                // Sums in place are written at once, so it is the next strip's that can be fetched.
                let next = if in_place.is_some() {
                    strip.end..self.outputs.end.min(strip.end + STRIP)
                } else {
                    strip.clone()
                };
                let regions = [
                    Some(Region::of(weights.narrow(0, later).narrow(1, channels.clone()))),
                    (channels.end == inputs)
                        .then(|| Region::of(patch.of(call.out, offset(&next, group * outputs)))),
                    self.next_inputs(channels.end, at_once)
                        .filter(|_| strip.end == self.outputs.end),
                ];
                let ahead =
                    Ahead::during(level, [strip.len(), channels.len() * taps, planes.len], regions);
                let block = Block {
                    right: Factor { values: Span::of(buffer), starts, step: 1 },
                    depth: channels.len() * taps,
                    adds: bias.is_some() || channels.start > 0,
                    ahead: Some(&ahead),
                    ..Block::with_left(left, all, all.narrow(1, 0..planes.len))
                };
                block.multiply(level);
                if channels.end == inputs && in_place.is_none() {
                    let [item, row, column] = planes.strides;
                    copy(level, all.laid_out(out.sizes, [item, pitch, row, column]), out);
                }
                if channels.end == inputs && has_padding {
                    // Lanes past the last output may never have been written.
                    sums.chunks_exact_mut(pitch).for_each(|row| row[planes.len..].fill(0.0));
                    call.verdict.check(level, sums);
                }
            }
        }
    }

    /// What will be loaded once so many channels are `done`.
    fn next_inputs(&self, done: usize, at_once: usize) -> Option<Region> {
        let inputs = self.call.weights.sizes[2];
        let (patch, first) =
            if done < inputs { (self.patch, done) } else { (self.next.as_ref()?, 0) };
        let channels = offset(&(first..inputs.min(first + at_once)), self.group * inputs);
        Some(Region::of(patch.read_of(self.call.x, self.call.slides, channels)))
    }

    /// Packs filters whose weights are not evenly spaced.
    fn pack<'b>(&self, filters: Input<4>, spare: &'b mut [f32]) -> Factor<'b> {
        let [outputs, inputs, height, width] = filters.sizes;
        let depth = inputs * height * width;
        let packed = Buffer::new(spare, filters.sizes, [depth, height * width, width, 1]);
        copy(self.call.context.simd, filters, packed);
        Factor::of(packed.laid_out([outputs, depth], [depth, 1]))
    }
}

fn offset(range: &Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// Some filters as a matrix with a row for each output channel, if their strides allow.
fn as_matrix(filters: Input<4>) -> Option<Input<2>> {
    Some(filters.merged(1)?.merged(2)?.axes([0, 3]))
}
