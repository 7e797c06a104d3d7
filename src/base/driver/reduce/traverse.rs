//! Feeds each patch's batches to a kernel, carries its states up to totals, and finishes them.
//!
//! ```text
//! for each patch, and each part of its terms, on any thread:
//!     for each batch:
//!         if the partial states would pass P::STEPS steps:
//!             totals = combine(totals, partial states), and start those afresh
//!         kernel(batch, partial states)
//!     totals = combine(totals, partial states)
//! for each patch:
//!     results = finish(the totals of its parts, combined in order)
//! ```
//!
//! - A patch that has one part is finished by its own task, and skips the totals if it never carried.
//! - If one step makes the results, the kernel writes them straight to the output.
//! - Once all of a patch's results have settled, each of its parts stops reading.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::kernel::{Job, Kernel, States, fold_joined};
use super::plan::batches::Batch;
use super::plan::{Patch, Plan, Row};
use super::{Finish, Partial, State};
use crate::driver::{Shared, Shares, Span, SpanMut, Stage};
use crate::runtime::context::Context;
use crate::runtime::cost::Cost;
use crate::runtime::executor::joined;
use crate::runtime::scratch::Scratch;
use crate::simd::dispatch;
use crate::tensor::view::{View, ViewMut};

/// What a reduction computes, with the type of its reducer erased.
#[derive(Clone, Copy)]
pub(super) struct Arithmetic<'a, P: Partial> {
    pub kernel: Kernel<'a, P>,
    pub finish: &'a dyn Finish<P>,
}

/// One of the tensors that get results.
struct Output<'a> {
    memory: Shared<'a, u8>,
    /// The bytes in an element.
    width: usize,
}

pub(super) struct Traversal<'a, P: Partial> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    input: &'a View<'a>,
    outputs: SmallVec<[Output<'a>; 2]>,
    kernel: Kernel<'a, P>,
    finish: &'a dyn Finish<P>,
    /// A bit for each patch that one of its parts has settled. A plan that has parts has under 64
    /// patches.
    settled: AtomicU64,
    /// The totals of each part of each strip, if the plan has several parts.
    shares: Shares<P::Total>,
}

/// Some strips of a patch, and a part of their rows.
struct Task {
    patch: usize,
    strips: Range<usize>,
    part: usize,
}

/// A thread's buffers.
struct Buffers<P: Partial> {
    /// The states that the kernel adds to, of which a result may have several.
    partial: Scratch<P>,
    /// Those states, folded to one for each result.
    folded: Vec<P>,
    /// What has been carried so far. It is empty before the first carry.
    totals: Vec<P::Total>,
    /// For results that are not contiguous in the output.
    stage: Stage,
}

impl<'a, P: Partial> Traversal<'a, P> {
    /// The plan must be for the strides of `input` and of all the `outputs`.
    pub fn run(
        context: &'a Context,
        plan: &'a Plan,
        input: &'a View,
        outputs: &'a [&mut ViewMut],
        Arithmetic { kernel, finish }: Arithmetic<'a, P>,
    ) {
        let outputs = outputs.iter().map(|out| {
            // SAFETY: the outputs are borrowed exclusively, and the patches do not overlap. A patch
            // with several parts is written only after all tasks have ended.
            let memory = unsafe { Shared::of(out) };
            Output { memory, width: out.view.dtype().size() }
        });
        let outputs = outputs.collect();
        let settled = AtomicU64::new(0);
        let &Plan { strips, parts, .. } = plan;
        let shares = Shares::new(plan.patches() * strips, parts);
        let this = Self { context, plan, input, outputs, kernel, finish, settled, shares };
        let tasks = plan.patches() * parts * strips;
        context.run(tasks, Cost::of_bytes(input.len() / tasks * input.dtype().size()), &|tasks| {
            let (partial, folded, totals, stage) = Default::default();
            let mut buffers = Buffers { partial, folded, totals, stage };
            for (group, strips) in joined(tasks, strips, strips) {
                let task = Task { patch: group / parts, part: group % parts, strips };
                let patch = plan.patch(task.patch, task.strips.clone());
                if patch.columns > 0 && !this.reduce_directly(&patch) {
                    this.reduce(&patch, task, &mut buffers);
                }
            }
        });
        if parts > 1 {
            let bytes = parts * plan.patch_len() / strips * size_of::<P::Total>();
            context.run(plan.patches() * strips, Cost::of_bytes(bytes), &|tasks| {
                this.combine_parts(tasks)
            });
        }
    }

    /// Finishes some strips, numbered over all patches, from their parts' shares.
    fn combine_parts(&self, numbers: Range<usize>) {
        let mut totals = Vec::new();
        let mut stage = Stage::default();
        let strips = self.plan.strips;
        for number in numbers {
            let patch = self.plan.patch(number / strips, number % strips..number % strips + 1);
            dispatch!(self.context.simd, |_simd| self.shares.total(number, &mut totals));
            if patch.columns > 0 {
                self.write(&patch, &mut stage, |output, to| {
                    self.finish.finish(output, &totals, to)
                });
            }
        }
    }

