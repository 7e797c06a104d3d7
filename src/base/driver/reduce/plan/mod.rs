//! How a reduction is cut into tasks. [`batches`] chooses the loops that run them.
//!
//! Whatever the plan, it stands for this loop:
//!
//! ```text
//! for each result:
//!     state = START
//!     for each of its terms:
//!         state = add(state, term)
//! ```
//!
//! Axes are ordered by stride and merged into runs that are kept or reduced. The innermost one or
//! two make a *row*, which a kernel reads with vectors. The other reduced axes say which rows add
//! up; the innermost other kept axis gives a [`Patch`] of results several *blocks* of such rows.
//! Until there are enough tasks, the blocks are cut into more patches, wide rows into *strips* of
//! columns, and at last the terms into *parts*, whose totals must be combined afterwards.
//!
//! For example, the batch-norm statistics of a row-major (32, 256, 14, 14) have rows of 196, a block
//! for each channel, and 32 rows that add up. Its 1.6 million elements are worth 50 tasks, so a patch
//! has 5 blocks, and no parts. A sum down the columns of 500 × 4096 has one patch of 64 strips.
//!
//! The cut depends on shape and strides alone, so the order of additions never depends on threads.

pub(super) mod batches;

use std::ops::Range;

use smallvec::SmallVec;

use self::batches::{Nest, Place, in_input};
use super::{Partial, SHORT_ROW};
use crate::driver::{Grid, TASKS};
use crate::simd::STREAMS;
use crate::tensor::layout::{self, Axes, Axis, Dims};

