//! The traversal that all activations share: it hands spans to a kernel, staging those that are
//! strided, ragged or about to be overwritten.

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::kernel::{Bits, Job, Kernel, Shape};
use super::plan::{Cut, PER_BYTE, Plan};
use super::runs::{FirstBits, Runs};
use symsum_base::driver::{Grid, Shared, Span, Stage, Target, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::tensor::view::{View, ViewMut};

/// Where no span is staged, this many elements run as one job, which hides the cost of its set-up.
const JOINED: usize = 1 << 16;
/// The same for odd rows in place, which must stay in cache until their middles are written.
const JOINED_ODD: usize = 1 << 14;

/// The bits of a mask that a pass reads, and those that it writes. Either may be empty.
pub(super) type Mask<'a> = (&'a [u8], &'a mut [MaybeUninit<u8>]);

/// One pass over tensors that all have the plan's shape and dtype.
pub(super) struct Traversal<'a> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    kernel: &'a dyn Kernel,
    walk: Walk<'a>,
    mask: (&'a [u8], Shared<'a, u8>),
    /// Whether the first input is the output.
    in_place: bool,
    /// Elements from one back to its partner, round the row.
    behind: usize,
}

/// A thread's buffers.
#[derive(Default)]
struct Stages {
    inputs: [[Stage; 4]; 2],
    outputs: [Stage; 2],
    first: FirstBits,
}

impl<'a> Traversal<'a> {
    /// Runs `kernel` over every span. Without an `output`, only the mask is written. It may be the
    /// first input, if the plan's spans are closed.
    pub fn run(
        context: &'a Context<'a>,
        plan: &'a Plan,
        kernel: &'a dyn Kernel,
        inputs: &[&'a View<'a>],
        output: Option<&'a ViewMut>,
        mask: Mask<'a>,
    ) {
        if plan.len == 0 {
            return;
        }
        let in_place = inputs.first().map(|input| input.as_ptr())
            == output.map(|output| output.as_view().as_ptr());
        assert!(!in_place || plan.spans_are_closed());
        // SAFETY: the caller has borrowed the output exclusively. Each span has its own range of it
        // and of the mask. In place, all that a span uses lies in that range.
        let (walk, mask) = unsafe {
            let walk = match output {
                Some(output) => Walk::writing(output, &plan.order, inputs),
                None => Walk::new(inputs[0].sizes(), &plan.order, inputs),
            };
            (walk, (mask.0, Shared::new(mask.1)))
        };
        let behind = if kernel.reverse() { plan.row - plan.shift } else { plan.shift };
        let elements = match plan.cut {
            _ if output.is_none() || !walk.is_dense() => 0,
            Cut::Blend if in_place => 0,
            Cut::Pairs if in_place && plan.middle > 0 => JOINED_ODD,
            _ => JOINED,
        };
        let count = plan.spans();
        let joined = elements / (plan.len / count).max(1);
        let this = Self { context, plan, kernel, walk, mask, in_place, behind };
        context.run(count, Cost::of_bytes(plan.len / count * plan.dtype.size()), &|spans| {
            let (mut stages, mut span) = (Stages::default(), spans.start);
            while span < spans.end {
                // Where a loop reads past its rows, the tensor's end spans are staged, and run alone.
                let most = match plan.pieces {
                    1 if plan.cut == Cut::Pairs && plan.middle == 0 => span + joined,
                    1 if span == 0 => 0,
                    1 => (span + joined).min(count - 1),
                    pieces if plan.middle == 0 => (span + joined).min((span / pieces + 1) * pieces),
                    _ => 0,
                };
                let next = most.clamp(span + 1, spans.end);
                this.spans(span..next, &mut stages);
                span = next;
            }
        });
    }

    /// Runs some pieces of one long row, or some spans of whole rows.
    fn spans(&self, spans: Range<usize>, stages: &mut Stages) {
        let Plan { len, row, rows, pieces, cut, .. } = *self.plan;
        let whole = spans.start * rows..(spans.end * rows).min(len / row);
        match cut {
            Cut::Blend => self.blend(whole, stages),
            Cut::Pairs if pieces == 1 => self.whole_rows(whole, stages),
            Cut::Pairs => {
                for runs in [Runs::ends, Runs::middle].map(|runs| runs(self.plan, self.behind)) {
                    let first = spans.start % pieces;
                    self.pieces(runs, spans.start / pieces, first..first + spans.len(), stages);
                }
            }
        }
    }

