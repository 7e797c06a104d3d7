//! A strided tensor seen as one sequence, so that kernels need handle only contiguous memory.
//!
//! A stretch of a dense tensor is used where it lies. Any other is staged through a small
//! [`Scratch`] buffer that stays in cache.

use std::ops::Range;

use crate::copy::{Grid, Word, copy_grid};
use crate::dtype::with_width;
use crate::layout::{self, Axes, Axis, Dims};
use crate::scratch::Scratch;
use crate::simd::VECTOR_BYTES;
use crate::{Context, View};

/// Under this many rows, a grid costs more to set up than to copy.
const LOW_GRID: usize = 4;

/// The elements of a non-empty tensor, numbered along the given axes.
pub(crate) struct Flat<'a> {
    view: &'a View<'a>,
    outer: Axes<1>,
    /// The two innermost axes, whose elements are copied a grid at a time.
    middle: Axis<1>,
    inner: Axis<1>,
}

impl<'a> Flat<'a> {
    /// Numbers the elements along `order`, outermost first, which has every axis longer than 1.
    pub fn new(view: &'a View<'a>, order: &[usize]) -> Self {
        let (sizes, strides) = (view.sizes(), view.strides());
        let mut outer = Axes::merged(order.iter().map(|&a| Axis::new(sizes[a], [strides[a]])));
        let (inner, middle) = (outer.pop(), outer.pop());
        Self { view, outer, middle, inner }
    }

    /// Bytes an element.
    pub fn width(&self) -> usize {
        self.view.dtype().size()
    }

    /// Whether the whole tensor is one contiguous stretch.
    pub fn is_dense(&self) -> bool {
        self.middle.size == 1 && self.inner.strides == [1]
    }

    /// The address of `range`, if it is one contiguous stretch of the tensor.
    #[inline(always)]
    fn direct(&self, range: Range<usize>) -> Option<*mut u8> {
        if self.inner.strides != [1] || range.end > self.view.len() {
            return None;
        }
        let offset = if self.middle.size == 1 {
            range.start
        } else {
            let (run, column) = (range.start / self.inner.size, range.start % self.inner.size);
            if column + range.len() > self.inner.size {
                return None;
            }
            let (grid, row) = (run / self.middle.size, run % self.middle.size);
            self.outer.offsets(grid).step()[0] + row * self.middle.strides[0] + column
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

    /// The elements in `range`, followed by anything readable up to `room` of them: where they lie
    /// if that can be, and otherwise in `scratch`.
    ///
    /// # Safety
    /// `range` lies inside the tensor.
    #[inline]
    pub unsafe fn read(
        &self,
        range: Range<usize>,
        room: usize,
        scratch: &mut Scratch,
    ) -> *const u8 {
        // SAFETY: passed on from the caller.
        unsafe { self.read_with_margin(0, range, room, scratch) }
    }

    /// As [`Self::read`], but the `room` starts `before` elements ahead of `range`.
    ///
    /// # Safety
    /// As for [`Self::read`].
    pub unsafe fn read_with_margin(
        &self,
        before: usize,
        range: Range<usize>,
        room: usize,
        scratch: &mut Scratch,
    ) -> *const u8 {
        match range.start.checked_sub(before).and_then(|start| self.direct(start..start + room)) {
            Some(direct) => direct,
            // SAFETY: passed on from the caller.
            None => unsafe { self.stage(before, range, room, scratch) },
        }
    }

    /// As [`Self::read_with_margin`], but always a copy.
    ///
    /// # Safety
    /// As for [`Self::read`].
    pub unsafe fn stage(
        &self,
        before: usize,
        range: Range<usize>,
        room: usize,
        scratch: &mut Scratch,
    ) -> *const u8 {
        assert!(before + range.len() <= room);
        let buffer = scratch.reserve(room * self.width());
        // SAFETY: the caller vouches for the range, which was just seen to fit.
        unsafe { self.gather(range, buffer.add(before * self.width())) };
        buffer
    }

    /// Where to write the elements in `range`, with `room` for that many.
    pub fn target(&self, range: Range<usize>, room: usize, scratch: &mut Scratch) -> Target<'_> {
        match self.direct(range.clone()).filter(|_| range.len() == room) {
            Some(start) => Target { start, staged: None },
            None => {
                Target { start: scratch.reserve(room * self.width()), staged: Some((self, range)) }
            }
        }
    }

    /// # Safety
    /// As for [`Self::gather`], or without `GATHER` [`Self::scatter`].
    unsafe fn copy<T: Word, const GATHER: bool>(&self, range: Range<usize>, mut buffer: *mut T) {
        let Axis { size: height, strides: [pitch] } = self.middle;
        let Axis { size: width, strides: [step] } = self.inner;
        let Axis { size: depth, strides: [apart] } = *self.outer.0.last().unwrap_or(&Axis::UNIT);
        let copy = |offset: usize, pitch: usize, packed: Grid<T>, rows: usize, columns: usize| {
            let start = self.view.data.cast::<T>().wrapping_add(offset);
            let tensor = Grid { start, pitch, step };
            let (from, to) = if GATHER { (tensor, packed) } else { (packed, tensor) };
            // SAFETY: the loop below names only elements in `range`, which both sides hold.
            unsafe { copy_grid(from, to, rows, columns) };
        };

        let (run, mut column, mut left) = (range.start / width, range.start % width, range.len());
        let (mut grid, mut row, cells) = (run / height, run % height, height * width);
        let mut bases = self.outer.offsets(grid);
        let mut base = bases.step()[0];
        while left > 0 {
            let stackable = height < LOW_GRID && (row, column) == (0, 0);
            let stacked = if stackable { (left / cells).min(depth - grid % depth) } else { 0 };
            let copied = if stacked > height {
                // The same row of many low grids makes one tall grid.
                for row in 0..height {
                    let start = buffer.wrapping_add(row * width);
                    let packed = Grid { start, pitch: cells, step: 1 };
                    copy(base + row * pitch, apart, packed, stacked, width);
                }
                grid += stacked;
                bases = self.outer.offsets(grid);
                base = bases.step()[0];
                stacked * cells
            } else {
                // Either part of a row, or as many whole rows as this grid has.
                let columns = left.min(width - column);
                let rows = match height - row {
                    _ if columns < width => 1,
                    rest if rest * width <= left => rest,
                    _ => left / width,
                };
                let packed = Grid { start: buffer, pitch: columns, step: 1 };
                copy(base + row * pitch + column * step, pitch, packed, rows, columns);
                (row, column) = (row + rows, 0);
                if row == height {
                    (row, grid, base) = (0, grid + 1, bases.step()[0]);
                }
                rows * columns
            };
            (buffer, left) = (buffer.wrapping_add(copied), left - copied);
        }
    }
}

/// Memory to write: a tensor's own, or a buffer that stands for a range of it.
pub(crate) struct Target<'a> {
    pub start: *mut u8,
    staged: Option<(&'a Flat<'a>, Range<usize>)>,
}

