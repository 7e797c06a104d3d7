//! Executors: the only threading code.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;

/// A piece of work over a range of task numbers.
pub type Task<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// Runs a kernel's tasks. The tasks depend on the shape alone, so every executor gives the same
/// bits.
///
/// # Safety
/// `run` must call `task` on ranges that cover `0..count` exactly once, and return only when all
/// of those calls have. Kernels rely on this to write without locks.
pub unsafe trait Executor: Sync {
    /// Runs tasks `0..count`. Fewer than `grain` of them are not worth a thread.
    fn run(&self, count: usize, grain: usize, task: Task);
}

/// Runs everything on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

// SAFETY: one call covers the range.
unsafe impl Executor for Serial {
    fn run(&self, count: usize, _grain: usize, task: Task) {
        task(0..count);
    }
}

/// Runs on the current rayon pool. A process forked after the first use has lost that pool's
/// threads, and runs serially instead of hanging.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rayon;

// SAFETY: the ranges cover `0..count`, and `for_each` waits for them.
unsafe impl Executor for Rayon {
    fn run(&self, count: usize, grain: usize, task: Task) {
        static OWNER: OnceLock<u32> = OnceLock::new();
        if *OWNER.get_or_init(std::process::id) != std::process::id() {
            return task(0..count);
        }
        let share = count.div_ceil(rayon::current_num_threads()).max(grain).max(1);
        (0..count.div_ceil(share))
            .into_par_iter()
            .for_each(|i| task(i * share..count.min((i + 1) * share)));
    }
}

/// Joins neighbours among `tasks`, which are numbered in groups of `group`, into ranges of at most
/// `most`. Gives each range's group, and its tasks' numbers within that group.
///
/// Where results do not depend on the cut, a kernel can thus have small tasks for many threads, and
/// still work on large pieces when there are few.
pub fn joined(
    mut tasks: Range<usize>,
    group: usize,
    most: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    std::iter::from_fn(move || {
        let (index, first) = (tasks.start / group, tasks.start % group);
        let len = tasks.len().min(group - first).min(most);
        tasks.start += len;
        (len > 0).then_some((index, first..first + len))
    })
}
