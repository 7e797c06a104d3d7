//! The traversal that all activations share: it hands tiles to a kernel, staging those that are
//! strided, ragged or about to be overwritten.

use std::ops::Range;

use smallvec::SmallVec;

use super::kernel::{Job, Kernel, Shape};
use super::plan::{Cut, PairTile, Plan};
use crate::flat::{Flat, Scratch};
use crate::parallel::Shared;
use crate::{Context, View};

/// One pass over tensors that all have the plan's shape and dtype.
pub(super) struct Traversal<'a> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    kernel: &'a dyn Kernel,
    inputs: SmallVec<[Flat<'a>; 2]>,
    output: Option<Flat<'a>>,
    mask: Shared<u8>,
    in_place: bool,
}

/// A thread's buffers.
#[derive(Default)]
struct Staging {
    inputs: [[Scratch; 3]; 2],
    output: Scratch,
    /// A bit for each element of a blended tile, set where the partner lies ahead.
    first: Vec<u8>,
    /// Where in its row the tile that `first` describes starts.
    phase: Option<usize>,
}

impl<'a> Traversal<'a> {
    /// Runs `kernel` over every tile. Without an `output`, only the mask is written.
    ///
    /// # Safety
    /// The tensors have the plan's shape and dtype, and there are as many inputs as the kernel
    /// reads. `output` is writable, and either apart from the inputs or, if the plan's tiles are
    /// closed, the same tensor as the first. `mask` has the plan's size if the kernel uses it.
    pub unsafe fn run(
        context: &'a Context<'a>,
        plan: &'a Plan,
        kernel: &'a dyn Kernel,
        inputs: &[&'a View<'a>],
        output: Option<&'a View<'a>>,
        mask: *mut u8,
    ) {
        if plan.len == 0 {
            return;
        }
        let this = Self {
            context,
            plan,
            kernel,
            inputs: inputs.iter().map(|input| Flat::new(input, &plan.order)).collect(),
            output: output.map(|output| Flat::new(output, &plan.order)),
            mask: Shared(mask),
            in_place: inputs.first().map(|input| input.data) == output.map(|output| output.data),
        };
        let tiles = plan.tiles();
        context.run(tiles, plan.len / tiles * plan.dtype.size(), &|tiles| {
            let mut staging = Staging::default();
            for tile in tiles {
                match plan.cut {
                    Cut::Pairs { rows, pieces } => {
                        this.pairs(plan.pair_tile(tile, rows, pieces), &mut staging);
                    }
                    Cut::Blend { len } => this.blend(plan.blend_tile(tile, len), len, &mut staging),
                }
            }
        });
    }

    fn pairs(&self, tile: PairTile, staging: &mut Staging) {
        let Plan { row, shift, lanes, .. } = *self.plan;
        let width = self.plan.dtype.size();
        // Whole rows are one stretch of the tensor, and a piece of a long row is two.
        let whole = tile.len == shift;
        let len = if whole { tile.rows * row } else { tile.len };
        let stretches = [tile.start, tile.start + shift].map(|start| start..start + len);
        let stretches = &stretches[..if whole { 1 } else { 2 }];
        // In place, the overlapping vector at a ragged end would read results.
        let copy = self.in_place && !tile.len.is_multiple_of(lanes);

        let mut job = self.job(Shape::Pairs { rows: tile.rows, pitch: row }, tile.len);
        job.mask = self.mask.at(tile.mask_offset);
        for ((input, runs), scratch) in
            self.inputs.iter().zip(&mut job.inputs).zip(&mut staging.inputs)
        {
            for ((stretch, run), scratch) in stretches.iter().zip(&mut *runs).zip(scratch) {
                *run = window(input, stretch.start as isize, len, stretch, copy, scratch);
            }
            if whole {
                runs[1] = runs[0].wrapping_add(shift * width);
            }
        }
        self.finish(job, stretches, len, &mut staging.output);
    }

