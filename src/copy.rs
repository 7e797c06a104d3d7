//! Copying between strided runs and grids of elements, which need not be aligned.

use fearless_simd::{i8x16, i16x8, i32x4, i64x2};

use crate::simd::{BASELINE, Baseline, SimdBase, load, store};

/// Under this many columns, a loop along each row costs more to start than to run.
const NARROW: usize = 16;

/// A width of element. Copying needs no more of its type.
pub(crate) trait Word: Copy {
    /// 16 bytes, which every SIMD level has.
    type Vector: SimdBase<Baseline, Element = Self>;
}

impl Word for i8 {
    type Vector = i8x16<Baseline>;
}

impl Word for i16 {
    type Vector = i16x8<Baseline>;
}

impl Word for i32 {
    type Vector = i32x4<Baseline>;
}

impl Word for i64 {
    type Vector = i64x2<Baseline>;
}

/// Rows of elements, `pitch` elements from one row to the next and `step` along a row.
#[derive(Clone, Copy)]
pub(crate) struct Grid<T> {
    pub start: *mut T,
    pub pitch: usize,
    pub step: usize,
}

impl<T> Grid<T> {
    fn at(&self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.pitch + column * self.step)
    }

    fn transposed(self) -> Self {
        Self { start: self.start, pitch: self.step, step: self.pitch }
    }
}

/// Copies `rows` by `columns` elements, in whatever order suits the strides.
///
/// # Safety
/// Both grids are valid for that many elements, at least one, and do not overlap.
pub(crate) unsafe fn copy_grid<T: Word>(from: Grid<T>, to: Grid<T>, rows: usize, columns: usize) {
    let (contiguous, square) =
        (from.step == 1 && to.step == 1, rows.min(columns) >= T::Vector::LEN);
    // SAFETY: each branch visits the caller's elements, and no others.
    unsafe {
        if contiguous {
            match columns * size_of::<T>() {
                1 => copy_short_rows::<T, 1>(from, to, rows, columns),
                2..4 => copy_short_rows::<T, 2>(from, to, rows, columns),
                4..8 => copy_short_rows::<T, 4>(from, to, rows, columns),
                8..16 => copy_short_rows::<T, 8>(from, to, rows, columns),
                16..32 => copy_short_rows::<T, 16>(from, to, rows, columns),
                32..=64 => copy_short_rows::<T, 32>(from, to, rows, columns),
                _ => copy_rows(from, to, rows, columns),
            }
        } else if square && from.pitch == 1 && to.step == 1 {
            transpose(from, to, rows, columns);
        } else if square && from.step == 1 && to.pitch == 1 {
            transpose(from.transposed(), to.transposed(), columns, rows);
        } else if columns < NARROW.min(rows) {
            copy_rows(from.transposed(), to.transposed(), columns, rows);
        } else {
            copy_rows(from, to, rows, columns);
        }
    }
}

unsafe fn copy_rows<T: Copy>(from: Grid<T>, to: Grid<T>, rows: usize, columns: usize) {
    for row in 0..rows {
        // SAFETY: passed on from the caller.
        unsafe { copy_run(from.at(row, 0), from.step, to.at(row, 0), to.step, columns) };
    }
}

/// Copies contiguous rows of `N` to `2 N` bytes, as their first `N` and their last.
unsafe fn copy_short_rows<T, const N: usize>(
    from: Grid<T>,
    to: Grid<T>,
    rows: usize,
    columns: usize,
) {
    for row in 0..rows {
        for at in [0, columns * size_of::<T>() - N] {
            let (from, to) = (from.at(row, 0).cast::<u8>(), to.at(row, 0).cast::<u8>());
            // SAFETY: these bytes lie inside the row.
            unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), N) };
        }
    }
}

/// Copies contiguous columns to contiguous rows, in squares with a vector to a side. The squares
/// at a ragged edge overlap those before them.
unsafe fn transpose<T: Word>(from: Grid<T>, to: Grid<T>, rows: usize, columns: usize) {
    let side = T::Vector::LEN;
    let starts = |len: usize| (0..len.div_ceil(side)).map(move |i| (i * side).min(len - side));
    let (from, to) = (Grid { pitch: 1, ..from }, Grid { step: 1, ..to });
    for column in starts(columns) {
        for row in starts(rows) {
            // SAFETY: the grid is at least a square each way, so this one lies inside it.
            unsafe {
                let mut square = [load::<_, T::Vector>(BASELINE, from.at(row, column)); 16];
                for (i, vector) in square[..side].iter_mut().enumerate() {
                    *vector = load(BASELINE, from.at(row, column + i));
                }
                // Each perfect shuffle moves one bit of an element's row number to its column's.
                for _ in 0..side.ilog2() {
                    let before = square;
                    for i in 0..side / 2 {
                        (square[2 * i], square[2 * i + 1]) =
                            before[i].interleave(before[i + side / 2]);
                    }
                }
                for (i, &vector) in square[..side].iter().enumerate() {
                    store(vector, to.at(row + i, column));
                }
            }
        }
    }
}

/// Copies `count` elements between two strided runs.
///
/// # Safety
/// Both runs are valid for `count` elements, at least one, and do not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_run<T: Copy>(
    from: *const T,
    from_step: usize,
    to: *mut T,
    to_step: usize,
    count: usize,
) {
    // SAFETY: every access is to one of the `count` elements, and none assumes alignment.
    unsafe {
        let stepping = |from_step: usize, to_step: usize| {
            for i in 0..count {
                to.add(i * to_step).write_unaligned(from.add(i * from_step).read_unaligned());
            }
        };
        // The compiler vectorises the loops whose steps it knows.
        match (from_step, to_step) {
            (1, 1) => to.cast::<u8>().copy_from_nonoverlapping(from.cast(), count * size_of::<T>()),
            (0, 1) => {
                let value = from.read_unaligned();
                (0..count).for_each(|i| to.add(i).write_unaligned(value));
            }
            (2, 1) => stepping(2, 1),
            _ => stepping(from_step, to_step),
        }
    }
}
