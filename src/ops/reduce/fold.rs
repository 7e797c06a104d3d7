//! Summing the groups that remain inside a buffer of partial sums.

use super::term::Partial;
use crate::SimdLevel;
use crate::simd::{Simd, SimdBase, dispatch, load, store};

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

#[inline(always)]
unsafe fn fold<S: Simd, P: Partial, const LEN: usize>(
    simd: S,
    terms: *const P,
    sums: *mut P,
    rows: usize,
) {
    let lanes = P::Vector::<S>::LEN;
    let whole = if LEN.is_power_of_two() { rows - rows % lanes } else { 0 };
    // SAFETY: every read is of a row that has a sum.
    unsafe {
        // Adding neighbours halves the number of vectors, until one holds a sum in each lane.
        for row in (0..whole).step_by(lanes) {
            let mut vectors = [P::Vector::<S>::splat(simd, P::default()); LEN];
            for (i, vector) in vectors.iter_mut().enumerate() {
                *vector = load(simd, terms.add(row * LEN + i * lanes));
            }
            for round in 1..=LEN.ilog2() {
                for i in 0..LEN >> round {
                    let (even, odd) = vectors[2 * i].deinterleave(vectors[2 * i + 1]);
                    vectors[i] = even + odd;
                }
            }
            store(vectors[0], sums.add(row));
        }
        // With the length a constant, the compiler vectorises this across rows.
        for i in whole..rows {
            let row = terms.cast::<[P; LEN]>().add(i).read_unaligned();
            sums.add(i).write(row[1..].iter().fold(row[0], |sum, &term| sum.plus(term)));
        }
    }
}

/// Sums the `joined` copies of each block's `columns`, pairwise, from `terms` into `sums`.
#[inline(always)]
pub(super) fn fold_joined<P: Partial>(
    terms: &mut [P],
    joined: usize,
    columns: usize,
    sums: &mut [P],
) {
    for (mut block, sums) in
        terms.chunks_exact_mut(joined * columns).zip(sums.chunks_exact_mut(columns))
    {
        while block.len() > 2 * columns {
            let (low, high) = block.split_at_mut(block.len() / 2);
            for (low, &high) in low.iter_mut().zip(&*high) {
                *low = low.plus(high);
            }
            block = low;
        }
        let (low, high) = block.split_at(columns);
        for ((sum, &low), &high) in sums.iter_mut().zip(low).zip(high) {
            *sum = low.plus(high);
        }
    }
}
