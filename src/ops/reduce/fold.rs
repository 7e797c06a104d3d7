//! Summing the groups that remain inside a buffer of partial sums.

use super::term::Partial;
use crate::SimdLevel;
use crate::simd::{Simd, SimdBase, dispatch, load, store};

/// Up to this length a row fills too little of a vector to be summed across it, and rows are
/// summed many at a time instead.
pub(crate) const SHORT_ROW: usize = 8;

/// Sums each `len` neighbours of `terms`, which it overwrites, into an element of `sums`.
/// `terms` has room to round its rows up to an even number of vectors.
#[inline(never)]
pub(crate) fn fold_short_rows<P: Partial>(
    level: SimdLevel,
    terms: &mut [P],
    len: usize,
    sums: &mut [P],
) {
    dispatch!(level, simd => {
        let mut len = len;
        while len.is_multiple_of(2) {
            len /= 2;
            add_neighbours(simd, terms, sums.len() * len);
        }
        match len {
            1 => sums.copy_from_slice(&terms[..sums.len()]),
            3 => fold_odd::<P, 3>(terms, sums),
            5 => fold_odd::<P, 5>(terms, sums),
            _ => fold_odd::<P, 7>(terms, sums),
        }
    });
}

/// Replaces the first `count` terms with the sums of the first `count` pairs.
#[inline(always)]
fn add_neighbours<S: Simd, P: Partial>(simd: S, terms: &mut [P], count: usize) {
    let lanes = P::Vector::<S>::LEN;
    assert!(terms.len() >= 2 * count.next_multiple_of(lanes));
    for vector in 0..count.div_ceil(lanes) {
        // SAFETY: the length was just checked.
        unsafe {
            let (terms, at) = (terms.as_mut_ptr(), vector * lanes);
            let low: P::Vector<S> = load(simd, terms.add(2 * at));
            let (even, odd) =
                low.deinterleave(load::<S, P::Vector<S>>(simd, terms.add(2 * at + lanes)));
            store(even + odd, terms.add(at));
        }
    }
}

/// With the length a constant, the compiler vectorises across rows.
#[inline(always)]
fn fold_odd<P: Partial, const LEN: usize>(terms: &[P], sums: &mut [P]) {
    for (sum, row) in sums.iter_mut().zip(terms.as_chunks::<LEN>().0) {
        *sum = row[1..].iter().fold(row[0], |sum, &term| sum.plus(term));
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
