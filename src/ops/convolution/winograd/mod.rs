//! Winograd's method, for 3 × 3 filters with no stride.
//!
//! ```text
//! for each of the 36 points:
//!     sums[tile, output channel] = inputs[tile, input channel] @ filters[input channel, output channel]
//! ```
//!
//! A tile of 4 × 4 outputs thus takes 36 multiplications for each pair of channels, and not 144. The
//! inputs and the filters are first [transformed](transforms) to those [`points`], and the sums back.
//! This file decides when the method pays, and how its work is cut up.

mod forward;
mod gradient;
mod outliers;
mod points;
mod transforms;

use crate::geometry::{Forward, Slide};
use crate::patches::Patches;
use crate::window::CHANNELS;
pub(crate) use forward::convolve;
pub(crate) use gradient::{suits_gradient, weight_gradient};
use symsum_product::even_share;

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
/// The input channels in a block of filters.
const DEPTH: usize = 64;
/// The most tiles in a patch, and the most across it.
const MOST_TILES: usize = 96;
const WIDEST: usize = 32;

/// With more input channels than this, only F(2, 3) keeps the error under 3 times that of oneDNN's
/// direct method.
const MOST_INPUTS_OF_LARGE_TILES: usize = 512;

/// When Winograd's method is used, for a convolution that it can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Winograd {
    /// Not at all.
    Never,
    /// If it is quicker.
    WhereItPays,
    /// The same, but the results are given up if an outlier has spoilt some. That does not suit
    /// gradients, which often differ a millionfold between the items of a batch, and do no harm so.
    WithoutOutliers,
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
        Winograd::WhereItPays | Winograd::WithoutOutliers
            if inputs.min(outputs) >= FEWEST_CHANNELS => {}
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
        let depth = even_share(inputs, DEPTH, 1);
        let (block, area) = if keeps_filters {
            let width = even_share(outputs, 64, CHANNELS);
            ([depth, width], (SMALL_PATCH / (points * (inputs + width))).max(24))
        } else {
            let block = [depth, even_share(outputs, 32, CHANNELS)];
            (block, (LARGE_PATCH / (points * inputs)).max(12))
        };
        Self { patches: Patches::new(tiles, area.min(MOST_TILES), WIDEST, 1), keeps_filters, block }
    }
}
