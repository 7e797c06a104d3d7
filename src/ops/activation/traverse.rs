//! The traversal that all activations share. It hands each chunk to a kernel as spans, and stages
//! the chunks that are strided, that end within a vector, or that are about to be overwritten.
//!
//! Its rows are those of the [plan](super::plan).

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::kernel::{Bits, Job, Kernel, Shape};
use super::plan::{Cut, PER_BYTE, Plan};
use super::runs::{FirstBits, Runs};
use symsum_base::driver::{Grid, Room, Shared, Span, Stage, Target, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::tensor::view::{View, ViewMut};

/// Where no chunk is staged, this many elements run as one job, which hides the cost of its set-up.
const JOINED: usize = 1 << 16;
/// The same for odd rows in place, which must stay in cache until their middles are written.
const JOINED_ODD: usize = 1 << 14;

/// The bytes of a mask after its header.
pub(super) struct MaskBytes<'a> {
    /// Empty unless the pass reads a mask.
    pub read: &'a [u8],
    /// Empty unless the pass writes one.
    pub write: &'a mut [MaybeUninit<u8>],
}

/// One pass over tensors that all have the plan's shape and dtype.
pub(super) struct Traversal<'a> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    kernel: &'a dyn Kernel,
    walk: Walk<'a>,
    mask_to_read: &'a [u8],
    mask_to_write: Shared<'a, u8>,
    /// Whether the first input is the output.
    in_place: bool,
    /// How far behind an element its partner lies, wrapping round the row.
    behind: usize,
}

/// A thread's buffers.
#[derive(Default)]
struct Stages {
    /// One for each run of each input.
    inputs: [[Stage; 4]; 2],
    outputs: [Stage; 2],
    first: FirstBits,
}

impl<'a> Traversal<'a> {
    /// Runs `kernel` over every chunk. Without an `output`, only the mask is written. The output
    /// may be the first input, if every chunk of the plan holds all its partners.
    pub fn run(
        context: &'a Context<'a>,
        plan: &'a Plan,
        kernel: &'a dyn Kernel,
        inputs: &[&'a View<'a>],
        output: Option<&'a ViewMut>,
        mask: MaskBytes<'a>,
    ) {
        if plan.len == 0 {
            return;
        }
        let in_place = inputs.first().map(|input| input.as_ptr())
            == output.map(|output| output.as_view().as_ptr());
        assert!(!in_place || plan.chunks_are_closed());
        // SAFETY: the caller has borrowed the output exclusively. Each chunk has its own range of
        // it and of the mask. In place, all that a chunk uses lies in that range.
        let (walk, mask_to_write) = unsafe {
            let walk = match output {
                Some(output) => Walk::writing(output, &plan.order, inputs),
                None => Walk::new(inputs[0].sizes(), &plan.order, inputs),
            };
            (walk, Shared::new(mask.write))
        };
        let behind = if kernel.reverse() { plan.row - plan.shift } else { plan.shift };
        let elements = match plan.cut {
            _ if output.is_none() || !walk.is_dense() => 0,
            Cut::Blend if in_place => 0,
            Cut::Pairs if in_place && plan.middle > 0 => JOINED_ODD,
            _ => JOINED,
        };
        let count = plan.chunks();
        // The most chunks that run as one job.
        let joined = elements / (plan.len / count).max(1);
        let mask_to_read = mask.read;
        let this =
            Self { context, plan, kernel, walk, mask_to_read, mask_to_write, in_place, behind };
        context.run(count, Cost::of_bytes(plan.len / count * plan.dtype.size()), &|chunks| {
            let mut stages = Stages::default();
            let mut chunk = chunks.start;
            while chunk < chunks.end {
                // How far this job may reach. Where a loop reads past its rows, the tensor's first
                // and last chunks are staged, and so run alone. A job never leaves a long row.
                let most = match plan.chunks_per_row {
                    1 if plan.cut == Cut::Pairs && plan.middle == 0 => chunk + joined,
                    1 if chunk == 0 => 0,
                    1 => (chunk + joined).min(count - 1),
                    per_row if plan.middle == 0 => {
                        (chunk + joined).min((chunk / per_row + 1) * per_row)
                    }
                    _ => 0,
                };
                let next = most.clamp(chunk + 1, chunks.end);
                this.chunks(chunk..next, &mut stages);
                chunk = next;
            }
        });
    }

    /// Runs some chunks of one long row, or some chunks of whole rows.
    fn chunks(&self, chunks: Range<usize>, stages: &mut Stages) {
        let Plan { len, row, rows_per_chunk, chunks_per_row, cut, .. } = *self.plan;
        let rows = chunks.start * rows_per_chunk..(chunks.end * rows_per_chunk).min(len / row);
        match cut {
            Cut::Blend => self.blend(rows, stages),
            Cut::Pairs if chunks_per_row == 1 => self.whole_rows(rows, stages),
            Cut::Pairs => {
                let index = chunks.start / chunks_per_row;
                let first = chunks.start % chunks_per_row;
                for runs in [Runs::ends, Runs::middle].map(|runs| runs(self.plan, self.behind)) {
                    self.long_row(runs, index, first..first + chunks.len(), stages);
                }
            }
        }
    }

