//! How a reduction is cut into tasks, and which loop runs them.
//!
//! Axes are ordered by stride and merged into runs that are kept or reduced. The innermost one or
//! two make a row, which a kernel reads with vectors. The other reduced axes say which rows add up;
//! the innermost other kept axis gives a [`Patch`] of results several *blocks* of such rows. The
//! cut depends on shape and strides alone, so the order of additions never depends on threads.

use smallvec::SmallVec;

use super::{Partial, SHORT_ROW};
use crate::driver::{Grid, TASKS};
use crate::simd::STREAMS;
use crate::tensor::layout::{self, Axes, Axis, Dims};

/// An axis's strides: in the input, among the terms of a result, and in the output. It is reduced
/// if the last is 0, and the second is 0 unless positions are kept track of.
pub(super) type Strides = [usize; 3];
/// An offset in the input, and a position among the terms.
pub(super) type Place = [usize; 2];

/// States a patch may have: they stay in the first-level cache.
const CAPACITY: usize = 4096;
/// Long kept runs are cut into a multiple of this many patches, which share out evenly among
/// threads.
const SHARES: usize = 4;
/// Under this length, a kept run with a gap after it fills too little of a vector.
const NARROW: usize = 8;
/// An axis takes its place if it is at least this long, two vectors, and its stride at most this.
const WIDE: usize = 32;
/// Blocks of up to this many elements fill a patch's states; larger ones, its share of input.
const BLOCK: usize = 1024;
/// Narrow kept runs are joined into rows at least this wide, which fill the unrolled loop.
const JOINED: usize = 256;
/// Reduced elements a row. Longer runs are cut, which bounds the rounding error of each lane.
const RUN: usize = 1024;
/// Elements that a patch should read, so that setting it up costs little and its streams are long.
const PATCH: usize = 32768;
/// The fewest terms that a part adds to each total, so that adding up the parts costs little.
const PART_TERMS: usize = 64;
/// Steps between two looks at whether the results have settled.
const SETTLING_STEPS: usize = 4;
/// Under this many elements, the unrolled loop's four vectors, a row is too little work for a step.
const NARROW_ROW: usize = 64;
/// Up to this many rows go in one batch, so that their sum is stored only once.
pub(super) const FEW_ROWS: usize = 2 * STREAMS;
/// For a bulky state: the rows of a step, the length of each, and the longest reduced run that is
/// gathered across the lanes, not folded.
const BULKY_STREAMS: usize = 16;
const BULKY_RUN: usize = 4096;
const BULKY_SHORT: usize = 31;

/// What a plan must know of its [`Partial`] state.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// The most lanes that a vector of states may have.
    pub lanes: usize,
    /// The most steps in a batch.
    steps: usize,
    bulky: bool,
}

impl Needs {
    pub fn of<P: Partial>() -> Self {
        // With at least 16 lanes, states of 32 and 64 bits are cut alike.
        let steps = if P::SETTLES { SETTLING_STEPS } else { P::STEPS };
        Self { lanes: P::LANES.max(16), steps, bulky: P::BULKY }
    }
}

/// What a row is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Row {
    /// Copies of the kept columns, a power of two of them. Rows are added as vectors.
    Kept,
    /// A few reduced elements, in rows that have gaps or add up. Rows are added as vectors, and
    /// each is summed last.
    Short,
    /// Reduced elements, summed as they are read.
    Long,
}

/// The loop that a batch runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loop {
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
pub(super) struct Batch {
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
pub(super) fn along(place: Place, count: usize, strides: Place) -> Place {
    [place[0] + count * strides[0], place[1] + count * strides[1]]
}

/// Rows of one length: from `start`, each position of `outer`, `steps` and `streams`.
struct Nest {
    start: Place,
    len: usize,
    outer: Axes<2>,
    steps: Axis<2>,
    streams: Axis<2>,
}

impl Nest {
    /// Cuts a reduced `run` into rows of `group` and a shorter one, at each position of the other
    /// `reduced` axes.
    fn all(reduced: &[Axis<3>], run: Axis<2>, group: usize, bulky: bool) -> SmallVec<[Self; 2]> {
        let (mut all, whole) = (SmallVec::new(), run.size / group);
        let pitch = along([0; 2], group, run.strides);
        for (count, before, len) in [(whole, 0, group), (1, whole, run.size % group)] {
            if len > 0 {
                let axes = reduced.iter().map(in_input).chain([Axis::new(count, pitch)]);
                Self::push(
                    &mut all,
                    Axes::merged(axes),
                    along([0; 2], before, pitch),
                    [len, run.strides[0]],
                    bulky,
                );
            }
        }
        all
    }

