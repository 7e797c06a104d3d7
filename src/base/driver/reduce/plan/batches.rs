//! The batches in which a task reads its rows, and the loop that runs each.
//!
//! The rows that add up form a [`Nest`]: a few *streams* that are read side by side, and *steps*
//! along them. A part takes a range of the steps, and hands them to the kernel a batch at a time.

use smallvec::SmallVec;

use super::{Patch, Plan, Row};
use crate::driver::reduce::SHORT_ROW;
use crate::simd::STREAMS;
use crate::tensor::layout::{Axes, Axis};

/// An offset in the input, and a position among the terms.
pub(in crate::driver::reduce) type Place = [usize; 2];

/// Under this many elements, the unrolled loop's four vectors, a row is too little work for a step.
const NARROW_ROW: usize = 64;
/// The rows of a step, for a bulky state.
const BULKY_STREAMS: usize = 16;

/// The loop that a batch runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::driver::reduce) enum Loop {
    /// Rows are added as vectors.
    Across,
    /// Each row is folded to one state. The streams are rows of one block.
    AlongStreams,
    /// Too few rows add up for that, so the streams are quarters of the blocks.
    AlongBlocks,
    /// Rows that are short, lie end to end and are each a whole result are folded many at a time.
    Packed,
    /// A row at a time.
    Along,
}

/// What a kernel is handed: in each of `blocks`, `steps` along each of `streams`, a row of `len`.
#[derive(Clone, Copy)]
pub(in crate::driver::reduce) struct Batch {
    pub kind: Loop,
    pub start: Place,
    /// Input elements from one of a row's to the next, and positions from one term to the next.
    pub step: Place,
    pub len: usize,
    /// Where rows are added as vectors, states from one block to the next.
    pub pitch: usize,
    pub blocks: Axis<2>,
    pub streams: Axis<2>,
    pub steps: Axis<2>,
    /// Whether each block takes all its steps before the next, in the order of memory.
    pub one_by_one: bool,
    /// Whether its rows have the full length, and so reach every state.
    pub whole: bool,
}

/// `place`, moved `count` along an axis.
#[inline(always)]
pub(in crate::driver::reduce) fn along(place: Place, count: usize, strides: Place) -> Place {
    [place[0] + count * strides[0], place[1] + count * strides[1]]
}

/// Rows of one length: from `start`, each position of `outer`, `steps` and `streams`.
pub(super) struct Nest {
    start: Place,
    len: usize,
    outer: Axes<2>,
    steps: Axis<2>,
    pub streams: Axis<2>,
}

impl Nest {
    /// Its steps.
    pub fn len(&self) -> usize {
        self.outer.len() * self.steps.size
    }

    /// Cuts a reduced `run` into rows of `group` and a shorter one, at each position of the other
    /// `reduced` axes. Each nest has steps enough for so many `parts`, if it has the rows.
    pub fn all(
        reduced: &[Axis<3>],
        run: Axis<2>,
        [group, parts]: [usize; 2],
        bulky: bool,
    ) -> SmallVec<[Self; 2]> {
        let (mut all, whole) = (SmallVec::new(), run.size / group);
        let pitch = along([0; 2], group, run.strides);
        for (count, before, len) in [(whole, 0, group), (1, whole, run.size % group)] {
            if len > 0 {
                let axes =
                    Axes::merged(reduced.iter().map(in_input).chain([Axis::new(count, pitch)]));
                // Two steps a part, so that none gets twice the work of another.
                let limit = if parts > 1 { (axes.len() / (2 * parts)).max(1) } else { usize::MAX };
                let start = along([0; 2], before, pitch);
                Self::push(&mut all, axes, start, [len, run.strides[0], limit], bulky);
            }
        }
        all
    }

