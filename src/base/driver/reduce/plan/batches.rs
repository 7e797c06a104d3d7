//! The batches in which a task reads its rows, and the loop that runs each.
//!
//! The rows of a pile are arranged as a [`Nest`] of loops. A few *streams* are read side by side, and
//! each *step* takes the next row of every stream. A part takes a range of the steps, and hands them to
//! the kernel a batch at a time.

use smallvec::SmallVec;

use super::{INPUT, Needs, POSITION, Patch, Plan, Row};
use crate::driver::reduce::SHORT_ROW;
use crate::simd::STREAMS;
use crate::tensor::layout::{Axes, Axis};

/// Where an element lies, or how far one lies from another.
#[derive(Clone, Copy)]
pub(in crate::driver::reduce) struct Place {
    /// In the input, counted in elements.
    pub offset: usize,
    /// Among the terms of its result. It is 0 unless the state holds an index.
    pub position: usize,
}

impl Place {
    pub const ZERO: Self = Self { offset: 0, position: 0 };

    /// The place `count` further along an axis that has these `strides`.
    #[inline(always)]
    pub fn along(self, count: usize, strides: [usize; 2]) -> Self {
        Self {
            offset: self.offset + count * strides[INPUT],
            position: self.position + count * strides[POSITION],
        }
    }
}

/// Under this many elements, the unrolled loop's four vectors, a row is too little work for a step.
const NARROW_ROW: usize = 64;
/// The streams of a bulky state. It is slow to store and to merge, so a step gives it many rows.
const BULKY_STREAMS: usize = 16;

/// The loop that a batch runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::driver::reduce) enum Loop {
    /// Rows are added as vectors.
    Across,
    /// Each row is folded to one state. The streams are rows of one pile.
    AlongStreams,
    /// The same, where a pile has too few rows for that. Each quarter of the piles is a stream.
    AlongPiles,
    /// Rows that are short, lie end to end and are each a whole result are folded many at a time.
    Packed,
    /// A row at a time.
    Along,
}

/// What a kernel is handed: a row of `len` elements for each of its `piles`, `streams` and `steps`.
#[derive(Clone, Copy)]
pub(in crate::driver::reduce) struct Batch {
    pub kind: Loop,
    /// The first element of the first row.
    pub start: Place,
    /// The offset from one element of a row to the next, and the position from one term to the next.
    pub stride: Place,
    pub len: usize,
    /// Where rows are added as vectors, the distance from one pile's states to the next pile's.
    pub pitch: usize,
    pub piles: Axis<2>,
    pub streams: Axis<2>,
    pub steps: Axis<2>,
    /// Whether each pile takes all its steps before the next pile starts, which then follows the
    /// order of memory.
    pub one_by_one: bool,
    /// Whether its rows have the full length, and so reach every state.
    pub whole: bool,
}

/// What decides how many streams some rows are read in.
#[derive(Clone, Copy)]
struct Streaming {
    /// The elements in a row.
    len: usize,
    /// The distance between them in the input.
    stride: usize,
    /// The most streams that leave each part enough steps.
    limit: usize,
    bulky: bool,
}

/// A nest of loops over rows of `len` elements, the first of which is at `start`. From the outside
/// in, the loops are `outer`, `steps` and `streams`.
pub(super) struct Nest {
    start: Place,
    len: usize,
    outer: Axes<2>,
    steps: Axis<2>,
    pub streams: Axis<2>,
}

impl Nest {
    /// The number of steps, over all of `outer`.
    pub fn len(&self) -> usize {
        self.outer.len() * self.steps.size
    }

    /// The nests that make up a pile. They cut the reduced `run` into rows of `group` and a shorter
    /// one at its end, at each position of the other `reduced` axes. Each nest has enough steps for
    /// `parts` parts, if it has enough rows.
    pub fn all(
        reduced: &[Axis<3>],
        run: Axis<2>,
        group: usize,
        parts: usize,
        Needs { bulky, .. }: Needs,
    ) -> SmallVec<[Self; 2]> {
        let mut all = SmallVec::new();
        let whole = run.size / group;
        let pitch = run.strides.map(|stride| group * stride);
        for (count, before, len) in [(whole, 0, group), (1, whole, run.size % group)] {
            if len > 0 {
                let axes =
                    Axes::merged(reduced.iter().map(in_input).chain([Axis::new(count, pitch)]));
                // At least two steps for each part, so that none gets twice the work of another.
                let limit = if parts > 1 { (axes.len() / (2 * parts)).max(1) } else { usize::MAX };
                let streaming = Streaming { len, stride: run.strides[INPUT], limit, bulky };
                Self::push(&mut all, axes, Place::ZERO.along(before, pitch), streaming);
            }
        }
        all
    }

