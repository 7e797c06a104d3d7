//! How a reduction is cut into tiles.
//!
//! Axes are ordered by stride and merged into runs that are kept or reduced. The innermost one or
//! two make a *row*, the stretch that a kernel reads with vectors. The other reduced axes say which
//! rows add up; the innermost other kept axis gives a tile several *blocks* of such rows. The cut
//! depends on shape and strides alone, so the order of additions never depends on threads.

use smallvec::SmallVec;

use crate::layout::{self, Axes, Axis};
use crate::parallel::TASKS;
use crate::simd::{MOST_LANES, SHORT_ROW, STREAMS};

/// Partial sums a tile may have: they stay in the first-level cache.
const CAPACITY: usize = 4096;
/// Long kept runs are cut into a multiple of this many tiles, which share out evenly among threads.
const SHARES: usize = 4;
/// Under this length, a kept run with a gap after it fills too little of a vector.
const NARROW: usize = 8;
/// An axis takes its place if it is at least this long, two vectors, and its stride at most this.
const WIDE: usize = 2 * MOST_LANES;
/// Blocks of up to this many elements fill a tile's partial sums; larger ones, its share of input.
const BLOCK: usize = 1024;
/// Narrow kept runs are joined into rows at least this wide, which fill the unrolled loop.
const JOINED: usize = 256;
/// Reduced elements a row. Longer runs are cut, which bounds the rounding error of each lane.
const RUN: usize = 1024;
/// Elements that a tile should read, so that setting it up costs little and its streams are long.
const TILE: usize = 32768;
/// The fewest terms that a part adds to each total, so that adding up the parts costs little.
const PART_TERMS: usize = 64;
/// Up to this many rows go in one batch, so that their sum is stored only once.
const FEW_ROWS: usize = 2 * STREAMS;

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

/// Rows of one length: from `start`, each position of `outer`, `steps` and `streams`.
pub(super) struct Rows {
    pub start: usize,
    pub len: usize,
    pub outer: Axes<1>,
    pub steps: Axis<1>,
    pub streams: Axis<1>,
}

impl Rows {
    /// Cuts a reduced `run`, whose elements are `step` apart, into rows of `group` and a shorter
    /// one, at each position of the other `reduced` axes.
    fn all(reduced: &[Axis<2>], run: usize, group: usize, step: usize) -> SmallVec<[Self; 2]> {
        let (mut all, whole, pitch) = (SmallVec::new(), run / group, group * step);
        for (count, start, len) in [(whole, 0, group), (1, whole * pitch, run % group)] {
            if len > 0 {
                let others = reduced.iter().map(|axis| Axis::new(axis.size, [axis.strides[0]]));
                let axes = Axes::merged(others.chain([Axis::new(count, [pitch])]));
                Self::push(&mut all, axes, start, len);
            }
        }
        all
    }

    /// Adds the rows along `axes` to `all`. The outermost long axis is cut into streams, and what
    /// is left over from that becomes rows of its own.
    fn push(all: &mut SmallVec<[Self; 2]>, mut axes: Axes<1>, start: usize, len: usize) {
        let long = axes.0.iter().position(|axis| axis.size >= STREAMS);
        let mut streams = Axis::UNIT;
        let mut left_over = None;
        if let Some(index) = long.or(axes.0.len().checked_sub(1)) {
            let Axis { size, strides: [stride] } = axes.0[index];
            let count = if size <= FEW_ROWS && axes.0.len() == 1 && len <= SHORT_ROW {
                size
            } else {
                size.min(STREAMS)
            };
            streams = Axis::new(count, [size / count * stride]);
            if size % count > 0 {
                axes.0[index].size = size % count;
                left_over = Some((
                    Axes::merged(axes.0.iter().copied()),
                    start + size / count * count * stride,
                ));
            }
            axes.0[index].size = size / count;
        }
        let mut outer = Axes::merged(axes.0);
        let steps = outer.pop();
        all.push(Self { start, len, outer, steps, streams });
        if let Some((axes, start)) = left_over {
            Self::push(all, axes, start, len);
        }
    }
}

/// An axis of input and output strides, cut into chunks of `chunk`.
#[derive(Clone, Copy)]
pub(super) struct Chunked {
    pub axis: Axis<2>,
    pub chunk: usize,
}

impl Chunked {
    /// Cuts the kept run of a row, whose sums have `terms` each, into even chunks of whole vectors.
    fn columns(axis: Axis<2>, terms: usize) -> Self {
        // With many rows, a needless cut through them would break the streams.
        let shares = if terms > FEW_ROWS || axis.size <= CAPACITY { 1 } else { SHARES };
        let count = axis.size.div_ceil(CAPACITY).next_multiple_of(shares);
        Self { axis, chunk: axis.size.div_ceil(count).next_multiple_of(MOST_LANES).min(axis.size) }
    }

    fn count(self) -> usize {
        self.axis.size.div_ceil(self.chunk)
    }