    /// Adds the rows along `axes` to `all`. The outermost long axis is cut into at most `limit`
    /// streams, and what is left over from that becomes rows of its own.
    fn push(
        all: &mut SmallVec<[Self; 2]>,
        mut axes: Axes<2>,
        start: Place,
        row @ [len, step, limit]: [usize; 3],
        bulky: bool,
    ) {
        let most = limit.min(if bulky { BULKY_STREAMS } else { STREAMS });
        // Rows that are interleaved go together, so that their memory is read once.
        let is_interleaved = |axis: &Axis<2>| axis.size <= most && axis.strides[0] < step;
        let long = axes.0.iter().position(is_interleaved);
        let long = long.or(axes.0.iter().position(|axis| axis.size >= most));
        let (mut streams, mut left_over) = (Axis::UNIT, None);
        if let Some(index) = long.or(axes.0.len().checked_sub(1)) {
            let Axis { size, strides } = axes.0[index];
            let few =
                size <= limit.min(2 * most) && (bulky || (axes.0.len() == 1 && len <= SHORT_ROW));
            let count = if few { size } else { size.min(most) };
            streams = Axis::new(count, along([0; 2], size / count, strides));
            if size % count > 0 {
                axes.0[index].size = size % count;
                let start = along(start, count, streams.strides);
                left_over = Some((Axes::merged(axes.0.iter().copied()), start));
            }
            axes.0[index].size = size / count;
        }
        let mut outer = Axes::merged(axes.0);
        let steps = outer.pop();
        all.push(Self { start, len, outer, steps, streams });
        if let Some((axes, start)) = left_over {
            Self::push(all, axes, start, row, bulky);
        }
    }
}

impl Plan {
    /// Visits each batch of one part of a patch, for as long as `visit` returns true.
    pub fn batches(&self, patch: &Patch, part: usize, mut visit: impl FnMut(Batch) -> bool) {
        for rows in &self.rows {
            let Axis { size: line, strides } = rows.steps;
            let [mut next, end] = [part, part + 1].map(|part| part * rows.len() / self.parts);
            while next < end {
                let count = self.needs.steps.min(end - next).min(line - next % line);
                let start = along(rows.start, 1, rows.outer.offsets(next / line).step());
                let start = along([patch.start + start[0], start[1]], next % line, strides);
                if !visit(self.batch(patch, rows, start, Axis::new(count, strides))) {
                    return;
                }
                next += count;
            }
        }
    }

    /// Chooses the loop for some steps, and how to nest it.
    fn batch(&self, patch: &Patch, rows: &Nest, start: Place, mut steps: Axis<2>) -> Batch {
        let (mut len, mut streams, step) = (rows.len * patch.columns, rows.streams, self.step);
        let mut blocks = Axis::new(patch.blocks, [self.blocks.axis.strides[0], 0]);
        let alone = self.rows.len() == 1 && rows.len() * streams.size == 1;
        let kind = match self.row {
            Row::Kept | Row::Short => Loop::Across,
            Row::Long if step[0] != 1 || self.needs.bulky => Loop::Along,
            Row::Long if len <= SHORT_ROW && alone && blocks.strides[0] == len => Loop::Packed,
            Row::Long if streams.size == STREAMS => Loop::AlongStreams,
            Row::Long if len > SHORT_ROW => Loop::AlongBlocks,
            Row::Long => Loop::Along,
        };
        // Blocks that follow each other in memory and in the states are one long row.
        let (across, pitch) = (kind == Loop::Across, self.group * patch.columns);
        if across && pitch == len && blocks.strides[0] == len * step[0] {
            (len, blocks.size) = (len * blocks.size, 1);
        }
        // Streams add up in registers, so for a lone narrow block the steps take that role.
        if across && blocks.size == 1 && len < NARROW_ROW && steps.size > streams.size {
            std::mem::swap(&mut streams, &mut steps);
        }
        // Rows that are folded need streams of their own to go a block at a time.
        let wide = len >= NARROW_ROW && (across || streams.size == STREAMS);
        let one_by_one = wide && steps.size > 1 && blocks.strides[0] > steps.strides[0];
        let whole = rows.len == self.group;
        Batch { kind, start, step, len, pitch, blocks, streams, steps, one_by_one, whole }
    }
}

pub(super) fn in_input(axis: &Axis<3>) -> Axis<2> {
    Axis::new(axis.size, [axis.strides[0], axis.strides[1]])
}
