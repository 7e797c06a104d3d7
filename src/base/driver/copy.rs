//! Copying between grids of elements, which need not be aligned.
//!
//! ```text
//! for row, column:
//!     to[row][column] = from[row][column]
//! ```
//!
//! The strides choose the loop:
//!
//! - Contiguous rows are copied whole, and short ones as two pieces of a constant size.
//! - A row that repeats one element is filled, and one of every second element is picked from vectors.
//! - Contiguous columns become contiguous rows by transposing squares in registers.
//! - Two or three contiguous columns are interleaved by a loop that the compiler vectorises.
//! - Anything else is copied an element at a time, along the rows or down the columns.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i16x8, i32x4, i64x2};

use super::{Span, SpanMut};
use crate::simd::{BASELINE, Baseline, VECTOR_BYTES, prefetch};
use crate::tensor::dtype::with_width;

/// Under this many columns, a loop along each row costs more to start than to run.
const NARROW: usize = 16;

/// Under this many rows, a loop down each column is too short to gain from suiting the cache.
const FEW: usize = 8;

/// Bytes of each column that a transpose prefetches. Along a longer one, the hardware does.
const AHEAD: usize = 512;

/// Rows in a span, counted in elements: from `start`, `pitch` from one row to the next and `step`
/// along a row.
#[derive(Clone, Copy)]
pub struct Grid {
    pub start: usize,
    pub pitch: usize,
    pub step: usize,
}

impl Grid {
    /// Rows of `columns` that lie end to end.
    pub fn packed(columns: usize) -> Self {
        Self { start: 0, pitch: columns, step: 1 }
    }

    pub fn is_packed(self, [rows, columns]: [usize; 2]) -> bool {
        (rows == 1 || self.pitch == columns) && (columns == 1 || self.step == 1)
    }

    /// Its cells, which must lie inside `span`, and the addresses from the start of the first to the end
    /// of the last.
    fn inside<T: SimdElement, const WRITE: bool>(
        self,
        span: Span<u8, WRITE>,
        [rows, columns]: [usize; 2],
    ) -> (Cells<T>, Range<usize>) {
        let Self { start, pitch, step } = self;
        let cells = span.cast::<T>().rows(start, 1, [(rows, pitch), (columns, step)]);
        let [start, last] = [[0, 0], [rows - 1, columns - 1]].map(|at| cells.get(at).place(0, 1));
        (Cells { start, pitch, step }, start.addr()..last.addr() + size_of::<T>())
    }
}

/// A grid, and the bytes that it lies in.
#[derive(Clone, Copy)]
pub struct Placed<'a, const WRITE: bool> {
    span: Span<'a, u8, WRITE>,
    grid: Grid,
}

impl<'a, const WRITE: bool> Span<'a, u8, WRITE> {
    /// One side of a [`copy_grid`].
    #[inline(always)]
    pub fn at(self, grid: Grid) -> Placed<'a, WRITE> {
        Placed { span: self, grid }
    }
}

/// Copies `[rows, columns]` elements of `width` bytes between two grids, which must lie apart.
pub fn copy_grid(
    width: usize,
    from: Placed<false>,
    to: Placed<true>,
    size @ [rows, columns]: [usize; 2],
) {
    with_width!(width, |T| if rows > 0 && columns > 0 {
        let (from, read) = from.grid.inside::<T, _>(from.span, size);
        let (to, written) = to.grid.inside(to.span, size);
        assert!(read.end <= written.start || written.end <= read.start, "a copy overlaps itself");
        Transfer { from, to, rows, columns }.run();
    })
}

/// A width of element. Copying needs no more of its type.
trait Word: SimdElement {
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

/// A grid at an address.
#[derive(Clone, Copy)]
struct Cells<T> {
    start: *mut T,
    pitch: usize,
    step: usize,
}

impl<T> Cells<T> {
    fn at(&self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.pitch + column * self.step)
    }

    fn transposed(self) -> Self {
        Self { start: self.start, pitch: self.step, step: self.pitch }
    }
}

/// Two grids of `rows` by `columns`, at least one of each, that lie inside their spans and apart.
/// Only [`copy_grid`] makes one, and [`Self::run`] gives each method the strides that it needs.
#[derive(Clone, Copy)]
struct Transfer<T> {
    from: Cells<T>,
    to: Cells<T>,
    rows: usize,
    columns: usize,
}

impl<T: Word> Transfer<T> {
    /// Copies in whatever order suits the strides.
    fn run(self) {
        let Self { from, to, rows, columns } = self;
        let turned =
            Self { from: from.transposed(), to: to.transposed(), rows: columns, columns: rows };
        let square = rows.min(columns) >= T::Vector::LEN;
        let cache_line = VECTOR_BYTES / size_of::<T>();
        // Whether each element of a row is in another cache line, while those of a column share one.
        let closer_down = (1..cache_line).contains(&from.pitch) && from.step >= cache_line;
        match (from.pitch, from.step, to.pitch, to.step) {
            (_, 1, _, 1) => match columns * size_of::<T>() {
                1 => self.short_rows::<1>(),
                2..4 => self.short_rows::<2>(),
                4..8 => self.short_rows::<4>(),
                8..16 => self.short_rows::<8>(),
                16..32 => self.short_rows::<16>(),
                32..=64 => self.short_rows::<32>(),
                _ => self.rows(),
            },
            (_, 0, _, 1) if columns >= NARROW => self.rows(),
            (1, _, _, 1) if square => self.transpose(),
            (_, 1, 1, _) if square => turned.transpose(),
            (1, _, 2, 1) if columns == 2 => self.weave::<2>(),
            (1, _, 3, 1) if columns == 3 => self.weave::<3>(),
            _ if columns < NARROW.min(rows) || (rows >= FEW && closer_down) => turned.rows(),
            _ => self.rows(),
        }
    }

