//! Feeds each patch's batches to a kernel, carries its states up to totals, and finishes them.

use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::kernel::{Job, Kernel, fold_joined};
use super::plan::{Batch, Patch, Plan, Row};
use super::{Finish, Partial, State};
use crate::driver::{Shared, Shares, Stage, Tile, TileMut};
use crate::runtime::scratch::Scratch;
use crate::simd::dispatch;
use crate::{Context, View, ViewMut};

pub(super) struct Traversal<'a, P: Partial> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    input: &'a View<'a>,
    /// Each with its bytes an element.
    outputs: SmallVec<[(Shared<'a, u8>, usize); 2]>,
    kernel: Kernel<'a, P>,
    finish: &'a dyn Finish<P>,
    /// A bit for each patch that one of its parts has settled. With parts, there are under 64.
    settled: AtomicU64,
    shares: Shares<P::Total>,
}

/// A thread's buffers.
struct Buffers<P: Partial> {
    partial: Scratch<P>,
    folded: Vec<P>,
    totals: Vec<P::Total>,
    stage: Stage,
}

impl<'a, P: Partial> Traversal<'a, P> {
    /// The plan must be for the strides of `input` and of all the `outputs`.
    pub fn run(
        context: &'a Context,
        plan: &'a Plan,
        (input, outputs): (&'a View, &'a [&mut ViewMut]),
        (kernel, finish): (Kernel<'a, P>, &'a dyn Finish<P>),
    ) {
        // SAFETY: the outputs are borrowed exclusively, and the patches do not overlap. A patch
        // with several parts is written only after all tasks have ended.
        let outputs = outputs.iter().map(|out| (unsafe { Shared::of(out) }, out.0.dtype().size()));
        let (outputs, settled) = (outputs.collect(), AtomicU64::new(0));
        let shares = Shares::new(plan.patches(), plan.parts);
        let mut this = Self { context, plan, input, outputs, kernel, finish, settled, shares };
        let tasks = plan.patches() * plan.parts;
        context.run(tasks, input.len() / tasks * input.dtype().size(), &|tasks| {
            let (partial, folded, totals, stage) = Default::default();
            let mut buffers = Buffers { partial, folded, totals, stage };
            for task in tasks {
                let patch = plan.patch(task / plan.parts);
                if !this.reduce_directly(&patch) {
                    this.reduce(&patch, task, &mut buffers);
                }
            }
        });
        for (index, totals) in this.shares.totals().into_iter().enumerate() {
            let fill = |output, to: TileMut<u8>| finish.finish(output, &totals, to);
            this.write(&plan.patch(index), &mut Stage::default(), fill);
        }
    }

    fn add(&self, batch: Batch, states: (Tile<P>, TileMut<P>), first: bool) {
        (self.kernel)(&Job {
            level: self.context.simd,
            input: self.input.tile(),
            batch,
            states,
            first,
        });
    }

    /// Reduces a patch straight into the output, if one step does it and nothing is left to finish.
    fn reduce_directly(&self, patch: &Patch) -> bool {
        let Some(to) = self.finish.as_states(self.outputs[0].0.tile()) else { return false };
        let direct = self.plan.is_direct(patch);
        if direct {
            let to = to.part(patch.grid.start, patch.blocks * patch.columns);
            self.plan.batches(patch, 0, |batch| {
                self.add(batch, (Tile::EMPTY, to), true);
                true
            });
        }
        direct
    }

    /// Reduces a task's part of a patch's rows, into its share or else the outputs.
    fn reduce(&self, patch: &Patch, task: usize, buffers: &mut Buffers<P>) {
        let (plan, level) = (self.plan, self.context.simd);
        let Buffers { partial, folded, totals, stage } = buffers;
        let results = patch.blocks * patch.columns;
        let len = if plan.row == Row::Long { results } else { results * plan.group };
        let partial = partial.reserve(len + plan.needs.lanes, P::START);
        let carry = |totals: &mut Vec<P::Total>, states: &[P]| {
            totals.resize(results, State::START);
            dispatch!(level, _simd => for (total, &state) in totals.iter_mut().zip(states) {
                *total = total.combine(state.into());
            });
        };
        let own = if plan.parts > 1 { 1 << (task / plan.parts) } else { 0 };

        totals.clear();
        let mut steps = 0;
        plan.batches(patch, task % plan.parts, |batch| {
            if P::SETTLES && self.settled.load(Ordering::Relaxed) & own != 0 {
                return false;
            }
            if steps + batch.steps.size > P::STEPS {
                carry(totals, self.fold(patch, partial, folded));
                steps = 0;
            }
            if steps == 0 && !batch.whole {
                partial.fill(P::START);
            }
            self.add(batch, TileMut::both(partial), steps == 0 && batch.whole);
            steps += batch.steps.size;
            let settled = P::SETTLES && partial[..len].iter().all(|state| state.is_settled());
            if settled {
                self.settled.fetch_or(own, Ordering::Relaxed);
            }
            !settled
        });
        if steps == 0 {
            partial.fill(P::START);
        }

        let states = self.fold(patch, partial, folded);
        if plan.parts > 1 {
            carry(totals, states);
            return self.shares.put(task, totals);
        }
        let mut carried = false;
        self.write(patch, stage, |output, to| {
            if !totals.is_empty() || !self.finish.finish_partial(output, states, to) {
                if !std::mem::replace(&mut carried, true) {
                    carry(totals, states);
                }
                self.finish.finish(output, totals, to);
            }
        });
    }

    /// One state for each of a patch's results, from its partial ones, which this spoils.
    fn fold<'b>(&self, patch: &Patch, partial: &'b mut [P], folded: &'b mut Vec<P>) -> &'b [P] {
        let (&Plan { row, group, step: [_, apart], .. }, level) = (self.plan, self.context.simd);
        let results = patch.blocks * patch.columns;
        if row == Row::Long || group == 1 {
            return &partial[..results];
        }
        let states = &mut partial[..results * group];
        folded.resize(results, P::START);
        if row == Row::Kept {
            let blocks = states.chunks_exact_mut(group * patch.columns);
            let blocks = blocks.zip(folded.chunks_exact_mut(patch.columns));
            dispatch!(level, _simd => for (block, folded) in blocks {
                fold_joined(block, apart, folded);
            });
        } else {
            P::fold_rows(level, Tile::of(states), [group, apart], TileMut::of_mut(folded));
        }
        folded
    }

    /// Has `fill` write a patch of each output, block after block.
    fn write(&self, patch: &Patch, stage: &mut Stage, mut fill: impl FnMut(usize, TileMut<u8>)) {
        for (index, (output, width)) in self.outputs.iter().enumerate() {
            let target =
                stage.rows_to(output.tile(), *width, patch.grid, [patch.blocks, patch.columns]);
            fill(index, target.tile);
            target.finish();
        }
    }
}
