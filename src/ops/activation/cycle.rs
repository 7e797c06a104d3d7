//! The forward pass in place on long rows with an odd channel count.
//!
//! With `2k + 1` channels the partners form one cycle, which no tile can close. But channel `j`
//! reads `k + 1 + j` and channel `k + j` reads `j`, so a sweep over `j` overwrites nothing that a
//! later step needs, except channel `k`, which the last channel reads.

use super::kernel::{Job, Kernel, Shape};
use super::plan::{Plan, TILE};
use crate::driver::{Stage, TASKS, Tile, Walk};
use crate::runtime::context::Context;
use crate::runtime::executor::joined;
use crate::tensor::view::ViewMut;

/// Columns that a task sweeps, where the rows alone are too few for the threads.
const STRIP: usize = 256;

/// `x` has the plan's shape and dtype, and `kernel` reads one input and no mask.
pub(super) fn sweep(context: &Context, plan: &Plan, kernel: &dyn Kernel, x: &ViewMut) {
    let Plan { row, middle: inner, shift, dtype, .. } = *plan;
    // SAFETY: the caller has borrowed `x` exclusively, and each task keeps to its own columns.
    let walk = unsafe { Walk::writing(x, &plan.order, &[&x.view]) };
    // A step takes several whole channels, or some neighbouring strips of the columns of one.
    let strips = if plan.len / row >= TASKS && inner <= TILE { 1 } else { inner.div_ceil(STRIP) };
    let strip = if strips > 1 { STRIP } else { inner };

    context.run(plan.len / row * strips, row / strips * dtype.size(), &|tasks| {
        let [middle, low, high, next, result] = &mut <[Stage; 5]>::default();
        let mut apply = |own: Tile<u8>, partner: Tile<u8>, start: usize, len: usize| {
            let target = walk.write(start..start + len, len.next_multiple_of(plan.lanes), result);
            let runs = [own, partner, partner, partner];
            kernel.run(
                context.simd,
                dtype,
                &Job::new(Shape::Straight, len, [runs; 2], [target.tile; 2]),
            );
            target.finish();
        };
        for (index, own) in joined(tasks, strips, TILE / STRIP) {
            let column = own.start * strip;
            let (start, columns) = (index * row + column, inner.min(own.end * strip) - column);
            let advance = if columns < inner { inner } else { TILE / inner * inner };
            let middle = copy(&walk, start + shift, columns, middle);
            for done in (0..shift).step_by(advance) {
                let len = if columns < inner { columns } else { advance.min(shift - done) };
                let at = start + done;
                let (low, high) = (copy(&walk, at, len, low), copy(&walk, at + shift, len, high));
                apply(low, copy(&walk, at + shift + inner, len, next), at, len);
                apply(high, low, at + shift, len);
            }
            apply(
                copy(&walk, start + 2 * shift, columns, high),
                middle,
                start + 2 * shift,
                columns,
            );
        }
    });
}

fn copy<'a>(walk: &'a Walk, start: usize, len: usize, stage: &'a mut Stage) -> Tile<'a, u8> {
    walk.copy(0, [0, TILE], start..start + len, stage)
}
