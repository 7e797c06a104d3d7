//! The forward pass in place on long rows with an odd channel count.
//!
//! With `2k + 1` channels the partners form one cycle, which no tile can close. But channel `j`
//! reads `k + 1 + j` and channel `k + j` reads `j`, so a sweep over `j` overwrites nothing that a
//! later step needs, except channel `k`, which the last channel reads.

use super::kernel::{Job, Kernel, Shape};
use super::plan::{Plan, TILE};
use crate::flat::Flat;
use crate::scratch::Scratch;
use crate::{Context, View};

/// # Safety
/// `x` is writable and has the plan's shape and dtype; `kernel` reads one input and no mask.
pub(super) unsafe fn sweep(context: &Context, plan: &Plan, kernel: &dyn Kernel, x: &View) {
    let Plan { row, middle: inner, shift, dtype, .. } = *plan;
    let x = Flat::new(x, &plan.order);
    // A step takes several whole channels, or a strip of the columns of one.
    let (strips, advance) = (inner.div_ceil(TILE), (TILE / inner).max(1) * inner);

    context.run(plan.len / row * strips, row / strips * dtype.size(), &|tasks| {
        let mut scratch: [Scratch; 5] = Default::default();
        let [middle, low, high, next, result] =
            scratch.each_mut().map(|scratch| scratch.reserve(TILE * dtype.size()));
        // SAFETY: every range is at most a tile, which the buffers hold, and lies in the task's
        // own columns of its own row.
        unsafe {
            let apply = |own: *mut u8, partner: *mut u8, start: usize, len: usize| {
                let runs = [own.cast_const(), partner, partner, partner];
                let job = Job::new(Shape::Straight, len, [runs; 2], [result; 2]);
                kernel.run(context.simd, dtype, &job);
                x.scatter(start..start + len, result);
            };
            let read = |start: usize, len: usize, buffer| x.gather(start..start + len, buffer);
            for task in tasks {
                let column = task % strips * TILE;
                let (start, columns) = (task / strips * row + column, TILE.min(inner - column));
                read(start + shift, columns, middle);
                for done in (0..shift).step_by(advance) {
                    let at = start + done;
                    let len = if strips > 1 { columns } else { advance.min(shift - done) };
                    read(at, len, low);
                    read(at + shift, len, high);
                    read(at + shift + inner, len, next);
                    apply(low, next, at, len);
                    apply(high, low, at + shift, len);
                }
                read(start + 2 * shift, columns, high);
                apply(high, middle, start + 2 * shift, columns);
            }
        }
    });
}
