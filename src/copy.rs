//! Copying between strided runs and grids of elements, which need not be aligned.

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i16x8, i32x4, i64x2};

use crate::simd::{BASELINE, Baseline, VECTOR_BYTES, load, prefetch, store};

/// Under this many columns, a loop along each row costs more to start than to run.
const NARROW: usize = 16;

/// Under this many rows, a loop down each column is too short to gain from suiting the cache.
const FEW: usize = 8;

/// Bytes of each column that a transpose prefetches. Along a longer one, the hardware does.
const AHEAD: usize = 512;

/// A width of element. Copying needs no more of its type.
pub(crate) trait Word: Copy + Default {
    /// 16 bytes, which every SIMD level has.
    type Vector: SimdBase<Baseline, Element = Self>;

    /// The even lanes of two vectors.
    #[inline(always)]
    fn evens(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        a.unzip_low(b)
    }
}

impl Word for i8 {
    type Vector = i8x16<Baseline>;

    /// SSE2 cannot shuffle bytes, but it can cut pairs of them down to their lower halves.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn evens(a: Self::Vector, b: Self::Vector) -> Self::Vector {
        a.bitcast::<i16x8<_>>().narrow(b.bitcast())
    }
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

    /// Whether a row leaves each cache line at once, while a column stays in it.
    fn is_closer_down(&self) -> bool {
        let line = VECTOR_BYTES / size_of::<T>();
        (1..line).contains(&self.pitch) && self.step >= line
    }

    fn transposed(self) -> Self {
        Self { start: self.start, pitch: self.step, step: self.pitch }
    }
}

/// Copies `rows` by `columns` elements, in whatever order suits the strides.
///
/// # Safety
/// Both grids are valid for that many elements, at least one, and do not overlap. Every byte
/// between the first element of `from` and its last is readable.
pub(crate) unsafe fn copy_grid<T: Word>(from: Grid<T>, to: Grid<T>, rows: usize, columns: usize) {
    let (contiguous, square) =
        (from.step == 1 && to.step == 1, rows.min(columns) >= T::Vector::LEN);
    // SAFETY: each branch writes the caller's elements and no others, and meets its function's
    // terms.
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
        } else if from.pitch == 1 && (to.pitch, to.step, columns) == (2, 1, 2) {
            weave::<T, 2>(from, to.start, rows);
        } else if from.pitch == 1 && (to.pitch, to.step, columns) == (3, 1, 3) {
            weave::<T, 3>(from, to.start, rows);
        } else if columns < NARROW.min(rows) || (rows >= FEW && from.is_closer_down()) {
            copy_rows(from.transposed(), to.transposed(), columns, rows);
        } else {
            copy_rows(from, to, rows, columns);
        }
    }
}

/// # Safety
/// As for [`copy_grid`].
unsafe fn copy_rows<T: Word>(from: Grid<T>, to: Grid<T>, rows: usize, columns: usize) {
    let lanes = T::Vector::LEN;
    // Every second element is picked from two vectors, which end short of the row's last.
    let picked = if (from.step, to.step) == (2, 1) { (columns - 1) / lanes * lanes } else { 0 };
    for row in 0..rows {
        // SAFETY: all that is read lies between the row's first element and its last.
        unsafe {
            for column in (0..picked).step_by(lanes) {
                let at = from.at(row, 0).add(2 * column);
                let evens = T::evens(load(BASELINE, at), load(BASELINE, at.add(lanes)));
                store(evens, to.at(row, 0).add(column));
            }
            copy_run(
                from.at(row, picked),
                from.step,
                to.at(row, picked),
                to.step,
                columns - picked,
            );
        }
    }
}

/// Copies `N` contiguous columns to packed rows. With `N` a constant, the compiler vectorises it.
///
/// # Safety
/// As for [`copy_grid`], and the pitch of `from` is 1.
unsafe fn weave<T: Copy, const N: usize>(from: Grid<T>, to: *mut T, rows: usize) {
    for row in 0..rows {
        // SAFETY: passed on from the caller.
        unsafe {
            let elements =
                std::array::from_fn(|column| from.at(0, column).add(row).read_unaligned());
            to.cast::<[T; N]>().add(row).write_unaligned(elements);
        }
    }
}

/// Copies contiguous rows of `N` to `2 N` bytes, as their first `N` and their last.
///
/// # Safety
/// As for [`copy_grid`], and the rows are such.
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
///
/// # Safety
/// As for [`copy_grid`], and the grids are such, and at least a square each way.
unsafe fn transpose<T: Word>(from: Grid<T>, to: Grid<T>, rows: usize, columns: usize) {
    let side = T::Vector::LEN;
    let starts = |len: usize| (0..len.div_ceil(side)).map(move |i| (i * side).min(len - side));
    let (from, to) = (Grid { pitch: 1, ..from }, Grid { step: 1, ..to });
    for column in starts(columns) {
        // The hardware follows no more than a few columns, so their next rows are fetched here.
        for i in 0..side {
            prefetch(from.at(rows, column + i).cast(), (rows * size_of::<T>()).min(AHEAD));
        }
        for row in starts(rows) {
            // SAFETY: the grid is at least a square each way, so this one lies inside it.
            unsafe {
                let mut square =
                    [T::Vector::splat(BASELINE, T::default()); size_of::<i8x16<Baseline>>()];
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
        match (from_step, to_step) {
            (1, 1) => to.cast::<u8>().copy_from_nonoverlapping(from.cast(), count * size_of::<T>()),
            (0, 1) => {
                let value = from.read_unaligned();
                (0..count).for_each(|i| to.add(i).write_unaligned(value));
            }
            _ => (0..count).for_each(|i| {
                to.add(i * to_step).write_unaligned(from.add(i * from_step).read_unaligned());
            }),
        }
    }
}
