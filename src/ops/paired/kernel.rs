//! The SIMD loops over a batch of pairs of rows.

use super::Paired;
use crate::SimdLevel;
use crate::ops::reduce::{Partial, SHORT_ROW, fold_short_rows};
use crate::simd::{Float, Lanes, Reader, Real, Simd, SimdBase, SimdFloat, SimdMask, Vector};
use crate::simd::{exp, load, prefetch, store, store_before};

/// Vectors added in a row before their sum moves to an `f64`, which bounds the rounding error.
pub(super) const BLOCK: usize = 64;

/// Bytes ahead of a gradient's stores at which to prefetch.
const AHEAD: usize = 2048;

/// One input's rows in a batch.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub reader: Reader,
    pub first: *const u8,
    /// Bytes from one row to the next.
    pub pitch: usize,
}

/// Pairs of contiguous rows. Those no wider than [`SHORT_ROW`] lie end to end.
///
/// The methods are safe to call if the rows hold `T`, each slice of numbers has one for each pair
/// (`terms`, for each element of short rows), and each has a vector to spare.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub level: SimdLevel,
    pub paired: Paired,
    pub sides: [Rows; 2],
    pub pairs: usize,
    pub width: usize,
}

impl Batch {
    /// If the rows are short, the batch seen as one long pair.
    #[inline(always)]
    fn packed(self) -> Option<Self> {
        let line = Self { pairs: 1, width: self.pairs * self.width, ..self };
        (1..=SHORT_ROW).contains(&self.width).then_some(line)
    }

    /// Both rows' vectors at column `at`. Unless `WHOLE`, the rows end inside them.
    #[inline(always)]
    unsafe fn read<S: Simd, T: Float, const WHOLE: bool>(
        &self,
        simd: S,
        pair: usize,
        at: usize,
    ) -> [Vector<T, S>; 2] {
        let mut vectors = [Vector::<T, S>::splat(simd, Default::default()); 2];
        for (vector, side) in vectors.iter_mut().zip(&self.sides) {
            let row = side.first.wrapping_add(pair * side.pitch);
            // SAFETY: the caller keeps `pair` and `at` inside the batch.
            *vector = T::widen(unsafe {
                side.reader.read::<S, _, false, WHOLE>(simd, row, at, self.width)
            });
        }
        vectors
    }

    /// As [`Self::read`], wherever the rows end.
    #[inline(always)]
    unsafe fn read_any<S: Simd, T: Float>(
        &self,
        simd: S,
        pair: usize,
        at: usize,
    ) -> [Vector<T, S>; 2] {
        // SAFETY: passed on from the caller.
        unsafe {
            if at + T::LANES <= self.width {
                self.read::<S, T, true>(simd, pair, at)
            } else {
                self.read::<S, T, false>(simd, pair, at)
            }
        }
    }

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

    /// For each side, the derivative of the sum (halved, for RBF) at a vector of columns.
    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(&self, [a, b]: [V; 2]) -> [V; 2] {
        match self.paired {
            Paired::Linear => [b, a],
            Paired::Rbf { .. } => [a - b, b - a],
        }
    }

    /// Writes each pair's slopes times its weight, as packed rows from each non-null `to`.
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
            // A bounded number of terms, before they move to an `f64`.
            for (block, weights) in weights[..self.pairs].chunks(8 * BLOCK).enumerate() {
                let mut sums = [Vector::<T, S>::splat(simd, Default::default()); 2];
                for (pair, &weight) in (8 * BLOCK * block..).zip(weights) {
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

/// Adds `columns` columns' terms to `pairs` sums, for inputs that are stored column by column.
///
/// # Safety
/// Each side's `pitch` is from one column to the next, and its reader steps from pair to pair, by 1
/// or by 0. `sums` has room for whole vectors.
#[inline(always)]
pub(super) unsafe fn add_columns<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    sides: [Rows; 2],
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
                    for (vector, Rows { reader, first, pitch }) in vectors.iter_mut().zip(sides) {
                        let line = first.add(column * pitch);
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

/// The kernel's value, from a vector of [`Batch::sums`].
#[inline(always)]
fn value<S: Simd, V: Lanes<S>>(paired: Paired, sums: V) -> V {
    match paired {
        Paired::Linear => sums,
        Paired::Rbf { gamma } => exp(sums * sums.constant(-gamma)),
    }
}

/// Writes the values of `pairs` sums. Memory would be idle meanwhile, so as many rows are fetched
/// from each of `next`, an address and a pitch in bytes.
///
/// # Safety
/// `sums` and `to` have room for whole vectors.
#[inline(always)]
pub(super) unsafe fn values<S: Simd, T: Float>(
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

/// Replaces `pairs` sums with what multiplies their slopes, given their values' gradients.
/// Returns their share of gamma's gradient.
///
/// # Safety
/// `grads` and `sums` have room for whole vectors.
#[inline(always)]
pub(super) unsafe fn weights<S: Simd, T: Float>(
    simd: S,
    paired: Paired,
    grads: &[T],
    pairs: usize,
    sums: &mut [T::Real],
) -> f64 {
    let mut for_gamma = Vector::<T, S>::splat(simd, Default::default());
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
                // In two steps, since twice gamma may overflow where the weight is 0.
                weight = weight * weight.constant(gamma) * weight.constant(-2.0);
            }
            store(weight, sums.as_mut_ptr().add(at));
        }
    }
    for_gamma.reduce_sum().into()
}

#[inline(always)]
fn add_term<S: Simd, V: SimdFloat<S, Element: Real>, const RBF: bool>(sum: V, [a, b]: [V; 2]) -> V {
    if RBF { (a - b).mul_add(a - b, sum) } else { a.mul_add(b, sum) }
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