/// An axis's strides: in the input, among the terms of a result, and in the output. It is reduced
/// if the last is 0, and the second is 0 unless positions are kept track of.
pub(super) type Strides = [usize; 3];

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
const SMALL_BLOCK: usize = 1024;
/// Narrow kept runs are joined into rows at least this wide, which fill the unrolled loop.
const JOINED: usize = 256;
/// Reduced elements a row. Longer runs are cut, which bounds the rounding error of each lane.
const RUN: usize = 1024;
/// Elements that a patch should read, so that setting it up costs little and its streams are long.
const PATCH: usize = 32768;
/// The fewest neighbouring elements that a patch should read, so that they are worth prefetching.
const PIECE: usize = 512;
/// Columns in a strip. A thread joins those that it is given.
const STRIP: usize = 64;
/// The fewest terms that a part adds to each total, so that combining the parts costs little.
const PART_TERMS: usize = 64;
/// With this many, it costs nothing, and parts are better than strips, which shorten the rows.
const FREE_PART_TERMS: usize = 1024;
/// Steps between two looks at whether the results have settled.
const SETTLING_STEPS: usize = 4;
/// Up to this many rows go in one batch, so that their sum is stored only once.
pub(super) const FEW_ROWS: usize = 2 * STREAMS;
/// For a bulky state: the length of a row, and the longest reduced run that is gathered across the
/// lanes, not folded.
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

    /// Those of a plain state or a bulky one, as far as they decide a plan's patches.
    pub fn typical(bulky: bool) -> Self {
        Self { bulky, ..Self::of::<f32>() }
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
    /// As in a [`batches::Batch`].
    pub step: Place,
    /// Reduced elements in a whole row, for each kept column.
    pub group: usize,
    /// The whole rows, and then the shorter ones at a ragged end.
    rows: SmallVec<[Nest; 2]>,
    /// The kept run inside a row; of length 1 if there is none.
    columns: Chunked,
    blocks: Chunked,
    outer: Axes<3>,
    /// Tasks that share each patch's columns, and that share its rows.
    pub strips: usize,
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
        let mut axes = merged_axes(sizes, strides);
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

        let terms = run * reduced.iter().map(|axis| axis.size).product::<usize>();
        let columns = Chunked::columns(columns, terms, lanes);
        // The elements of a block that lie together in memory.
        let inside = reduced.iter().filter(|axis| axis.strides[0] < blocks.strides[0]);
        let piece = run * columns.chunk * inside.map(|axis| axis.size).product::<usize>();
        let (sums, wanted) = match row {
            // A block's rows take turns with the other blocks', so all should fit in cache.
            Row::Long => (1, PATCH.div_ceil(piece).next_multiple_of(STREAMS)),
            _ if columns.count() > 1 => (1, 1),
            _ if run * columns.chunk > SMALL_BLOCK => {
                (group * columns.chunk, PATCH / (terms * columns.chunk))
            }
            _ => (group * columns.chunk, CAPACITY),
        };

        // As many tasks as torch would make, and an even number, for two threads.
        let tasks = match sizes.iter().product::<usize>().div_ceil(PATCH) {
            1 => 1,
            more => more.next_multiple_of(2).min(TASKS),
        };
        let cuts = tasks.div_ceil(outer.len() * columns.count());
        let even = match blocks.size.div_ceil(cuts) {
            even if blocks.size.div_ceil(even) < cuts => even - 1,
            even => even,
        };
        let chunk = wanted.min(CAPACITY / sums).min(even.max(PIECE / piece));
        let blocks = Chunked { axis: blocks, chunk: chunk.clamp(1, blocks.size) };

        let shares = cuts.div_ceil(blocks.count());
        // With a few more tasks than threads, some would get twice the work, so they are halved.
        let is_ragged = shares * outer.len() * columns.count() * blocks.count() > TASKS;
        let shares = if shares > 1 && is_ragged { 2 * shares } else { shares };
        let is_wide = blocks.chunk == 1 && group == 1 && row == Row::Kept;
        let strips = if is_wide && shares > 1 { (columns.chunk / STRIP).max(1) } else { 1 };
        let needed = shares.div_ceil(strips).min(terms / PART_TERMS);
        let parts = needed.max(shares.min(terms / FREE_PART_TERMS)).max(1);
        let rows = Nest::all(&reduced, inner, [group, parts], bulky);
        let parts = parts.min(rows.iter().map(Nest::len).max().unwrap_or(1));
        let step = [step, inner.strides[1]];
        Self { row, step, group, rows, columns, blocks, outer, strips, parts, needs }
    }

    pub fn patches(&self) -> usize {
        self.outer.len() * self.blocks.count() * self.columns.count()
    }

    /// Whether some kept axis lies outside the blocks, so that each step along it is a new patch.
    pub fn has_outer_axes(&self) -> bool {
        self.outer.len() > 1
    }

    /// The most results that a patch has.
    pub fn patch_len(&self) -> usize {
        self.blocks.chunk * self.columns.chunk
    }

    /// Some `strips` of a patch, as a patch of their own. It may have no columns.
    pub fn patch(&self, index: usize, strips: Range<usize>) -> Patch {
        let (index, column) = (index / self.columns.count(), index % self.columns.count());
        let mut offsets = self.outer.offsets(index / self.blocks.count()).step();
        let blocks = self.blocks.select(index % self.blocks.count(), &mut offsets);
        let all = self.columns.select(column, &mut offsets);
        let [first, end] = [strips.start, strips.end].map(|strip| self.column_of(strip, all));
        let [apart, _, step] = self.columns.axis.strides;
        let grid =
            Grid { start: offsets[2] + first * step, pitch: self.blocks.axis.strides[2], step };
        Patch { start: offsets[0] + first * apart, blocks, columns: end - first, grid }
    }

    /// Where a strip starts among `all` the columns of a patch. The last takes what is left, so no
    /// strip is narrow enough for another loop than the whole patch has.
    fn column_of(&self, strip: usize, all: usize) -> usize {
        if strip < self.strips.min((all / STRIP).max(1)) { strip * STRIP } else { all }
    }

    /// Whether one step sets exactly the states of a patch's results, and each only once, so that
    /// the output can hold them. A block that ends inside a vector would write past its end.
    pub fn is_direct(&self, patch: &Patch) -> bool {
        let [rows] = &self.rows[..] else { return false };
        let fits = match self.row {
            Row::Long => matches!(rows.streams.size, 1 | STREAMS),
            _ => self.group == 1 && patch.columns.is_multiple_of(self.needs.lanes),
        };
        let once = rows.len() * self.parts == 1;
        fits && once && patch.grid.is_packed([patch.blocks, patch.columns])
    }
}

