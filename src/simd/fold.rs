//! The types that sums are kept in, and summing many short rows of them at once.

use fearless_simd::prelude::SimdElement;
use fearless_simd::{i32x16, i64x8};

use super::{Real, Simd, SimdBase, dispatch, load, store};
use crate::{Element, SimdLevel};

/// A type of partial sum.
pub(crate) trait Partial: SimdElement + Element {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
    type Total: Partial + From<Self>;

    /// Addition; for integers, wrapping.
    fn plus(self, other: Self) -> Self;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;
}

impl<T: Real> Partial for T
where
    f64: From<T>,
{
    type Vector<S: Simd> = <T as Real>::Vector<S>;
    type Total = f64;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn to_i64(self) -> i64 {
        self.to_f64() as i64
    }
}

macro_rules! integer_partials {
    ($($type:ty => $vector:ident),+) => {$(
        impl Partial for $type {
            type Vector<S: Simd> = $vector<S>;
            type Total = i64;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn to_i64(self) -> i64 {
                self.into()
            }
        }
    )+};
}
integer_partials!(i32 => i32x16, i64 => i64x8);

/// Up to this length a row fills too little of a vector to be summed across it, and rows are
/// summed many at a time instead.
pub(crate) const SHORT_ROW: usize = 8;

/// Sums each of `rows` rows of `len` terms, from 1 to [`SHORT_ROW`].
///
/// # Safety
/// That many terms, which need not be aligned, are readable, and that many sums writable.
#[inline(never)]
pub(crate) unsafe fn fold_short_rows<P: Partial>(
    level: SimdLevel,
    terms: *const P,
    len: usize,
    sums: *mut P,
    rows: usize,
) {
    // SAFETY: passed on from the caller.
    dispatch!(level, simd => unsafe {
        match len {
            1 => fold::<_, P, 1>(simd, terms, sums, rows),
            2 => fold::<_, P, 2>(simd, terms, sums, rows),
            3 => fold::<_, P, 3>(simd, terms, sums, rows),
            4 => fold::<_, P, 4>(simd, terms, sums, rows),
            5 => fold::<_, P, 5>(simd, terms, sums, rows),
            6 => fold::<_, P, 6>(simd, terms, sums, rows),
            7 => fold::<_, P, 7>(simd, terms, sums, rows),
            _ => fold::<_, P, SHORT_ROW>(simd, terms, sums, rows),
        }
    });
}

/// # Safety
/// As for [`fold_short_rows`], with rows of `LEN`.
#[inline(always)]
unsafe fn fold<S: Simd, P: Partial, const LEN: usize>(
    simd: S,
    terms: *const P,
    sums: *mut P,
    rows: usize,
) {
    let lanes = P::Vector::<S>::LEN;
    // As in torch, a sum starts from 0, so that it is never -0.
    let zero = P::Vector::<S>::splat(simd, P::default());
    let whole = if LEN.is_power_of_two() { rows - rows % lanes } else { 0 };
    // SAFETY: every read is of a row that has a sum.
    unsafe {
        // Adding neighbours halves the number of vectors, until one holds a sum in each lane.
        for row in (0..whole).step_by(lanes) {
            let mut vectors = [zero; LEN];
            for (i, vector) in vectors.iter_mut().enumerate() {
                *vector = load(simd, terms.add(row * LEN + i * lanes));
            }
            for round in 1..=LEN.ilog2() {
                for i in 0..LEN >> round {
                    let (even, odd) = vectors[2 * i].deinterleave(vectors[2 * i + 1]);
                    vectors[i] = even + odd;
                }
            }
            store(vectors[0] + zero, sums.add(row));
        }
        // With the length a constant, the compiler vectorises this across rows.
        for i in whole..rows {
            let row = terms.cast::<[P; LEN]>().add(i).read_unaligned();
            sums.add(i).write(row.iter().fold(P::default(), |sum, &term| sum.plus(term)));
        }
    }
}
