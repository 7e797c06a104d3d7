//! Winograd's method, for 3 × 3 filters with no stride.
//!
//! ```text
//! for each of the 36 points:
//!     sums[tile, output channel] = inputs[tile, input channel] @ filters[input channel, output channel]
//! ```
//!
//! A tile of 4 × 4 outputs thus takes 36 multiplications for each pair of channels, and not 144. The
//! inputs and the filters are first [transformed](transforms) to those [`points`], and the sums back.
//!
//! - A task transforms a patch of tiles once, and uses it for all of its output channels.
//! - If the transformed filters are few, a thread keeps them for its next patch. Otherwise they are
//!   transformed a block at a time, just before they are used, and patches are larger to repay that.

mod gradient;
mod points;
mod transforms;

use crate::geometry::{Forward, Slide};
use crate::patches::{Patch, Patches};
use crate::window::{CHANNELS, Window, bias_of};
pub(crate) use gradient::{suits_gradient, weight_gradient};
use points::{FILTER_STAGE, Points, at_point, from_filters, from_images, tile_slides, to_images};
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::workspace::Workspace;
use symsum_product::{Ahead, Block, Region, chunks, even_share};
use transforms::kind;

/// With fewer channels in or out, the transforms cost more than they save.
const FEWEST_CHANNELS: usize = 16;
/// With more input channels, the fewest tiles of a patch would take over 7 MiB.
const MOST_INPUTS: usize = 4096;
/// The most transformed weights that a thread keeps: 2.3 MiB.
const MOST_KEPT: usize = 36 * 128 * 128;
/// The elements of a patch's inputs and sums: where the filters are kept, so that these stay in the
/// second cache; and where they are not.
const SMALL_PATCH: usize = 120 << 10;
const LARGE_PATCH: usize = 768 << 10;
/// The most tiles in a patch, and the most across it.
const MOST_TILES: usize = 96;
const WIDEST: usize = 32;

/// The transforms magnify the rounding errors of the sums, so those are made in short stretches. With
/// these, the error is under 3 times that of oneDNN's direct method.
fn stretch(inputs: usize) -> usize {
    if inputs <= 256 { 16 } else { 22 }
}

/// With more input channels than this, only F(2, 3) keeps that bound.
const MOST_INPUTS_OF_LARGE_TILES: usize = 512;

/// When Winograd's method is used, for a convolution that it can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Winograd {
    /// Not at all.
    Never,
    /// If it is quicker.
    WhereItPays,
    /// Always, with tiles of this side, which is 2 or 4. It is for tests.
    WithSide(usize),
}

fn can_take(slides: [Slide; 2], groups: usize, inputs: usize) -> bool {
    let is_plain = |slide: &Slide| (slide.taps, slide.stride, slide.dilation) == (3, 1, 1);
    slides.iter().all(is_plain) && groups == 1 && inputs <= MOST_INPUTS
}

/// The items, rows and columns of the tiles that cover some pixels.
fn tiles([batch, height, width]: [usize; 3], side: usize) -> [usize; 3] {
    [batch, height.div_ceil(side), width.div_ceil(side)]
}

/// The side of the tiles that are quickest, unless the direct method is quicker still.
pub(crate) fn tile_side(call: &Forward, winograd: Winograd) -> Option<usize> {
    let [groups, outputs, inputs, ..] = call.weights.sizes;
    match winograd {
        _ if !can_take(call.slides, groups, inputs) => return None,
        Winograd::WithSide(side) => return Some(side),
        Winograd::WhereItPays if inputs.min(outputs) >= FEWEST_CHANNELS => {}
        _ => return None,
    }
    // Times for one input channel and 16 output channels, in vectors of multiply-adds.
    let time = |side: usize| {
        let points = (side + 2) * (side + 2);
        let plan = Plan::new(call, side);
        let tiles = plan.patches.area() * plan.patches.count();
        let filters = if plan.keeps_filters { 1 } else { plan.patches.count() };
        let transforms = IMAGE_TRANSFORM * points * tiles * (inputs + outputs) / (inputs * outputs);
        points * tiles * 9 / 8 + transforms + filters * (FILTER_LOAD + FILTER_TRANSFORM * points)
    };
    let direct = 9 * call.pixels().iter().product::<usize>().next_multiple_of(CHANNELS) * 9 / 8;
    let sides =
        [2, 4].into_iter().filter(|&side| side == 2 || inputs <= MOST_INPUTS_OF_LARGE_TILES);
    sides.min_by_key(|&side| time(side)).filter(|&side| time(side) < direct)
}

/// What it takes, in vectors of multiply-adds: to transform one point of 16 channels of a tile, with its
/// share of the copying; to load 16 filters; and to transform one of their points. Set on an Ice Lake.
const IMAGE_TRANSFORM: usize = 12;
const FILTER_LOAD: usize = 250;
const FILTER_TRANSFORM: usize = 8;

struct Plan {
    /// They are made of tiles.
    patches: Patches,
    keeps_filters: bool,
    /// The input and output channels in a block of filters.
    block: [usize; 2],
}

