//! Each pair's weight, and its rows' slopes times that.

use super::{BLOCK, Batch, Paired, value};
use crate::simd::{Float, Lanes, Real, SHORT_ROW, Simd, SimdBase, SimdFloat, SimdMask, Vector};
use crate::simd::{load, prefetch, store, store_before};

/// Bytes ahead of a gradient's stores at which to prefetch: about the latency of main memory.
const AHEAD: usize = 2048;

impl Batch {
    /// For each side, the derivative of the sum (halved, for RBF) at a vector of columns.
    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(&self, [a, b]: [V; 2]) -> [V; 2] {
        match self.paired {
            Paired::Linear => [b, a],
            Paired::Rbf { .. } => [a - b, b - a],
        }
    }

    /// Writes each pair's slopes times its weight, as packed rows from each non-null `to`.
    ///
    /// # Safety
    /// As for any method of [`Batch`], and each non-null `to` has room for all the rows.
    #[inline(always)]
    pub unsafe fn write_gradients<S: Simd, T: Float>(
        self,
        simd: S,
        weights: &[T::Real],
        terms: &mut [T::Real],
        to: [*mut T; 2],
    ) {
        let end = self.pairs * self.width;
        // SAFETY: reads stop at the width, writes at the end of the batch's rows, and `terms`
        // holds a batch of short rows and a vector.
        unsafe {
            if let Some(line) = self.packed() {
                spread(&weights[..self.pairs], self.width, terms);
                for at in (0..end).step_by(T::LANES) {
                    let weight = load(simd, terms.as_ptr().add(at));
                    self.write::<S, T>(
                        line.read_any::<S, T>(simd, 0, at),
                        weight,
                        to,
                        at,
                        Some(end),
                    );
                }
                return;
            }
            for (pair, &weight) in weights[..self.pairs].iter().enumerate() {
                let (weight, row, mut at) =
                    (Vector::<T, S>::splat(simd, weight), pair * self.width, 0);
                while at + T::LANES <= self.width {
                    // These rows are in cache, so memory is free to bring the next batch's.
                    for side in &self.sides {
                        prefetch(
                            side.first.wrapping_add(
                                (self.pairs + pair) * side.pitch + at * size_of::<T>(),
                            ),
                            1,
                        );
                    }
                    self.write::<S, T>(
                        self.read::<S, T, true>(simd, pair, at),
                        weight,
                        to,
                        row + at,
                        None,
                    );
                    at += T::LANES;
                }
                if at < self.width {
                    self.write::<S, T>(
                        self.read::<S, T, false>(simd, pair, at),
                        weight,
                        to,
                        row + at,
                        Some(end),
                    );
                }
            }
        }
    }

    /// Writes a vector of each wanted gradient at `at`, stopping at `end` if one is given.
    ///
    /// # Safety
    /// Each non-null `to` is writable from `at` to `end`, or for a whole vector if there is none.
    #[inline(always)]
    unsafe fn write<S: Simd, T: Float>(
        &self,
        rows: [Vector<T, S>; 2],
        weight: Vector<T, S>,
        to: [*mut T; 2],
        at: usize,
        end: Option<usize>,
    ) {
        for (to, slope) in to.into_iter().zip(self.slopes(rows)) {
            // SAFETY: the caller provides the room.
            unsafe {
                match end {
                    _ if to.is_null() => {}
                    None => {
                        prefetch(to.wrapping_add(at).wrapping_byte_add(AHEAD).cast(), 1);
                        T::store_raw(T::narrow(slope * weight), to.add(at));
                    }
                    Some(end) => store_before(
                        T::narrow(slope * weight),
                        to.add(at).cast(),
                        to.add(end).cast(),
                    ),
                }
            }
        }
    }

