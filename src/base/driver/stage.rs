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
    /// What it was last filled with, which the next chunk may need again.
    holds: Option<Contents>,
}

/// Says what a stage was filled with, so that the same copy is not made twice in a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    /// A grid of a tensor, whose first element is at `address`.
    Rows { address: usize, pitch: usize, step: usize, size: [usize; 2] },
    /// `len` elements of a walk's `input`, which repeats one row. They start at `column` of that row,
    /// and follow a `margin`. `room` is what the walk was asked for.
    Repeated { input: usize, column: usize, margin: usize, room: usize, len: usize },
}

impl Stage {
    /// A buffer of `bytes` bytes that `fill` has written. `fill` is skipped if the buffer is known to
    /// have these `contents` already.
    pub(super) fn holding(
        &mut self,
        contents: Option<Contents>,
        bytes: usize,
        fill: impl FnOnce(SpanMut<u8>),
    ) -> Span<'_, u8> {
        let (buffer, to) = self.workspace.spans(bytes);
        if std::mem::replace(&mut self.holds, contents) != contents || contents.is_none() {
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
        let contents = Some(Contents::Rows { address, pitch: grid.pitch, step: grid.step, size });
        self.holding(contents, rows * columns * width + VECTOR_BYTES, |to| {
            copy_grid(width, from.span().at(grid), to.at(Grid::packed(columns)), size);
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
        self.target(
            rows * columns * width,
            Some(Destination { tensor: to, width, home: Home::Rows(grid, size) }),
        )
    }

    /// A buffer laid out as `to` is, of which only some rows of `width`-byte elements will reach it.
    pub fn standing_in<'a>(
        &'a mut self,
        to: SpanMut<'a, u8>,
        width: usize,
        grid: Grid,
        size: [usize; 2],
    ) -> Target<'a> {
        self.target(
            to.len(),
            Some(Destination { tensor: to, width, home: Home::SameRows(grid, size) }),
        )
    }

    /// A buffer of `bytes` bytes to write. They go on to `to`, or are thrown away if that is `None`.
    pub(super) fn target<'a>(
        &'a mut self,
        bytes: usize,
        to: Option<Destination<'a>>,
    ) -> Target<'a> {
        self.holds = None;
        let (buffer, span) = self.workspace.spans(bytes);
        Target { span, staged: to.map(|to| Staged { buffer, to }) }
    }
}

/// Where the contents of a buffer go once it has been written.
pub(super) struct Destination<'a> {
    pub tensor: SpanMut<'a, u8>,
    /// The bytes in an element.
    pub width: usize,
    pub home: Home<'a>,
}

/// The copy that a [`Target`] has still to make.
struct Staged<'a> {
    buffer: Span<'a, u8>,
    to: Destination<'a>,
}

/// The elements of a tensor that a buffer stands for.
pub(super) enum Home<'a> {
    /// Consecutive elements, as a [`Flat`] numbers them.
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
    staged: Option<Staged<'a>>,
}

impl<'a> Target<'a> {
    pub fn direct(span: SpanMut<'a, u8>) -> Self {
        Self { span, staged: None }
    }

    /// Copies what was written to the tensor, unless it is there already.
    #[inline]
    pub fn finish(self) {
        let Some(Staged { buffer, to }) = self.staged else { return };
        let Destination { tensor, width, home } = to;
        let copy = |in_tensor, in_buffer, size| {
            copy_grid(width, buffer.at(in_buffer), tensor.at(in_tensor), size)
        };
        match home {
            Home::Range(flat, range) => flat.grids(range, copy),
            Home::Rows(grid, size) => copy(grid, Grid::packed(size[1]), size),
            Home::SameRows(grid, size) => copy(grid, grid, size),
        }
    }
}
