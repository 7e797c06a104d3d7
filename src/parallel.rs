//! Executors, and what their tasks share: the only threading code.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;

use crate::simd::Partial;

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

// SAFETY: the ranges tile `0..count`, and `for_each` waits for them.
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

/// With fewer tasks than this, kernels split each into parts, so that threads can share the work.
pub(crate) const TASKS: usize = 64;

/// Partial results of tasks that were split, to be added up in an order that no thread decides.
pub(crate) struct Shares<T> {
    numbers: Vec<T>,
    start: Shared<T>,
    parts: usize,
    len: usize,
}

impl<T: Partial> Shares<T> {
    /// Room for `len` numbers from each part of `tasks` tasks; or none, if they are in one part.
    pub fn new(tasks: usize, parts: usize, len: usize) -> Self {
        let mut numbers = vec![T::default(); if parts > 1 { tasks * parts * len } else { 0 }];
        Self { start: Shared(numbers.as_mut_ptr()), numbers, parts, len }
    }

    /// # Safety
    /// No other thread puts the same `part`, counted over all tasks.
    pub unsafe fn put(&self, part: usize, share: &[T]) {
        assert!(share.len() <= self.len && (part + 1) * self.len <= self.numbers.len());
        // SAFETY: the place was just checked, and is the caller's alone.
        unsafe {
            self.start.at(part * self.len).copy_from_nonoverlapping(share.as_ptr(), share.len())
        };
    }

    /// Each task's totals.
    pub fn totals(&mut self) -> impl Iterator<Item = &[T]> {
        self.numbers.chunks_exact_mut(self.parts * self.len).map(|shares| {
            let (totals, others) = shares.split_at_mut(self.len);
            for share in others.chunks_exact(self.len) {
                totals.iter_mut().zip(share).for_each(|(total, &share)| *total = total.plus(share));
            }
            &*totals
        })
    }
}

/// A pointer that tasks share, each using a part of its own.
pub(crate) struct Shared<T>(pub *mut T);

// SAFETY: the pointer is only dereferenced in `unsafe` blocks, which say why the parts are
// disjoint.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    #[inline(always)]
    pub fn at(&self, offset: usize) -> *mut T {
        self.0.wrapping_add(offset)
    }
}