    fn blend(&self, tile: Range<usize>, full_len: usize, staging: &mut Staging) {
        let Plan { row, shift, lanes, .. } = *self.plan;
        let width = self.plan.dtype.size();
        let behind = if self.kernel.reverse() { row - shift } else { shift };
        let (ahead, phase) = (row - behind, tile.start % row);
        if staging.phase.replace(phase) != Some(phase) {
            let len = full_len.min(self.plan.len).next_multiple_of(lanes);
            mark_first(&mut staging.first, len, phase, row, behind);
        }

        let (start, len) = (tile.start as isize, tile.len().next_multiple_of(lanes));
        let mut job = self.job(Shape::Blend { first: staging.first.as_ptr() }, tile.len());
        job.mask = self.mask.at(tile.start / 4);
        for ((input, runs), [a, b, c]) in
            self.inputs.iter().zip(&mut job.inputs).zip(&mut staging.inputs)
        {
            *runs = if self.plan.tiles_are_closed() {
                let base =
                    window(input, start - behind as isize, len + row, &tile, self.in_place, a);
                [behind, row, 0].map(|offset| base.wrapping_add(offset * width))
            } else {
                let all = 0..self.plan.len;
                let run =
                    |offset, scratch| window(input, start + offset, len, &all, false, scratch);
                let (ahead_by, behind_by) = (ahead as isize, -(behind as isize));
                // A tile that lies on one side of the roll's seam has no use for the other.
                if phase + len <= behind || (phase >= behind && phase + len <= row) {
                    let partner = run(if phase < behind { ahead_by } else { behind_by }, b);
                    [run(0, a), partner, partner]
                } else {
                    [run(0, a), run(ahead_by, b), run(behind_by, c)]
                }
            };
        }
        self.finish(job, &[tile], len, &mut staging.output);
    }

    fn job(&self, shape: Shape, len: usize) -> Job {
        let null = std::ptr::null_mut();
        Job {
            shape,
            len,
            inputs: [[null; 3]; 2],
            outputs: [null; 2],
            mask: null,
            prefetch: self.plan.prefetch,
        }
    }

    /// Runs `job` into `stretches` of the output, each of which needs `room` elements.
    fn finish(&self, mut job: Job, stretches: &[Range<usize>], room: usize, scratch: &mut Scratch) {
        let width = self.plan.dtype.size();
        let direct = |stretch: &Range<usize>| {
            self.output.as_ref().filter(|_| stretch.len() == room)?.direct(stretch.clone())
        };
        let mut staged = [false; 2];
        for (i, stretch) in stretches.iter().enumerate() {
            job.outputs[i] = direct(stretch).unwrap_or_else(|| {
                staged[i] = true;
                scratch.reserve(stretches.len() * room * width).wrapping_add(i * room * width)
            });
        }
        if stretches.len() == 1 {
            job.outputs[1] = job.outputs[0].wrapping_add(self.plan.shift * width);
        }
        // SAFETY: every run is a stretch of a tensor or a buffer with the room that the shape
        // needs. Tiles are disjoint in the output and the mask, and each runs on one thread.
        unsafe {
            self.kernel.run(self.context.simd, self.plan.dtype, &job);
            for (i, stretch) in stretches.iter().enumerate().filter(|&(i, _)| staged[i]) {
                if let Some(output) = &self.output {
                    output.scatter(stretch.clone(), job.outputs[i]);
                }
            }
        }
    }
}

/// `len` readable elements from `start`, of which those in `needed` are the input's.
/// The rest, which may lie outside the tensor, only ever fill lanes that are thrown away.
fn window(
    input: &Flat,
    start: isize,
    len: usize,
    needed: &Range<usize>,
    copy: bool,
    scratch: &mut Scratch,
) -> *const u8 {
    if let (false, Ok(start)) = (copy, usize::try_from(start))
        && let Some(direct) = input.direct(start..start + len)
    {
        return direct;
    }
    let buffer = scratch.reserve(len * input.width());
    let from = start.max(needed.start as isize);
    let to = (start + len as isize).min(needed.end as isize);
    if from < to {
        // SAFETY: `from..to` lies inside both `needed`, a part of the tensor, and the window.
        unsafe {
            let target = buffer.add((from - start) as usize * input.width());
            input.gather(from as usize..to as usize, target);
        }
    }
    buffer
}

/// Sets bit `i` of `len` where `(phase + i) % row < leading`.
fn mark_first(bits: &mut Vec<u8>, len: usize, phase: usize, row: usize, leading: usize) {
    bits.clear();
    // The bytes repeat after `row` of them.
    bits.resize((len / 8).min(row), 0);
    let end = phase + 8 * bits.len();
    for row_start in (0..end).step_by(row) {
        let (from, to) = (row_start.max(phase), (row_start + leading).min(end));
        if from < to {
            let (from, last) = (from - phase, to - 1 - phase);
            let earlier = bits[from / 8];
            bits[from / 8..=last / 8].fill(0xff);
            bits[from / 8] = earlier | 0xff << (from % 8);
            bits[last / 8] &= 0xff >> (7 - last % 8);
        }
    }
    while bits.len() < len / 8 {
        bits.extend_from_within(..bits.len().min(len / 8 - bits.len()));
    }
}
