//! The forward pass in place on long rows with an odd channel count.
//!
//! With `2k + 1` channels the partners form one cycle, which no span can close. But channel `j`
//! reads `k + 1 + j`, and that reads `j + 1`, so a sweep over `j` overwrites nothing that a later
//! step needs, except channel 0, which the middle channel reads last.

use std::ops::Range;

use super::kernel::{Job, Kernel, Shape};
use super::plan::{CHUNK, Plan};
use symsum_base::driver::{Stage, TASKS, Walk};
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
        for (index, own) in joined(tasks, strips, CHUNK / STRIP) {
            let columns = own.start * STRIP..if own.end < strips { own.end * STRIP } else { inner };
            let past = |by: usize, part: &Range<usize>| {
                index * row + by + part.start..index * row + by + part.end
            };
            let room = columns.len().next_multiple_of(plan.lanes);
            let first = walk.copy(0, [0, room], past(0, &columns), first);

            // A step takes a piece of the whole end, or these columns of one channel.
            let is_whole = columns.len() == inner;
            for step in 0..if is_whole { plan.pieces } else { shift / inner } {
                let part = match is_whole {
                    true => plan.columns(step..step + 1, shift),
                    false => step * inner + columns.start..step * inner + columns.end,
                };
                let (len, to_far) = (part.len(), shift + inner);
                let far = walk.read(0, [0, len], past(to_far, &part), far);
                let near = walk.read(0, [0, len], past(0, &part), near);
                let runs = [near, far, far, walk.read(0, [0, len], past(inner, &part), ahead)];
                let near = walk.write(past(0, &part), len, new_near);
                let far = walk.write(past(to_far, &part), len, new_far);
                let job = Job::new(Shape::Ends, len, [runs; 2], [near.span, far.span]);
                kernel.run(context.simd, dtype, &job);
                near.finish();
                far.finish();
            }

            let runs = [walk.copy(0, [0, room], past(shift, &columns), near), first, first, first];
            let middle = walk.write(past(shift, &columns), room, new_near);
            let job = Job::new(Shape::Straight, columns.len(), [runs; 2], [middle.span; 2]);
            kernel.run(context.simd, dtype, &job);
            middle.finish();
        }
    });
}
