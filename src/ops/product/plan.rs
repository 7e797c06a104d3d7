//! How a product is laid over the microkernel, the caches and the threads. Of all these choices,
//! only the number of parts shows in a result's bits.

use std::ops::Range;

use crate::block::{Factor, STRIP, lanes, panel_width};
use crate::microkernel::STRETCH;
use crate::strided::{Input, even_share};
use symsum_base::driver::TASKS;
use symsum_base::simd::SimdLevel;

/// The most columns of a block.
const NC: usize = 256;
/// The elements of a packed block of the right factor, KC × NC. Its 384 KiB stay in the second cache.
const RIGHT_BLOCK: usize = 384 * NC;
/// The most terms in a block. A packed strip of the left factor then takes 48 × 1536 × 4 = 288 KiB.
const MOST_KC: usize = 1536;
/// The elements of a block of sums, MC × NC, where they wait for further terms: 768 KiB.
const SUMS_BLOCK: usize = 768 * NC;
/// With no more terms and columns than this, taller strips hide the cost of setting each one up.
const NARROW: usize = 32;
/// The most that a task has of the shorter side of the result.
const TASK_SIDE: usize = 768;
/// The rows of a slice. In a result that is written transposed, they are a cache line.
const SLICE: usize = 16;
/// A part has at least this many terms.
const PART_DEPTH: usize = 2048;
/// A factor with more elements than this is taken to lie in memory, and not in cache.
const LARGE: usize = 128 << 10;

/// Whether it is quicker to work out the transpose of `left @ right`, for a result with these
/// `strides`.
///
/// That is the usual choice for `linear`. Its weights become the left factor, which is read in place
/// and prefetched, and only the few rows of its input are packed.
pub(crate) fn is_better_transposed(
    level: SimdLevel,
    left: Input<2>,
    right: Input<2>,
    strides: [usize; 2],
) -> bool {
    let lanes = lanes(level);
    quarter_cycles(lanes, right.transposed(), left.transposed(), strides[0])
        < quarter_cycles(lanes, left, right, strides[1])
}

/// About how long a product takes, if the rows of its result have this `step`. The figures are for
/// one register's worth of work, and are from an Ice Lake.
fn quarter_cycles(lanes: usize, left: Input<2>, right: Input<2>, step: usize) -> usize {
    let ([rows, depth], columns) = (left.sizes, right.sizes[1]);
    let registers = columns.div_ceil(lanes);
    let moving = |step: usize| if step == 1 { 8 } else { 20 };
    let waiting = |elements: usize| if elements > LARGE { 2 * lanes } else { 0 };
    // With one register to a row, there are too few sums to keep the processor busy.
    let arithmetic = rows * depth * registers * if registers == 1 { 3 } else { 2 };
    let packing_right = depth * registers * (moving(right.strides[1]) + waiting(depth * columns));
    let packing_left = match (Factor::is_in_place(left), left.strides[1]) {
        (true, _) => 0,
        (false, 1) => moving(1),
        (false, _) => moving(1) + 2 * waiting(rows * depth),
    };
    let packing_left = rows * depth / lanes * packing_left * columns.div_ceil(NC);
    arithmetic + packing_right + packing_left + rows * registers * moving(step)
}

/// How each matrix of the result is cut into tasks. Its shorter side is cut into a few large pieces,
/// and its longer side into thin slices, of which a thread joins those that are its own.
pub(crate) struct Tasks {
    /// The rows and columns of the result.
    sizes: [usize; 2],
    /// The axis that is cut into slices.
    long: usize,
    /// The rows and columns of one task.
    pub task: [usize; 2],
    /// The slices of each piece.
    pub slices: usize,
    pub pieces: usize,
    /// How many threads may share the terms of each sum.
    pub parts: usize,
    /// The terms in a part.
    pub part_depth: usize,
}

impl Tasks {
    pub fn new(level: SimdLevel, batch: usize, sizes: [usize; 2], depth: usize) -> Self {
        let long = usize::from(sizes[1] > sizes[0]);
        let mut task = [SLICE, panel_width(level)];
        task[1 - long] = even_share(sizes[1 - long], TASK_SIDE, task[1 - long]);
        let [slices, pieces] = [long, 1 - long].map(|axis| sizes[axis].div_ceil(task[axis]));
        let squares = batch * sizes[0].div_ceil(64) * sizes[1].div_ceil(64);
        let parts = 1 << (depth / PART_DEPTH).min(TASKS / squares).max(1).ilog2();
        let part_depth = depth.div_ceil(parts).next_multiple_of(STRETCH);
        Self { sizes, long, task, slices, pieces, parts: depth.div_ceil(part_depth), part_depth }
    }

    /// The rows and the columns of some `slices` of a `piece`.
    pub fn place(&self, piece: usize, slices: Range<usize>) -> [Range<usize>; 2] {
        [0, 1].map(|axis| {
            let tasks = if axis == self.long { slices.clone() } else { piece..piece + 1 };
            tasks.start * self.task[axis]..self.sizes[axis].min(tasks.end * self.task[axis])
        })
    }
}

/// The sizes of the blocks that one thread takes its share in, by the names that BLIS gives them.
pub(crate) struct Blocking {
    pub mc: usize,
    pub nc: usize,
    pub kc: usize,
    /// The rows of the left factor that are taken at a time.
    pub strip: usize,
}

impl Blocking {
    /// If the left factor `is_turned`, it is contiguous down its columns.
    pub fn new(
        level: SimdLevel,
        [rows, columns]: [usize; 2],
        depth: usize,
        is_turned: bool,
    ) -> Self {
        let nc = if columns <= NC {
            columns.next_multiple_of(lanes(level))
        } else {
            even_share(columns, NC, panel_width(level))
        };
        // Every tile reads all the cache lines of a turned strip, so that must stay in the first cache.
        let most =
            if is_turned { STRETCH } else { (RIGHT_BLOCK / nc / STRETCH * STRETCH).min(MOST_KC) };
        let strip = if nc.max(depth) <= NARROW { 4 * STRIP } else { STRIP };
        if depth <= most {
            return Self { mc: rows, nc, kc: depth, strip };
        }
        Self {
            mc: even_share(rows, SUMS_BLOCK / nc, STRIP),
            nc,
            kc: even_share(depth, most, STRETCH),
            strip,
        }
    }
}