    /// The length of a chunk. Adds its start to `offsets`.
    fn select(self, index: usize, offsets: &mut [usize; 2]) -> usize {
        let start = index * self.chunk;
        *offsets = std::array::from_fn(|n| offsets[n] + start * self.axis.strides[n]);
        self.chunk.min(self.axis.size - start)
    }
}

pub(super) struct Plan {
    pub row: Row,
    /// Input elements from one of a row's to the next.
    pub step: usize,
    /// Reduced elements in a whole row, for each kept column.
    pub group: usize,
    /// The whole rows, and then the shorter ones at a ragged end.
    pub rows: SmallVec<[Rows; 2]>,
    /// The kept run inside a row; of length 1 if there is none.
    pub columns: Chunked,
    pub blocks: Chunked,
    outer: Axes<2>,
    /// Tasks that share each tile's rows.
    pub parts: usize,
}

/// `blocks` × `columns` outputs.
pub(super) struct Tile {
    /// Its first element in the input and in the output.
    pub offsets: [usize; 2],
    pub blocks: usize,
    pub columns: usize,
}

impl Plan {
    /// Plans for a non-empty input. `to` has the output's stride along each axis, 0 if reduced.
    pub fn new(sizes: &[usize], from: &[usize], to: &[usize]) -> Self {
        let order = layout::memory_order(sizes, from);
        let mut axes = Axes::merged(order.iter().map(|&a| Axis::new(sizes[a], [from[a], to[a]])));
        widen_rows(&mut axes);
        let step = axes.0.last().map_or(1, |axis| axis.strides[0]);
        let columns = if axes.0.last().is_none_or(is_reduced) { Axis::UNIT } else { axes.pop() };
        // The reduced run that continues the row in memory.
        let follows = |axis: &Axis<2>| is_reduced(axis) && axis.strides[0] == columns.size * step;
        let run = if axes.0.last().is_some_and(follows) { axes.pop().size } else { 1 };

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
            (Row::Long, run.min(RUN))
        };

        let rows = Rows::all(&reduced, run, group, columns.size * step);

        let terms = run * reduced.iter().map(|axis| axis.size).product::<usize>();
        let columns = Chunked::columns(columns, terms);
        let (sums, wanted) = match row {
            Row::Long => {
                // A block's rows take turns with the other blocks', so all should fit in cache.
                let inside = reduced.iter().filter(|axis| axis.strides[0] < blocks.strides[0]);
                let block = run * inside.map(|axis| axis.size).product::<usize>();
                (1, TILE.div_ceil(block).next_multiple_of(STREAMS))
            }
            _ if columns.count() > 1 => (1, 1),
            _ if run * columns.chunk > BLOCK => {
                (group * columns.chunk, TILE / (terms * columns.chunk))
            }
            _ => (group * columns.chunk, CAPACITY),
        };
        let blocks =
            Chunked { axis: blocks, chunk: wanted.min(CAPACITY / sums).clamp(1, blocks.size) };
        let mut plan = Self { row, step, group, rows, columns, blocks, outer, parts: 1 };

        // A part reads at least two tiles' worth.
        let worthwhile = (terms * plan.tile_outputs() / (2 * TILE)).min(terms / PART_TERMS);
        plan.parts = TASKS.div_ceil(plan.tiles()).min(worthwhile).max(1);
        plan
    }

    pub fn tiles(&self) -> usize {
        self.outer.len() * self.blocks.count() * self.columns.count()
    }

    /// Whether one step along the streams reads all of a tile.
    pub fn is_one_step(&self) -> bool {
        matches!(&self.rows[..], [rows] if rows.outer.len() * rows.steps.size * self.parts == 1)
    }

    /// The most outputs that a tile has.
    pub fn tile_outputs(&self) -> usize {
        self.blocks.chunk * self.columns.chunk
    }

    pub fn tile(&self, index: usize) -> Tile {
        let (index, column) = (index / self.columns.count(), index % self.columns.count());
        let mut offsets = self.outer.offsets(index / self.blocks.count()).step();
        let blocks = self.blocks.select(index % self.blocks.count(), &mut offsets);
        let columns = self.columns.select(column, &mut offsets);
        Tile { offsets, blocks, columns }
    }
}

fn is_reduced(axis: &Axis<2>) -> bool {
    axis.strides[1] == 0
}

/// If the innermost axis is narrow, kept, and followed by a gap, moves a longer one from nearby
/// inside it. Strided whole vectors are read faster than contiguous scraps.
fn widen_rows(axes: &mut Axes<2>) {
    let [.., next, last] = axes.0[..] else { return };
    if is_reduced(&last) || last.size >= NARROW || next.strides[0] == last.size * last.strides[0] {
        return;
    }
    let is_wide = |axis: &Axis<2>| axis.size >= WIDE && axis.strides[0] <= WIDE;
    if let Some(index) = axes.0.iter().rposition(is_wide) {
        axes.0[index..].rotate_left(1);
    }
}
