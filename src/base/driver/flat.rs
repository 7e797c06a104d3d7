//! A strided tensor seen as one sequence, with its axes merged.

use std::ops::Range;

use super::Grid;
use crate::tensor::layout::{Axes, Axis};
use crate::tensor::view::View;

/// Under this many rows, a grid costs more to set up than to copy.
const LOW_GRID: usize = 4;

/// Where the elements of a non-empty tensor lie, by their numbers.
pub(super) struct Flat {
    /// The bytes in an element.
    pub width: usize,
    pub len: usize,
    outer: Axes<1>,
    /// The two innermost axes, whose elements are copied a grid at a time.
    middle: Axis<1>,
    inner: Axis<1>,
}

impl Flat {
    /// Broadcasts `view` to `sizes`, and numbers its elements along `order`.
    pub fn new(view: &View, sizes: &[usize], order: &[usize]) -> Self {
        let axis =
            |&axis: &usize| Axis::new(sizes[axis], [view.broadcast_stride(axis, sizes.len())]);
        let mut outer = Axes::merged(order.iter().map(axis));
        let len = outer.len();
        let inner = outer.pop();
        let middle = outer.pop();
        Self { width: view.dtype().size(), len, outer, middle, inner }
    }

    /// Whether the whole tensor is contiguous.
    pub fn is_dense(&self) -> bool {
        self.middle.size == 1 && self.inner.strides == [1]
    }

    /// If the tensor only repeats one row or one element, the number of elements that it repeats.
    pub fn period(&self) -> Option<usize> {
        let repeats = self.outer.0.is_empty() && self.middle.strides == [0];
        let row = self.inner;
        let period = if row.strides == [0] { 1 } else { row.size };
        (repeats && period < self.len).then_some(period)
    }

    /// The byte at which `range` starts, if it is contiguous in the tensor.
    #[inline(always)]
    pub fn direct(&self, range: Range<usize>) -> Option<usize> {
        if self.inner.strides != [1] || range.end > self.len {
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
        Some(offset * self.width)
    }

    /// Cuts `range` into grids, and visits each with its place in the tensor, its place in a buffer that
    /// holds just that range, and its rows and columns.
    pub fn grids(&self, range: Range<usize>, visit: impl Fn(Grid, Grid, [usize; 2])) {
        assert!(range.end <= self.len);
        let Axis { size: height, strides: [pitch] } = self.middle;
        let Axis { size: width, strides: [step] } = self.inner;
        let Axis { size: depth, strides: [apart] } = *self.outer.0.last().unwrap_or(&Axis::UNIT);

        let cells = height * width;
        let (run, mut column) = (range.start / width, range.start % width);
        let (mut grid, mut row) = (run / height, run % height);
        let mut done = 0;
        let mut bases = self.outer.offsets(grid);
        let mut base = bases.step()[0];
        while done < range.len() {
            let left = range.len() - done;
            let stackable = height < LOW_GRID && (row, column) == (0, 0);
            let stacked = if stackable { (left / cells).min(depth - grid % depth) } else { 0 };
            done += if stacked > height {
                // The same row of many low grids makes one tall grid.
                for row in 0..height {
                    let packed = Grid { start: done + row * width, ..Grid::packed(cells) };
                    visit(
                        Grid { start: base + row * pitch, pitch: apart, step },
                        packed,
                        [stacked, width],
                    );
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
                let start = base + row * pitch + column * step;
                let packed = Grid { start: done, ..Grid::packed(columns) };
                visit(Grid { start, pitch, step }, packed, [rows, columns]);
                (row, column) = (row + rows, 0);
                if row == height {
                    (row, grid, base) = (0, grid + 1, bases.step()[0]);
                }
                rows * columns
            };
        }
    }
}