    /// Has the kernel add a batch to the `states`, or set them from it if it is the `first`.
    fn add(&self, batch: Batch, states: States<P>, first: bool) {
        (self.kernel)(&Job {
            level: self.context.simd,
            input: self.input.span(),
            batch,
            states,
            first,
        });
    }

    /// Reduces a patch straight into the output, if one step does it and nothing is left to finish.
    /// Returns whether it did.
    fn reduce_directly(&self, patch: &Patch) -> bool {
        let Some(to) = self.finish.as_states(self.outputs[0].memory.span()) else { return false };
        let direct = self.plan.is_direct(patch);
        if direct {
            let to = to.part(patch.grid.start, patch.piles * patch.columns);
            self.plan.batches(patch, 0, |batch| {
                self.add(batch, States { from: Span::EMPTY, to }, true);
                true
            });
            // SAFETY: those batches have set every state of the patch, which is this task's own.
            self.finish.inspect(unsafe { Span::from_raw(to.place(0, 0), to.len()) });
        }
        direct
    }

    /// Reduces a task's part of a patch's rows, into its share or else the outputs.
    fn reduce(&self, patch: &Patch, task: Task, buffers: &mut Buffers<P>) {
        let plan = self.plan;
        let level = self.context.simd;
        let Buffers { partial, folded, totals, stage } = buffers;
        let results = patch.piles * patch.columns;
        let len = if plan.row == Row::Long { results } else { results * plan.group };
        let partial = partial.reserve(len + plan.needs.lanes, P::START);
        let carry = |totals: &mut Vec<P::Total>, states: &[P]| {
            if totals.is_empty() {
                return totals.extend(states.iter().map(|&state| P::Total::from(state)));
            }
            dispatch!(level, |_simd| for (total, &state) in totals.iter_mut().zip(states) {
                *total = total.combine(state.into());
            });
        };
        // Only a task that has all of a patch's results can say that they are settled.
        let patch_bit = if plan.parts > 1 && plan.strips == 1 { 1 << task.patch } else { 0 };

        totals.clear();
        let mut steps = 0;
        plan.batches(patch, task.part, |batch| {
            if P::SETTLES && self.settled.load(Ordering::Relaxed) & patch_bit != 0 {
                return false;
            }
            if steps + batch.steps.size > P::STEPS {
                carry(totals, self.fold(patch, partial, folded));
                steps = 0;
            }
            if steps == 0 && !batch.whole {
                partial.fill(P::START);
            }
            let (from, to) = SpanMut::both(partial);
            self.add(batch, States { from, to }, steps == 0 && batch.whole);
            steps += batch.steps.size;
            let settled = P::SETTLES && all_settled(&partial[..len]);
            if settled {
                self.settled.fetch_or(patch_bit, Ordering::Relaxed);
            }
            !settled
        });
        if steps == 0 {
            partial.fill(P::START);
        }

        let states = self.fold(patch, partial, folded);
        if plan.parts > 1 {
            carry(totals, states);
            let mut rest = &totals[..];
            for strip in task.strips {
                let len = patch.piles * plan.patch(task.patch, strip..strip + 1).columns;
                let share = rest.split_off(..len).expect("the strips make up the patch");
                self.shares.put((task.patch * plan.strips + strip) * plan.parts + task.part, share);
            }
            return;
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

    /// One state for each of a patch's results, from its partial ones, which this may overwrite.
    fn fold<'b>(&self, patch: &Patch, partial: &'b mut [P], folded: &'b mut Vec<P>) -> &'b [P] {
        let &Plan { row, group, stride, .. } = self.plan;
        let apart = stride.position;
        let level = self.context.simd;
        let results = patch.piles * patch.columns;
        if row == Row::Long || group == 1 {
            return &partial[..results];
        }
        let states = &mut partial[..results * group];
        folded.resize(results, P::START);
        if row == Row::Kept {
            let piles = states.chunks_exact_mut(group * patch.columns);
            let piles = piles.zip(folded.chunks_exact_mut(patch.columns));
            dispatch!(level, |_simd| for (pile, folded) in piles {
                fold_joined(pile, apart, folded);
            });
        } else {
            P::fold_rows(level, Span::of(states), [group, apart], SpanMut::of_mut(folded));
        }
        folded
    }

    /// Has `fill` write a patch of each output, pile after pile.
    fn write(&self, patch: &Patch, stage: &mut Stage, mut fill: impl FnMut(usize, SpanMut<u8>)) {
        for (index, Output { memory, width }) in self.outputs.iter().enumerate() {
            let target =
                stage.rows_to(memory.span(), *width, patch.grid, [patch.piles, patch.columns]);
            fill(index, target.span);
            target.finish();
        }
    }
}

fn all_settled<P: Partial>(states: &[P]) -> bool {
    /// This many states are tested with no branch, so that the compiler can use vectors.
    const CHUNK: usize = 256;
    states.chunks(CHUNK).all(|chunk| chunk.iter().fold(true, |all, state| all & state.is_settled()))
}
