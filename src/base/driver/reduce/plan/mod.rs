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
//! Axes are ordered by stride, and merged into runs that are either kept or reduced. They then take
//! these roles:
//!
//! - The innermost run makes a *row*, which a kernel reads with vectors. If it is kept, its elements
//!   are the *columns*, and a reduced run that continues it in memory may join the row.
//! - The other reduced runs say which rows add up to the same results. Those rows are a *pile*.
//! - The innermost of the other kept runs leads from one pile to the next. A [`Patch`] is the results
//!   of several neighbouring piles.
//!
//! Until there are enough tasks, the piles are cut into more patches, then wide rows into *strips* of
//! columns, and at last the terms into *parts*, whose totals must be combined afterwards.
//!
//! For example, the batch-norm statistics of a row-major (32, 256, 14, 14) have rows of 196, a pile
//! for each channel, and 32 rows that add up. Its 1.6 million elements are worth 50 tasks, so a patch
//! has 5 piles, and no parts. A sum down the columns of 500 × 4096 has one patch of 64 strips.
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

/// An axis's strides, at [`INPUT`], [`POSITION`] and [`OUTPUT`].
pub(super) type Strides = [usize; 3];
/// The stride in the input.
pub(super) const INPUT: usize = 0;
/// The stride among the terms of one result. It is 0 unless the state holds an index.
pub(super) const POSITION: usize = 1;
/// The stride in the output. It is 0 if the axis is reduced.
pub(super) const OUTPUT: usize = 2;

/// States a patch may have: they stay in the first-level cache.
const CAPACITY: usize = 4096;
/// Long kept runs are cut into a multiple of this many patches, which share out evenly among
/// threads.
const SHARES: usize = 4;
/// Under this length, a kept run with a gap after it fills too little of a vector.
const NARROW: usize = 8;
/// Another axis makes the row in place of a narrow one if it has at least this many elements, which
/// is two vectors, and a stride of at most this.
const WIDE: usize = 32;
/// A patch takes as many piles of up to this many elements as it has states for. Of larger ones it
/// takes only enough to read [`PATCH`] elements.
const SMALL_PILE: usize = 1024;
/// Narrow kept runs are joined into rows at least this wide, which fill the unrolled loop.
const JOINED: usize = 256;
/// The most reduced elements in a row. Longer runs are cut, which bounds the rounding error of each lane.
const RUN: usize = 1024;
/// Elements that a patch should read, so that setting it up costs little and its streams are long.
const PATCH: usize = 32768;
/// The fewest neighbouring elements that a patch should read, so that they are worth prefetching.
const PIECE: usize = 512;
/// Columns in a strip. A thread joins those that it is given.
const STRIP: usize = 64;
/// The fewest terms that a part adds to each total, so that combining the parts costs little.
const PART_TERMS: usize = 64;
/// With this many terms in each part, combining them costs next to nothing. Parts are then better
/// than strips, which shorten the rows.
const FREE_PART_TERMS: usize = 1024;
/// Steps between two looks at whether the results have settled.
const SETTLING_STEPS: usize = 4;
/// Up to this many rows go in one batch, so that their sum is stored only once.
pub(super) const FEW_ROWS: usize = 2 * STREAMS;
/// [`RUN`] for a bulky state, which is slow to fold at the end of each row.
const BULKY_RUN: usize = 4096;
/// For a bulky state, the longest reduced run that is not folded. Instead, each lane gathers the terms
/// of a different result.
const BULKY_SHORT: usize = 31;
/// A plan assumes at least this many lanes, so that states of 32 and 64 bits are cut alike.
const FEWEST_LANES: usize = 16;
/// Joining narrow rows leaves at least this many, since each join must be undone by an addition.
const FEWEST_JOINED_ROWS: usize = 4;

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
        let steps = if P::SETTLES { SETTLING_STEPS } else { P::STEPS };
        Self { lanes: P::LANES.max(FEWEST_LANES), steps, bulky: P::BULKY }
    }

    /// Those of a plain state or a bulky one, as far as they decide a plan's patches.
    pub fn typical(bulky: bool) -> Self {
        Self { bulky, ..Self::of::<f32>() }
    }
}

/// What a row is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Row {
    /// The kept columns, at one or more neighbouring places along a reduced run: a power of two of
    /// them. Rows are added as vectors.
    Kept,
    /// A few reduced elements, where rows have gaps between them or a pile has several. Rows are
    /// added as vectors, and each pile's row of states is folded at the end.
    Short,
    /// Reduced elements, which are folded as they are read.
    Long,
}