    /// Adds the rows along `axes` to `all`. The outermost long axis is cut into streams, and what
    /// is left over from that becomes rows of its own.
    fn push(
        all: &mut SmallVec<[Self; 2]>,
        mut axes: Axes<2>,
        start: Place,
        [len, step]: [usize; 2],
        bulky: bool,
    ) {
        let most = if bulky { BULKY_STREAMS } else { STREAMS };
        // Rows that are interleaved go together, so that their memory is read once.
        let woven = |axis: &Axis<2>| axis.size <= most && axis.strides[0] < step;
        let long = axes.0.iter().position(woven);
        let long = long.or(axes.0.iter().position(|axis| axis.size >= most));
        let (mut streams, mut left_over) = (Axis::UNIT, None);
        if let Some(index) = long.or(axes.0.len().checked_sub(1)) {
            let Axis { size, strides } = axes.0[index];
            let few = size <= 2 * most && (bulky || (axes.0.len() == 1 && len <= SHORT_ROW));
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
            Self::push(all, axes, start, [len, step], bulky);
        }
    }
}

/// A kept axis, cut into chunks of `chunk`.
#[derive(Clone, Copy)]
struct Chunked {
    axis: Axis<3>,
    chunk: usize,
}

impl Chunked {
    /// Cuts the kept run of a row, whose sums have `terms` each, into even chunks of whole vectors.
    fn columns(axis: Axis<3>, terms: usize, lanes: usize) -> Self {
        // With many rows, a needless cut through them would break the streams.
        let shares = if terms > FEW_ROWS || axis.size <= CAPACITY { 1 } else { SHARES };
        let count = axis.size.div_ceil(CAPACITY).next_multiple_of(shares);
        Self { axis, chunk: axis.size.div_ceil(count).next_multiple_of(lanes).min(axis.size) }
    }

    fn count(self) -> usize {
        self.axis.size.div_ceil(self.chunk)
    }

    /// The length of a chunk. Adds its start to `offsets`.
    fn select(self, index: usize, offsets: &mut Strides) -> usize {
        let start = index * self.chunk;
        *offsets = std::array::from_fn(|n| offsets[n] + start * self.axis.strides[n]);
        self.chunk.min(self.axis.size - start)
    }
}

pub(super) struct Plan {
    pub row: Row,
    /// As in a [`Batch`].
    pub step: Place,
    /// Reduced elements in a whole row, for each kept column.
    pub group: usize,
    /// The whole rows, and then the shorter ones at a ragged end.
    rows: SmallVec<[Nest; 2]>,
    /// The kept run inside a row; of length 1 if there is none.
    columns: Chunked,
    blocks: Chunked,
    outer: Axes<3>,
    /// Tasks that share each patch's rows.
    pub parts: usize,
    pub needs: Needs,
}

/// `blocks` × `columns` results.
pub(super) struct Patch {
    /// Its first element in the input.
    start: usize,
    pub blocks: usize,
    pub columns: usize,
    /// Where they lie in the output.
    pub grid: Grid,
}

impl Plan {
    /// Plans for a non-empty input, with `strides` along each axis.
    pub fn new(sizes: &[usize], strides: &[Strides], needs: Needs) -> Self {
        let Needs { lanes, bulky, .. } = needs;
        let from: Dims = strides.iter().map(|strides| strides[0]).collect();
        let order = layout::memory_order(sizes, &from);
        let mut axes =
            Axes::merged(order.iter().map(|&axis| Axis::new(sizes[axis], strides[axis])));
        widen_rows(&mut axes, bulky);
        let step = axes.0.last().map_or(1, |axis| axis.strides[0]);
        let columns = if axes.0.last().is_none_or(is_reduced) { Axis::UNIT } else { axes.pop() };
        // The reduced run that continues the row in memory.
        let follows = |axis: &Axis<3>| is_reduced(axis) && axis.strides[0] == columns.size * step;
        let inner =
            in_input(&if axes.0.last().is_some_and(follows) { axes.pop() } else { Axis::UNIT });
        let run = inner.size;

        let (reduced, kept): (SmallVec<[_; 4]>, _) = axes.0.into_iter().partition(is_reduced);
        let mut outer = Axes(kept);
        let blocks = outer.pop();
        let packed = step == 1 && reduced.is_empty() && blocks.strides[0] == run;

        let (row, group) = if columns.size > 1 {
            // Joining leaves at least four rows, since each join is undone by an addition.
            let most = 1 << (run / 4).max(1).ilog2();
            let joined = JOINED.div_ceil(columns.size).next_power_of_two().min(most);
            (Row::Kept, joined)
        } else if run <= SHORT_ROW && !packed {
            (Row::Short, run)
        } else {
            (Row::Long, run.min(if bulky { BULKY_RUN } else { RUN }))
        };

        let rows = Nest::all(&reduced, inner, group, bulky);
        let terms = run * reduced.iter().map(|axis| axis.size).product::<usize>();
        let columns = Chunked::columns(columns, terms, lanes);
        let (sums, wanted) = match row {
            Row::Long => {
                // A block's rows take turns with the other blocks', so all should fit in cache.
                let inside = reduced.iter().filter(|axis| axis.strides[0] < blocks.strides[0]);
                let block = run * inside.map(|axis| axis.size).product::<usize>();
                (1, PATCH.div_ceil(block).next_multiple_of(STREAMS))
            }
            _ if columns.count() > 1 => (1, 1),
            _ if run * columns.chunk > BLOCK => {
                (group * columns.chunk, PATCH / (terms * columns.chunk))
            }
            _ => (group * columns.chunk, CAPACITY),
        };
        let blocks =
            Chunked { axis: blocks, chunk: wanted.min(CAPACITY / sums).clamp(1, blocks.size) };
        let step = [step, inner.strides[1]];
        let mut plan = Self { row, step, group, rows, columns, blocks, outer, parts: 1, needs };

        // A part reads at least two patches' worth.
        let worthwhile = (terms * plan.patch_len() / (2 * PATCH))
            .min(terms / (PART_TERMS * if bulky { 4 } else { 1 }));
        plan.parts = TASKS.div_ceil(plan.patches()).min(worthwhile).max(1);
        plan
    }

