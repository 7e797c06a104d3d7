//! A convolution by Winograd's method.
//!
//! - A task transforms a patch of tiles once, and uses it for all of its output channels.
//! - If the transformed filters are few, a thread keeps them for its next patch. Otherwise they are
//!   transformed a block at a time, just before they are used, and patches are larger to repay that.
//! - The transforms magnify the rounding errors of the sums. So the terms are added up in short
//!   stretches, those in blocks, and only then the blocks.

use std::ops::Range;

use super::outliers::are_even;
use super::points::{
    FILTER_STAGE, Points, at_point, from_filters, from_images, tile_slides, to_images,
};
use super::transforms::kind;
use super::{Plan, Winograd};
use crate::geometry::Forward;
use crate::patches::Patch;
use crate::window::{CHANNELS, Window, bias_of};
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::workspace::Workspace;
use symsum_product::{Ahead, Block, Buffer, Input, Region, add_scaled, chunks};

/// The terms that are added up in a register.
const STRETCH: usize = 16;

pub(crate) fn convolve<const M: usize>(call: &Forward, winograd: Winograd) {
    let [_, outputs, inputs, ..] = call.weights.sizes;
    let plan = &Plan::new(call, M);
    let (patches, width) = (&plan.patches, plan.block[1]);
    let slices = outputs.div_ceil(width);
    let terms = Points::<M>::COUNT * patches.area() * inputs * width;
    call.context.run(
        patches.count() * slices,
        Cost::of_multiply_adds(terms, size_of::<f32>()),
        &|tasks| {
            let mut workspace = Workspace::default();
            let mut worker = Worker::<M>::new(call, plan, winograd, &mut workspace);
            let end = tasks.end.div_ceil(slices);
            for (number, slices) in joined(tasks, slices, slices) {
                if !call.verdict.is_right() {
                    return;
                }
                let next = (number + 1 < end).then(|| patches.get(number + 1));
                worker.run(
                    &patches.get(number),
                    slices.start * width..outputs.min(slices.end * width),
                    next,
                );
            }
        },
    );
}

/// A thread's working memory. All but the stage are values at the points.
struct Worker<'a, const M: usize> {
    call: &'a Forward<'a>,
    plan: &'a Plan,
    winograd: Winograd,
    inputs: Buffer<'a, 3>,
    sums: Buffer<'a, 3>,
    /// The sums of one block of terms, at one point.
    of_block: Buffer<'a, 2>,
    /// A slot for each block of filters if they are kept, and otherwise one for all.
    filters: &'a mut [f32],
    is_filled: Vec<bool>,
    /// Where pixels and weights lie on their way to or from a transform.
    stage: &'a mut [f32],
}

impl<'a, const M: usize> Worker<'a, M> {
    fn new(
        call: &'a Forward,
        plan: &'a Plan,
        winograd: Winograd,
        workspace: &'a mut Workspace,
    ) -> Self {
        let ([_, outputs, inputs, ..], [depth, width]) = (call.weights.sizes, plan.block);
        let tiles = plan.patches.largest().iter().product();
        let [of_inputs, of_sums] =
            [inputs, width].map(|columns| Points::<M> { rows: tiles, columns });
        let slots =
            if plan.keeps_filters { outputs.div_ceil(width) * inputs.div_ceil(depth) } else { 1 };
        let window = Window::buffer_len(tile_slides::<M>(call.slides), plan.patches.largest());
        let filters = slots * Points::<M> { rows: depth, columns: width }.len();
        let lens =
            [of_inputs.len(), of_sums.len(), tiles * width, filters, window.max(FILTER_STAGE)];
        let mut memory = workspace.reserve::<f32>(lens.iter().sum());
        let [inputs, sums, of_block, filters, stage] =
            lens.map(|len| memory.split_off_mut(..len).expect("there is room for all"));
        Self {
            call,
            plan,
            winograd,
            inputs: of_inputs.over(inputs),
            sums: of_sums.over(sums),
            of_block: Buffer::new(of_block, [tiles, width], [width, 1]),
            filters,
            is_filled: vec![false; slots],
            stage,
        }
    }

