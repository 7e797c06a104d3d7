//! What the tasks of one call share.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use super::SpanMut;
use super::reduce::State;
use crate::runtime::scratch::{collect, repeat};
use crate::tensor::view::ViewMut;

/// The threads that a large call should be able to keep busy. With fewer tasks than this, kernels
/// split each into parts.
pub const TASKS: usize = 64;

/// Memory that all threads write to. Only a plan can know that no two write the same element, so
/// making one of these is the only thing in an operator that the compiler cannot check.
#[derive(Clone, Copy)]
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    memory: PhantomData<&'a [T]>,
}

// SAFETY: whoever made it has promised that threads keep to their own elements.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T: Copy> Shared<'a, T> {
    /// # Safety
    /// No two tasks that may run at once write the same element.
    pub unsafe fn new(memory: &'a mut [MaybeUninit<T>]) -> Self {
        Self { start: memory.as_mut_ptr().cast(), len: memory.len(), memory: PhantomData }
    }

    #[inline(always)]
    pub fn span(&self) -> SpanMut<'a, T> {
        // SAFETY: promised when this was made.
        unsafe { SpanMut::from_raw(self.start, self.len) }
    }
}

impl<'a> Shared<'a, u8> {
    /// The bytes from a tensor's first element to the end of its last.
    ///
    /// # Safety
    /// Only its elements are written, not the gaps between them, and with values of its dtype. No
    /// task writes one that another may be reading or writing.
    pub unsafe fn of(tensor: &'a ViewMut) -> Self {
        Self { start: tensor.view.data, len: tensor.view.addresses().len(), memory: PhantomData }
    }
}

/// Partial results of tasks that were split, to be combined in an order that no thread decides.
pub struct Shares<T> {
    shares: Vec<OnceLock<Vec<T>>>,
    parts: usize,
}

impl<T: State> Shares<T> {
    /// A place for each part of `tasks` tasks; or none, if they are in one part.
    pub fn new(tasks: usize, parts: usize) -> Self {
        Self { shares: repeat(OnceLock::new(), if parts > 1 { tasks * parts } else { 0 }), parts }
    }

    /// Keeps the partial results of one part, whose number is `task * parts + part of that task`.
    pub fn put(&self, part: usize, share: &[T]) {
        self.shares[part].get_or_init(|| collect(share.iter().copied()));
    }

    /// The totals of one task, once all its parts have been put.
    #[inline(always)]
    pub fn total(&self, task: usize, totals: &mut Vec<T>) {
        let mut parts =
            self.shares[task * self.parts..][..self.parts].iter().filter_map(OnceLock::get);
        *totals = collect(parts.next().map_or(&[][..], Vec::as_slice).iter().copied());
        for part in parts {
            for (total, &share) in totals.iter_mut().zip(part) {
                *total = total.combine(share);
            }
        }
    }

    /// Each task's totals.
    pub fn totals(&self) -> impl Iterator<Item = Vec<T>> {
        (0..self.shares.len() / self.parts).map(|task| {
            let mut totals = Vec::new();
            self.total(task, &mut totals);
            totals
        })
    }
}
