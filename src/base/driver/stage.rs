//! The one way in which strided memory becomes a span: a copy in a buffer that stays in cache.

use std::ops::Range;

use super::flat::Flat;
use super::{Grid, Span, SpanMut, copy_grid};
use crate::runtime::workspace::Workspace;
use crate::simd::VECTOR_BYTES;
use crate::tensor::view::View;

/// One thread's buffer for one operand.
#[derive(Default)]
pub struct Stage {
    workspace: Workspace,
    /// What it was last filled with, which the next span may need again.
    holds: Option<[usize; 5]>,
}

impl Stage {
    /// `bytes` bytes that `fill` has written, now or the last time, if that had the same `key`.
    pub(super) fn holding(
        &mut self,
        key: Option<[usize; 5]>,
        bytes: usize,
        fill: impl FnOnce(SpanMut<u8>),
    ) -> Span<'_, u8> {
        let (buffer, to) = self.workspace.spans(bytes);
        if std::mem::replace(&mut self.holds, key) != key || key.is_none() {
            fill(to);
        }
        buffer
    }

    /// Some rows of a tensor, end to end, with a vector to spare. The tensor must not change while
    /// the stage lives.
    pub fn rows(
        &mut self,
        from: &View,
        grid: Grid,
        size @ [rows, columns]: [usize; 2],
    ) -> Span<'_, u8> {
        let width = from.dtype().size();
        let address = from.addresses().start + grid.start * width;
        let key = Some([address, grid.pitch, grid.step, rows, columns]);
        self.holding(key, rows * columns * width + VECTOR_BYTES, |to| {
            copy_grid(width, (from.span(), grid), (to, Grid::packed(columns)), size);
        })
    }

    /// Where to write some rows of `width`-byte elements end to end, for them to reach `to`.
    #[inline]
    pub fn rows_to<'a>(
        &'a mut self,
        to: SpanMut<'a, u8>,
        width: usize,
        grid: Grid,
        size @ [rows, columns]: [usize; 2],
    ) -> Target<'a> {
        if grid.is_packed(size) {
            return Target::direct(to.part(grid.start * width, rows * columns * width));
        }
        self.target(rows * columns * width, Some((to, width, Home::Rows(grid, size))))
    }

    /// A buffer laid out as `to` is, of which only some rows of `width`-byte elements will reach it.
    pub fn standing_in<'a>(
        &'a mut self,
        to: SpanMut<'a, u8>,
        width: usize,
        grid: Grid,
        size: [usize; 2],
    ) -> Target<'a> {
        self.target(to.len(), Some((to, width, Home::SameRows(grid, size))))
    }

    /// `bytes` bytes to write, which go on to a tensor, of elements so wide, if there is one.
    pub(super) fn target<'a>(&'a mut self, bytes: usize, to: Option<Back<'a>>) -> Target<'a> {
        self.holds = None;
        let (buffer, span) = self.workspace.spans(bytes);
        Target { span, staged: to.map(|to| (buffer, to)) }
    }
}

type Back<'a> = (SpanMut<'a, u8>, usize, Home<'a>);

/// The elements of a tensor that a buffer stands for.
pub(super) enum Home<'a> {
    Range(&'a Flat, Range<usize>),
    /// Rows that lie end to end in the buffer.
    Rows(Grid, [usize; 2]),
    /// Rows that lie in the buffer as they do in the tensor.
    SameRows(Grid, [usize; 2]),
}

/// A span to write: a tensor's own memory, or a buffer that stands for some of it.
#[must_use = "what is written reaches the tensor only by `finish`"]
pub struct Target<'a> {
    pub span: SpanMut<'a, u8>,
    staged: Option<(Span<'a, u8>, Back<'a>)>,
}

impl<'a> Target<'a> {
    pub fn direct(span: SpanMut<'a, u8>) -> Self {
        Self { span, staged: None }
    }

    /// Copies what was written to the tensor, unless it is there already.
    #[inline]
    pub fn finish(self) {
        let Some((from, (to, width, home))) = self.staged else { return };
        let copy = |own, packed, size| copy_grid(width, (from, packed), (to, own), size);
        match home {
            Home::Range(flat, range) => flat.grids(range, copy),
            Home::Rows(grid, size) => copy(grid, Grid::packed(size[1]), size),
            Home::SameRows(grid, size) => copy(grid, grid, size),
        }
    }
}