/// The axes in the input's memory order, with neighbours merged into runs.
pub(super) fn merged_axes(sizes: &[usize], strides: &[Strides]) -> Axes<3> {
    let from: Dims = strides.iter().map(|strides| strides[0]).collect();
    let order = layout::memory_order(sizes, &from);
    Axes::merged(order.iter().map(|&axis| Axis::new(sizes[axis], strides[axis])))
}

pub(super) fn is_reduced(axis: &Axis<3>) -> bool {
    axis.strides[2] == 0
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The elements that each task reads, for a row-major input.
    fn work(sizes: &[usize], dims: &[usize], bulky: bool) -> Vec<usize> {
        let strides = layout::row_major(sizes).into_iter().enumerate();
        let strides: Vec<Strides> = strides
            .map(|(axis, own)| [own, 0, if dims.contains(&axis) { 0 } else { own }])
            .collect();
        let plan = Plan::new(sizes, &strides, Needs::typical(bulky));
        let tasks = 0..plan.patches() * plan.parts * plan.strips;
        let work = tasks.map(|task| {
            let (share, strip, mut read) = (task / plan.strips, task % plan.strips, 0);
            let patch = plan.patch(share / plan.parts, strip..strip + 1);
            plan.batches(&patch, share % plan.parts, |batch| {
                read += batch.len * batch.blocks.size * batch.streams.size * batch.steps.size;
                true
            });
            read
        });
        work.collect()
    }

    #[test]
    fn work_is_spread_evenly_over_as_many_tasks_as_torch_has() {
        let images = [[32, 512, 7, 7], [32, 256, 14, 14], [32, 64, 56, 56], [32, 3, 224, 224]];
        let more = [[8, 21, 256, 256], [32, 56, 56, 64], [8, 24, 48, 64], [1, 64, 128, 128]];
        let matrices = [[500, 4096], [120, 4096], [4096, 4096], [1000, 1000], [8, 50257]];
        let thin = [[1_000_000, 3], [100_000, 10], [3, 1_000_000], [8192, 255], [20_000, 768]];
        let of_images: [&[usize]; 6] = [&[0, 2, 3], &[1], &[2, 3], &[3], &[0, 1, 2], &[1, 2]];
        let of_matrices: [&[usize]; 3] = [&[0], &[1], &[0, 1]];
        let images = images.iter().chain(&more).flat_map(|x| of_images.map(|dims| (&x[..], dims)));
        let matrices = matrices.iter().chain(&thin);
        let matrices = matrices.flat_map(|x| of_matrices.map(|dims| (&x[..], dims)));
        let mut uneven = Vec::new();
        for ((sizes, dims), bulky) in images.chain(matrices).flat_map(|x| [(x, false), (x, true)]) {
            let (work, len) = (work(sizes, dims, bulky), sizes.iter().product::<usize>());
            let torchs = len.div_ceil(32768).min(64);
            let busy = work.iter().filter(|&&read| read > 0).count();
            let busiest = work.chunks(work.len().div_ceil(64)).map(|own| own.iter().sum()).max();
            assert_eq!(work.iter().sum::<usize>(), len);
            if busy < torchs || busiest > Some(2 * len / torchs) {
                uneven
                    .push(format!("{sizes:?} {dims:?} {bulky}: {busy} tasks, {busiest:?} at most"));
            }
        }
        assert!(uneven.is_empty(), "{uneven:#?}");
    }
}
