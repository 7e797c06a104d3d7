//! A strided tensor seen as one sequence, so that kernels need handle only contiguous memory.
//!
//! A stretch of a dense tensor is used where it lies. Any other is staged through a small
//! [`Scratch`] buffer that stays in cache.

use std::ops::Range;

use crate::View;
use crate::dtype::with_width;
use crate::layout::{Axes, Axis};

/// The elements of a non-empty tensor, numbered along the given axes.
pub(crate) struct Flat<'a> {
    view: &'a View<'a>,
    outer: Axes<1>,
    inner: Axis<1>,
}

impl<'a> Flat<'a> {
    /// Numbers the elements along `order`, outermost first, which has every axis longer than 1.
    pub fn new(view: &'a View<'a>, order: &[usize]) -> Self {
        let (sizes, strides) = (view.sizes(), view.strides());
        let mut outer = Axes::merged(order.iter().map(|&a| Axis::new(sizes[a], [strides[a]])));
        let inner = outer.pop();
        Self { view, outer, inner }
    }

    /// Bytes an element.
    pub fn width(&self) -> usize {
        self.view.dtype().size()
    }

    /// The address of `range`, if it is one contiguous stretch of the tensor.
    #[inline(always)]
    pub fn direct(&self, range: Range<usize>) -> Option<*mut u8> {
        if self.inner.strides != [1] || range.end > self.view.len() {
            return None;
        }
        let offset = if self.outer.0.is_empty() {
            range.start
        } else {
            let (run, column) = (range.start / self.inner.size, range.start % self.inner.size);
            if column + range.len() > self.inner.size {
                return None;
            }
            self.outer.offsets(run).step()[0] + column
        };
        Some(self.view.data.wrapping_add(offset * self.width()))
    }

    /// Copies the elements in `range` to `buffer`.
    ///
    /// # Safety
    /// `range` lies inside the tensor, and `buffer` has room for it.
    pub unsafe fn gather(&self, range: Range<usize>, buffer: *mut u8) {
        // SAFETY: passed on from the caller.
        with_width!(self.width(), T => unsafe { self.copy::<T, true>(range, buffer.cast()) })
    }

    /// Copies `buffer` to the elements in `range`.
    ///
    /// # Safety
    /// As for [`Self::gather`]; and the tensor is an output whose `range` this thread owns.
    pub unsafe fn scatter(&self, range: Range<usize>, buffer: *mut u8) {
        // SAFETY: passed on from the caller.
        with_width!(self.width(), T => unsafe { self.copy::<T, false>(range, buffer.cast()) })
    }

    unsafe fn copy<T: Copy, const GATHER: bool>(&self, range: Range<usize>, mut buffer: *mut T) {
        let Axis { size, strides: [stride] } = self.inner;
        let mut runs = self.outer.offsets(range.start / size);
        let (mut column, mut left) = (range.start % size, range.len());
        while left > 0 {
            let count = left.min(size - column);
            // SAFETY: these `count` elements are in `range`, which both sides hold.
            unsafe {
                let run = self.view.data.cast::<T>().add(runs.step()[0] + column * stride);
                if GATHER {
                    copy_run(run, stride, buffer, 1, count);
                } else {
                    copy_run(buffer, 1, run, stride, count);
                }
                buffer = buffer.add(count);
            }
            (column, left) = (0, left - count);
        }
    }
}

/// Copies `count` elements between two strided runs.
///
/// # Safety
/// Both runs are valid for `count` elements, at least one, and do not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_run<T: Copy>(
    from: *const T,
    from_step: usize,
    to: *mut T,
    to_step: usize,
    count: usize,
) {
    // SAFETY: every access is to one of the `count` elements, and none assumes alignment.
    unsafe {
        match (from_step, to_step) {
            (1, 1) => to.cast::<u8>().copy_from_nonoverlapping(from.cast(), count * size_of::<T>()),
            (0, 1) => {
                let value = from.read_unaligned();
                (0..count).for_each(|i| to.add(i).write_unaligned(value));
            }
            _ => (0..count).for_each(|i| {
                to.add(i * to_step).write_unaligned(from.add(i * from_step).read_unaligned());
            }),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "read through pointers")] [u8; 64]);

/// An aligned, initialised buffer that costs nothing until it is used.
#[derive(Default)]
pub(crate) struct Scratch(Vec<CacheLine>);

impl Scratch {
    /// At least `bytes` bytes, which keep their contents from the last use.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> *mut u8 {
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        if lines > self.0.len() {
            self.0.resize(lines, CacheLine([0; 64]));
        }
        self.0.as_mut_ptr().cast()
    }
}
