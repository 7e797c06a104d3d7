//! Reading a tensor once, a block at a time, into a bit an element.

use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::prelude::*;
use fearless_simd::{i8x64, i16x32, i32x16, i64x8};

use super::predicate::{Form, KeyRange};
use crate::dtype::with_width;
use crate::flat::Flat;
use crate::parallel::Shared;
use crate::scratch::Scratch;
use crate::simd::{STREAMS, VECTOR_BYTES, dispatch, load};
use crate::{Context, View};

/// Elements a block. An offset within one fits 16 bits, with room to add a coordinate.
pub(super) const BLOCK: usize = 1 << 14;
/// Words of bits a block.
pub(super) const WORDS: usize = BLOCK / 64;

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
    // Tests `STREAMS` stretches, `apart` bytes from each other, of `len` words' worth each.
    let run = |from: *const u8, apart: usize, len: usize, words: Option<[*mut u64; STREAMS]>| {
        let stretches = Stretches { from, apart, len, range };
        // SAFETY: the callers below provide the stretches, and room for their words.
        with_width!(width, K => dispatch!(context.simd, simd => unsafe {
            match range.form {
                Form::Bits => stretches.test::<_, K, { Form::Bits as u8 }>(simd, words),
                Form::Magnitude => stretches.test::<_, K, { Form::Magnitude as u8 }>(simd, words),
                Form::Key => stretches.test::<_, K, { Form::Key as u8 }>(simd, words),
            }
        }))
    };
    context.run(x.len().div_ceil(BLOCK), BLOCK * width, &|blocks| {
        let mut found = 0;
        let mut keep = |block: usize, count: usize| {
            found += count;
            if let Some((_, counts)) = record {
                // SAFETY: the caller provides the room, and this place is this block's.
                unsafe { counts.at(block).write(count) };
            }
        };

        // The streams are quarters of this thread's whole blocks, as far as those go.
        let whole =
            if flat.is_dense() { blocks.end.min(x.len() / BLOCK) - blocks.start } else { 0 };
        let share = whole / STREAMS;
        for first in blocks.start..blocks.start + share {
            let each: [usize; STREAMS] = std::array::from_fn(|stream| first + stream * share);
            let words = record.map(|(bits, _)| each.map(|block| bits.at(block * WORDS)));
            let from = x.data.wrapping_add(first * BLOCK * width);
            let counts = run(from, share * BLOCK * width, WORDS, words);
            each.into_iter().zip(counts).for_each(|(block, count)| keep(block, count));
        }

        // For the rest, they are quarters of a block.
        let mut scratch = Scratch::default();
        for block in blocks.start + share * STREAMS..blocks.end {
            let elements = block * BLOCK..x.len().min((block + 1) * BLOCK);
            let (len, quarter) = (elements.len(), elements.len().div_ceil(64 * STREAMS));
            let padded = 64 * STREAMS * quarter;
            // SAFETY: the block is part of the tensor.
            let from = unsafe { flat.read(elements, padded, &mut scratch) };
            let mut words = [0; WORDS];
            let start = words.as_mut_ptr();
            let quarters = std::array::from_fn(|stream| start.wrapping_add(stream * quarter));
            run(from, 64 * quarter * width, quarter, Some(quarters));
            let words = &mut words[..len.div_ceil(64)];
            words[len.div_ceil(64) - 1] &= u64::MAX >> (len.next_multiple_of(64) - len);
            keep(block, dispatch!(context.simd, _simd => ones(words)));
            if let Some((bits, _)) = record {
                // SAFETY: the caller provides the room, and these places are this block's.
                unsafe {
                    bits.at(block * WORDS).copy_from_nonoverlapping(words.as_ptr(), words.len())
                };
            }
        }
        total.fetch_add(found, Ordering::Relaxed);
    });
    total.into_inner()
}

#[inline(always)]
fn ones(words: &[u64]) -> usize {
    words.iter().map(|word| word.count_ones() as usize).sum()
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

/// [`STREAMS`] stretches of 64 `len` elements, `apart` bytes from each other.
#[derive(Clone, Copy)]
struct Stretches {
    from: *const u8,
    apart: usize,
    len: usize,
    range: KeyRange,
}

impl Stretches {
    /// Counts each stretch's matches, and fills its `words` with a bit an element.
    ///
    /// # Safety
    /// The stretches are readable, and `len` words each writable. Without words, each is a block.
    #[inline(always)]
    unsafe fn test<S: Simd, K: Key, const FORM: u8>(
        self,
        simd: S,
        words: Option<[*mut u64; STREAMS]>,
    ) -> [usize; STREAMS] {
        let (Self { range, .. }, mut counts) = (self, [0; STREAMS]);
        let stretch = |stream: usize| self.from.wrapping_add(stream * self.apart);
        let Some(words) = words else {
            // Each lane counts its own matches, and is emptied before a byte could overflow.
            for start in (0..BLOCK / K::Vector::<S>::LEN).step_by(64) {
                let mut tallies = [K::Vector::<S>::splat(simd, K::default()); STREAMS];
                for turn in start..start + 64 {
                    for (stream, tally) in tallies.iter_mut().enumerate() {
                        // SAFETY: the caller provides a whole block.
                        *tally -= K::ones(unsafe {
                            in_range::<S, K, FORM>(simd, stretch(stream), turn, range)
                        });
                    }
                }
                for (count, tally) in counts.iter_mut().zip(tallies) {
                    *count += tally.as_slice().iter().map(|&lane| lane.into() as u16).sum::<u16>()
                        as usize;
                }
            }
            return counts.map(|count| if range.invert { BLOCK - count } else { count });
        };

        let flip = if range.invert { u64::MAX } else { 0 };
        for i in 0..self.len {
            for stream in 0..STREAMS {
                // SAFETY: the caller provides 64 elements a word, and the word's place.
                unsafe {
                    let word = flip
                        ^ K::word::<S>(
                            #[inline(always)]
                            |vector| {
                                in_range::<S, K, FORM>(
                                    simd,
                                    stretch(stream),
                                    i * size_of::<K>() + vector,
                                    range,
                                )
                            },
                        );
                    words[stream].add(i).write(word);
                    counts[stream] += word.count_ones() as usize;
                }
            }
        }
        counts
    }
}

/// # Safety
/// Counting whole vectors from `from`, number `vector` is readable.
#[inline(always)]
unsafe fn in_range<S: Simd, K: Key, const FORM: u8>(
    simd: S,
    from: *const u8,
    vector: usize,
    range: KeyRange,
) -> Mask<K, S> {
    // SAFETY: the caller provides this vector.
    let mut key: K::Vector<S> = unsafe { load(simd, from.add(VECTOR_BYTES * vector).cast()) };
    if FORM == Form::Magnitude as u8 {
        key &= K::MAX;
    } else if FORM == Form::Key as u8 {
        key ^= (key >> (K::BITS as u32 - 1)) & K::MAX;
    }
    (key + K::wrap(range.bias)).simd_gt(K::wrap(range.limit))
}
