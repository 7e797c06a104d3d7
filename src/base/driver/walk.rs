//! Any number of tensors, broadcast to one shape and numbered alike, a range at a time.

use std::ops::Range;

use smallvec::SmallVec;

use super::flat::Flat;
use super::stage::{Contents, Destination, Home};
use super::{Shared, Span, SpanMut, Stage, Target, copy_grid};
use crate::simd::VECTOR_BYTES;
use crate::tensor::layout::{self, Dims};
use crate::tensor::view::{View, ViewMut};

/// The most elements of a broadcast row that a stage holds whole, beside those of a chunk.
const PERIOD: usize = 4096;

/// How a span that is read holds its range, for a kernel that reads a little on either side of it.
#[derive(Clone, Copy)]
pub struct Room {
    /// The elements before the range.
    pub margin: usize,
    /// All the elements of the span.
    pub len: usize,
}

impl Room {
    /// So many elements, from the start of the range.
    #[inline(always)]
    pub fn of(len: usize) -> Self {
        Self { margin: 0, len }
    }
}

/// Hands out the same range of each operand as a span: where it lies if it is contiguous, and
/// otherwise in a [`Stage`].
pub struct Walk<'a> {
    inputs: SmallVec<[Input<'a>; 3]>,
    output: Option<Output<'a>>,
}

struct Input<'a> {
    view: &'a View<'a>,
    flat: Flat,
}

struct Output<'a> {
    memory: Shared<'a, u8>,
    flat: Flat,
}

impl<'a> Walk<'a> {
    /// Numbers the elements of the non-empty shape `sizes` along `order`, outermost first, which
    /// has every axis longer than 1.
    pub fn new(sizes: &[usize], order: &[usize], inputs: &[&'a View<'a>]) -> Self {
        let inputs = inputs
            .iter()
            .map(|&view| Input { view, flat: Flat::new(view, sizes, order) })
            .collect();
        Self { inputs, output: None }
    }

    /// The same, with an output, whose shape the inputs broadcast to.
    ///
    /// # Safety
    /// No task writes a range that another may be reading or writing, or other than values of the
    /// output's dtype.
    pub unsafe fn writing(out: &'a ViewMut, order: &[usize], inputs: &[&'a View<'a>]) -> Self {
        let sizes = out.view.sizes();
        // SAFETY: a range holds only elements, and the caller answers for the rest.
        let memory = unsafe { Shared::of(out) };
        let output = Some(Output { memory, flat: Flat::new(&out.view, sizes, order) });
        Self { output, ..Self::new(sizes, order, inputs) }
    }

    /// The order in which to write `out` from `inputs`: its own. But if an input is contiguous
    /// along an axis that lies far out in it, that axis comes second from the inside, so that the
    /// input is staged as a transpose.
    pub fn order(out: &View, inputs: &[&View]) -> Dims {
        /// An axis with more elements than this inside it barely moves within a chunk.
        const FAR: usize = 4096;
        let sizes = out.sizes();
        let mut order = layout::memory_order(sizes, out.strides());
        let inside =
            |index: usize| order[index + 1..].iter().map(|&axis| sizes[axis]).product::<usize>();
        let suits = |axis: usize, input: &View| {
            let stride = |axis: usize| input.broadcast_stride(axis, sizes.len());
            let fills_cache_line = sizes[axis] * input.dtype().size() >= VECTOR_BYTES;
            fills_cache_line && stride(axis) == 1 && order.iter().all(|&axis| stride(axis) > 0)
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

    pub fn inputs(&self) -> usize {
        self.inputs.len()
    }

    /// Whether every operand is contiguous in the walk's order, so that no range of it is staged.
    pub fn is_dense(&self) -> bool {
        self.inputs.iter().all(|input| input.flat.is_dense())
            && self.output.iter().all(|output| output.flat.is_dense())
    }

    /// A span of `room` elements, in which `range` of an input starts `margin` elements in. Those before
    /// and after the range may be anything.
    #[inline]
    pub fn read<'s>(
        &'s self,
        input: usize,
        Room { margin, len: room }: Room,
        range: Range<usize>,
        stage: &'s mut Stage,
    ) -> Span<'s, u8> {
        let Input { view, flat } = &self.inputs[input];
        match range.start.checked_sub(margin).and_then(|at| flat.direct(at..at + room)) {
            Some(at) => view.span().part(at, room * flat.width),
            None => self.copy(input, Room { margin, len: room }, range, stage),
        }
    }

    /// As [`Self::read`], but always a copy, which the output cannot overwrite.
    pub fn copy<'s>(
        &'s self,
        input: usize,
        Room { margin, len: room }: Room,
        range: Range<usize>,
        stage: &'s mut Stage,
    ) -> Span<'s, u8> {
        let flat = &self.inputs[input].flat;
        // A short broadcast row is staged once, repeated enough times to serve any range. Each range
        // then starts at its own column of that copy.
        if let Some(period) = flat.period().filter(|&period| margin == 0 && period <= PERIOD) {
            let held = (period - 1 + room).min(flat.len);
            let contents =
                Some(Contents::Repeated { input, column: 0, margin: 0, room, len: held });
            let bytes = (period + room) * flat.width;
            let rows = stage.holding(contents, bytes, |to| self.gather(input, 0..held, to));
            return rows.part(range.start % period * flat.width, room * flat.width);
        }
        // Otherwise, two ranges of a broadcast row can share a copy if they start at the same column.
        let contents = flat.period().map(|period| Contents::Repeated {
            input,
            column: range.start % period,
            margin,
            room,
            len: range.len(),
        });
        stage.holding(contents, room * flat.width, |to| {
            self.gather(input, range, to.skip(margin * flat.width));
        })
    }

    /// Copies `range` of an input to `to`.
    pub(super) fn gather(&self, input: usize, range: Range<usize>, to: SpanMut<u8>) {
        let Input { view, flat } = &self.inputs[input];
        flat.grids(range, |in_tensor, in_buffer, size| {
            copy_grid(flat.width, view.span().at(in_tensor), to.at(in_buffer), size);
        });
    }

    /// Where to write `range` of the output, with `room` for that many elements. With no output,
    /// they are as wide as the first input's, and thrown away.
    pub fn write<'s>(
        &'s self,
        range: Range<usize>,
        room: usize,
        stage: &'s mut Stage,
    ) -> Target<'s> {
        let Some(Output { memory, flat }) = &self.output else {
            return stage.target(room * self.inputs[0].flat.width, None);
        };
        let tensor = memory.span();
        let bytes = room * flat.width;
        match flat.direct(range.clone()).filter(|_| range.len() == room) {
            Some(at) => Target::direct(tensor.part(at, bytes)),
            None => {
                let home = Home::Range(flat, range);
                stage.target(bytes, Some(Destination { tensor, width: flat.width, home }))
            }
        }
    }
}
