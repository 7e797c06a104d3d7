//! The innermost loops of a product.
//!
//! ```text
//! for each row and column of a panel:
//!     sums[row, column] += scale * (sum over k of left[row, k] * right[k, column])
//! ```
//!
//! - A tile of MR × NR sums stays in registers. Each step loads a row of the right factor, and
//!   multiplies it by one number from each row of the left factor, copied to every lane.
//! - So only the right factor must be contiguous. The left one can be read where it lies.
//! - A tile is added to the sums after each stretch of terms, and starts again from zero.
//! - The right factor and the sums have room for whole registers, so there is no code for edges.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::block::{Block, Starts};
use symsum_base::driver::Rows;
use symsum_base::simd::{Native, multiply_pairs};

/// The rows of a full tile. With AVX2 a row is 2 registers, so 12 sums, 2 of the right factor and 1
/// of the left take 15 of the 16. With AVX-512 or NEON a row is 4, and they take 29 of the 32.
pub const MR: usize = 6;
/// The usual number of terms that are added up in a register before they join the sums. This bounds the rounding
/// error. Blocks are cut at its multiples, so no cut changes a result's bits.
pub(crate) const STRETCH: usize = 128;
/// The terms between prefetches.
pub(crate) const TERMS_PER_PREFETCH: usize = 32;

/// The kinds of microkernel, as the values of a constant parameter.
pub(crate) mod kind {
    /// Float32, with the rows of the right factor evenly spaced.
    pub const FLOATS: u8 = 0;
    /// The same, with each of those rows wherever a list says.
    pub const LISTED: u8 = 1;
    /// Each 32 bits of a factor are two 16-bit integers, and each sum is an `i32`.
    pub const PAIRS: u8 = 2;
}

