//! The innermost loops of a product, over blocks that have been packed.
//!
//! ```text
//! for each row and column:
//!     sums[row, column] = sum over k of term(scalars[row, k], vectors[k, column])
//! ```
//!
//! - A tile of MR × NR sums stays in registers, where NR is the lanes of one vector. It is made
//!   from a panel of MR rows of `scalars` and a panel of NR columns of `vectors`.
//! - Each step loads one vector, and uses it with MR scalars, each copied to every lane.
//! - A tile is added to `sums` after each [`STRETCH`] of terms, and starts again from zero.
//! - Every block has room for whole tiles, so there is no code for edges. Extra sums are unused.

use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Real, Simd, SimdBase, SimdFloat, SimdLevel, dispatch, has_avx512};

/// The most rows and columns in a block, which BLIS calls MC and NC. It is also the pitch of every
/// packed block and of the sums, so the loops' offsets are constants. A full block of `f32`
/// takes 192 × 192 × 4 bytes, or 144 KiB.
pub(super) const SIDE: usize = 192;
/// The most values of `k` in a block. It equals [`SIDE`], so a block fits either way round.
pub(super) const KC: usize = SIDE;
/// Rows in a tile with AVX-512, where they take 12 of the 32 registers. Every other MR divides it.
pub(super) const MAX_MR: usize = 12;
/// Rows in a tile of products without AVX-512, where a vector takes two or four registers. With
/// AVX2 they take 12 of the 16.
const PRODUCT_MR: usize = 6;
/// The same for the terms that subtract, which also need registers for the difference.
const DIFFERENCE_MR: usize = 4;
/// Terms that are added up in a register before they join the sum, which bounds the rounding error.
const STRETCH: usize = 32;

/// What is summed over `k`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    /// `scalar * vector`
    Product,
    /// `(scalar - vector)^2`
    Distance,
    /// `scalar * (minuend - vector)`
    Slope,
}

/// The packed blocks that a product reads, each with a pitch of [`SIDE`].
#[derive(Clone, Copy)]
pub(super) struct Blocks<'a, R> {
    /// The left factor, `[row, k]`, which is read a number at a time.
    pub scalars: Span<'a, R>,
    /// The right factor, `[k, column]`, which is read a vector at a time.
    pub vectors: Span<'a, R>,
    /// What [`Term::Slope`] subtracts from, `[row, column]`. Empty for the other terms.
    pub minuends: Span<'a, R>,
}

/// The sizes of a product, which BLAS calls M, N and K.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub rows: usize,
    pub columns: usize,
    /// Terms in each sum.
    pub depth: usize,
}

/// Sets `sums`, whose pitch is [`SIDE`], from `blocks`. If `transposed`, the scalars lie as
/// `[k, row]`. All have room for whole tiles.
#[inline(never)]
pub(super) fn sums<R: Real>(
    level: SimdLevel,
    term: Term,
    transposed: bool,
    blocks: Blocks<R>,
    sizes: Sizes,
    sums: &mut [R],
) {
    // `$mr` is the MR without AVX-512.
    macro_rules! run {
        ($term:ident, $mr:ident) => {
            if transposed { run!($term, $mr, true) } else { run!($term, $mr, false) }
        };
        ($term:ident, $mr:ident, $transposed:literal) => {
            dispatch!(level, |simd| match has_avx512(simd) {
                true => tiles::<_, R, MAX_MR, $transposed>(simd, Term::$term, blocks, sizes, sums),
                false => tiles::<_, R, $mr, $transposed>(simd, Term::$term, blocks, sizes, sums),
            })
        };
    }
    match term {
        Term::Product => run!(Product, PRODUCT_MR),
        Term::Distance => run!(Distance, DIFFERENCE_MR),
        Term::Slope => run!(Slope, DIFFERENCE_MR),
    }
}

#[inline(always)]
fn tiles<S: Simd, R: Real, const MR: usize, const TRANSPOSED: bool>(
    simd: S,
    term: Term,
    Blocks { scalars, vectors, minuends }: Blocks<R>,
    Sizes { rows, columns, depth }: Sizes,
    sums: &mut [R],
) {
    let zeros = [R::Vector::<S>::splat(simd, R::default()); MR];
    let nr = R::Vector::<S>::LEN;
    let (from, to) = SpanMut::both(sums);
    // The strides of the scalars.
    let row_stride = if TRANSPOSED { 1 } else { SIDE };
    let k_stride = if TRANSPOSED { SIDE } else { 1 };
    for row in (0..rows).step_by(MR) {
        let scalar_panel =
            scalars.rows(row * row_stride, (MR - 1) * row_stride + 1, [(depth, k_stride)]);
        for column in (0..columns).step_by(nr) {
            let corner = row * SIDE + column;
            let len = (MR - 1) * SIDE + nr;
            let mut tile_minuends = zeros;
            let (from, to) = (from.part(corner, len), to.part(corner, len));
            for (i, minuend) in tile_minuends.iter_mut().enumerate().filter(|_| term == Term::Slope)
            {
                *minuend = minuends.part(corner, len).load(simd, i * SIDE);
            }
            let vector_panel = vectors.rows(column, nr, [(depth, SIDE)]);
            for first in (0..depth).step_by(STRETCH) {
                let mut tile = zeros;
                for k in first..depth.min(first + STRETCH) {
                    let scalars = scalar_panel.get([k]);
                    let vector: R::Vector<S> = vector_panel.get([k]).load(simd, 0);
                    for (i, sum) in tile.iter_mut().enumerate() {
                        let scalar = R::Vector::<S>::splat(simd, scalars.get(i * row_stride));
                        *sum = match term {
                            Term::Product => scalar.mul_add(vector, *sum),
                            Term::Distance => (vector - scalar).mul_add(vector - scalar, *sum),
                            Term::Slope => scalar.mul_add(tile_minuends[i] - vector, *sum),
                        };
                    }
                }
                for (i, sum) in tile.into_iter().enumerate() {
                    let before = if first == 0 { zeros[0] } else { from.load(simd, i * SIDE) };
                    to.store(i * SIDE, before + sum);
                }
            }
        }
    }
}
