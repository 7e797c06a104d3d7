//! The loops that move selected elements and rows between a tensor and its packed *selection*.
//!
//! ```text
//! for each repeat:
//!     for k, place in places:
//!         for j in row:
//!             selection[repeat, k, j] = tensor[repeat, place, j]    (with `PUT`, the reverse)
//! ```
//!
//! A row is the innermost axis that is not selected along, or else a single element. The *repeats*
//! are the other such axes, at each position of which the same selection is made.
//!
//! - A short, contiguous row is two moves of a fixed size, which may overlap.
//! - Single elements are prefetched well before they are read.
//! - Where a mask selects many single elements, its bits drive the vectors' compress and expand
//!   operations, and no places are listed.

use fearless_simd::prelude::*;

use crate::search::decode::Segment;
use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Key, SimdLevel, dispatch, has_avx512, mask_of};
use symsum_base::tensor::dtype::with_width;
use symsum_base::tensor::layout::Axis;

/// How many places ahead of its use an element is prefetched. Scattered reads would otherwise wait
/// for each other.
const AHEAD: usize = 48;

/// Where some matches are moved, in some repeats. Each pair of offsets or strides has that in the
/// tensor first, and that in the selection second.
#[derive(Clone, Copy)]
pub(super) struct Move {
    /// The offsets at which the first repeat starts.
    pub at: [usize; 2],
    pub repeats: Axis<2>,
    /// From one match to the next in the selection.
    pub match_stride: usize,
    pub row: Axis<2>,
}

impl Move {
    /// The offsets at which a repeat starts.
    #[inline(always)]
    fn repeat(self, repeat: usize) -> [usize; 2] {
        let [in_tensor, in_packed] = self.at;
        let [tensor, packed] = self.repeats.strides;
        [in_tensor + repeat * tensor, in_packed + repeat * packed]
    }
}

/// A tensor and its selection. With `PUT`, it is the tensor that is written.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a, const PUT: bool> {
    pub from: Span<'a, u8>,
    pub to: SpanMut<'a, u8>,
    /// The bytes in an element.
    pub width: usize,
}

impl<const PUT: bool> Pair<'_, PUT> {
    /// Reorders a pair of offsets or strides, so that the one to read comes first.
    #[inline(always)]
    fn directed([tensor, packed]: [usize; 2]) -> [usize; 2] {
        if PUT { [packed, tensor] } else { [tensor, packed] }
    }

    /// Moves the rows that lie at `places` in the tensor.
    #[inline(never)]
    pub fn rows(self, places: &[usize], what: Move) {
        let Axis { size, strides } = what.row;
        let bytes = what.row.size * self.width;
        if strides == [1, 1] {
            return match bytes {
                ..4 => self.short_rows::<2>(places, what),
                4..8 => self.short_rows::<4>(places, what),
                8..16 => self.short_rows::<8>(places, what),
                16..32 => self.short_rows::<16>(places, what),
                32..=64 => self.short_rows::<32>(places, what),
                _ => Self::each(places, what, |[from, to]| {
                    let row = self.from.part(from * self.width, bytes);
                    self.to.skip(to * self.width).copy_from(row);
                }),
            };
        }
        with_width!(self.width, |K| {
            let from = self.from.cast::<K>();
            let to = self.to.cast::<K>();
            match (size, Self::directed(strides)) {
                (1, _) if PUT && what.match_stride == 0 => {
                    for [base, at] in (0..what.repeats.size).map(|repeat| what.repeat(repeat)) {
                        let to = to.skip(base);
                        let value = from.get(at);
                        let (fours, rest) = places.as_chunks::<4>();
                        fours
                            .iter()
                            .for_each(|four| four.iter().for_each(|&place| to.set(place, value)));
                        rest.iter().for_each(|&place| to.set(place, value));
                    }
                }
                (1, _) if !PUT && what.repeats.size == 1 => {
                    let from = from.skip(what.at[0]);
                    let to = to.skip(what.at[1]);
                    for (number, &place) in places.iter().enumerate() {
                        from.prefetch(places.get(number + AHEAD).copied().unwrap_or(0), 1);
                        to.set(number * what.match_stride, from.get(place));
                    }
                }
                (1, _) => Self::each(places, what, move |[source, target]| {
                    to.set(target, from.get(source))
                }),
                (_, [0, 1]) => Self::each(places, what, move |[source, target]| {
                    _ = to.part(target, size).fill(from.get(source))
                }),
                (_, [read, write]) => Self::each(places, what, move |[source, target]| {
                    (0..size).for_each(|i| to.set(target + i * write, from.get(source + i * read)));
                }),
            }
        })
    }

    /// Calls `copy` for each place in each repeat, with the offset to read and the one to write.
    #[inline(never)]
    fn each(places: &[usize], what: Move, copy: impl Fn([usize; 2])) {
        for repeat in 0..what.repeats.size {
            let [base, mut packed] = what.repeat(repeat);
            for &place in places {
                copy(Self::directed([base.wrapping_add(place), packed]));
                packed = packed.wrapping_add(what.match_stride);
            }
        }
    }

    /// Moves contiguous rows of `N` to `2 N` bytes, as their first `N` bytes and their last `N`.
    #[inline(always)]
    fn short_rows<const N: usize>(self, places: &[usize], what: Move) {
        let Self { from, to, width } = self;
        let bytes = what.row.size * self.width;
        Self::each(places, what, move |[source, target]| {
            let from = from.part(source * width, bytes);
            let to = to.part(target * width, bytes);
            for at in [0, bytes - N] {
                to.part(at, N).arrays::<N>().set(0, from.part(at, N).arrays().get(0));
            }
        });
    }

    /// Moves the elements that a segment selects from repeats that are contiguous. The selection
    /// is contiguous too, or one value to be put everywhere.
    pub fn words(self, level: SimdLevel, Segment { words, count }: Segment, what: Move) {
        with_width!(self.width, |K| dispatch!(level, |simd| for repeat in 0..what.repeats.size {
            let [from, to] = Self::directed(what.repeat(repeat));
            let from = self.from.cast::<K>().skip(from);
            let to = self.to.cast::<K>().skip(to);
            if !PUT {
                compress(simd, words, from, to.part(0, count));
            } else if has_avx512(simd) {
                expand_vectors(simd, words, from, what.match_stride, to);
            } else if what.match_stride == 0 {
                let value = from.get(0);
                expand(words, to, |_| value, |_, to| _ = to.fill(value));
            } else {
                expand(words, to, |at| from.get(at), |at, to| to.copy_from(from.part(at, 64)));
            }
        }))
    }
}