/// A kept axis, cut into chunks of `chunk` elements. A patch takes one chunk.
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

    /// Moves `offsets` to the start of the chunk numbered `index`, and returns that chunk's length.
    fn select(self, index: usize, offsets: &mut Strides) -> usize {
        let start = index * self.chunk;
        *offsets = std::array::from_fn(|n| offsets[n] + start * self.axis.strides[n]);
        self.chunk.min(self.axis.size - start)
    }
}

pub(super) struct Plan {
    pub row: Row,
    /// As in a [`batches::Batch`].
    pub stride: Place,
    /// Reduced elements in a whole row, for each kept column.
    pub group: usize,
    /// The whole rows, and then the shorter ones at a ragged end.
    rows: SmallVec<[Nest; 2]>,
    /// The kept run inside a row; of length 1 if there is none.
    columns: Chunked,
    /// The kept run that leads from one pile to the next.
    piles: Chunked,
    /// The other kept runs. Each place along them has patches of its own.
    outer: Axes<3>,
    /// How many tasks share out each patch's columns.
    pub strips: usize,
    /// How many share out its rows.
    pub parts: usize,
    pub needs: Needs,
}

/// `piles` × `columns` results.
pub(super) struct Patch {
    /// Its first element in the input.
    start: usize,
    pub piles: usize,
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
        let stride = axes.0.last().map_or(1, |axis| axis.strides[INPUT]);
        let columns = if axes.0.last().is_none_or(is_reduced) { Axis::UNIT } else { axes.pop() };
        // The reduced run that continues the row in memory.
        let follows =
            |axis: &Axis<3>| is_reduced(axis) && axis.strides[INPUT] == columns.size * stride;
        let inner =
            in_input(&if axes.0.last().is_some_and(follows) { axes.pop() } else { Axis::UNIT });
        let run = inner.size;

        let (reduced, kept): (SmallVec<[_; 4]>, _) = axes.0.into_iter().partition(is_reduced);
        let mut outer = Axes(kept);
        let piles = outer.pop();
        let packed = stride == 1 && reduced.is_empty() && piles.strides[INPUT] == run;

        let (row, group) = if columns.size > 1 {
            let most = 1 << (run / FEWEST_JOINED_ROWS).max(1).ilog2();
            let joined = JOINED.div_ceil(columns.size).next_power_of_two().min(most);
            (Row::Kept, joined)
        } else if run <= SHORT_ROW && !packed {
            (Row::Short, run)
        } else {
            (Row::Long, run.min(if bulky { BULKY_RUN } else { RUN }))
        };

        let terms = run * reduced.iter().map(|axis| axis.size).product::<usize>();
        let columns = Chunked::columns(columns, terms, lanes);
        // The elements of a pile that lie together in memory.
        let inside = reduced.iter().filter(|axis| axis.strides[INPUT] < piles.strides[INPUT]);
        let piece = run * columns.chunk * inside.map(|axis| axis.size).product::<usize>();
        // The states that one pile takes, and the piles that a patch would best have.
        let (sums, wanted) = match row {
            // A pile's rows take turns with the other piles', so all should fit in cache.
            Row::Long => (1, PATCH.div_ceil(piece).next_multiple_of(STREAMS)),
            _ if columns.count() > 1 => (1, 1),
            _ if run * columns.chunk > SMALL_PILE => {
                (group * columns.chunk, PATCH / (terms * columns.chunk))
            }
            _ => (group * columns.chunk, CAPACITY),
        };

        // As many tasks as torch would make, and an even number, for two threads.
        let tasks = match sizes.iter().product::<usize>().div_ceil(PATCH) {
            1 => 1,
            more => more.next_multiple_of(2).min(TASKS),
        };
        // Cut the piles into that many patches, unless those would read too little in one piece.
        let cuts = tasks.div_ceil(outer.len() * columns.count());
        let even = match piles.size.div_ceil(cuts) {
            even if piles.size.div_ceil(even) < cuts => even - 1,
            even => even,
        };
        let chunk = wanted.min(CAPACITY / sums).min(even.max(PIECE / piece));
        let piles = Chunked { axis: piles, chunk: chunk.clamp(1, piles.size) };

