//! Summing the groups that remain inside a buffer of partial sums.

use super::term::Partial;

/// Up to this length a row fills too little of a vector to be summed across it, and rows are
/// summed many at a time instead.
pub(crate) const SHORT_ROW: usize = 8;

/// Evaluates `$body` with the constant `$LEN` equal to `$len`, from 1 to [`SHORT_ROW`].
macro_rules! with_short_row {
    ($len:expr, $LEN:ident => $body:expr) => {
        with_short_row!($len, $LEN => $body; 1 2 3 4 5 6 7 8)
    };
    ($len:expr, $LEN:ident => $body:expr; $($value:literal)+) => {
        match $len {
            $($value => { const $LEN: usize = $value; $body })+
            _ => unreachable!("the row is not short"),
        }
    };
}
pub(crate) use with_short_row;

/// Sums each `len` neighbours of `terms` into an element of `sums`. With the length a constant,
/// the compiler vectorises across rows.
#[inline(always)]
pub(crate) fn fold_short_rows<P: Partial>(terms: &[P], len: usize, sums: &mut [P]) {
    with_short_row!(len, LEN => {
        for (sum, row) in sums.iter_mut().zip(terms.as_chunks::<LEN>().0) {
            *sum = row[0];
            for &term in &row[1..] {
                *sum = sum.plus(term);
            }
        }
    });
}

/// Sums the `joined` copies of each block's `columns`, pairwise, from `terms` into `sums`.
#[inline(always)]
pub(super) fn fold_joined<P: Partial>(terms: &mut [P], joined: usize, columns: usize, sums: &mut [P]) {
    for (mut block, sums) in terms.chunks_exact_mut(joined * columns).zip(sums.chunks_exact_mut(columns)) {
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
