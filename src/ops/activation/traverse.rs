//! The traversal that all activations share: it hands tiles to a kernel, staging those that are
//! strided, ragged or about to be overwritten.

use std::ops::Range;

use smallvec::SmallVec;

use super::kernel::{Job, Kernel, Shape};
use super::plan::{Cut, PER_BYTE, Plan};
use super::runs::{FirstBits, Runs};
use crate::flat::{Flat, Target};
use crate::parallel::Shared;
use crate::scratch::Scratch;
use crate::{Context, View};

/// Where no tile is staged, this many elements run as one job, which hides the cost of its set-up.
const JOINED: usize = 1 << 16;

/// One pass over tensors that all have the plan's shape and dtype.
pub(super) struct Traversal<'a> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    kernel: &'a dyn Kernel,
    inputs: SmallVec<[Flat<'a>; 2]>,
    output: Option<Flat<'a>>,
    mask: Shared<u8>,
    /// Whether the input must be staged because it is the output. Ends of whole vectors load both
    /// partners before they store either; any other loop would read what it has overwritten.
    stage_input: bool,
    /// Elements from one back to its partner, round the row.
    behind: usize,
}

/// A thread's buffers.
#[derive(Default)]
struct Staging {
    inputs: [[Scratch; 4]; 2],
    outputs: [Scratch; 2],
    first: FirstBits,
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
        let in_place = inputs.first().map(|input| input.data) == output.map(|output| output.data);
        let behind = if kernel.reverse() { plan.row - plan.shift } else { plan.shift };
        let this = Self {
            context,
            plan,
            kernel,
            inputs: inputs.iter().map(|input| Flat::new(input, &plan.order)).collect(),
            output: output.map(|output| Flat::new(output, &plan.order)),
            mask: Shared(mask),
            stage_input: in_place && (plan.middle > 0 || !plan.shift.is_multiple_of(plan.lanes)),
            behind,
        };
        let dense = this.output.as_ref().is_some_and(Flat::is_dense)
            && this.inputs.iter().all(Flat::is_dense);
        let joinable = dense && !this.stage_input && plan.pieces == 1;
        let joined = if joinable { JOINED / (plan.rows * plan.row) } else { 1 };
        let count = plan.tiles();
        context.run(count, plan.len / count * plan.dtype.size(), &|tiles| {
            let (mut staging, mut tile) = (Staging::default(), tiles.start);
            while tile < tiles.end {
                // The tiles at the tensor's two ends may have to be staged, so they run alone.
                let most = if tile > 0 { (tile + joined).min(count - 1) } else { 0 };
                let next = most.clamp(tile + 1, tiles.end);
                // SAFETY: passed on from the caller, and the executor gave this thread these tiles.
                unsafe { this.tiles(tile..next, &mut staging) };
                tile = next;
            }
        });
    }

    /// Runs one piece of a long row, or some tiles of whole rows.
    ///
    /// # Safety
    /// No other thread runs these tiles. The same goes for the three methods below.
    unsafe fn tiles(&self, tiles: Range<usize>, staging: &mut Staging) {
        let Plan { len, row, rows, pieces, cut, .. } = *self.plan;
        let whole = tiles.start * rows..(tiles.end * rows).min(len / row);
        // SAFETY: passed on from the caller.
        unsafe {
            match cut {
                Cut::Blend => self.blend(whole, staging),
                Cut::Pairs if pieces == 1 => self.whole_rows(whole, staging),
                Cut::Pairs => {
                    for runs in [Runs::ends, Runs::middle].map(|runs| runs(self.plan, self.behind))
                    {
                        self.piece(runs, tiles.start / pieces, tiles.start % pieces, staging);
                    }
                }
            }
        }
    }

    unsafe fn blend(&self, rows: Range<usize>, staging: &mut Staging) {
        let Plan { row, lanes, dtype, .. } = *self.plan;
        let range = rows.start * row..rows.end * row;
        let padded = range.len().next_multiple_of(lanes);
        let first = staging.first.get(padded, row, self.behind).as_ptr();
        // SAFETY: the rows are the caller's. The windows have a row's margin in all, for the
        // partners behind and ahead, which only fill lanes that are thrown away.
        unsafe {
            let windows = self.windows(self.behind, &range, padded + row, &mut staging.inputs);
            let starts = [self.behind, 0, row, 0].map(|at| at * dtype.size());
            let inputs = windows.map(|window| starts.map(|start| window.wrapping_add(start)));
            let target = self.target(range.clone(), padded, &mut staging.outputs[0]);
            self.execute(&Job {
                mask: self.mask.at(range.start / PER_BYTE),
                prefetch: self.plan.prefetch,
                ..Job::new(Shape::Blend { first }, range.len(), inputs, [target.start; 2])
            });
            target.finish();
        }
    }

    unsafe fn whole_rows(&self, rows: Range<usize>, staging: &mut Staging) {
        let Plan { row, middle, lanes, dtype, .. } = *self.plan;
        let (range, mask_pitch) = (rows.start * row..rows.end * row, self.plan.row_bytes());
        // SAFETY: the rows are the caller's. The middle's last vector may read past them, for
        // which the windows have room, and spills into the far end, which is written after it.
        unsafe {
            let room = range.len() + if middle > 0 { lanes } else { 0 };
            let windows = self.windows(0, &range, room, &mut staging.inputs);
            let target = self.target(range.clone(), range.len(), &mut staging.outputs[0]);
            for runs in [Runs::middle, Runs::ends].map(|runs| runs(self.plan, self.behind)) {
                if runs.len == 0 {
                    continue;
                }
                let starts = runs.starts.map(|at| at * dtype.size());
                let inputs = windows.map(|window| starts.map(|start| window.wrapping_add(start)));
                let outputs = [0, 1].map(|run| target.start.add(starts[run]));
                self.execute(&Job {
                    rows: rows.len(),
                    pitch: row,
                    mask: self.mask.at(rows.start * mask_pitch + runs.mask),
                    mask_pitch,
                    prefetch: self.plan.prefetch && runs.written == 2,
                    ..Job::new(runs.shape, runs.len, inputs, outputs)
                });
            }
            target.finish();
        }
    }

    /// Runs the same columns of each of `runs`, in the long row `index`.
    unsafe fn piece(&self, runs: Runs, index: usize, piece: usize, staging: &mut Staging) {
        let Plan { row, lanes, .. } = *self.plan;
        let columns = self.plan.piece(piece, runs.len);
        let (start, len) = (index * row + columns.start, columns.len());
        if len == 0 {
            return;
        }
        let stretch = |run: usize| start + runs.starts[run]..start + runs.starts[run] + len;
        let room =
            if matches!(runs.shape, Shape::Straight) { len.next_multiple_of(lanes) } else { len };
        // SAFETY: the stretches that are written are the caller's piece, and all lie in the row.
        // In place the row is even, so only a ragged end overlaps what it has written.
        unsafe {
            let mut inputs = [[std::ptr::null(); 4]; 2];
            for ((input, to), scratch) in
                self.inputs.iter().zip(&mut inputs).zip(&mut staging.inputs)
            {
                for run in 0..runs.read {
                    to[run] = if self.stage_input && !len.is_multiple_of(lanes) {
                        input.stage(0, stretch(run), room, &mut scratch[run])
                    } else {
                        input.read(stretch(run), room, &mut scratch[run])
                    };
                }
            }
            let targets: SmallVec<[Target; 2]> = (0..runs.written)
                .map(|run| self.target(stretch(run), room, &mut staging.outputs[run]))
                .collect();
            let outputs = [targets[0].start, targets[runs.written - 1].start];
            let bits = runs.mask + runs.written * columns.start / PER_BYTE;
            let mask = self.mask.at(index * self.plan.row_bytes() + bits);
            self.execute(&Job { mask, ..Job::new(runs.shape, len, inputs, outputs) });
            targets.into_iter().for_each(|target| target.finish());
        }
    }

    /// For each input, `room` elements that hold `range` after a margin of `before`.
    ///
    /// # Safety
    /// `range` lies inside the tensors.
    unsafe fn windows(
        &self,
        before: usize,
        range: &Range<usize>,
        room: usize,
        scratch: &mut [[Scratch; 4]; 2],
    ) -> [*const u8; 2] {
        let read = if self.stage_input { Flat::stage } else { Flat::read_with_margin };
        let mut windows = [std::ptr::null(); 2];
        for ((input, window), [scratch, ..]) in self.inputs.iter().zip(&mut windows).zip(scratch) {
            // SAFETY: passed on from the caller.
            *window = unsafe { read(input, before, range.clone(), room, scratch) };
        }
        windows
    }

    fn target(&self, range: Range<usize>, room: usize, scratch: &mut Scratch) -> Target<'_> {
        match &self.output {
            Some(output) => output.target(range, room, scratch),
            None => Target::discarded(scratch.reserve(room * self.plan.dtype.size())),
        }
    }

    /// # Safety
    /// As for [`Kernel::run`].
    unsafe fn execute(&self, job: &Job) {
        // SAFETY: passed on from the caller.
        unsafe { self.kernel.run(self.context.simd, self.plan.dtype, job) }
    }
}