    fn blend(&self, rows: Range<usize>, stages: &mut Stages) {
        let Plan { row, lanes, dtype, prefetch, .. } = *self.plan;
        let range = rows.start * row..rows.end * row;
        let padded = range.len().next_multiple_of(lanes);
        let shape = Shape::Blend { first: stages.first.get(padded, row, self.behind) };
        // The windows have a row's margin in all, for the partners behind and ahead, which only
        // fill lanes that are thrown away.
        let windows = self.windows([self.behind, padded + row], &range, &mut stages.inputs);
        let inputs =
            windows.map(|window| [self.behind, 0, row, 0].map(|at| window.skip(at * dtype.size())));
        let target = self.walk.write(range.clone(), padded, &mut stages.outputs[0]);
        let mask = self.mask_from(range.start / PER_BYTE);
        let job = Job::new(shape, range.len(), inputs, [target.span; 2]);
        self.execute(&Job { mask, prefetch, ..job });
        target.finish();
    }

    fn whole_rows(&self, rows: Range<usize>, stages: &mut Stages) {
        let Plan { row, shift, middle, lanes, dtype, .. } = *self.plan;
        let (range, mask_pitch) = (rows.start * row..rows.end * row, self.plan.row_bytes());
        // The middle's last vector may read past the rows, and spills into the far end, which is
        // written after it.
        let room = range.len() + if middle > 0 { lanes } else { 0 };
        let windows = self.windows([0, room], &range, &mut stages.inputs);
        let [own, spare] = &mut stages.outputs;
        let target = self.walk.write(range.clone(), range.len(), own);
        // In place, the ends still need the old middles, so the new ones wait in a stage.
        let middles = if self.in_place && middle > 0 {
            let grid = Grid { start: shift, pitch: row, step: 1 };
            spare.standing_in(target.span, dtype.size(), grid, [rows.len(), middle])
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

    /// Runs the same columns of each of `runs`, in the long row `index`.
    fn pieces(&self, runs: Runs, index: usize, pieces: Range<usize>, stages: &mut Stages) {
        let Plan { row, lanes, .. } = *self.plan;
        let columns = self.plan.columns(pieces, runs.len);
        let (start, len) = (index * row + columns.start, columns.len());
        if len == 0 {
            return;
        }
        let stretch = |run: usize| start + runs.starts[run]..start + runs.starts[run] + len;
        let room =
            if matches!(runs.shape, Shape::Straight) { len.next_multiple_of(lanes) } else { len };
        let mut inputs = [[Span::EMPTY; 4]; 2];
        for (input, stages) in stages.inputs.iter_mut().enumerate().take(self.walk.inputs()) {
            for (run, stage) in stages.iter_mut().enumerate().take(runs.read) {
                inputs[input][run..].fill(self.walk.read(input, [0, room], stretch(run), stage));
            }
        }
        let stages = stages.outputs.iter_mut().enumerate().take(runs.written);
        let targets: SmallVec<[Target; 2]> =
            stages.map(|(run, stage)| self.walk.write(stretch(run), room, stage)).collect();
        let outputs = [targets[0].span, targets[runs.written - 1].span];
        let bits = runs.mask + runs.written * columns.start / PER_BYTE;
        let mask = self.mask_from(index * self.plan.row_bytes() + bits);
        self.execute(&Job { mask, ..Job::new(runs.shape, len, inputs, outputs) });
        targets.into_iter().for_each(Target::finish);
    }

    /// `range` of each input, with a margin and room as for [`Walk::read`].
    fn windows<'s>(
        &'s self,
        room: [usize; 2],
        range: &Range<usize>,
        stages: &'s mut [[Stage; 4]; 2],
    ) -> [Span<'s, u8>; 2] {
        // In place, the blending loop would read what it has overwritten.
        let copies = self.in_place && self.plan.cut == Cut::Blend;
        let read = if copies { Walk::copy } else { Walk::read };
        let mut windows = [Span::EMPTY; 2];
        for (input, [stage, ..]) in stages.iter_mut().enumerate().take(self.walk.inputs()) {
            windows[input] = read(&self.walk, input, room, range.clone(), stage);
        }
        windows
    }

    fn mask_from(&self, at: usize) -> Bits<'_> {
        (Span::of(self.mask.0).skip(at), self.mask.1.span().skip(at))
    }

    fn execute(&self, job: &Job) {
        self.kernel.run(self.context.simd, self.plan.dtype, job);
    }
}
