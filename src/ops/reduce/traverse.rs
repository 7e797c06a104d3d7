//! Feeds each tile's rows to a kernel, and carries its partial sums up to totals.

use super::kernel::{Batch, Kernel, NARROW_ROW, Repeat, fold_joined};
use super::output::Output;
use super::plan::{Plan, Row, Tile};
use crate::layout::Axis;
use crate::parallel::Shares;
use crate::scratch::Scratch;
use crate::simd::{MOST_LANES, Partial, Reader, dispatch, fold_short_rows};
use crate::{Context, View};

/// Steps added to a partial sum before it moves to the total. This bounds the rounding error of
/// floats, and keeps the 32-bit partial sums of bytes from overflowing.
const STEPS: usize = 32;

pub(super) struct Traversal<'a, P> {
    pub input: &'a View<'a>,
    pub output: &'a Output<'a>,
    pub kernel: Kernel<P>,
}

/// A thread's buffers.
#[derive(Default)]
struct Buffers<P: Partial> {
    partial: Scratch,
    folded: Vec<P>,
    totals: Vec<P::Total>,
    converted: Scratch,
}

impl<P: Partial> Traversal<'_, P> {
    /// # Safety
    /// The plan was made for the input and the output, which is writable; the kernel reads the
    /// input's dtype.
    pub unsafe fn run(&self, context: &Context) {
        let plan = self.output.plan;
        let tasks = plan.tiles() * plan.parts;
        let mut shares = Shares::new(plan.tiles(), plan.parts, plan.tile_outputs());
        context.run(tasks, self.input.len() / tasks * self.input.dtype().size(), &|tasks| {
            let mut buffers = Buffers::<P>::default();
            for task in tasks {
                let tile = plan.tile(task / plan.parts);
                // SAFETY: each task has its own share, and without shares its own tile.
                unsafe {
                    if !self.sum_directly(&tile) {
                        self.sum(&tile, task, &shares, &mut buffers);
                    }
                }
            }
        });

        let mut converted = Scratch::default();
        for (index, totals) in shares.totals().enumerate() {
            let tile = plan.tile(index);
            let totals = &totals[..tile.blocks * tile.columns];
            // SAFETY: the other threads have finished.
            unsafe { self.output.write(&tile, totals, &mut converted) };
        }
    }

    /// Sums a tile straight into the output, if one step does it and nothing is left to convert.
    ///
    /// # Safety
    /// The tile is one of the plan's, and this thread's alone unless it has several parts.
    unsafe fn sum_directly(&self, tile: &Tile) -> bool {
        let Output { plan, level, .. } = *self.output;
        // A block that ends inside a vector writes past its end, for which the output has no room.
        let fits =
            plan.row == Row::Long || plan.group == 1 && tile.columns.is_multiple_of(MOST_LANES);
        let Some(to) = self.output.direct::<P>(tile).filter(|_| fits && plan.is_one_step()) else {
            return false;
        };
        // SAFETY: the one batch sets exactly the tile's sums, which are its part of the output.
        self.batches(plan, tile, 0, |batch, _| unsafe {
            (self.kernel)(level, &Batch { first: true, ..batch }, to)
        });
        true
    }

    /// Sums a task's part of a tile's rows, into its share or else the output.
    ///
    /// # Safety
    /// No other thread runs this task, which is a part of this tile.
    unsafe fn sum(
        &self,
        tile: &Tile,
        task: usize,
        shares: &Shares<P::Total>,
        buffers: &mut Buffers<P>,
    ) {
        let Output { plan, level, .. } = *self.output;
        let Buffers { partial, folded, totals, converted } = buffers;
        let outputs = tile.blocks * tile.columns;
        let len = MOST_LANES + if plan.row == Row::Long { outputs } else { outputs * plan.group };
        // SAFETY: the buffer is aligned, initialised and this long, which leaves a vector to spare.
        let partial = unsafe {
            std::slice::from_raw_parts_mut(partial.reserve(len * size_of::<P>()).cast::<P>(), len)
        };
        let carry = |totals: &mut Vec<P::Total>, sums: &[P]| {
            totals.resize(outputs, Default::default());
            dispatch!(level, _simd => add(totals, sums));
        };

        totals.clear();
        let mut steps = 0;
        self.batches(plan, tile, task % plan.parts, |mut batch, whole| {
            if steps + batch.steps.count > STEPS {
                carry(totals, self.fold(tile, partial, folded));
                steps = 0;
            }
            // A shorter row would not set all the sums.
            batch.first = steps == 0 && whole;
            if steps == 0 && !whole {
                partial.fill(P::default());
            }
            // SAFETY: the rows come from the plan, and `partial` was sized for it.
            unsafe { (self.kernel)(level, &batch, partial.as_mut_ptr()) };
            steps += batch.steps.count;
        });
        if steps == 0 {
            partial.fill(P::default());
        }

        let sums = self.fold(tile, partial, folded);
        // SAFETY: the share, or with one part the tile, is this task's.
        unsafe {
            if plan.parts == 1 && totals.is_empty() {
                return self.output.write(tile, sums, converted);
            }
            carry(totals, sums);
            if plan.parts == 1 {
                self.output.write(tile, totals, converted)
            } else {
                shares.put(task, totals)
            }
        }
    }

    /// One sum for each of a tile's outputs, from its partial sums, which this spoils.
    fn fold<'b>(&self, tile: &Tile, partial: &'b mut [P], folded: &'b mut Vec<P>) -> &'b [P] {
        let Output { plan, level, .. } = *self.output;
        let outputs = tile.blocks * tile.columns;
        if plan.row == Row::Long || plan.group == 1 {
            return &partial[..outputs];
        }
        let terms = &mut partial[..outputs * plan.group];
        folded.resize(outputs, P::default());
        if plan.row == Row::Kept {
            dispatch!(level, _simd => fold_joined(terms, plan.group, tile.columns, folded));
        } else {
            // SAFETY: the slices have `group` terms and a sum for each output.
            unsafe {
                fold_short_rows(level, terms.as_ptr(), plan.group, folded.as_mut_ptr(), outputs)
            };
        }
        folded
    }

    /// Calls `visit` with each batch of a part, and whether its rows have the full length.
    fn batches(&self, plan: &Plan, tile: &Tile, part: usize, mut visit: impl FnMut(Batch, bool)) {
        let width = self.input.dtype().size();
        let group = plan.group;
        let block_step = plan.blocks.axis.strides[0];
        let repeat = |count: usize, stride: usize| Repeat { count, bytes: stride * width };
        for rows in &plan.rows {
            let (mut len, mut blocks) = (rows.len * tile.columns, tile.blocks);
            let pitch = (plan.row != Row::Long).then_some(group * tile.columns);
            // Blocks that follow each other in memory and in the sums are one long row.
            if pitch == Some(len) && block_step == len * plan.step {
                (len, blocks) = (len * blocks, 1);
            }
            let Axis { size: line, strides: [stride] } = rows.steps;
            let all = rows.outer.len() * line;
            let share = all.div_ceil(plan.parts);
            let (mut next, end) = (part * share, all.min((part + 1) * share));
            while next < end {
                let count = STEPS.min(end - next).min(line - next % line);
                let offset = tile.offsets[0]
                    + rows.start
                    + rows.outer.offsets(next / line).step()[0]
                    + next % line * stride;
                let mut batch = Batch {
                    reader: Reader::new(self.input, plan.step),
                    start: self.input.data.wrapping_add(offset * width),
                    len,
                    blocks: repeat(blocks, block_step),
                    streams: repeat(rows.streams.size, rows.streams.strides[0]),
                    steps: repeat(count, stride),
                    pitch,
                    first: false,
                };
                // Streams add up in registers, so for a lone narrow block the steps take that role.
                if pitch.is_some() && blocks == 1 && len < NARROW_ROW && count > rows.streams.size {
                    std::mem::swap(&mut batch.streams, &mut batch.steps);
                }
                visit(batch, rows.len == group);
                next += count;
            }
        }
    }
}

#[inline(always)]
fn add<T: Partial + From<P>, P: Copy>(totals: &mut [T], sums: &[P]) {
    for (total, &sum) in totals.iter_mut().zip(sums) {
        *total = total.plus(sum.into());
    }
}