/// The most registers in a row of a tile.
#[inline(always)]
pub(crate) const fn most_registers<S: Simd>() -> usize {
    if Native::<S>::LEN == 16 || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

/// Works out the `columns` of a block that make one panel.
#[inline(always)]
pub(crate) fn panel<S: Simd, const KIND: u8>(simd: S, block: &Block, columns: Range<usize>) {
    let first = columns.start;
    match columns.len().div_ceil(Native::<S>::LEN) {
        4 if const { most_registers::<S>() > 2 } => by_height::<S, KIND, 4>(simd, block, first),
        3 if const { most_registers::<S>() > 2 } => by_height::<S, KIND, 3>(simd, block, first),
        2 => by_height::<S, KIND, 2>(simd, block, first),
        _ => by_height::<S, KIND, 1>(simd, block, first),
    }
}

/// Takes the rows in full tiles, and then in lower ones.
#[inline(always)]
fn by_height<S: Simd, const KIND: u8, const REGISTERS: usize>(
    simd: S,
    block: &Block,
    column: usize,
) {
    let rows = block.sums.sizes[0];
    // Two tiles of 4 rows keep the processor busier than one of 6 and one of 2.
    let full = if rows > MR && matches!(rows % MR, 2 | 3) { rows / MR - 1 } else { rows / MR };
    let sixes = full * MR;
    let fours = rows - (rows - sixes) % 4;
    let twos = rows - rows % 2;
    if sixes > 0 {
        tiles::<S, KIND, MR, REGISTERS>(simd, block, 0..sixes, column);
    }
    if fours > sixes {
        tiles::<S, KIND, 4, REGISTERS>(simd, block, sixes..fours, column);
    }
    if twos > fours {
        tiles::<S, KIND, 2, REGISTERS>(simd, block, fours..twos, column);
    }
    if rows > twos {
        tiles::<S, KIND, 1, REGISTERS>(simd, block, twos..rows, column);
    }
}

/// Each shape of tile is a function of its own, so that it has all the registers to itself.
#[inline(never)]
fn tiles<S: Simd, const KIND: u8, const ROWS: usize, const REGISTERS: usize>(
    simd: S,
    block: &Block,
    rows: Range<usize>,
    column: usize,
) {
    simd.vectorize(
        #[inline(always)]
        || tiles_inline::<S, KIND, ROWS, REGISTERS>(simd, block, rows, column),
    );
}

#[inline(always)]
fn tiles_inline<S: Simd, const KIND: u8, const ROWS: usize, const REGISTERS: usize>(
    simd: S,
    block: &Block,
    rows: Range<usize>,
    column: usize,
) {
    let &Block { left, right, depth, sums, scale, adds, ahead, stretch } = block;
    let lanes = Native::<S>::LEN;
    let width = REGISTERS * lanes;
    let zero = Native::<S>::splat(simd, 0.0);
    let right_values = right.values.skip(column);
    let (pitch, listed) = match right.starts {
        Starts::Even(pitch) => (pitch, &[][..]),
        Starts::Listed(starts) => (0, starts),
    };
    let listed = if KIND == kind::LISTED { &listed[..depth] } else { listed };
    let even = right_values.rows(0, width, [(depth, pitch)]);
    let (before, after) = sums.spans();
    let ahead = ahead.filter(|ahead| !ahead.is_idle());
    let between_prefetches = if ahead.is_some() { TERMS_PER_PREFETCH } else { stretch };

    for first_row in rows.step_by(ROWS) {
        // All bounds are checked here, outside the loop over the terms.
        let row_at = |start: usize| left.values.rows(start, 1, [(depth, left.step)]);
        let mut scalars = [row_at(left.starts.get(first_row)); ROWS];
        for (row, scalars) in scalars.iter_mut().enumerate().skip(1) {
            *scalars = row_at(left.starts.get(first_row + row));
        }
        let (corner, axes) = (first_row * sums.strides[0] + column, [(ROWS, sums.strides[0])]);
        let (before, after) = (before.rows(corner, width, axes), after.rows(corner, width, axes));
        let mut k = 0;
        while k < depth {
            let is_added = adds || k > 0;
            let end = depth.min(k + stretch);
            let mut tile = [[zero; REGISTERS]; ROWS];
            while k < end {
                if let Some(ahead) = ahead {
                    ahead.advance();
                }
                let stop = end.min(k + between_prefetches);
                while k < stop.min(depth) {
                    let from = match KIND {
                        kind::LISTED => right_values.part(listed[k], width),
                        _ => even.get([k]),
                    };
                    let mut vectors = [zero; REGISTERS];
                    for (at, vector) in vectors.iter_mut().enumerate() {
                        *vector = from.load(simd, at * lanes);
                    }
                    for (sums, scalars) in tile.iter_mut().zip(scalars) {
                        let scalar = Native::<S>::splat(simd, scalars.get([k]).get(0));
                        for (sum, vector) in sums.iter_mut().zip(vectors) {
                            *sum = match KIND {
                                kind::PAIRS => add_pairs::<S>(scalar, vector, *sum),
                                _ => scalar.mul_add(vector, *sum),
                            };
                        }
                    }
                    k += 1;
                }
            }
            if is_added {
                store::<S, KIND, ROWS, REGISTERS>(tile, scale, Some(before), after);
            } else {
                store::<S, KIND, ROWS, REGISTERS>(tile, scale, None, after);
            }
        }
    }
}

/// Writes a tile times `scale`, added to what was there `before`.
#[inline(always)]
fn store<S: Simd, const KIND: u8, const ROWS: usize, const REGISTERS: usize>(
    tile: [[Native<S>; REGISTERS]; ROWS],
    scale: f32,
    before: Option<Rows<f32>>,
    after: Rows<f32, 1, true>,
) {
    for (row, sums) in tile.into_iter().enumerate() {
        for (register, sum) in sums.into_iter().enumerate() {
            let (simd, at) = (sum.token(), register * Native::<S>::LEN);
            let old = match before {
                Some(before) => before.get([row]).load(simd, at),
                None => Native::<S>::splat(simd, 0.0),
            };
            let new: Native<S> = match KIND {
                kind::PAIRS => (old.bitcast::<S::i32s>() + sum.bitcast::<S::i32s>()).bitcast(),
                _ => sum.mul_add(scale, old),
            };
            after.get([row]).store(at, new);
        }
    }
}

#[inline(always)]
fn add_pairs<S: Simd>(a: Native<S>, b: Native<S>, sum: Native<S>) -> Native<S> {
    (multiply_pairs::<S>(a.bitcast(), b.bitcast()) + sum.bitcast::<S::i32s>()).bitcast()
}
