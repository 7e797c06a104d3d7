//! The forward pass in place on long rows with an odd channel count.
//!
//! A row is the [plan](super::plan)'s: `2k + 1` channels, each of `inner` columns. For each column
//! of each row, this stands for:
//!
//! ```text
//! saved = x[0]
//! for j in 0..k:
//!     x[j], x[k + 1 + j] = rule(x[j], x[k + 1 + j]), rule(x[k + 1 + j], x[j + 1])
//! x[k] = rule(x[k], saved)
//! ```
//!
//! - The partners form one cycle through all the channels, so no chunk holds all of its own. But in
//!   this order nothing is overwritten before its last use, except channel 0, which is saved.
//! - Columns do not depend on each other, so threads can share a row by strips of columns.

use std::ops::Range;

use super::kernel::{Job, Kernel, Shape};
use super::plan::{CHUNK, Plan};
use symsum_base::driver::{Room, Stage, TASKS, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::tensor::view::ViewMut;

/// Columns that a task sweeps, where the rows alone are too few for the threads. The last strip of
/// a row takes all that is left.
const STRIP: usize = 256;

/// `x` has the plan's shape and dtype, and `kernel` reads one input and no mask.
pub(super) fn sweep(context: &Context, plan: &Plan, kernel: &dyn Kernel, x: &ViewMut) {
    let Plan { row, middle: inner, shift, dtype, .. } = *plan;
    // SAFETY: the caller has borrowed `x` exclusively, and each task keeps to its own columns.
    let walk = unsafe { Walk::writing(x, &plan.order, &[x.as_view()]) };
    let strips = if plan.len / row >= TASKS && inner <= CHUNK { 1 } else { (inner / STRIP).max(1) };

    context.run(plan.len / row * strips, Cost::of_bytes(row / strips * dtype.size()), &|tasks| {
        let [first, near, far, ahead, new_near, new_far] = &mut <[Stage; 6]>::default();
        for (index, joined_strips) in joined(tasks, strips, CHUNK / STRIP) {
            let end = if joined_strips.end < strips { joined_strips.end * STRIP } else { inner };
            let columns = joined_strips.start * STRIP..end;
            // Where a range of this row lies in the tensor, once it is moved on by `by`.
            let past = |by: usize, range: &Range<usize>| {
                index * row + by + range.start..index * row + by + range.end
            };
            let room = columns.len().next_multiple_of(plan.lanes);
            let first = walk.copy(0, Room::of(room), past(0, &columns), first);

            // With all the columns, a turn takes a chunk of each end. Otherwise it takes these
            // columns of one channel of each end.
            let is_whole = columns.len() == inner;
            for turn in 0..if is_whole { plan.chunks_per_row } else { shift / inner } {
                let range = match is_whole {
                    true => plan.columns(turn..turn + 1, shift),
                    false => turn * inner + columns.start..turn * inner + columns.end,
                };
                let len = range.len();
                let to_far = shift + inner;
                let far = walk.read(0, Room::of(len), past(to_far, &range), far);
                let near = walk.read(0, Room::of(len), past(0, &range), near);
                let runs =
                    [near, far, far, walk.read(0, Room::of(len), past(inner, &range), ahead)];
                let near = walk.write(past(0, &range), len, new_near);
                let far = walk.write(past(to_far, &range), len, new_far);
                let job = Job::new(Shape::Ends, len, [runs; 2], [near.span, far.span]);
                kernel.run(context.simd, dtype, &job);
                near.finish();
                far.finish();
            }

            let runs =
                [walk.copy(0, Room::of(room), past(shift, &columns), near), first, first, first];
            let middle = walk.write(past(shift, &columns), room, new_near);
            let job = Job::new(Shape::Straight, columns.len(), [runs; 2], [middle.span; 2]);
            kernel.run(context.simd, dtype, &job);
            middle.finish();
        }
    });
}
