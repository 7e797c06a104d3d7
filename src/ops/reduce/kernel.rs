//! The two SIMD loops that read the input: adding rows as vectors, and summing along them.

use super::term::{Partial, Sums, Term};
use crate::SimdLevel;
use crate::simd::{Reader, Simd, SimdBase, dispatch, load, prefetch, store};

/// Rows added in registers before their sum goes to memory.
pub(super) const BATCH: usize = 8;

/// Some rows of the first block of a tile, and how to find the other blocks'.
pub(super) struct Batch<'a> {
    pub reader: Reader,
    pub rows: &'a [*const u8],
    /// Elements a row.
    pub len: usize,
    pub blocks: usize,
    /// Bytes from one block's rows to the next's.
    pub block_bytes: usize,
    /// Partial sums from one block to the next; or `None` if each row is summed to one.
    pub pitch: Option<usize>,
    /// Whether the sums are to be set, not added to.
    pub first: bool,
    /// Bytes from each element to one that will be read soon.
    pub ahead: usize,
}

/// Adds a batch to the partial sums of a tile.
pub(super) type Kernel<P> = unsafe fn(SimdLevel, &Batch, *mut P);

/// # Safety
/// The rows are elements of the reader's tensor, whose dtype `T` reads. `sums` holds each block's
/// partial sums, and room for one vector more.
pub(super) unsafe fn accumulate<T: Term>(level: SimdLevel, batch: &Batch, sums: *mut T::Partial) {
    // SAFETY: passed on from the caller.
    dispatch!(level, simd => unsafe {
        match (batch.pitch, batch.reader.step) {
            (Some(pitch), 1) => add_rows::<_, T, false>(simd, batch, pitch, sums),
            (Some(pitch), _) => add_rows::<_, T, true>(simd, batch, pitch, sums),
            (None, 1) => sum_rows::<_, T, false>(simd, batch, sums),
            (None, _) => sum_rows::<_, T, true>(simd, batch, sums),
        }
    });
}

/// Adds `N` neighbouring vectors of `row`, from column `at`, to `sums`.
#[inline(always)]
unsafe fn add_vectors<S: Simd, T: Term, const STRIDED: bool, const N: usize>(
    simd: S,
    batch: &Batch,
    row: *const u8,
    at: usize,
    sums: &mut [Sums<T, S>; N],
) {
    let (lanes, width) = (Sums::<T, S>::LEN, size_of::<<T::Raw<S> as SimdBase<S>>::Element>());
    if !STRIDED {
        prefetch(row.wrapping_add(at * width).wrapping_add(batch.ahead), N * lanes * width);
    }
    for (i, sum) in sums.iter_mut().enumerate() {
        // SAFETY: the caller keeps the vectors inside the row.
        *sum += T::terms(unsafe { batch.reader.whole::<S, _, STRIDED>(simd, row, at + i * lanes) });
    }
}

/// The sums down all rows of `N` neighbouring vectors from column `at`, written to `to`.
#[inline(always)]
unsafe fn add_columns<S: Simd, T: Term, const STRIDED: bool, const N: usize>(
    simd: S,
    batch: &Batch,
    offset: usize,
    at: usize,
    to: *mut T::Partial,
) {
    let mut sums = [Sums::<T, S>::splat(simd, Default::default()); N];
    // SAFETY: the caller keeps the vectors inside the rows and the partial sums.
    unsafe {
        for row in batch.rows {
            add_vectors::<S, T, STRIDED, N>(simd, batch, row.add(offset), at, &mut sums);
        }
        for (i, sum) in sums.into_iter().enumerate() {
            keep(simd, batch, sum, to.add(at + i * Sums::<T, S>::LEN));
        }
    }
}

#[inline(always)]
unsafe fn keep<S: Simd, V: SimdBase<S>>(simd: S, batch: &Batch, sum: V, to: *mut V::Element) {
    // SAFETY: the caller provides a vector's room.
    unsafe { store(if batch.first { sum } else { sum + load::<S, V>(simd, to) }, to) }
}

#[inline(always)]
unsafe fn add_rows<S: Simd, T: Term, const STRIDED: bool>(
    simd: S,
    batch: &Batch,
    pitch: usize,
    sums: *mut T::Partial,
) {
    let (batch, lanes) = (&Batch { ..*batch }, Sums::<T, S>::LEN);
    for block in 0..batch.blocks {
        let (offset, mut at) = (block * batch.block_bytes, 0);
        // SAFETY: reads stop at the row's length. A last, partial vector adds zeros to the next
        // block's sums, or sets them before that block does.
        unsafe {
            let to = sums.add(block * pitch);
            while !STRIDED && at + 4 * lanes <= batch.len {
                add_columns::<S, T, STRIDED, 4>(simd, batch, offset, at, to);
                at += 4 * lanes;
            }
            while at + lanes <= batch.len {
                add_columns::<S, T, STRIDED, 1>(simd, batch, offset, at, to);
                at += lanes;
            }
            if at < batch.len {
                let mut sum = Sums::<T, S>::splat(simd, Default::default());
                for row in batch.rows {
                    sum += T::terms(batch.reader.partial::<S, _, STRIDED>(simd, row.add(offset), at, batch.len - at));
                }
                keep(simd, batch, sum, to.add(at));
            }
        }
    }
}

#[inline(always)]
unsafe fn sum_rows<S: Simd, T: Term, const STRIDED: bool>(simd: S, batch: &Batch, sums: *mut T::Partial) {
    let batch = &Batch { ..*batch };
    // SAFETY: passed on from the caller.
    unsafe {
        // The commonest case gets a loop with nothing in it but the row.
        if let ([row], true) = (batch.rows, batch.first) {
            for block in 0..batch.blocks {
                let sum = sum_row::<S, T, STRIDED>(simd, batch, row.add(block * batch.block_bytes));
                sums.add(block).write(sum.reduce_sum());
            }
            return;
        }
        for block in 0..batch.blocks {
            let mut sum = Sums::<T, S>::splat(simd, Default::default());
            for row in batch.rows {
                sum += sum_row::<S, T, STRIDED>(simd, batch, row.add(block * batch.block_bytes));
            }
            let earlier = if batch.first { Default::default() } else { sums.add(block).read() };
            sums.add(block).write(sum.reduce_sum().plus(earlier));
        }
    }
}

/// A vector whose lanes add up to `row`.
#[inline(always)]
unsafe fn sum_row<S: Simd, T: Term, const STRIDED: bool>(simd: S, batch: &Batch, row: *const u8) -> Sums<T, S> {
    let (zero, lanes) = (Sums::<T, S>::splat(simd, Default::default()), Sums::<T, S>::LEN);
    let (mut sum, mut at) = ([zero], 0);
    // SAFETY: reads stop at the row's length.
    unsafe {
        if !STRIDED && batch.len >= 4 * lanes {
            let mut sums = [zero; 4];
            while at + 4 * lanes <= batch.len {
                add_vectors::<S, T, STRIDED, 4>(simd, batch, row, at, &mut sums);
                at += 4 * lanes;
            }
            sum = [(sums[0] + sums[1]) + (sums[2] + sums[3])];
        }
        while at + lanes <= batch.len {
            add_vectors::<S, T, STRIDED, 1>(simd, batch, row, at, &mut sum);
            at += lanes;
        }
        if at < batch.len {
            sum[0] += T::terms(batch.reader.partial::<S, _, STRIDED>(simd, row, at, batch.len - at));
        }
    }
    sum[0]
}