impl Target<'_> {
    /// Memory whose contents are not wanted.
    pub fn discarded(start: *mut u8) -> Self {
        Self { start, staged: None }
    }

    /// Copies what was written to the tensor, unless it is there already.
    ///
    /// # Safety
    /// As for [`Flat::scatter`], and the buffer has not been used for anything else meanwhile.
    pub unsafe fn finish(self) {
        if let Some((tensor, range)) = self.staged {
            // SAFETY: passed on from the caller.
            unsafe { tensor.scatter(range, self.start) };
        }
    }
}

/// The order in which to write `out` from `inputs`: its own. But if an input is contiguous along an
/// axis that lies far out in it, that axis comes second from the inside, so that the input is
/// staged as a transpose.
pub(crate) fn joint_order(out: &View, inputs: &[View]) -> Dims {
    /// An axis with more elements than this inside it barely moves within a tile.
    const FAR: usize = 4096;
    let mut order = layout::memory_order(out.sizes(), out.strides());
    let inside =
        |index: usize| order[index + 1..].iter().map(|&axis| out.sizes()[axis]).product::<usize>();
    let suits = |axis: usize, input: &View| {
        let fills_line = out.sizes()[axis] * input.dtype().size() >= VECTOR_BYTES;
        fills_line && input.strides()[axis] == 1 && !input.strides().contains(&0)
    };
    let far_out = (0..order.len().saturating_sub(2)).find(|&index| {
        inside(index) > FAR && inputs.iter().any(|input| suits(order[index], input))
    });
    if let Some(index) = far_out {
        let end = order.len() - 1;
        order[index..end].rotate_left(1);
    }
    order
}

/// Copies one tensor to another of the same shape and dtype.
///
/// # Safety
/// `to` is writable, not empty, and apart from `from`.
pub(crate) unsafe fn copy_tensor(context: &Context, from: &View, to: &View) {
    /// Elements a task: enough to hide the cost of finding them, while a buffer stays in cache.
    const TILE: usize = 16384;
    let order = joint_order(to, std::slice::from_ref(from));
    let (len, from, to) = (to.len(), Flat::new(from, &order), Flat::new(to, &order));
    context.run(len.div_ceil(TILE), TILE * to.width(), &|tiles| {
        let mut scratch = Scratch::default();
        for range in tiles.map(|tile| tile * TILE..len.min((tile + 1) * TILE)) {
            let target = to.target(range.clone(), range.len(), &mut scratch);
            // SAFETY: the range lies in both tensors, and is this task's.
            unsafe {
                from.gather(range, target.start);
                target.finish();
            }
        }
    });
}