    /// Adds the first side's slopes times their weights, over all pairs, to the row `totals`.
    #[inline(always)]
    pub unsafe fn sum_gradients<S: Simd, T: Float>(
        self,
        simd: S,
        weights: &[T::Real],
        totals: &mut [f64],
    ) {
        let totals = &mut totals[..self.width.next_multiple_of(T::LANES)];
        for (vector, totals) in totals.chunks_exact_mut(T::LANES).enumerate() {
            for (block, weights) in weights[..self.pairs].chunks(BLOCK).enumerate() {
                let mut sums = [Vector::<T, S>::splat(simd, Default::default()); 2];
                for (pair, &weight) in (BLOCK * block..).zip(weights) {
                    // SAFETY: the vector starts inside the row.
                    let [slope, _] = self
                        .slopes(unsafe { self.read_any::<S, T>(simd, pair, vector * T::LANES) });
                    // Two sums take turns, so that one addition need not wait for the last.
                    sums = [sums[1], slope.mul_add(Vector::<T, S>::splat(simd, weight), sums[0])];
                }
                for (total, &sum) in totals.iter_mut().zip((sums[0] + sums[1]).as_slice()) {
                    *total += sum.into();
                }
            }
        }
    }

    /// Adds the first side's slopes times their weights to `rows`, which has one for each pair,
    /// padded to whole vectors.
    #[inline(always)]
    pub unsafe fn add_gradients<S: Simd, T: Float>(
        self,
        simd: S,
        weights: &[T::Real],
        rows: &mut [T::Real],
    ) {
        let rows = rows.chunks_exact_mut(self.width.next_multiple_of(T::LANES));
        for (pair, (row, &weight)) in rows.zip(&weights[..self.pairs]).enumerate() {
            for (vector, sums) in row.chunks_exact_mut(T::LANES).enumerate() {
                // SAFETY: the vector starts inside the row.
                let [slope, _] =
                    self.slopes(unsafe { self.read_any::<S, T>(simd, pair, vector * T::LANES) });
                let before = Vector::<T, S>::from_slice(simd, sums);
                slope.mul_add(Vector::<T, S>::splat(simd, weight), before).store_slice(sums);
            }
        }
    }
}

/// Replaces `pairs` sums with what multiplies their slopes, given their values' gradients.
/// Returns their share of gamma's gradient.
///
/// # Safety
/// `grads` and `sums` have room for whole vectors.
#[inline(always)]
pub(crate) unsafe fn weights<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    grads: &[T],
    pairs: usize,
    sums: &mut [T::Real],
) -> f64 {
    let zero = Vector::<T, S>::splat(simd, Default::default());
    let (mut for_gamma, mut total) = (zero, 0.0);
    for at in (0..pairs).step_by(T::LANES) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut weight = T::widen(T::load_raw(simd, grads.as_ptr().add(at)));
            if let Paired::Rbf { gamma } = paired {
                let distance = load::<_, Vector<T, S>>(simd, sums.as_ptr().add(at));
                weight *= value(paired, distance);
                // Lanes past the last pair hold leftovers.
                let live = SimdMask::from_bitmask(simd, (1 << T::LANES.min(pairs - at)) - 1);
                for_gamma -= (weight * distance).only(live);
                if (at / T::LANES + 1).is_multiple_of(BLOCK / 2) {
                    total += std::mem::replace(&mut for_gamma, zero).reduce_sum().into();
                }
                // In two steps, since twice gamma may overflow where the weight is 0.
                weight = weight * weight.constant(gamma) * weight.constant(-2.0);
            }
            store(weight, sums.as_mut_ptr().add(at));
        }
    }
    total + for_gamma.reduce_sum().into()
}

/// Fills `terms` with each weight `width` times over, and spoils up to a short row after them.
#[inline(always)]
fn spread<R: Real>(weights: &[R], width: usize, terms: &mut [R]) {
    #[inline(always)]
    fn repeat<R: Real, const N: usize>(weights: &[R], terms: &mut [R]) {
        for (row, &weight) in terms.as_chunks_mut::<N>().0.iter_mut().zip(weights) {
            *row = [weight; N];
        }
    }
    // The compiler shuffles the narrowest rows into place, several to a vector.
    match width {
        1 => repeat::<R, 1>(weights, terms),
        2 => repeat::<R, 2>(weights, terms),
        3 => repeat::<R, 3>(weights, terms),
        _ => {
            for (pair, &weight) in weights.iter().enumerate() {
                terms[pair * width..][..SHORT_ROW].fill(weight);
            }
        }
    }
}