        // If the patches are still too few, several tasks share each, by strips or by parts.
        let shares = cuts.div_ceil(piles.count());
        // With a few more tasks than threads, some threads would get twice the work of others. So
        // the tasks are then made half as large.
        let is_ragged = shares * outer.len() * columns.count() * piles.count() > TASKS;
        let shares = if shares > 1 && is_ragged { 2 * shares } else { shares };
        let is_wide = piles.chunk == 1 && group == 1 && row == Row::Kept;
        let strips = if is_wide && shares > 1 { (columns.chunk / STRIP).max(1) } else { 1 };
        let needed = shares.div_ceil(strips).min(terms / PART_TERMS);
        let parts = needed.max(shares.min(terms / FREE_PART_TERMS)).max(1);
        let rows = Nest::all(&reduced, inner, group, parts, needs);
        let parts = parts.min(rows.iter().map(Nest::len).max().unwrap_or(1));
        let stride = Place { offset: stride, position: inner.strides[POSITION] };
        Self { row, stride, group, rows, columns, piles, outer, strips, parts, needs }
    }

    pub fn patches(&self) -> usize {
        self.outer.len() * self.piles.count() * self.columns.count()
    }

    /// Whether some kept axis lies outside the piles, so that each step along it is a new patch.
    pub fn has_outer_axes(&self) -> bool {
        self.outer.len() > 1
    }

    /// The most results that a patch has.
    pub fn patch_len(&self) -> usize {
        self.piles.chunk * self.columns.chunk
    }

    /// Some `strips` of a patch, as a patch of their own. It may have no columns.
    pub fn patch(&self, index: usize, strips: Range<usize>) -> Patch {
        let (index, column) = (index / self.columns.count(), index % self.columns.count());
        let mut offsets = self.outer.offsets(index / self.piles.count()).step();
        let piles = self.piles.select(index % self.piles.count(), &mut offsets);
        let all = self.columns.select(column, &mut offsets);
        let [first, end] = [strips.start, strips.end].map(|strip| self.column_of(strip, all));
        let stride = self.columns.axis.strides[INPUT];
        let step = self.columns.axis.strides[OUTPUT];
        let grid = Grid {
            start: offsets[OUTPUT] + first * step,
            pitch: self.piles.axis.strides[OUTPUT],
            step,
        };
        Patch { start: offsets[INPUT] + first * stride, piles, columns: end - first, grid }
    }

    /// Where a strip starts among `all` the columns of a patch. The last strip takes what is left
    /// over, so that none is so narrow that it would get a different loop from the whole patch.
    fn column_of(&self, strip: usize, all: usize) -> usize {
        if strip < self.strips.min((all / STRIP).max(1)) { strip * STRIP } else { all }
    }

    /// Whether one step sets exactly the states of a patch's results, and each only once, so that
    /// the output can hold them. A pile that ends inside a vector would write past its end.
    pub fn is_direct(&self, patch: &Patch) -> bool {
        let [rows] = &self.rows[..] else { return false };
        let fits = match self.row {
            Row::Long => matches!(rows.streams.size, 1 | STREAMS),
            _ => self.group == 1 && patch.columns.is_multiple_of(self.needs.lanes),
        };
        let once = rows.len() * self.parts == 1;
        fits && once && patch.grid.is_packed([patch.piles, patch.columns])
    }
}

/// The axes in the input's memory order, with neighbours merged into runs.
pub(super) fn merged_axes(sizes: &[usize], strides: &[Strides]) -> Axes<3> {
    let from: Dims = strides.iter().map(|strides| strides[INPUT]).collect();
    let order = layout::memory_order(sizes, &from);
    Axes::merged(order.iter().map(|&axis| Axis::new(sizes[axis], strides[axis])))
}

pub(super) fn is_reduced(axis: &Axis<3>) -> bool {
    axis.strides[OUTPUT] == 0
}

/// If the innermost axis is narrow, and followed by a gap, moves a longer one from nearby
/// inside it. Strided whole vectors are read faster than contiguous scraps. For a bulky state they
/// are also faster than folding short rows.
fn widen_rows(axes: &mut Axes<3>, bulky: bool) {
    let [.., next, last] = axes.0[..] else { return };
    let gap = next.strides[INPUT] != last.size * last.strides[INPUT];
    let narrow = match is_reduced(&last) {
        true if bulky => last.size <= BULKY_SHORT,
        true => gap && last.size <= NARROW / 2,
        false => gap && last.size < NARROW,
    };
    if !narrow {
        return;
    }
    let is_wide = |axis: &Axis<3>| axis.size >= WIDE && axis.strides[INPUT] <= WIDE;
    if let Some(index) = axes.0.iter().rposition(is_wide) {
        axes.0[index..].rotate_left(1);
    }
}

#[cfg(test)]
mod tests;
