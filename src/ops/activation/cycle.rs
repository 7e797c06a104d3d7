//! The forward pass in place on long rows with an odd channel count.
//!
//! With `2k + 1` channels the partners form one cycle, which no tile can close. But channel `j`
//! reads `k + 1 + j` and channel `k + j` reads `j`, so a sweep over `j` overwrites nothing that a
//! later step needs, except channel `k`, which the last channel reads.

use super::kernel::{Job, Kernel, Shape};
use super::plan::{Plan, TILE};
use crate::driver::{Stage, Tile, Walk};
use crate::{Context, ViewMut};

/// `x` has the plan's shape and dtype, and `kernel` reads one input and no mask.
pub(super) fn sweep(context: &Context, plan: &Plan, kernel: &dyn Kernel, x: &ViewMut) {
    let Plan { row, middle: inner, shift, dtype, .. } = *plan;
    // SAFETY: the caller has borrowed `x` exclusively, and each task keeps to its own columns.
    let walk = unsafe { Walk::writing(x, &plan.order, &[&x.0]) };
    // A step takes several whole channels, or a strip of the columns of one.
    let (strips, advance) = (inner.div_ceil(TILE), (TILE / inner).max(1) * inner);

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
        for task in tasks {
            let column = task % strips * TILE;
            let (start, columns) = (task / strips * row + column, TILE.min(inner - column));
            let middle = copy(&walk, start + shift, columns, middle);
            for done in (0..shift).step_by(advance) {
                let (at, len) =
                    (start + done, if strips > 1 { columns } else { advance.min(shift - done) });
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