    pub fn patches(&self) -> usize {
        self.outer.len() * self.blocks.count() * self.columns.count()
    }

    /// The most results that a patch has.
    fn patch_len(&self) -> usize {
        self.blocks.chunk * self.columns.chunk
    }

    pub fn patch(&self, index: usize) -> Patch {
        let (index, column) = (index / self.columns.count(), index % self.columns.count());
        let mut offsets = self.outer.offsets(index / self.blocks.count()).step();
        let blocks = self.blocks.select(index % self.blocks.count(), &mut offsets);
        let columns = self.columns.select(column, &mut offsets);
        let (pitch, step) = (self.blocks.axis.strides[2], self.columns.axis.strides[2]);
        Patch { start: offsets[0], blocks, columns, grid: Grid { start: offsets[2], pitch, step } }
    }

    /// Whether one step sets exactly the states of a patch's results, and each only once, so that
    /// the output can hold them. A block that ends inside a vector would write past its end.
    pub fn is_direct(&self, patch: &Patch) -> bool {
        let [rows] = &self.rows[..] else { return false };
        let fits = match self.row {
            Row::Long => matches!(rows.streams.size, 1 | STREAMS),
            _ => self.group == 1 && patch.columns.is_multiple_of(self.needs.lanes),
        };
        let once = rows.outer.len() * rows.steps.size * self.parts == 1;
        fits && once && patch.grid.is_packed([patch.blocks, patch.columns])
    }

    /// Visits each batch of one part of a patch, for as long as `visit` returns true.
    pub fn batches(&self, patch: &Patch, part: usize, mut visit: impl FnMut(Batch) -> bool) {
        for rows in &self.rows {
            let Axis { size: line, strides } = rows.steps;
            let all = rows.outer.len() * line;
            let share = all.div_ceil(self.parts);
            let (mut next, end) = (part * share, all.min((part + 1) * share));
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
        let alone = self.rows.len() == 1 && rows.outer.len() * rows.steps.size * streams.size == 1;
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

fn is_reduced(axis: &Axis<3>) -> bool {
    axis.strides[2] == 0
}

fn in_input(axis: &Axis<3>) -> Axis<2> {
    Axis::new(axis.size, [axis.strides[0], axis.strides[1]])
}

/// If the innermost axis is narrow, and followed by a gap, moves a longer one from nearby
/// inside it. Strided whole vectors are read faster than contiguous scraps. For a bulky state they
/// are also faster than folding short rows.
fn widen_rows(axes: &mut Axes<3>, bulky: bool) {
    let [.., next, last] = axes.0[..] else { return };
    let gap = next.strides[0] != last.size * last.strides[0];
    let narrow = match is_reduced(&last) {
        true if bulky => last.size <= BULKY_SHORT,
        true => gap && last.size <= NARROW / 2,
        false => gap && last.size < NARROW,
    };
    if !narrow {
        return;
    }
    let is_wide = |axis: &Axis<3>| axis.size >= WIDE && axis.strides[0] <= WIDE;
    if let Some(index) = axes.0.iter().rposition(is_wide) {
        axes.0[index..].rotate_left(1);
    }
}
