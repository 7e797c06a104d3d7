//! Feeds each tile's rows to a kernel, and carries its partial sums up to totals.

use super::fold::{fold_joined, fold_short_rows};
use super::kernel::{Batch, Kernel, NARROW_ROW, Repeat};
use super::output::Output;
use super::plan::{Plan, Row, Tile};
use super::term::Partial;
use crate::flat::Scratch;
use crate::layout::Axis;
use crate::parallel::Shared;
use crate::simd::{Reader, dispatch};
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
        let (tasks, outputs) = (plan.tiles() * plan.parts, plan.tile_outputs());
        let mut shares =
            vec![P::Total::default(); if plan.parts > 1 { tasks * outputs } else { 0 }];
        let shared = Shared(shares.as_mut_ptr());

        context.run(tasks, self.input.len() / tasks * self.input.dtype().size(), &|tasks| {
            let mut buffers = Buffers::<P>::default();
            for task in tasks {
                let tile = plan.tile(task / plan.parts);
                if self.sum(&tile, task % plan.parts, &mut buffers) {
                    continue;
                }
                let Buffers { totals, converted, .. } = &mut buffers;
                // SAFETY: each task has its own share, and without shares its own tile.
                unsafe {
                    if plan.parts > 1 {
                        shared
                            .at(task * outputs)
                            .copy_from_nonoverlapping(totals.as_ptr(), totals.len());
                    } else {
                        self.output.write(&tile, totals, converted);
                    }
                }
            }
        });

        let mut converted = Scratch::default();
        for (index, shares) in shares.chunks_exact_mut(plan.parts * outputs).enumerate() {
            let (tile, (totals, others)) = (plan.tile(index), shares.split_at_mut(outputs));
            for share in others.chunks_exact(outputs) {
                add::<_, P::Total>(totals, share);
            }
            // SAFETY: the other threads have finished.
            unsafe {
                self.output.write(&tile, &totals[..tile.blocks * tile.columns], &mut converted)
            };
        }
    }

    /// Sums one part of a tile's rows into `buffers.totals`; or, where a single round of partial
    /// sums holds all the terms, writes the result to the output and returns true.
    fn sum(&self, tile: &Tile, part: usize, buffers: &mut Buffers<P>) -> bool {
        let Output { plan, level, .. } = *self.output;
        let Buffers { partial, folded, totals, converted } = buffers;
        let outputs = tile.blocks * tile.columns;
        let group = plan.group;
        let len = if plan.row == Row::Long { outputs } else { outputs * group };
        // A block that ends inside a vector writes past its end, for which the output has no room.
        let spills = plan.row != Row::Long && !tile.columns.is_multiple_of(16);
        if let Some(to) = self
            .output
            .direct::<P>(tile)
            .filter(|_| len == outputs && !spills && plan.is_one_step())
        {
            // SAFETY: the one batch sets exactly the tile's sums, which are its part of the output.
            self.batches(plan, tile, part, |batch, _| unsafe {
                (self.kernel)(level, &Batch { first: true, ..batch }, to)
            });
            return true;
        }
        // SAFETY: the buffer is aligned, initialised and this long, with a vector to spare.
        let partial = unsafe {
            std::slice::from_raw_parts_mut(
                partial.reserve(len * size_of::<P>() + 64).cast::<P>(),
                len + 64 / size_of::<P>(),
            )
        };
        totals.clear();

        let mut close = |partial: &mut [P], last: bool| {
            let sums = if len == outputs {
                &partial[..len]
            } else {
                folded.resize(outputs, P::default());
                match plan.row {
                    Row::Kept { joined } => {
                        dispatch!(level, _simd => fold_joined(partial, joined, tile.columns, folded))
                    }
                    // SAFETY: `partial` has `group` terms for each output.
                    _ => unsafe {
                        fold_short_rows(
                            level,
                            partial.as_ptr(),
                            group,
                            folded.as_mut_ptr(),
                            outputs,
                        )
                    },
                }
                &folded[..]
            };
            if last && totals.is_empty() && plan.parts == 1 {
                // SAFETY: these are the tile's sums, and no other task has a part of it.
                unsafe { self.output.write(tile, sums, converted) };
                return true;
            }
            totals.resize(outputs, Default::default());
            dispatch!(level, _simd => add(totals, sums));
            false
        };

        let mut steps = 0;
        self.batches(plan, tile, part, |mut batch, whole| {
            if steps + batch.steps.count > STEPS {
                close(partial, false);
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
        close(partial, true)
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
                if pitch.is_some() && blocks == 1 && len <= NARROW_ROW && count > rows.streams.size
                {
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
