//! The traversal that all activations share: it hands tiles to a kernel, staging those that are
//! strided, ragged or about to be overwritten.

use std::ops::Range;

use smallvec::SmallVec;

use super::kernel::{Job, Kernel, Shape};
use super::plan::{Cut, Plan};
use crate::flat::{Flat, Scratch};
use crate::parallel::Shared;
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
    /// Whether the input must be copied, because the loop would read what it has overwritten.
    copy: bool,
    /// Elements from the start of a row to its partner, and from the end back to its own.
    ahead: usize,
    behind: usize,
}

/// A thread's buffers.
#[derive(Default)]
struct Staging {
    inputs: [[Scratch; 4]; 2],
    outputs: [Scratch; 2],
    /// A bit for each element of a blended job, set where the partner lies ahead.
    first: Vec<u8>,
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
            copy: in_place && (plan.middle > 0 || !plan.shift.is_multiple_of(plan.lanes)),
            ahead: plan.row - behind,
            behind,
        };
        let dense = this.output.as_ref().is_some_and(Flat::is_dense)
            && this.inputs.iter().all(Flat::is_dense);
        let joined = if dense && !this.copy { JOINED / (plan.rows * plan.row) } else { 1 };
        let count = plan.tiles();
        context.run(count, plan.len / count * plan.dtype.size(), &|tiles| {
            let (mut staging, mut tile) = (Staging::default(), tiles.start);
            while tile < tiles.end {
                let mut next = tile + 1;
                if plan.pieces > 1 {
                    this.piece(tile / plan.pieces, tile % plan.pieces, &mut staging);
                } else {
                    // The tiles at the tensor's two ends may have to be staged, so they run alone.
                    if tile > 0 {
                        next = next.max(tiles.end.min(count - 1).min(tile + joined));
                    }
                    let end = (next * plan.rows).min(plan.len / plan.row);
                    this.whole_rows(tile * plan.rows..end, &mut staging);
                }
                tile = next;
            }
        });
    }

    fn whole_rows(&self, rows: Range<usize>, staging: &mut Staging) {
        let Plan { row, shift, middle, lanes, cut, dtype, .. } = *self.plan;
        let (ahead, behind, width) = (self.ahead, self.behind, dtype.size());
        let range = rows.start * row..rows.end * row;
        // The elements that the loops read before the rows, read in all, and write.
        let padded = range.len().next_multiple_of(lanes);
        let (before, read, room) = match cut {
            Cut::Blend => (behind, padded + row, padded),
            Cut::Pairs => (0, range.len() + if middle > 0 { lanes } else { 0 }, range.len()),
        };
        let mut windows = [std::ptr::null(); 2];
        for ((input, to), [scratch, ..]) in
            self.inputs.iter().zip(&mut windows).zip(&mut staging.inputs)
        {
            *to = window(
                input,
                range.start as isize - before as isize,
                read,
                &range,
                self.copy,
                scratch,
            );
        }
        let target = self.target(range.clone(), room, &mut staging.outputs[0]);
        // A job whose runs start at `inputs` in the windows and at `outputs` in the target.
        let job = |shape, len, inputs: [usize; 4], outputs: [usize; 2], mask| Job {
            shape,
            len,
            rows: rows.len(),
            pitch: row,
            inputs: windows.map(|window| inputs.map(|at| window.wrapping_add(at * width))),
            outputs: outputs.map(|at| target.start.wrapping_add(at * width)),
            mask: self.mask.at(mask),
            mask_pitch: self.plan.row_bytes(),
            prefetch: self.plan.prefetch,
        };

        if cut == Cut::Blend {
            mark_first(&mut staging.first, padded, row, behind);
            let shape = Shape::Blend { first: staging.first.as_ptr() };
            let job = job(shape, range.len(), [behind, row, 0, 0], [0; 2], range.start / 4);
            self.execute(&Job { rows: 1, ..job }, &[target]);
            return;
        }
        let (far, mask) = (row - shift, rows.start * self.plan.row_bytes());
        if middle > 0 {
            // First, since its last vector spills into the far end.
            let (runs, mask) =
                ([shift, 0, self.middle_partner(), 0], mask + 2 * self.plan.run_bytes(shift));
            self.execute(
                &Job { prefetch: false, ..job(Shape::STRAIGHT, middle, runs, [shift; 2], mask) },
                &[],
            );
        }
        self.execute(
            &job(self.ends(), shift, [0, far, ahead, far - behind], [0, far], mask),
            &[target],
        );
    }

    /// Runs the same columns of both ends of a long row, and of its middle.
    fn piece(&self, index: usize, piece: usize, staging: &mut Staging) {
        let Plan { row, shift, middle, lanes, .. } = *self.plan;
        let mut run = |shape, of: usize, inputs: &[usize], mask: usize| {
            let columns = self.plan.piece(piece, of);
            let (start, len) = (index * row + columns.start, columns.len());
            let (sides, room) = match shape {
                _ if len == 0 => return,
                Shape::Blend { .. } => (1, len.next_multiple_of(lanes)),
                _ => (2, len),
            };
            let stretch = |run: usize| start + inputs[run]..start + inputs[run] + len;
            let mut runs = [[std::ptr::null(); 4]; 2];
            for ((input, runs), scratch) in
                self.inputs.iter().zip(&mut runs).zip(&mut staging.inputs)
            {
                let copy = self.copy && !len.is_multiple_of(lanes);
                for run in 0..inputs.len() {
                    let needed = stretch(run);
                    runs[run] = window(
                        input,
                        needed.start as isize,
                        room,
                        &needed,
                        copy,
                        &mut scratch[run],
                    );
                }
            }
            let targets: SmallVec<[Target; 2]> = (staging.outputs[..sides].iter_mut().enumerate())
                .map(|(run, scratch)| self.target(stretch(run), room, scratch))
                .collect();
            let job = Job {
                shape,
                len,
                rows: 1,
                pitch: 0,
                inputs: runs,
                outputs: [targets[0].start, targets[sides - 1].start],
                mask: self
                    .mask
                    .at(index * self.plan.row_bytes() + mask + sides * columns.start / 4),
                mask_pitch: 0,
                prefetch: false,
            };
            self.execute(&job, &targets);
        };
        let (far, partner) = (row - shift, self.middle_partner());
        let runs = [0, far, self.ahead, far - self.behind];
        run(self.ends(), shift, &runs[..if middle > 0 { 4 } else { 2 }], 0);
        run(Shape::STRAIGHT, middle, &[shift, partner, partner], 2 * self.plan.run_bytes(shift));
    }

    /// The loop over the two ends of a row.
    fn ends(&self) -> Shape {
        if self.plan.middle > 0 { Shape::Ends } else { Shape::Pairs }
    }

    /// Where in a row the partner of its middle channel starts.
    fn middle_partner(&self) -> usize {
        (self.plan.shift + self.ahead) % self.plan.row
    }

    /// Where to write `range` of the output, with room for `room` elements.
    fn target(&self, range: Range<usize>, room: usize, scratch: &mut Scratch) -> Target {
        let output = self.output.as_ref().filter(|_| range.len() == room);
        match output.and_then(|output| output.direct(range.clone())) {
            Some(start) => Target { start, staged: None },
            None => Target {
                start: scratch.reserve(room * self.plan.dtype.size()),
                staged: Some(range),
            },
        }
    }

    /// Runs `job`, and copies each of the `finished` targets that is staged to the output.
    fn execute(&self, job: &Job, finished: &[Target]) {
        // SAFETY: every run is a stretch of a tensor or a buffer with the room that the shape
        // needs. Tiles are disjoint in the output and the mask, and each runs on one thread.
        unsafe {
            self.kernel.run(self.context.simd, self.plan.dtype, job);
            let Some(output) = &self.output else { return };
            for Target { start, staged } in finished {
                if let Some(range) = staged {
                    output.scatter(range.clone(), *start);
                }
            }
        }
    }
}

/// Memory that a job writes: the output itself, or a buffer that stands for a range of it.
struct Target {
    start: *mut u8,
    staged: Option<Range<usize>>,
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

/// Extends `bits` to at least `len`, with bit `i` set where `i % row < leading`.
fn mark_first(bits: &mut Vec<u8>, len: usize, row: usize, leading: usize) {
    if bits.is_empty() {
        // The bytes repeat after `row` of them.
        bits.resize(row, 0);
        for from in (0..8 * row).step_by(row).filter(|_| leading > 0) {
            let (last, earlier) = (from + leading - 1, bits[from / 8]);
            bits[from / 8..=last / 8].fill(0xff);
            bits[from / 8] = earlier | 0xff << (from % 8);
            bits[last / 8] &= 0xff >> (7 - last % 8);
        }
    }
    while bits.len() < len / 8 {
        bits.extend_from_within(..);
    }
}
