//! The gradient of 3 × 3 filters, by the transpose of Winograd's F(4, 3).
//!
//! ```text
//! for each of the 36 points:
//!     sums[input channel, output channel] = inputs[tile, input channel]ᵀ @ grads[tile, output channel]
//! ```
//!
//! A task keeps the sums of a block of filters while it passes over its patches, and then transforms
//! them back to weights.

use super::points::{FILTER_STAGE, Points, at_point, from_images, tile_slides, to_filters};
use super::transforms::kind;
use super::{FEWEST_CHANNELS, WIDEST, Winograd, can_take, tiles};
use crate::geometry::{Gradient, Slide};
use crate::patches::Patches;
use crate::window::{CHANNELS, Window};
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::ViewMut;
use symsum_product::{Block, Parts, even_share, sum_of_parts};

/// The most input channels, and output channels, of a task. Its sums take 576 KiB.
const BLOCK: usize = 64;
/// The tiles of a patch.
const TILES: usize = 32;
/// With fewer tiles in all, transforming the sums costs more than the method saves.
const FEWEST_TILES: usize = 12;

pub(crate) fn suits_gradient(call: &Gradient, winograd: Winograd) -> bool {
    let (inputs, outputs) = (call.x.sizes[1], call.grad.sizes[1]);
    let [pixels, tiles] =
        [call.pixels(), tiles(call.pixels(), 4)].map(|sizes| sizes.iter().product::<usize>());
    // At least half of each tile must lie in the image.
    let pays =
        inputs.min(outputs) >= FEWEST_CHANNELS && tiles >= FEWEST_TILES && pixels >= 8 * tiles;
    can_take(call.slides, call.groups, inputs)
        && match winograd {
            Winograd::Never => false,
            Winograd::WhereItPays | Winograd::WithoutOutliers => pays,
            Winograd::WithSide(_) => true,
        }
}

pub(crate) fn weight_gradient(call: &Gradient, out: &mut ViewMut) -> Result<()> {
    let level = call.context.simd;
    let (inputs, outputs) = (call.x.sizes[1], call.grad.sizes[1]);
    let [height, width] = [inputs, outputs].map(|channels| even_share(channels, BLOCK, CHANNELS));
    let across = outputs.div_ceil(width);
    let blocks = inputs.div_ceil(height) * across;
    let patches = Patches::new(tiles(call.pixels(), 4), TILES, WIDEST, 1);
    let parts = patches.parts(blocks, SPARING * out.as_view().len());
    let most = patches.largest().iter().product();
    let input_points = Points::<4> { rows: most, columns: height };
    let grad_points = Points::<4> { rows: most, columns: width };
    let sum_points = Points::<4> { rows: height, columns: width };
    let window = Window::buffer_len(tile_slides::<4>(call.slides), patches.largest());
    let lens = [input_points.len(), grad_points.len(), sum_points.len(), window.max(FILTER_STAGE)];
    let cost = Cost::of_multiply_adds(sum_points.len(), size_of::<f32>())
        * (most * patches.count() / parts);

    let run = |outs: Parts<4>| {
        call.context.run(parts * blocks, cost, &|tasks| {
            let mut workspace = Workspace::default();
            let (transformed, memory) =
                workspace.reserve::<f32>(lens.iter().sum()).split_at_mut(lens[0]);
            let (grads, memory) = memory.split_at_mut(lens[1]);
            let (values, stage) = memory.split_at_mut(lens[2]);
            for task in tasks {
                let (part, first) =
                    (task / blocks, [task % blocks / across * height, task % across * width]);
                let read = first[0]..inputs.min(first[0] + height);
                let written = first[1]..outputs.min(first[1] + width);
                values.fill(0.0);
                let sums =
                    sum_points.over(values).narrow(1, 0..read.len()).narrow(2, 0..written.len());
                for tiles in patches.of_part(part, parts) {
                    let left = input_points.over(transformed).narrow(1, 0..tiles.len());
                    let right = grad_points.over(grads).narrow(1, 0..tiles.len());
                    from_images::<4, { kind::INPUT }, 0>(
                        level,
                        (call.x, read.clone()),
                        call.slides,
                        &tiles,
                        stage,
                        left,
                    );
                    let grad = (call.grad, written.clone());
                    from_images::<4, { kind::OUTPUT_GRADIENT }, 4>(
                        level,
                        grad,
                        [Slide::SAME; 2],
                        &tiles,
                        stage,
                        right,
                    );
                    for point in 0..Points::<4>::COUNT {
                        let (left, right) = (at_point(left, point), at_point(right, point));
                        Block {
                            adds: true,
                            ..Block::of(left.transposed(), right, at_point(sums, point))
                        }
                        .multiply(level);
                    }
                }
                to_filters(
                    level,
                    sums,
                    stage,
                    outs.get(part).narrow(0, written).narrow(1, read),
                    call.verdict,
                );
            }
        });
    };
    // SAFETY: each task writes its own channels of its own part.
    unsafe { sum_of_parts(call.context, parts, out, run) }
}

/// A part costs about this many times as much as in the direct method, for its own transform.
const SPARING: usize = 4;