/// Packs the selected elements into exactly `to`.
#[inline(always)]
fn compress<S: Simd, K: Key>(simd: S, words: &[u64], from: Span<K>, to: SpanMut<K>) {
    let lanes = K::Native::<S>::LEN;
    let mut done = 0;
    for (i, &word) in words.iter().enumerate().filter(|(_, word)| **word != 0) {
        let from = from.skip(64 * i);
        let end = done + word.count_ones() as usize;
        if word == u64::MAX {
            to.skip(done).arrays::<64>().set(0, from.arrays().get(0));
            done = end;
        } else if end + lanes <= to.len() && from.len() >= 64 {
            // A vector's spare lanes spill over, which they must not do into another task's elements.
            for at in (0..64 / lanes).map(|vector| vector * lanes) {
                let (vector, bits): (K::Native<S>, _) = (from.load(simd, at), word >> at);
                to.store(done, vector.compress(mask_of(vector, bits)));
                done += (bits & (u64::MAX >> (64 - lanes))).count_ones() as usize;
            }
        } else {
            each_bit(word, &mut done, |bit, done| to.set(done, from.get(bit)));
        }
    }
}

/// Writes the selected elements alone, since another thread may tensor those between them. `one`
/// gives a match's value by its number, and `all` writes those of a full word.
#[inline(always)]
fn expand<K: Key>(
    words: &[u64],
    to: SpanMut<K>,
    one: impl Fn(usize) -> K,
    all: impl Fn(usize, SpanMut<K>),
) {
    let mut done = 0;
    for (i, &word) in words.iter().enumerate() {
        let to = to.skip(64 * i);
        if word == u64::MAX {
            all(done, to.part(0, 64));
            done += 64;
        } else {
            each_bit(word, &mut done, |bit, done| to.set(bit, one(done)));
        }
    }
}

/// The same by masked stores, from values that are `stride` apart, which is 0 or 1.
#[inline(always)]
fn expand_vectors<S: Simd, K: Key>(
    simd: S,
    words: &[u64],
    from: Span<K>,
    stride: usize,
    to: SpanMut<K>,
) {
    let lanes = K::Vector::<S>::LEN;
    let mut done = 0;
    let only = K::Vector::<S>::splat(simd, from.get(0));
    for (i, &word) in words.iter().enumerate().filter(|(_, word)| **word != 0) {
        let to = to.skip(64 * i);
        if to.len() < 64 {
            each_bit(word, &mut done, |bit, done| to.set(bit, from.get(done * stride)));
            continue;
        }
        if word == u64::MAX && stride == 0 {
            (0..64).step_by(lanes).for_each(|at| to.store(at, only));
            continue;
        }
        for at in (0..64 / lanes).map(|vector| vector * lanes) {
            let bits = word >> at & (u64::MAX >> (64 - lanes));
            let mut values = only;
            if stride == 1 {
                values = from.load_some(simd, done, bits.count_ones() as usize);
                (values, done) =
                    (values.expand(mask_of(values, bits)), done + bits.count_ones() as usize);
            }
            to.store_where(at, bits, values);
        }
    }
}

/// Visits the position of each set bit with the number of its match, which `done` counts.
#[inline(always)]
fn each_bit(mut word: u64, done: &mut usize, visit: impl Fn(usize, usize)) {
    while word != 0 {
        visit(word.trailing_zeros() as usize, *done);
        (word, *done) = (word & (word - 1), done.wrapping_add(1));
    }
}