    /// Copies a row at a time, whatever the strides.
    fn rows(self) {
        let Self { from, to, columns, .. } = self;
        let lanes = T::Vector::LEN;
        // Every second element is picked from two vectors, which end short of the row's last.
        let picked = if (from.step, to.step) == (2, 1) { (columns - 1) / lanes * lanes } else { 0 };
        for (source, target) in (0..self.rows).map(|row| (from.at(row, 0), to.at(row, 0))) {
            // SAFETY: all that is read lies between the row's first element and its last, and all
            // that is written is an element of it.
            unsafe {
                for column in (0..picked).step_by(lanes) {
                    let [a, b] = [0, lanes].map(|at| load(source.add(2 * column + at)));
                    store(T::evens(a, b), target.add(column));
                }
                match (from.step, to.step) {
                    (1, 1) => {
                        target.cast::<u8>().copy_from(source.cast(), columns * size_of::<T>())
                    }
                    (0, 1) => {
                        let value = source.read_unaligned();
                        (0..columns).for_each(|i| target.add(i).write_unaligned(value));
                    }
                    (from_step, to_step) => (picked..columns).for_each(|i| {
                        target
                            .add(i * to_step)
                            .write_unaligned(source.add(i * from_step).read_unaligned());
                    }),
                }
            }
        }
    }

    /// Copies `N` contiguous columns to packed rows. With `N` a constant, the compiler vectorises
    /// it.
    fn weave<const N: usize>(self) {
        for row in 0..self.rows {
            // SAFETY: these are the row's elements on both sides.
            unsafe {
                let read = |column| self.from.at(0, column).add(row).read_unaligned();
                self.to.start.cast::<[T; N]>().add(row).write_unaligned(std::array::from_fn(read));
            }
        }
    }

    /// Copies contiguous rows of `N` to `2 N` bytes, as their first `N` and their last.
    fn short_rows<const N: usize>(self) {
        for (from, to) in (0..self.rows).map(|row| (self.from.at(row, 0), self.to.at(row, 0))) {
            for at in [0, self.columns * size_of::<T>() - N] {
                // SAFETY: these bytes lie inside the row.
                unsafe { to.cast::<u8>().add(at).copy_from(from.cast::<u8>().add(at), N) };
            }
        }
    }

    /// Copies contiguous columns to contiguous rows, in squares with a vector to a side. The
    /// squares at a ragged edge overlap those before them.
    fn transpose(self) {
        let Self { rows, columns, .. } = self;
        let side = T::Vector::LEN;
        let starts = |len: usize| (0..len.div_ceil(side)).map(move |i| (i * side).min(len - side));
        let from = Cells { pitch: 1, ..self.from };
        let to = Cells { step: 1, ..self.to };
        for column in starts(columns) {
            // The hardware follows no more than a few columns, so their next rows are fetched here.
            for i in 0..side {
                prefetch(from.at(rows, column + i).cast(), (rows * size_of::<T>()).min(AHEAD));
            }
            for row in starts(rows) {
                let mut square =
                    [T::Vector::splat(BASELINE, T::default()); size_of::<i8x16<Baseline>>()];
                for (i, vector) in square[..side].iter_mut().enumerate() {
                    // SAFETY: the grid is at least a square each way, so this one lies inside it.
                    *vector = unsafe { load(from.at(row, column + i)) };
                }
                // Each perfect shuffle moves one bit of an element's row number to its column's.
                for _ in 0..side.ilog2() {
                    let old = square;
                    for i in 0..side / 2 {
                        (square[2 * i], square[2 * i + 1]) = old[i].interleave(old[i + side / 2]);
                    }
                }
                for (i, &vector) in square[..side].iter().enumerate() {
                    // SAFETY: as above.
                    unsafe { store(vector, to.at(row + i, column)) };
                }
            }
        }
    }
}

/// # Safety
/// A vector is readable at `from`.
#[inline(always)]
unsafe fn load<T: Word>(from: *mut T) -> T::Vector {
    // SAFETY: passed on from the caller.
    unsafe { Span::<_>::from_raw(from, T::Vector::LEN) }.load(BASELINE, 0)
}

/// # Safety
/// A vector is writable at `to`.
#[inline(always)]
unsafe fn store<T: Word>(vector: T::Vector, to: *mut T) {
    // SAFETY: passed on from the caller.
    unsafe { SpanMut::from_raw(to, T::Vector::LEN) }.store(0, vector)
}