    /// Adds a nest for the rows along `axes` to `all`. The outermost long axis is cut into streams of
    /// equal length, and the rows that are left over from that get a nest of their own.
    fn push(all: &mut SmallVec<[Self; 2]>, mut axes: Axes<2>, start: Place, streaming: Streaming) {
        let Streaming { len, stride, limit, bulky } = streaming;
        let most = limit.min(if bulky { BULKY_STREAMS } else { STREAMS });
        // Rows that are interleaved go together, so that their memory is read once.
        let is_interleaved = |axis: &Axis<2>| axis.size <= most && axis.strides[INPUT] < stride;
        let long = axes.0.iter().position(is_interleaved);
        let long = long.or(axes.0.iter().position(|axis| axis.size >= most));
        let mut streams = Axis::UNIT;
        let mut left_over = None;
        if let Some(index) = long.or(axes.0.len().checked_sub(1)) {
            let Axis { size, strides } = axes.0[index];
            let few =
                size <= limit.min(2 * most) && (bulky || (axes.0.len() == 1 && len <= SHORT_ROW));
            let count = if few { size } else { size.min(most) };
            streams = Axis::new(count, strides.map(|stride| size / count * stride));
            if size % count > 0 {
                axes.0[index].size = size % count;
                let start = start.along(count, streams.strides);
                left_over = Some((Axes::merged(axes.0.iter().copied()), start));
            }
            axes.0[index].size = size / count;
        }
        let mut outer = Axes::merged(axes.0);
        let steps = outer.pop();
        all.push(Self { start, len, outer, steps, streams });
        if let Some((axes, start)) = left_over {
            Self::push(all, axes, start, streaming);
        }
    }
}

impl Plan {
    /// Visits each batch of one part of a patch, for as long as `visit` returns true.
    pub fn batches(&self, patch: &Patch, part: usize, mut visit: impl FnMut(Batch) -> bool) {
        for rows in &self.rows {
            let Axis { size: inner_steps, strides } = rows.steps;
            let [mut next, end] = [part, part + 1].map(|part| part * rows.len() / self.parts);
            while next < end {
                let count = self.needs.steps.min(end - next).min(inner_steps - next % inner_steps);
                let start = rows.start.along(1, rows.outer.offsets(next / inner_steps).step());
                let start = Place { offset: patch.start + start.offset, ..start };
                let start = start.along(next % inner_steps, strides);
                if !visit(self.batch(patch, rows, start, Axis::new(count, strides))) {
                    return;
                }
                next += count;
            }
        }
    }

    /// Chooses the loop for some steps, and how to nest it.
    fn batch(&self, patch: &Patch, rows: &Nest, start: Place, mut steps: Axis<2>) -> Batch {
        let mut len = rows.len * patch.columns;
        let mut streams = rows.streams;
        let stride = self.stride;
        let mut piles = Axis::new(patch.piles, [self.piles.axis.strides[INPUT], 0]);
        let alone = self.rows.len() == 1 && rows.len() * streams.size == 1;
        let kind = match self.row {
            Row::Kept | Row::Short => Loop::Across,
            Row::Long if stride.offset != 1 || self.needs.bulky => Loop::Along,
            Row::Long if len <= SHORT_ROW && alone && piles.strides[INPUT] == len => Loop::Packed,
            Row::Long if streams.size == STREAMS => Loop::AlongStreams,
            Row::Long if len > SHORT_ROW => Loop::AlongPiles,
            Row::Long => Loop::Along,
        };
        // Piles that follow each other in memory and in the states are one long row.
        let across = kind == Loop::Across;
        let pitch = self.group * patch.columns;
        if across && pitch == len && piles.strides[INPUT] == len * stride.offset {
            len *= piles.size;
            piles.size = 1;
        }
        // Streams are added up in registers, and steps in memory. So a lone narrow pile makes streams
        // of whichever it has more of.
        if across && piles.size == 1 && len < NARROW_ROW && steps.size > streams.size {
            std::mem::swap(&mut streams, &mut steps);
        }
        // Rows that are folded go a pile at a time only if one pile has all the streams.
        let wide = len >= NARROW_ROW && (across || streams.size == STREAMS);
        let one_by_one = wide && steps.size > 1 && piles.strides[INPUT] > steps.strides[INPUT];
        let whole = rows.len == self.group;
        Batch { kind, start, stride, len, pitch, piles, streams, steps, one_by_one, whole }
    }
}

/// A reduced axis, without its stride in the output.
pub(super) fn in_input(axis: &Axis<3>) -> Axis<2> {
    Axis::new(axis.size, [axis.strides[INPUT], axis.strides[POSITION]])
}
