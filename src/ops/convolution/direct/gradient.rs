//! The gradient of any convolution's weights, as a matrix product.
//!
//! ```text
//! sums[k, output channel] = planes[k, pixel] @ grad[pixel, output channel]
//! ```
//!
//! Here `k` is an input channel and a tap. The patch's [`planes`](super::planes) are now the left
//! factor. The output's gradient is packed transposed, with zeros for the planes' margins.

use super::planes::{LINE, Planes};
use super::{PLANES, offset, patches};
use crate::geometry::Gradient;
use symsum_base::driver::Span;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::ViewMut;
use symsum_product::{Block, Buffer, Factor, Input, Parts, Starts, copy, even_share, sum_of_parts};

/// The most output channels of a task.
const MOST_OUTPUTS: usize = 128;
/// The most weights of one filter in a task, unless one channel has more.
const MOST_ROWS: usize = 576;

pub(crate) fn weight_gradient(call: &Gradient, out: &mut ViewMut) -> Result<()> {
    let level = call.context.simd;
    let [all_outputs, inputs, height, width] = Input::<4>::of(out.as_view()).sizes;
    let (outputs, taps) = (all_outputs / call.groups, height * width);
    let patches = patches(call.pixels(), taps);
    let channel_pitch = Planes::new(call.slides, &patches.get(0)).channel_pitch();
    let inputs_at_once =
        even_share(inputs, (MOST_ROWS / taps).min(2 * PLANES / channel_pitch).max(1), 1);
    let outputs_at_once = even_share(outputs, MOST_OUTPUTS, LINE);
    let [down, across] = [outputs.div_ceil(outputs_at_once), inputs.div_ceil(inputs_at_once)];
    let blocks = call.groups * down * across;
    let parts = patches.parts(blocks, out.as_view().len());
    let pixels = patches.area() * patches.count() / parts;
    let cost =
        Cost::of_multiply_adds(outputs_at_once * inputs_at_once * taps, size_of::<f32>()) * pixels;

    let run = |outs: Parts<4>| {
        call.context.run(parts * blocks, cost, &|tasks| {
            let (mut for_sums, mut for_patch) = (Workspace::default(), Workspace::default());
            let mut starts = Vec::new();
            for task in tasks {
                let (part, group) = (task / blocks, task % blocks / (down * across));
                let first =
                    [task / across % down * outputs_at_once, task % across * inputs_at_once];
                let written =
                    offset(&(first[0]..outputs.min(first[0] + outputs_at_once)), group * outputs);
                let read = first[1]..inputs.min(first[1] + inputs_at_once);
                let (rows, pitch) = (read.len() * taps, written.len().next_multiple_of(LINE));
                let values: &mut [f32] = for_sums.reserve(rows * pitch);
                values.fill(0.0);
                let sums = Buffer::new(values, [rows, written.len()], [pitch, 1]);
                for patch in patches.of_part(part, parts) {
                    let planes = Planes::new(call.slides, &patch);
                    let buffer_len = planes.buffer_len(read.len());
                    let memory: &mut [f32] = for_patch.reserve(buffer_len + planes.len * pitch);
                    let (buffer, packed) = memory.split_at_mut(buffer_len);
                    planes.clear(call.x, buffer);
                    planes.load(level, call.x, offset(&read, group * inputs), buffer);
                    planes.list_starts(read.len(), false, &mut starts);
                    if planes.len > patch.len() || pitch > written.len() {
                        packed.fill(0.0);
                    }
                    let grad = patch.of(call.grad, written.clone());
                    let [item, row, column] = planes.strides.map(|stride| stride * pitch);
                    let packed = Buffer::new(packed, grad.sizes, [item, 1, row, column]);
                    copy(level, grad, packed);
                    let left = Factor {
                        values: Span::of(buffer),
                        starts: Starts::Listed(&starts),
                        step: 1,
                    };
                    let right = packed.laid_out([planes.len, written.len()], [pitch, 1]);
                    Block { adds: true, ..Block::with_left(left, right, sums) }.multiply(level);
                }
                let out = outs.get(part).narrow(0, written).narrow(1, read);
                copy(level, sums.laid_out(out.sizes, [1, taps * pitch, width * pitch, pitch]), out);
                call.verdict.check(level, values);
            }
        });
    };
    // SAFETY: each task writes its own channels of its own part.
    unsafe { sum_of_parts(call.context, parts, out, run) }
}