impl Plan {
    fn new(call: &Forward, side: usize) -> Self {
        let [_, outputs, inputs, ..] = call.weights.sizes;
        let points = (side + 2) * (side + 2);
        let tiles = tiles(call.pixels(), side);
        let is_reused = tiles.iter().product::<usize>() > MOST_TILES;
        let keeps_filters =
            is_reused && points * inputs * outputs.next_multiple_of(CHANNELS) <= MOST_KEPT;
        let (block, area) = if keeps_filters {
            let width = even_share(outputs, 64, CHANNELS);
            ([inputs, width], (SMALL_PATCH / (points * (inputs + width))).max(24))
        } else {
            let block = [even_share(inputs, 64, 1), even_share(outputs, 32, CHANNELS)];
            (block, (LARGE_PATCH / (points * inputs)).max(12))
        };
        Self { patches: Patches::new(tiles, area.min(MOST_TILES), WIDEST, 1), keeps_filters, block }
    }
}

pub(crate) fn convolve<const M: usize>(call: &Forward) {
    let level = call.context.simd;
    let weights = call.weights.axes([1, 2, 3, 4]);
    let [outputs, inputs, ..] = weights.sizes;
    let Plan { patches, keeps_filters, block: [depth, width] } = Plan::new(call, M);
    let slices = outputs.div_ceil(width);
    let most = patches.largest().iter().product();
    let input_points = Points::<M> { rows: most, columns: inputs };
    let sum_points = Points::<M> { rows: most, columns: width };
    let filter_points = Points::<M> { rows: depth, columns: width };
    let window = Window::buffer_len(tile_slides::<M>(call.slides), patches.largest());
    let slots = if keeps_filters { slices } else { 1 };
    let lens = [
        input_points.len(),
        sum_points.len(),
        window.max(FILTER_STAGE),
        slots * filter_points.len(),
    ];
    let terms = Points::<M>::COUNT * patches.area() * inputs * width;

    call.context.run(
        patches.count() * slices,
        Cost::of_multiply_adds(terms, size_of::<f32>()),
        &|tasks| {
            let mut workspace = Workspace::default();
            let (transformed, memory) =
                workspace.reserve::<f32>(lens.iter().sum()).split_at_mut(lens[0]);
            let (sums, memory) = memory.split_at_mut(lens[1]);
            let (stage, filters) = memory.split_at_mut(lens[2]);
            let end = tasks.end.div_ceil(slices);
            let mut is_kept = vec![false; slots];
            for (number, slices) in joined(tasks, slices, slices) {
                let tiles = patches.get(number);
                let patch = pixels_of::<M>(&tiles, call.pixels());
                let transformed = input_points.over(transformed).narrow(1, 0..tiles.len());
                from_images::<M, { kind::INPUT }, 0>(
                    level,
                    (call.x, 0..inputs),
                    call.slides,
                    &tiles,
                    stage,
                    transformed,
                );
                for slice in slices {
                    let written = slice * width..outputs.min((slice + 1) * width);
                    let sums = sum_points.over(sums).narrow(1, 0..tiles.len());
                    let slot = slice % slots;
                    let filters = filter_points.over(&mut filters[slot * filter_points.len()..]);
                    for read in chunks(0..inputs, depth) {
                        let filters = filters.narrow(1, 0..read.len());
                        if !std::mem::replace(&mut is_kept[slot], keeps_filters) {
                            let some = weights.narrow(0, written.clone()).narrow(1, read.clone());
                            from_filters::<M>(level, some, call.is_reversed, stage, filters);
                        }
                        let left = transformed.narrow(2, read.clone());
                        let sums = sums.narrow(2, 0..written.len().next_multiple_of(CHANNELS));
                        let is_last = read.end == inputs;
                        let (next_written, next_read) =
                            if is_last { (written.end, 0) } else { (written.start, read.end) };
                        let next_filters = weights
                            .narrow(0, next_written..outputs.min(next_written + width))
                            .narrow(1, next_read..inputs.min(next_read + depth));
                        let next_tiles = (is_last && written.end == outputs && number + 1 < end)
                            .then(|| patches.get(number + 1));
                        let regions = [
                            (!keeps_filters).then(|| Region::of(next_filters)),
                            is_last.then(|| Region::of(patch.of(call.out, written.clone()))),
                            next_tiles.map(|tiles| {
                                Region::of(tiles.read_of(
                                    call.x,
                                    tile_slides::<M>(call.slides),
                                    0..inputs,
                                ))
                            }),
                        ];
                        let rows = Points::<M>::COUNT * tiles.len();
                        let ahead =
                            Ahead::during(level, [rows, read.len(), written.len()], regions);
                        for point in 0..Points::<M>::COUNT {
                            let (left, right) = (at_point(left, point), at_point(filters, point));
                            Block {
                                adds: read.start > 0,
                                stretch: stretch(inputs),
                                ahead: Some(&ahead),
                                ..Block::of(left, right, at_point(sums, point))
                            }
                            .multiply(level);
                        }
                    }
                    for channels in chunks(written.clone(), CHANNELS) {
                        let from = sums.narrow(2, channels.start - written.start..width);
                        let bias = bias_of(level, call.bias, channels.clone());
                        to_images::<M>(level, from, &bias, stage, patch.of(call.out, channels));
                        call.verdict.check(level, &stage[..patch.len() * CHANNELS]);
                    }
                }
            }
        },
    );
}

/// The pixels that some `tiles` cover, of images with these `sizes`.
fn pixels_of<const M: usize>(Patch([items, rows, columns]): &Patch, sizes: [usize; 3]) -> Patch {
    let rows = rows.start * M..sizes[1].min(rows.end * M);
    Patch([items.clone(), rows, columns.start * M..sizes[2].min(columns.end * M)])
}
