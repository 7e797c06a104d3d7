//! Reading a tensor once, a block at a time, into a bit an element.

use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::prelude::*;
use fearless_simd::{i8x64, i16x32, i32x16, i64x8};

use super::predicate::{Form, KeyRange};
use crate::dtype::with_width;
use crate::flat::{Flat, Scratch};
use crate::parallel::Shared;
use crate::simd::{dispatch, load};
use crate::{Context, View};

/// Elements a block. An offset within one fits 16 bits, with room to add a coordinate.
pub(super) const BLOCK: usize = 1 << 14;
/// Words of bits a block.
pub(super) const WORDS: usize = BLOCK / 64;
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
                // A ragged block needs its bits, to take the padding back out.
                let words = (record.is_some() || len < BLOCK).then_some(&mut *words);
                with_width!(width, K => dispatch!(context.simd, simd => match range.form {
                    Form::Bits => test::<_, K, { Form::Bits as u8 }>(simd, from, range, words),
                    Form::Magnitude => test::<_, K, { Form::Magnitude as u8 }>(simd, from, range, words),
                    Form::Key => test::<_, K, { Form::Key as u8 }>(simd, from, range, words),
                }))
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
pub(super) trait Key: SimdIntElement + Into<i64> {
    type Vector<S: Simd>: SimdInt<S, Element = Self>;
    const MAX: Self;

    fn wrap(value: i64) -> Self;

    /// -1 in each lane that is set.
    fn ones<S: Simd>(mask: Mask<Self, S>) -> Self::Vector<S>;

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
            fn ones<S: Simd>(mask: Mask<Self, S>) -> $vector<S> {
                mask.to_vector()
            }

            #[inline(always)]
            fn word<S: Simd>($mask: impl Fn(usize) -> <$vector<S> as SimdBase<S>>::Mask) -> u64 {
                $word
            }
        }
    )+};
}

// Narrowing masks before taking their bits pays for all but the widest lanes.
keys! {
    i8, i8x64, |m| m(0).to_bitmask();
    i16, i16x32, |m| m(0).narrow(m(1)).to_bitmask();
    i32, i32x16, |m| m(0).narrow(m(1)).narrow(m(2).narrow(m(3))).to_bitmask();
    i64, i64x8, |m| {
        let mut word = 0;
        for vector in 0..8 {
            word |= m(vector).to_bitmask() << (8 * vector);
        }
        word
    };
}

type Mask<K, S> = <<K as Key>::Vector<S> as SimdBase<S>>::Mask;

/// Counts the matches among 64 elements a word, and fills `words`; or without them, those in a block.
#[inline(always)]
unsafe fn test<S: Simd, K: Key, const FORM: u8>(
    simd: S,
    from: *const u8,
    range: KeyRange,
    words: Option<&mut [u64]>,
) -> usize {
    let mut count = 0;
    let Some(words) = words else {
        // Each lane counts its own matches, and is emptied before a byte could overflow.
        let share = BLOCK / K::Vector::<S>::LEN / STREAMS;
        for start in (0..share).step_by(64) {
            let mut tallies = [K::Vector::<S>::splat(simd, K::default()); STREAMS];
            for turn in start..start + 64 {
                for (stream, tally) in tallies.iter_mut().enumerate() {
                    // SAFETY: the caller provides a whole block.
                    let hits =
                        unsafe { in_range::<S, K, FORM>(simd, from, stream * share + turn, range) };
                    *tally -= K::ones(hits);
                }
            }
            for tally in tallies {
                count +=
                    tally.as_slice().iter().map(|&lane| lane.into() as u16).sum::<u16>() as usize;
            }
        }
        return if range.invert { BLOCK - count } else { count };
    };

    let flip = if range.invert { u64::MAX } else { 0 };
    // A block of bytes is too short to cut: its streams would be a page each.
    let streams = if size_of::<K>() > 1 && words.len() == WORDS { STREAMS } else { 1 };
    let share = words.len() / streams;
    for turn in 0..share {
        for i in (0..streams).map(|stream| stream * share + turn) {
            // SAFETY: the caller provides 64 elements a word.
            words[i] = flip
                ^ K::word::<S>(
                    #[inline(always)]
                    |vector| unsafe {
                        in_range::<S, K, FORM>(simd, from, i * size_of::<K>() + vector, range)
                    },
                );
            count += words[i].count_ones() as usize;
        }
    }
    count
}

#[inline(always)]
unsafe fn in_range<S: Simd, K: Key, const FORM: u8>(
    simd: S,
    from: *const u8,
    vector: usize,
    range: KeyRange,
) -> Mask<K, S> {
    // SAFETY: the caller provides this vector.
    let mut key: K::Vector<S> = unsafe { load(simd, from.add(64 * vector).cast()) };
    if FORM == Form::Magnitude as u8 {
        key &= K::MAX;
    } else if FORM == Form::Key as u8 {
        key ^= (key >> (K::BITS as u32 - 1)) & K::MAX;
    }
    (key + K::wrap(range.bias)).simd_gt(K::wrap(range.limit))
}
