//! The innermost loops of a [thin product](crate::thin), and the sizes that fit them to the
//! registers.

use fearless_simd::prelude::*;

use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Float, MOST_REGISTERS, Native, register_of, registers};

/// The consecutive weights that one step reads. They are one register with AVX-512, and two with
/// AVX2.
pub(super) const LANES: usize = 16;
/// The most rows in a tile of [`add_dots`]. Its MR × NR = 12 sums, 3 registers of weights and 1 of
/// `x` fill the 16 registers of AVX2.
pub(super) const MR: usize = 4;
/// The columns in a tile of [`add_dots`].
pub(super) const NR: usize = 3;
/// The rows of weights that [`add_scaled`] holds at once. With AVX2 they take 6 × 2 = 12 registers,
/// and 2 sums and an element of `x` make that 15 of the 16.
pub(super) const KR: usize = 6;
/// From this many columns on, [`add_scaled`] prefetches along the rows that it is reading, and not
/// the next rows. Along a long row the hardware needs less help, and the next rows would crowd the
/// cache.
const LONG_ROW: usize = 1024;
/// How many weights ahead it then prefetches.
const PREFETCH_DISTANCE: usize = 24 * LANES;

/// A type that weights are stored in. Once inlined, only the lanes that are used are converted.
pub(super) trait Weight: Float<Real = f32> {
    /// One register's share of the first [`LANES`] weights, as float32.
    #[inline(always)]
    fn load<S: Simd>(simd: S, from: Span<Self::Stored>, register: usize) -> Native<S> {
        register_of(Self::widen(from.load(simd, 0)), register)
    }
}

impl<T: Float<Real = f32>> Weight for T {}

/// A matrix whose rows are contiguous.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T> {
    /// Its memory, from the first element on.
    pub values: Span<'a, T>,
    /// The distance from one row to the next.
    pub pitch: usize,
}

impl<T: Copy> Matrix<'_, T> {
    /// The submatrix whose first element is at this row and column.
    #[inline(always)]
    pub fn starting_at(self, row: usize, column: usize) -> Self {
        Self { values: self.values.skip(row * self.pitch + column), pitch: self.pitch }
    }
}

/// A matrix of running sums, whose rows are contiguous.
pub(super) struct Sums<'a> {
    /// Its memory, from the first sum on.
    pub values: &'a mut [f32],
    /// The distance from one row to the next.
    pub pitch: usize,
}

/// Adds the dot products of `ROWS` rows of `x` with some `columns` of weights to the sums. `slots`
/// says which column of the sums each column of weights belongs to.
///
/// ```text
/// for row in 0..ROWS, j in 0..NR, k along the columns:
///     sums[row, slots[j]] += x[row, k] * columns[j][k]
/// ```
///
/// Each sum of the tile has a whole register, whose lanes are added together only at the end. The
/// next block of each column is prefetched meanwhile.
#[inline(always)]
pub(super) fn add_dots<T: Weight, S: Simd, const ROWS: usize>(
    simd: S,
    x: Matrix<f32>,
    columns: [Span<T::Stored>; NR],
    sums: Sums,
    slots: [usize; NR],
) {
    let len = columns[0].len();
    let rows = std::array::from_fn::<_, ROWS, _>(|row| x.values.part(row * x.pitch, len));
    let columns = columns.map(|column| column.part(0, len));
    let mut tile = [[Native::<S>::splat(simd, 0.0); NR]; ROWS];
    for step in 0..len / LANES {
        for column in columns {
            column.prefetch(step * LANES + len, LANES);
        }
        for register in 0..registers::<S>() {
            let mut weights = [Native::<S>::splat(simd, 0.0); NR];
            for (weights, column) in weights.iter_mut().zip(columns) {
                *weights = T::load(simd, column.chunk(step, LANES), register);
            }
            for (sums, row) in tile.iter_mut().zip(rows) {
                let x: Native<S> = row.chunk(step, LANES).vector(simd, register);
                for (sum, weights) in sums.iter_mut().zip(weights) {
                    *sum = x.mul_add(weights, *sum);
                }
            }
        }
    }
    for (row, vectors) in tile.into_iter().enumerate() {
        for (slot, vector) in slots.into_iter().zip(vectors) {
            sums.values[row * sums.pitch + slot] += vector.reduce_sum();
        }
    }
}

/// Adds `K` rows of weights, each times its element of a row of `x`, to that row's sums. `columns`
/// is a multiple of [`LANES`].
///
/// ```text
/// for column in 0..columns, row in 0..rows, k in 0..K:
///     sums[row, column] += x[row, k] * weights[k, column]
/// ```
///
/// Here it is the weights that stay in registers, while the sums of each row are loaded and stored.
#[inline(always)]
pub(super) fn add_scaled<T: Weight, S: Simd, const K: usize>(
    simd: S,
    x: Matrix<f32>,
    weights: Matrix<T::Stored>,
    sums: Sums,
    rows: usize,
    columns: usize,
) {
    let steps = columns / LANES;
    let weight_pitch = weights.pitch;
    let (before, after) = SpanMut::both(sums.values);
    let x = x.values.rows(0, K, [(rows, x.pitch)]);
    let weights = weights.values.rows(0, LANES, [(steps, LANES), (K, weight_pitch)]);
    let axes = [(steps, LANES), (rows, sums.pitch)];
    let before = before.rows(0, LANES, axes);
    let after = after.rows(0, LANES, axes);
    for step in 0..steps {
        let mut held = [[Native::<S>::splat(simd, 0.0); MOST_REGISTERS]; K];
        for (k, held) in held.iter_mut().enumerate() {
            let ahead = if columns < LONG_ROW { K * weight_pitch } else { PREFETCH_DISTANCE };
            weights.get([step, k]).prefetch(ahead, LANES);
            for (register, held) in held.iter_mut().enumerate().take(registers::<S>()) {
                *held = T::load(simd, weights.get([step, k]), register);
            }
        }
        for row in 0..rows {
            let x = x.get([row]);
            let before = before.get([step, row]);
            let mut sums = [Native::<S>::splat(simd, 0.0); MOST_REGISTERS];
            let sums = &mut sums[..registers::<S>()];
            for (register, sum) in sums.iter_mut().enumerate() {
                *sum = before.vector(simd, register);
            }
            for (k, held) in held.into_iter().enumerate() {
                for (sum, weights) in sums.iter_mut().zip(held) {
                    *sum = weights.mul_add(x.get(k), *sum);
                }
            }
            for (register, &sum) in sums.iter().enumerate() {
                after.get([step, row]).store(register * Native::<S>::LEN, sum);
            }
        }
    }
}