    /// Runs whole rows in the blending loop, as one run.
    fn blend(&self, rows: Range<usize>, stages: &mut Stages) {
        let Plan { row, lanes, dtype, prefetch, .. } = *self.plan;
        let range = rows.start * row..rows.end * row;
        let padded = range.len().next_multiple_of(lanes);
        let shape = Shape::Blend { first: stages.first.get(padded, row, self.behind) };
        // The loop loads partners from both behind and ahead, so the windows have margins that add
        // up to a row. What lies in the margins only fills lanes that are thrown away.
        let windows = self.windows(self.behind, padded + row, &range, &mut stages.inputs);
        let inputs =
            windows.map(|window| [self.behind, 0, row, 0].map(|at| window.skip(at * dtype.size())));
        let target = self.walk.write(range.clone(), padded, &mut stages.outputs[0]);
        let mask = self.mask_from(range.start / PER_BYTE);
        let job = Job::new(shape, range.len(), inputs, [target.span; 2]);
        self.execute(&Job { mask, prefetch, ..job });
        target.finish();
    }

    /// Runs the middle channels of whole rows, and then their two ends.
    fn whole_rows(&self, rows: Range<usize>, stages: &mut Stages) {
        let Plan { row, shift, middle, lanes, dtype, .. } = *self.plan;
        let range = rows.start * row..rows.end * row;
        let mask_pitch = self.plan.row_bytes();
        // The middle's last vector may read past the rows, and spills into the far end, which is
        // written after it.
        let room = range.len() + if middle > 0 { lanes } else { 0 };
        let windows = self.windows(0, room, &range, &mut stages.inputs);
        let [for_rows, for_middles] = &mut stages.outputs;
        let target = self.walk.write(range.clone(), range.len(), for_rows);
        // In place, the ends still need the old middles, so the new ones wait in a stage.
        let middles = if self.in_place && middle > 0 {
            let grid = Grid { start: shift, pitch: row, step: 1 };
            for_middles.standing_in(target.span, dtype.size(), grid, [rows.len(), middle])
        } else {
            Target::direct(target.span)
        };
        let [middle, ends] = [Runs::middle, Runs::ends].map(|runs| runs(self.plan, self.behind));
        for (runs, to) in [(middle, middles.span), (ends, target.span)] {
            if runs.len == 0 {
                continue;
            }
            let starts = runs.starts.map(|at| at * dtype.size());
            let inputs = windows.map(|window| starts.map(|start| window.skip(start)));
            let outputs = [0, 1].map(|run| to.skip(starts[run]));
            self.execute(&Job {
                rows: rows.len(),
                pitch: row,
                mask: self.mask_from(rows.start * mask_pitch + runs.mask),
                mask_pitch,
                prefetch: self.plan.prefetch && runs.written == 2,
                ..Job::new(runs.shape, runs.len, inputs, outputs)
            });
        }
        middles.finish();
        target.finish();
    }

    /// Runs some `chunks` of the long row `index`, which are the same columns of each of `runs`.
    fn long_row(&self, runs: Runs, index: usize, chunks: Range<usize>, stages: &mut Stages) {
        let Plan { row, lanes, .. } = *self.plan;
        let columns = self.plan.columns(chunks, runs.len);
        let start = index * row + columns.start;
        let len = columns.len();
        if len == 0 {
            return;
        }
        let range_of = |run: usize| start + runs.starts[run]..start + runs.starts[run] + len;
        let room =
            if matches!(runs.shape, Shape::Straight) { len.next_multiple_of(lanes) } else { len };
        let mut inputs = [[Span::EMPTY; 4]; 2];
        for (input, stages) in stages.inputs.iter_mut().enumerate().take(self.walk.inputs()) {
            for (run, stage) in stages.iter_mut().enumerate().take(runs.read) {
                inputs[input][run..].fill(self.walk.read(
                    input,
                    Room::of(room),
                    range_of(run),
                    stage,
                ));
            }
        }
        let stages = stages.outputs.iter_mut().enumerate().take(runs.written);
        let targets: SmallVec<[Target; 2]> =
            stages.map(|(run, stage)| self.walk.write(range_of(run), room, stage)).collect();
        let outputs = [targets[0].span, targets[runs.written - 1].span];
        let bits = runs.mask + runs.written * columns.start / PER_BYTE;
        let mask = self.mask_from(index * self.plan.row_bytes() + bits);
        self.execute(&Job { mask, ..Job::new(runs.shape, len, inputs, outputs) });
        targets.into_iter().for_each(Target::finish);
    }

    /// `range` of each input, with a margin and room as for [`Walk::read`].
    fn windows<'s>(
        &'s self,
        margin: usize,
        room: usize,
        range: &Range<usize>,
        stages: &'s mut [[Stage; 4]; 2],
    ) -> [Span<'s, u8>; 2] {
        // In place, the blending loop would read what it has overwritten.
        let copies = self.in_place && self.plan.cut == Cut::Blend;
        let read = if copies { Walk::copy } else { Walk::read };
        let mut windows = [Span::EMPTY; 2];
        for (input, [stage, ..]) in stages.iter_mut().enumerate().take(self.walk.inputs()) {
            windows[input] =
                read(&self.walk, input, Room { margin, len: room }, range.clone(), stage);
        }
        windows
    }

    /// The mask from byte `at` on.
    fn mask_from(&self, at: usize) -> Bits<'_> {
        Bits {
            read: Span::of(self.mask_to_read).skip(at),
            write: self.mask_to_write.span().skip(at),
        }
    }

    fn execute(&self, job: &Job) {
        self.kernel.run(self.context.simd, self.plan.dtype, job);
    }
}
