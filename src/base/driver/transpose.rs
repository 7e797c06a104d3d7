//! Transposing float32 that is already in cache, for kernels that turn short rows into lanes.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8};

use super::{Grid, Span, SpanMut, copy_grid};
use crate::simd::{SimdLevel, dispatch};

/// Writes the `[rows, columns]` of `from` as the columns and rows of `to`. Each comes with its pitch.
pub fn transpose(
    level: SimdLevel,
    from: (Span<f32>, usize),
    to: (SpanMut<f32>, usize),
    size @ [rows, columns]: [usize; 2],
) {
    if rows < 8 || columns < 4 {
        let turned = Grid { start: 0, pitch: 1, step: to.1 };
        return copy_grid(4, (from.0.cast(), Grid::packed(from.1)), (to.0.cast(), turned), size);
    }
    dispatch!(level, |simd| blocks(simd, from, to, size))
}

/// In blocks of 8 rows by 4 columns. Those at a ragged edge overlap the ones before.
#[inline(always)]
fn blocks<S: Simd>(
    simd: S,
    (from, pitch): (Span<f32>, usize),
    (to, step): (SpanMut<f32>, usize),
    [rows, columns]: [usize; 2],
) {
    let (from, to) = (
        from.rows(0, [4; 2], [(rows, pitch), (columns - 3, 1)]),
        to.rows(0, [8; 2], [(columns, step), (rows - 7, 1)]),
    );
    for row in (0..rows).step_by(8).map(|row| row.min(rows - 8)) {
        for column in (0..columns).step_by(4).map(|column| column.min(columns - 4)) {
            // With rows four apart in its halves, no shuffle has to cross a vector's middle.
            let mut block = [f32x8::splat(simd, 0.0); 4];
            for (at, vector) in block.iter_mut().enumerate() {
                let low: f32x4<S> = from.get([row + at, column]).load(simd, 0);
                *vector =
                    low.combine(from.get([row + at + 4, column]).load::<S, f32x4<S>>(simd, 0));
            }
            for _ in 0..2 {
                let [a, b, c, d] = block;
                block =
                    [zip::<S, 0>(a, c), zip::<S, 2>(a, c), zip::<S, 0>(b, d), zip::<S, 2>(b, d)];
            }
            for (at, vector) in block.into_iter().enumerate() {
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
