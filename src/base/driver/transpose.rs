//! Transposing float32 that is already in cache, for kernels that turn short rows into lanes.
//!
//! ```text
//! for row, column:
//!     to[column][row] = from[row][column]
//! ```
//!
//! It turns 8 rows by 4 columns at a time in registers, with shuffles that stay within the halves of a
//! vector. A smaller matrix goes to [`copy_grid`].

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8};

use super::{Grid, Span, copy_grid};
use crate::simd::{SimdLevel, dispatch};

/// Rows of float32 that start `pitch` apart.
#[derive(Clone, Copy)]
pub struct Pitched<'a, const WRITE: bool> {
    span: Span<'a, f32, WRITE>,
    pitch: usize,
}

impl<'a, const WRITE: bool> Span<'a, f32, WRITE> {
    /// One side of a [`transpose`].
    #[inline(always)]
    pub fn with_pitch(self, pitch: usize) -> Pitched<'a, WRITE> {
        Pitched { span: self, pitch }
    }
}

/// Writes the `[rows, columns]` of `from` as the columns and rows of `to`.
pub fn transpose(
    level: SimdLevel,
    from: Pitched<false>,
    to: Pitched<true>,
    size @ [rows, columns]: [usize; 2],
) {
    if rows < 8 || columns < 4 {
        let turned = Grid { start: 0, pitch: 1, step: to.pitch };
        return copy_grid(
            4,
            from.span.cast().at(Grid::packed(from.pitch)),
            to.span.cast().at(turned),
            size,
        );
    }
    dispatch!(level, |simd| in_registers(simd, from, to, size))
}

/// Turns rectangles of 8 rows by 4 columns. Those at a ragged edge overlap the ones before.
#[inline(always)]
fn in_registers<S: Simd>(
    simd: S,
    from: Pitched<false>,
    to: Pitched<true>,
    [rows, columns]: [usize; 2],
) {
    let from = from.span.rows(0, 4, [(rows, from.pitch), (columns - 3, 1)]);
    let to = to.span.rows(0, 8, [(columns, to.pitch), (rows - 7, 1)]);
    for row in (0..rows).step_by(8).map(|row| row.min(rows - 8)) {
        for column in (0..columns).step_by(4).map(|column| column.min(columns - 4)) {
            // The halves of a vector hold rows that are four apart, so no shuffle crosses its middle.
            let mut vectors = [f32x8::splat(simd, 0.0); 4];
            for (at, vector) in vectors.iter_mut().enumerate() {
                let low: f32x4<S> = from.get([row + at, column]).load(simd, 0);
                *vector =
                    low.combine(from.get([row + at + 4, column]).load::<S, f32x4<S>>(simd, 0));
            }
            for _ in 0..2 {
                let [first, second, third, fourth] = vectors;
                vectors = [
                    zip::<S, 0>(first, third),
                    zip::<S, 2>(first, third),
                    zip::<S, 0>(second, fourth),
                    zip::<S, 2>(second, fourth),
                ];
            }
            for (at, vector) in vectors.into_iter().enumerate() {
                to.get([column + at, row]).store(0, vector);
            }
        }
    }
}

/// Interleaves two lanes of `a` and two of `b`, from lane `FIRST` of each half.
#[inline(always)]
fn zip<S: Simd, const FIRST: usize>(a: f32x8<S>, b: f32x8<S>) -> f32x8<S> {
    let (i, j) = (FIRST, FIRST + 4);
    f32x8::load_array(a.simd, [a[i], b[i], a[i + 1], b[i + 1], a[j], b[j], a[j + 1], b[j + 1]])
}