    /// Writes some `outputs` of some `tiles`. `next` are the tiles that this thread takes after them.
    fn run(&mut self, tiles: &Patch, outputs: Range<usize>, next: Option<Patch>) {
        let (call, [depth, width]) = (self.call, self.plan.block);
        let (level, inputs) = (call.context.simd, call.x.sizes[1]);
        let patch = pixels_of::<M>(tiles, call.pixels());
        let transformed = self.inputs.narrow(1, 0..tiles.len());
        from_images::<M, { kind::INPUT }, 0>(
            level,
            (call.x, 0..inputs),
            call.slides,
            tiles,
            self.stage,
            transformed,
        );
        let next_inputs = next.map(|tiles| {
            Region::of(tiles.read_of(call.x, tile_slides::<M>(call.slides), 0..inputs))
        });
        for written in chunks(outputs.clone(), width) {
            for read in chunks(0..inputs, depth) {
                let is_last = read.end == inputs;
                let next_block = if is_last { [0, written.end] } else { [read.end, written.start] };
                let regions = [
                    (!self.plan.keeps_filters).then(|| Region::of(self.weights(next_block))),
                    is_last.then(|| Region::of(patch.of(call.out, written.clone()))),
                    next_inputs.filter(|_| is_last && written.end == outputs.end),
                ];
                let sizes = [Points::<M>::COUNT * tiles.len(), read.len(), written.len()];
                self.add_block(
                    tiles.len(),
                    read,
                    written.clone(),
                    &Ahead::during(level, sizes, regions),
                );
            }
            for channels in chunks(written.clone(), CHANNELS) {
                let from = self.sums.narrow(2, channels.start - written.start..width);
                let bias = bias_of(level, call.bias, channels.clone());
                to_images::<M>(
                    level,
                    from,
                    &bias,
                    self.stage,
                    patch.of(call.out, channels.clone()),
                );
                let results = &self.stage[..patch.len() * CHANNELS];
                if self.winograd != Winograd::WithoutOutliers {
                    call.verdict.check(level, results);
                } else if !are_even(level, results, channels.len()) {
                    call.verdict.reject();
                }
            }
        }
    }

    /// The block of weights that starts at this input and output channel.
    fn weights(&self, [input, output]: [usize; 2]) -> Input<'a, 4> {
        let (all, [depth, width]) = (self.call.weights.axes([1, 2, 3, 4]), self.plan.block);
        all.narrow(0, output..all.sizes[0].min(output + width))
            .narrow(1, input..all.sizes[1].min(input + depth))
    }

    /// Adds the terms of the channels that are `read` to the sums of so many `tiles`.
    fn add_block(
        &mut self,
        tiles: usize,
        read: Range<usize>,
        written: Range<usize>,
        ahead: &Ahead,
    ) {
        let (level, [depth, width]) = (self.call.context.simd, self.plan.block);
        let number =
            written.start / width * self.call.x.sizes[1].div_ceil(depth) + read.start / depth;
        let (slot, weights) =
            (number % self.is_filled.len(), self.weights([read.start, written.start]));
        let points = Points::<M> { rows: depth, columns: width };
        let filters =
            points.over(&mut self.filters[slot * points.len()..]).narrow(1, 0..read.len());
        if !std::mem::replace(&mut self.is_filled[slot], self.plan.keeps_filters) {
            from_filters::<M>(level, weights, self.call.is_reversed, self.stage, filters);
        }
        let columns = 0..written.len().next_multiple_of(CHANNELS);
        let inputs = self.inputs.narrow(2, read.clone());
        let all_sums = self.sums.narrow(1, 0..tiles).narrow(2, columns.clone());
        let of_block = self.of_block.narrow(0, 0..tiles).narrow(1, columns);
        for point in 0..Points::<M>::COUNT {
            let sums = at_point(all_sums, point);
            let to = if read.start == 0 { sums } else { of_block };
            let product = Block::of(at_point(inputs, point), at_point(filters, point), to);
            Block { stretch: STRETCH, ahead: Some(ahead), ..product }.multiply(level);
            if read.start > 0 {
                add_scaled(level, of_block, 1.0, sums);
            }
        }
    }
}

/// The pixels that some `tiles` cover, of images with these `sizes`.
fn pixels_of<const M: usize>(Patch([items, rows, columns]): &Patch, sizes: [usize; 3]) -> Patch {
    let rows = rows.start * M..sizes[1].min(rows.end * M);
    Patch([items.clone(), rows, columns.start * M..sizes[2].min(columns.end * M)])
}
