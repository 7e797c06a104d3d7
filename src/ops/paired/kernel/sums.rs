//! Each pair's sum, and its value.

use super::{BLOCK, Batch, Paired, value};
use crate::simd::{Float, Partial, Reader, Real, Simd, SimdBase, SimdFloat, Vector};
use crate::simd::{fold_short_rows, load, prefetch, store};

impl Batch {
    /// Each pair's squared distance (RBF) or dot product (linear).
    #[inline(always)]
    pub unsafe fn sums<S: Simd, T: Float<Real: Partial>>(
        self,
        simd: S,
        terms: &mut [T::Real],
        sums: &mut [T::Real],
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.paired {
                Paired::Linear => self.sums_of::<S, T, false>(simd, terms, sums),
                Paired::Rbf { .. } => self.sums_of::<S, T, true>(simd, terms, sums),
            }
        }
    }

    #[inline(always)]
    unsafe fn sums_of<S: Simd, T: Float<Real: Partial>, const RBF: bool>(
        self,
        simd: S,
        terms: &mut [T::Real],
        sums: &mut [T::Real],
    ) {
        let (zero, lanes) = (Vector::<T, S>::splat(simd, Default::default()), T::LANES);
        // SAFETY: reads stop at the width, and `terms` holds a batch of short rows and a vector.
        unsafe {
            if let Some(line) = self.packed() {
                for at in (0..line.width).step_by(lanes) {
                    let term = add_term::<S, _, RBF>(zero, line.read_any::<S, T>(simd, 0, at));
                    store(term, terms.as_mut_ptr().add(at));
                }
                return fold_short_rows(
                    self.level,
                    terms.as_ptr(),
                    self.width,
                    sums.as_mut_ptr(),
                    self.pairs,
                );
            }
            // Two distant pairs at a time: four streams read memory faster than two.
            let half = self.pairs / 2;
            for pair in 0..half {
                [sums[pair], sums[pair + half]] =
                    self.sum_along::<S, T, RBF, 2>(simd, [pair, pair + half]);
            }
            for (pair, sum) in sums[..self.pairs].iter_mut().enumerate().skip(2 * half) {
                [*sum] = self.sum_along::<S, T, RBF, 1>(simd, [pair]);
            }
        }
    }

    #[inline(always)]
    unsafe fn sum_along<S: Simd, T: Float, const RBF: bool, const N: usize>(
        &self,
        simd: S,
        pairs: [usize; N],
    ) -> [T::Real; N] {
        let zeros = [Vector::<T, S>::splat(simd, Default::default()); N];
        let (mut sums, mut totals, mut at) = (zeros, [0.0; N], 0);
        let whole = self.width - self.width % T::LANES;
        // SAFETY: reads stop at the width.
        unsafe {
            loop {
                let end = whole.min(at + BLOCK * T::LANES);
                while at < end {
                    for (sum, pair) in sums.iter_mut().zip(pairs) {
                        *sum = add_term::<S, _, RBF>(*sum, self.read::<S, T, true>(simd, pair, at));
                    }
                    at += T::LANES;
                }
                if at == whole {
                    break;
                }
                for (total, sum) in totals.iter_mut().zip(std::mem::replace(&mut sums, zeros)) {
                    *total += sum.reduce_sum().into();
                }
            }
            let mut results = [T::Real::default(); N];
            for i in 0..N {
                if whole < self.width {
                    sums[i] = add_term::<S, _, RBF>(
                        sums[i],
                        self.read::<S, T, false>(simd, pairs[i], whole),
                    );
                }
                results[i] = sums[i].reduce_sum();
                if whole > BLOCK * T::LANES {
                    results[i] = Real::from_f64(totals[i] + results[i].into());
                }
            }
            results
        }
    }
}

/// One input's columns, in a batch whose pairs are neighbours in memory or all the same.
#[derive(Clone, Copy)]
pub(crate) struct Columns {
    /// Steps from pair to pair, by 1 or by 0.
    pub reader: Reader,
    pub first: *const u8,
    /// Bytes from one column to the next.
    pub apart: usize,
}

/// Adds `columns` columns' terms to `pairs` sums, for inputs that are stored column by column.
///
/// # Safety
/// The sides have that many columns and pairs of `T`, and `sums` has room for whole vectors.
#[inline(always)]
pub(crate) unsafe fn add_columns<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    sides: [Columns; 2],
    [pairs, columns]: [usize; 2],
    sums: &mut [T::Real],
) {
    // Two columns at a time: four streams.
    for column in (0..columns).step_by(2) {
        for at in (0..pairs).step_by(T::LANES) {
            // SAFETY: reads stop at the last pair.
            unsafe {
                let mut sum = load::<_, Vector<T, S>>(simd, sums.as_ptr().add(at));
                for column in column..columns.min(column + 2) {
                    let mut vectors = [sum; 2];
                    for (vector, Columns { reader, first, apart }) in vectors.iter_mut().zip(sides)
                    {
                        let line = first.add(column * apart);
                        *vector = T::widen(if reader.step == 0 {
                            T::Raw::<S>::splat(simd, line.cast::<Lane<T, S>>().read_unaligned())
                        } else if at + T::LANES <= pairs {
                            reader.read::<S, _, false, true>(simd, line, at, pairs)
                        } else {
                            reader.read::<S, _, false, false>(simd, line, at, pairs)
                        });
                    }
                    sum = match paired {
                        Paired::Linear => add_term::<S, _, false>(sum, vectors),
                        Paired::Rbf { .. } => add_term::<S, _, true>(sum, vectors),
                    };
                }
                store(sum, sums.as_mut_ptr().add(at));
            }
        }
    }
}

type Lane<T, S> = <<T as Float>::Raw<S> as SimdBase<S>>::Element;

/// Writes the values of `pairs` sums. Memory would be idle meanwhile, so as many rows are fetched
/// from each of `next`, an address and a pitch in bytes.
///
/// # Safety
/// `sums` and `to` have room for whole vectors.
#[inline(always)]
pub(crate) unsafe fn values<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    sums: &[T::Real],
    pairs: usize,
    to: *mut T,
    next: [(*const u8, usize); 2],
) {
    for at in (0..pairs).step_by(T::LANES) {
        for (first, pitch) in next {
            prefetch(first.wrapping_add(at * pitch), T::LANES * pitch);
        }
        // SAFETY: passed on from the caller.
        unsafe {
            let sums = load::<_, Vector<T, S>>(simd, sums.as_ptr().add(at));
            T::store_raw(T::narrow(value(paired, sums)), to.add(at));
        }
    }
}

#[inline(always)]
fn add_term<S: Simd, V: SimdFloat<S, Element: Real>, const RBF: bool>(sum: V, [a, b]: [V; 2]) -> V {
    if RBF { (a - b).mul_add(a - b, sum) } else { a.mul_add(b, sum) }
}
