//! Reading a tensor once, a segment at a time, into one bit for each element.
//!
//! It stands for this loop:
//!
//! ```text
//! for i, element in x:
//!     bits[i] = element in range
//!     counts[i / SEGMENT] += bits[i]
//! ```
//!
//! - Four streams are read side by side, which keeps more cache misses in flight than one does.
//! - The answers for 64 elements are packed into a word, whose set bits are then counted.
//! - If only the count is wanted, whole segments make no bits: each lane counts its own matches.
//!
//! A million contiguous elements are 61 whole segments and a part of one. A single thread reads four
//! streams of 15 segments side by side, and then the last two in quarters.

use std::sync::atomic::{AtomicUsize, Ordering, compiler_fence};

use fearless_simd::prelude::*;

use super::predicate::{BITS, Form, KEY, KeyRange, MAGNITUDE};
use symsum_base::driver::{Room, Shared, Span, SpanMut, Stage, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::{Key, STREAMS, dispatch};
use symsum_base::tensor::dtype::with_width;
use symsum_base::tensor::view::View;

/// The elements in a segment. An offset within one fits 16 bits, with room to add a coordinate.
pub(crate) const SEGMENT: usize = 1 << 14;
/// The 64-bit words that hold a segment's bits.
pub(super) const WORDS: usize = SEGMENT / 64;

/// Where a scan writes what it finds.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    /// A bit for each element.
    pub bits: Shared<'a, u64>,
    /// The number of matches in each segment.
    pub counts: Shared<'a, usize>,
}

/// Where the [`STREAMS`] streams lie, in units of the 64 elements that make a word.
#[derive(Clone, Copy)]
struct Streams {
    /// From the start of one stream to that of the next.
    apart: usize,
    /// The length of each.
    len: usize,
}

/// Tests the elements of a non-empty `x`, numbered along `order`, and counts the matches. Each
/// segment sets all of its own words and its own count in `record`.
pub(super) fn scan(
    context: &Context,
    x: &View,
    order: &[usize],
    range: KeyRange,
    record: Option<Record>,
) -> usize {
    let total = AtomicUsize::new(0);
    let walk = Walk::new(x.sizes(), order, &[x]);
    let width = x.dtype().size();
    let test_streams = |from: Span<u8>, shape: Streams, words: Option<SpanMut<u64>>| {
        with_width!(width, |K| dispatch!(context.simd, |simd| match range.form {
            BITS => range.test::<_, K, BITS>(simd, from.cast(), shape, words),
            MAGNITUDE => range.test::<_, K, MAGNITUDE>(simd, from.cast(), shape, words),
            _ => range.test::<_, K, KEY>(simd, from.cast(), shape, words),
        }))
    };
    context.run(x.len().div_ceil(SEGMENT), Cost::of_bytes(SEGMENT * width), &|segments| {
        let mut found = 0;
        let mut stage = Stage::default();
        let mut keep = |segment: usize, count: usize| {
            found += count;
            record.inspect(|record| record.counts.span().set(segment, count));
        };
        let words_of =
            |segment: usize| record.map(|record| record.bits.span().skip(segment * WORDS));

        // The streams are quarters of this thread's whole segments, as far as those go.
        let whole =
            if walk.is_dense() { segments.end.min(x.len() / SEGMENT) - segments.start } else { 0 };
        let share = whole / STREAMS;
        for first in segments.start..segments.start + share {
            let from = x.span().skip(first * SEGMENT * width);
            let counts =
                test_streams(from, Streams { apart: share * WORDS, len: WORDS }, words_of(first));
            (0..STREAMS).for_each(|stream| keep(first + stream * share, counts[stream]));
        }

        // For the rest, they are quarters of a segment.
        for segment in segments.start + share * STREAMS..segments.end {
            let elements = segment * SEGMENT..x.len().min((segment + 1) * SEGMENT);
            let len = elements.len();
            let quarter = elements.len().div_ceil(64 * STREAMS);
            let from = walk.read(0, Room::of(64 * STREAMS * quarter), elements, &mut stage);
            let mut words = [0; WORDS];
            test_streams(
                from,
                Streams { apart: quarter, len: quarter },
                Some(SpanMut::of_mut(&mut words)),
            );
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
    /// Counts the matches in each stream, and fills `words` with a bit for each element. If there
    /// are no `words`, each stream must be one segment long.
    #[inline(always)]
    fn test<S: Simd, K: Key, const FORM: Form>(
        self,
        simd: S,
        from: Span<K>,
        Streams { apart, len }: Streams,
        words: Option<SpanMut<u64>>,
    ) -> [usize; STREAMS] {
        let mut counts = [0; STREAMS];
        let lanes = K::Vector::<S>::LEN;
        let Some(words) = words else {
            // Each lane counts its own matches, and is emptied before a byte could overflow.
            for start in (0..SEGMENT).step_by(64 * lanes) {
                let mut tallies = [K::Vector::<S>::splat(simd, K::default()); STREAMS];
                let streams = from.rows(start, 64 * lanes, [(STREAMS, 64 * apart)]);
                for turn in 0..64 {
                    for (stream, tally) in tallies.iter_mut().enumerate() {
                        let keys = streams.get([stream]).vector(simd, turn);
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
        let streams = from.rows(0, 64, [(STREAMS, 64 * apart), (len, 64)]);
        let words = words.rows(0, len, [(STREAMS, apart)]);
        for i in 0..len {
            for (stream, count) in counts.iter_mut().enumerate() {
                let elements = streams.get([stream, i]);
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
