//! The loop of a product, which keeps a vector of sums for each of several rows in registers.

use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Real, Simd, SimdBase, SimdFloat, SimdLevel, dispatch, has_avx512};

/// Numbers in a row of a panel, and the most rows that it has.
pub(super) const SIDE: usize = 192;
/// The most rows in a block of registers. The other counts divide it.
pub(super) const ROWS: usize = 12;
/// Terms that are added up in a register before they join the sum, which bounds the rounding error.
const CHAIN: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    /// `scalar * vector`
    Product,
    /// `(scalar - vector)^2`
    Distance,
    /// `scalar * (own - vector)`
    Slope,
}

/// Sets `sums` from the panels of scalars, vectors and own numbers, for so many rows, columns and
/// terms. If `turned`, a row of scalars is one term of each sum. All have room for whole blocks.
#[inline(never)]
pub(super) fn sums<R: Real>(
    level: SimdLevel,
    (term, turned): (Term, bool),
    panels: [Span<R>; 3],
    sizes: [usize; 3],
    sums: &mut [R],
) {
    // Without AVX-512 a vector takes two or four registers, and there are half as many.
    macro_rules! run {
        ($term:ident, $few:literal) => {
            if turned { run!($term, $few, true) } else { run!($term, $few, false) }
        };
        ($term:ident, $few:literal, $turned:literal) => {
            dispatch!(level, |simd| match has_avx512(simd) {
                true => blocks::<_, R, ROWS, $turned>(simd, Term::$term, panels, sizes, sums),
                false => blocks::<_, R, $few, $turned>(simd, Term::$term, panels, sizes, sums),
            })
        };
    }
    match term {
        Term::Product => run!(Product, 6),
        Term::Distance => run!(Distance, 4),
        Term::Slope => run!(Slope, 4),
    }
}

#[inline(always)]
fn blocks<S: Simd, R: Real, const N: usize, const TURNED: bool>(
    simd: S,
    term: Term,
    [scalars, vectors, own]: [Span<R>; 3],
    [rows, columns, depth]: [usize; 3],
    sums: &mut [R],
) {
    let (zeros, lanes) = ([R::Vector::<S>::splat(simd, R::default()); N], R::Vector::<S>::LEN);
    let ((from, to), [down, along]) =
        (SpanMut::both(sums), if TURNED { [1, SIDE] } else { [SIDE, 1] });
    for row in (0..rows).step_by(N) {
        let scalars = scalars.rows(row * down, [(N - 1) * down + 1; 2], [(depth, along)]);
        for column in (0..columns).step_by(lanes) {
            let (corner, len, mut mine) = (row * SIDE + column, (N - 1) * SIDE + lanes, zeros);
            let (from, to) = (from.part(corner, len), to.part(corner, len));
            for (i, mine) in mine.iter_mut().enumerate().filter(|_| term == Term::Slope) {
                *mine = own.part(corner, len).load(simd, i * SIDE);
            }
            let vectors = vectors.rows(column, [lanes; 2], [(depth, SIDE)]);
            for first in (0..depth).step_by(CHAIN) {
                let mut block = zeros;
                for k in first..depth.min(first + CHAIN) {
                    let (scalars, vector): (_, R::Vector<S>) =
                        (scalars.get([k]), vectors.get([k]).load(simd, 0));
                    for (i, sum) in block.iter_mut().enumerate() {
                        let scalar = R::Vector::<S>::splat(simd, scalars.get(i * down));
                        *sum = match term {
                            Term::Product => scalar.mul_add(vector, *sum),
                            Term::Distance => (vector - scalar).mul_add(vector - scalar, *sum),
                            Term::Slope => scalar.mul_add(mine[i] - vector, *sum),
                        };
                    }
                }
                for (i, sum) in block.into_iter().enumerate() {
                    let before = if first == 0 { zeros[0] } else { from.load(simd, i * SIDE) };
                    to.store(i * SIDE, before + sum);
                }
            }
        }
    }
}
