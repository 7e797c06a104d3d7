//! Reading a tensor once, a segment at a time, into a bit an element.
//!
//! It stands for this loop:
//!
//! ```text
//! for i, element in x:
//!     bits[i] = element in range
//!     counts[i / SEGMENT] += bits[i]
//! ```
//!
//! A million contiguous elements are 61 whole segments and a part of one. A single thread reads four
//! stretches of 15 segments side by side, and then the last two in quarters.

use std::sync::atomic::{AtomicUsize, Ordering, compiler_fence};

use fearless_simd::prelude::*;

use super::predicate::{BITS, Form, KEY, KeyRange, MAGNITUDE};
use symsum_base::driver::{Shared, Span, SpanMut, Stage, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::{Key, STREAMS, dispatch};
use symsum_base::tensor::dtype::with_width;
use symsum_base::tensor::view::View;

/// Elements a segment. An offset within one fits 16 bits, with room to add a coordinate.
pub(crate) const SEGMENT: usize = 1 << 14;
/// Words of bits a segment.
pub(super) const WORDS: usize = SEGMENT / 64;

/// Tests the elements of a non-empty `x`, numbered along `order`, and counts the matches. Each
/// segment sets all of its own words and its own count in `record`.
pub(super) fn scan(
    context: &Context,
    x: &View,
    order: &[usize],
    range: KeyRange,
    record: Option<(Shared<u64>, Shared<usize>)>,
) -> usize {
    let total = AtomicUsize::new(0);
    let (walk, width) = (Walk::new(x.sizes(), order, &[x]), x.dtype().size());
    // Tests `STREAMS` stretches, `apart` words' worth from each other, of `len` words' worth each.
    let run = |from: Span<u8>, apart: usize, len: usize, words: Option<SpanMut<u64>>| {
        let shape = [apart, len];
        with_width!(width, |K| dispatch!(context.simd, |simd| match range.form {
            BITS => range.test::<_, K, BITS>(simd, from.cast(), shape, words),
            MAGNITUDE => range.test::<_, K, MAGNITUDE>(simd, from.cast(), shape, words),
            _ => range.test::<_, K, KEY>(simd, from.cast(), shape, words),
        }))
    };
    context.run(x.len().div_ceil(SEGMENT), Cost::of_bytes(SEGMENT * width), &|segments| {
        let (mut found, mut stage) = (0, Stage::default());
        let mut keep = |segment: usize, count: usize| {
            found += count;
            record.inspect(|(_, counts)| counts.span().set(segment, count));
        };
        let words_of = |segment: usize| record.map(|(bits, _)| bits.span().skip(segment * WORDS));

        // The streams are quarters of this thread's whole segments, as far as those go.
        let whole =
            if walk.is_dense() { segments.end.min(x.len() / SEGMENT) - segments.start } else { 0 };
        let share = whole / STREAMS;
        for first in segments.start..segments.start + share {
            let from = x.span().skip(first * SEGMENT * width);
            let counts = run(from, share * WORDS, WORDS, words_of(first));
            (0..STREAMS).for_each(|stream| keep(first + stream * share, counts[stream]));
        }

        // For the rest, they are quarters of a segment.
        for segment in segments.start + share * STREAMS..segments.end {
            let elements = segment * SEGMENT..x.len().min((segment + 1) * SEGMENT);
            let (len, quarter) = (elements.len(), elements.len().div_ceil(64 * STREAMS));
            let from = walk.read(0, [0, 64 * STREAMS * quarter], elements, &mut stage);
            let mut words = [0; WORDS];
            run(from, quarter, quarter, Some(SpanMut::of_mut(&mut words)));
            let words = &mut words[..len.div_ceil(64)];
            words[len.div_ceil(64) - 1] &= u64::MAX >> (len.next_multiple_of(64) - len);
            let ones = words.iter().map(|word| word.count_ones() as usize);
            keep(segment, dispatch!(context.simd, |_simd| ones.sum()));
            words_of(segment).inspect(|to| to.copy_from(Span::of(words)));
        }
        total.fetch_add(found, Ordering::Relaxed);
    });
    total.into_inner()
}

impl KeyRange {
    /// Counts the matches in each of [`STREAMS`] stretches, and fills its `words` with a bit an
    /// element. Without words, each must be a segment.
    #[inline(always)]
    fn test<S: Simd, K: Key, const FORM: Form>(
        self,
        simd: S,
        from: Span<K>,
        [apart, len]: [usize; 2],
        words: Option<SpanMut<u64>>,
    ) -> [usize; STREAMS] {
        let mut counts = [0; STREAMS];
        let lanes = K::Vector::<S>::LEN;
        let Some(words) = words else {
            // Each lane counts its own matches, and is emptied before a byte could overflow.
            for start in (0..SEGMENT).step_by(64 * lanes) {
                let mut tallies = [K::Vector::<S>::splat(simd, K::default()); STREAMS];
                let stretches = from.rows(start, [64 * lanes; 2], [(STREAMS, 64 * apart)]);
                for turn in 0..64 {
                    for (stream, tally) in tallies.iter_mut().enumerate() {
                        let keys = stretches.get([stream]).vector(simd, turn);
                        *tally -= K::ones(self.holds::<S, K, FORM>(keys));
                    }
                }
                for (count, tally) in counts.iter_mut().zip(tallies) {
                    *count += tally.as_slice().iter().map(|&lane| lane.into() as u16).sum::<u16>()
                        as usize;
                }
            }
            return counts.map(|count| if self.invert { SEGMENT - count } else { count });
        };

        let flip = if self.invert { u64::MAX } else { 0 };
        let stretches = from.rows(0, [64; 2], [(STREAMS, 64 * apart), (len, 64)]);
        let words = words.rows(0, [len; 2], [(STREAMS, apart)]);
        for i in 0..len {
            for (stream, count) in counts.iter_mut().enumerate() {
                let elements = stretches.get([stream, i]);
                let word = K::word::<S>(
                    #[inline(always)]
                    |vector| {
                        // The compiler would reorder these loads, and lose the prefetcher.
                        if K::BITS >= 32 {
                            compiler_fence(Ordering::SeqCst);
                        }
                        self.holds::<S, K, FORM>(elements.vector(simd, vector))
                    },
                ) ^ flip;
                words.get([stream]).set(i, word);
                *count += word.count_ones() as usize;
            }
        }
        counts
    }
}
