//! Feeds each tile's rows to a kernel, and carries its partial sums up to totals.

use super::fold::{fold_joined, fold_short_rows};
use super::kernel::{BATCH, Batch, Kernel};
use super::output::{Output, Total};
use super::plan::{Plan, Row, Tile};
use super::term::Partial;
use crate::flat::Scratch;
use crate::parallel::Shared;
use crate::simd::{Reader, dispatch};
use crate::{Context, View};

/// Batches added to a partial sum before it moves to the total. This bounds the rounding error of
/// floats, and keeps the 32-bit partial sums of bytes from overflowing.
const BATCHES: usize = 16;
/// Bytes ahead of a sequential read at which to prefetch.
const AHEAD: usize = 2048;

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
        let mut shares = vec![P::Total::default(); if plan.parts > 1 { tasks * outputs } else { 0 }];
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
                        shared.at(task * outputs).copy_from_nonoverlapping(totals.as_ptr(), totals.len());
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
            unsafe { self.output.write(&tile, &totals[..tile.blocks * tile.columns], &mut converted) };
        }
    }

    /// Sums one part of a tile's rows into `buffers.totals`; or, where a single round of partial
    /// sums is already the result, writes that to the output and returns true.
    fn sum(&self, tile: &Tile, part: usize, buffers: &mut Buffers<P>) -> bool {
        let Output { plan, level, .. } = *self.output;
        let Buffers { partial, folded, totals, .. } = buffers;
        let outputs = tile.blocks * tile.columns;
        let group = plan.rows[0].as_ref().map_or(1, |rows| rows.len);
        let len = if plan.row == Row::Long { outputs } else { outputs * group };
        // SAFETY: the buffer is aligned, initialised and this long, with a vector to spare.
        let partial = unsafe {
            std::slice::from_raw_parts_mut(partial.reserve(len * size_of::<P>() + 64).cast::<P>(), len + 64 / size_of::<P>())
        };
        totals.clear();

        let mut close = |partial: &mut [P], last: bool| {
            let partial = &mut partial[..len];
            let sums = if len == outputs {
                partial
            } else {
                folded.resize(outputs, P::default());
                dispatch!(level, _simd => match plan.row {
                    Row::Kept { joined } => fold_joined(partial, joined, tile.columns, folded),
                    _ => fold_short_rows(partial, group, folded),
                });
                &mut folded[..]
            };
            if last && totals.is_empty() && plan.parts == 1 && self.output.takes::<P>() {
                // SAFETY: these are the tile's results, in the output's dtype.
                unsafe { self.output.place(tile, sums.as_ptr().cast()) };
                return true;
            }
            totals.resize(outputs, Default::default());
            dispatch!(level, _simd => add(totals, sums));
            false
        };

        let mut batches = 0;
        self.batches(plan, tile, part, |mut batch, whole| {
            if batches == BATCHES {
                close(partial, false);
                batches = 0;
            }
            // A shorter row would not set all the sums.
            batch.first = batches == 0 && whole;
            if batches == 0 && !whole {
                partial.fill(P::default());
            }
            // SAFETY: the rows come from the plan, and `partial` was sized for it.
            unsafe { (self.kernel)(level, &batch, partial.as_mut_ptr()) };
            batches += 1;
        });
        if batches == 0 {
            partial.fill(P::default());
        }
        close(partial, true)
    }

    /// Calls `visit` with each batch of a part, and whether its rows have the full length.
    fn batches(&self, plan: &Plan, tile: &Tile, part: usize, mut visit: impl FnMut(Batch, bool)) {
        let width = self.input.dtype().size();
        let group = plan.rows[0].as_ref().map_or(1, |rows| rows.len);
        let block_step = plan.blocks.axis.strides[0];
        for rows in plan.rows.iter().flatten() {
            let (mut len, mut blocks) = (rows.len * tile.columns, tile.blocks);
            let pitch = (plan.row != Row::Long).then_some(group * tile.columns);
            // Blocks that follow each other in memory and in the sums are one long row.
            if pitch == Some(len) && block_step == len * plan.step {
                (len, blocks) = (len * blocks, 1);
            }
            let share = rows.axes.len().div_ceil(plan.parts);
            let mut left = share.min(rows.axes.len().saturating_sub(part * share));
            let mut offsets = rows.axes.offsets(part * share);
            let base = self.input.data.wrapping_add((tile.offsets[0] + rows.start) * width).cast_const();
            while left > 0 {
                let mut addresses = [base; BATCH];
                let addresses = &mut addresses[..left.min(BATCH)];
                for address in &mut *addresses {
                    *address = base.wrapping_add(offsets.step()[0] * width);
                }
                left -= addresses.len();
                // Rows that are read side by side are each followed by their place in the next batch.
                let side_by_side = pitch.is_some() && blocks == 1 && left > 0;
                let next = base.wrapping_add(offsets.peek()[0] * width);
                let batch = Batch {
                    reader: Reader::new(self.input, plan.step),
                    rows: addresses,
                    len,
                    blocks,
                    block_bytes: block_step * width,
                    pitch,
                    first: false,
                    ahead: if side_by_side && len * width <= AHEAD { next.addr().wrapping_sub(addresses[0].addr()) } else { AHEAD / addresses.len() },
                };
                visit(batch, rows.len == group);
            }
        }
    }
}

#[inline(always)]
fn add<T: Total + From<P>, P: Copy>(totals: &mut [T], sums: &[P]) {
    for (total, &sum) in totals.iter_mut().zip(sums) {
        *total = total.add_wrapping(sum.into());
    }
}
