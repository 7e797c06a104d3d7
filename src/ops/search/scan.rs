//! Reading a tensor once, a block at a time, into a bit an element.

use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::prelude::*;
use fearless_simd::{i8x64, i16x32, i32x16, i64x8, mask8x64};

use super::predicate::KeyRange;
use crate::flat::{Flat, Scratch};
use crate::parallel::Shared;
use crate::simd::{dispatch, load, prefetch};
use crate::{Context, View};

/// Elements a block. An offset within one fits 16 bits, with room to add a coordinate.
pub(super) const BLOCK: usize = 1 << 14;
/// Words of bits a block.
pub(super) const WORDS: usize = BLOCK / 64;
/// Bytes ahead of the read at which to prefetch.
const AHEAD: usize = 512;
/// Parts of a block that are read side by side, which keeps more cache misses in flight.
const STREAMS: usize = 4;

/// Tests the elements of a non-empty `x`, numbered along `order`, and counts the matches.
///
/// # Safety
/// `record`, if given, has room for a bit an element and a count a block, all of which are set.
pub(super) unsafe fn scan(
    context: &Context,
    x: &View,
    order: &[usize],
    range: KeyRange,
    record: Option<&(Shared<u64>, Shared<usize>)>,
) -> usize {
    let total = AtomicUsize::new(0);
    let (flat, width) = (Flat::new(x, order), x.dtype().size());
    context.run(x.len().div_ceil(BLOCK), BLOCK * width, &|blocks| {
        let (mut scratch, mut words, mut found) = (Scratch::default(), [0; WORDS], 0);
        for block in blocks {
            let elements = block * BLOCK..x.len().min((block + 1) * BLOCK);
            let (len, padded) = (elements.len(), elements.len().next_multiple_of(64));
            let words = &mut words[..padded / 64];
            // SAFETY: the kernel reads `padded` elements, from the tensor or from a buffer that long.
            let count = unsafe {
                let from =
                    flat.direct(elements.clone()).filter(|_| len == padded).unwrap_or_else(|| {
                        let buffer = scratch.reserve(padded * width);
                        flat.gather(elements, buffer);
                        buffer
                    });
                dispatch!(context.simd, simd => match (width, range.float) {
                    (1, _) => test::<_, i8, false>(simd, from, range, words),
                    (2, false) => test::<_, i16, false>(simd, from, range, words),
                    (2, true) => test::<_, i16, true>(simd, from, range, words),
                    (4, false) => test::<_, i32, false>(simd, from, range, words),
                    (4, true) => test::<_, i32, true>(simd, from, range, words),
                    (_, false) => test::<_, i64, false>(simd, from, range, words),
                    (_, true) => test::<_, i64, true>(simd, from, range, words),
                })
            };
            let last = &mut words[padded / 64 - 1];
            let padding = *last & !(u64::MAX >> (padded - len));
            *last ^= padding;
            let count = count - padding.count_ones() as usize;
            found += count;
            if let Some((bits, counts)) = record {
                // SAFETY: the caller provides the room, and these places are this block's.
                unsafe {
                    bits.at(block * WORDS).copy_from_nonoverlapping(words.as_ptr(), words.len());
                    counts.at(block).write(count);
                }
            }
        }
        total.fetch_add(found, Ordering::Relaxed);
    });
    total.into_inner()
}

/// A width of key.
pub(super) trait Key: SimdIntElement {
    type Vector<S: Simd>: SimdInt<S, Element = Self>;
    const MAX: Self;

    fn wrap(value: i64) -> Self;

    /// The bits of 64 elements, whose vectors `mask` tests by number.
    fn word<S: Simd>(mask: impl Fn(usize) -> <Self::Vector<S> as SimdBase<S>>::Mask) -> u64;
}

macro_rules! keys {
    ($($key:ty, $vector:ident, |$mask:ident| $word:expr;)+) => {$(
        impl Key for $key {
            type Vector<S: Simd> = $vector<S>;
            const MAX: Self = Self::MAX;

            #[inline(always)]
            fn wrap(value: i64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn word<S: Simd>($mask: impl Fn(usize) -> <$vector<S> as SimdBase<S>>::Mask) -> u64 {
                // Narrowing to bytes first is cheaper than collecting each vector's bits.
                let bytes: mask8x64<S> = $word;
                bytes.to_bitmask()
            }
        }
    )+};
}

keys! {
    i8, i8x64, |m| m(0);
    i16, i16x32, |m| m(0).narrow(m(1));
    i32, i32x16, |m| m(0).narrow(m(1)).narrow(m(2).narrow(m(3)));
    i64, i64x8, |m| (m(0).narrow(m(1)).narrow(m(2).narrow(m(3))))
        .narrow(m(4).narrow(m(5)).narrow(m(6).narrow(m(7))));
}

/// Fills `words` from 64 elements each, and counts their bits.
#[inline(always)]
unsafe fn test<S: Simd, K: Key, const FLOAT: bool>(
    simd: S,
    from: *const u8,
    range: KeyRange,
    words: &mut [u64],
) -> usize {
    let bias = K::Vector::<S>::splat(simd, K::wrap(range.bias));
    let limit = K::Vector::<S>::splat(simd, K::wrap(range.limit));
    let (flip, mut count) = (if range.invert { u64::MAX } else { 0 }, 0);
    let share = words.len() / STREAMS;
    for turn in 0..words.len() {
        let i = if turn < share * STREAMS { turn % STREAMS * share + turn / STREAMS } else { turn };
        let word = &mut words[i];
        let from = from.wrapping_add(i * 64 * size_of::<K>());
        prefetch(from.wrapping_add(AHEAD), 64 * size_of::<K>());
        *word = flip
            ^ K::word::<S>(
                #[inline(always)]
                |vector| {
                    // SAFETY: the caller provides 64 elements a word.
                    let mut key: K::Vector<S> = unsafe { load(simd, from.add(64 * vector).cast()) };
                    if FLOAT {
                        key ^= (key >> (K::BITS as u32 - 1)) & K::MAX;
                    }
                    (key + bias).simd_gt(limit)
                },
            );
        count += word.count_ones() as usize;
    }
    count
}
