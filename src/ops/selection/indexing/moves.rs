//! The loops that move selected elements and rows.

use fearless_simd::prelude::*;

use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Key, SimdLevel, dispatch, has_avx512, mask_of};
use symsum_base::tensor::dtype::with_width;
use symsum_base::tensor::layout::Axis;

/// Some matches, on some lines. Offsets and strides are in the tensor, and in the selection.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub at: [usize; 2],
    pub lines: Axis<2>,
    /// From one match to the next in the selection.
    pub step: usize,
    pub row: Axis<2>,
}

impl Move {
    #[inline(always)]
    fn line(self, line: usize) -> [usize; 2] {
        let ([a, b], [own, packed]) = (self.at, self.lines.strides);
        [a + line * own, b + line * packed]
    }
}

/// A tensor and its selection. With `PUT`, it is the tensor that is written.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a, const PUT: bool> {
    pub from: Span<'a, u8>,
    pub to: SpanMut<'a, u8>,
    pub width: usize,
}

impl<const PUT: bool> Pair<'_, PUT> {
    /// Offsets or strides, as the source's and the target's.
    #[inline(always)]
    fn directed([own, packed]: [usize; 2]) -> [usize; 2] {
        if PUT { [packed, own] } else { [own, packed] }
    }

    /// Moves the rows that lie at `places` in the tensor.
    #[inline(never)]
    pub fn rows(self, places: &[usize], what: Move) {
        let (Axis { size, strides }, bytes) = (what.row, what.row.size * self.width);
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
            let (from, to) = (self.from.cast::<K>(), self.to.cast::<K>());
            match (size, Self::directed(strides)) {
                (1, _) if PUT && what.step == 0 => {
                    for [base, at] in (0..what.lines.size).map(|line| what.line(line)) {
                        let (to, value) = (to.skip(base), from.get(at));
                        let (fours, rest) = places.as_chunks::<4>();
                        fours
                            .iter()
                            .for_each(|four| four.iter().for_each(|&place| to.set(place, value)));
                        rest.iter().for_each(|&place| to.set(place, value));
                    }
                }
                (1, _) if !PUT && what.lines.size == 1 => {
                    // Scattered reads would otherwise wait for each other.
                    let (from, to) = (from.skip(what.at[0]), to.skip(what.at[1]));
                    for (number, &place) in places.iter().enumerate() {
                        from.prefetch(places.get(number + 48).copied().unwrap_or(0), 1);
                        to.set(number * what.step, from.get(place));
                    }
                }
                (1, _) => Self::each(places, what, move |[a, b]| to.set(b, from.get(a))),
                (_, [0, 1]) => {
                    Self::each(places, what, move |[a, b]| _ = to.part(b, size).fill(from.get(a)))
                }
                (_, [read, write]) => Self::each(places, what, move |[a, b]| {
                    (0..size).for_each(|i| to.set(b + i * write, from.get(a + i * read)));
                }),
            }
        })
    }

    #[inline(never)]
    fn each(places: &[usize], what: Move, copy: impl Fn([usize; 2])) {
        for line in 0..what.lines.size {
            let [base, mut packed] = what.line(line);
            for &place in places {
                copy(Self::directed([base.wrapping_add(place), packed]));
                packed = packed.wrapping_add(what.step);
            }
        }
    }

    /// Contiguous rows of `N` to `2 N` bytes, as their first `N` and their last.
    #[inline(always)]
    fn short_rows<const N: usize>(self, places: &[usize], what: Move) {
        let (Self { from, to, width }, bytes) = (self, what.row.size * self.width);
        Self::each(places, what, move |[a, b]| {
            let (from, to) = (from.part(a * width, bytes), to.part(b * width, bytes));
            for at in [0, bytes - N] {
                to.part(at, N).arrays::<N>().set(0, from.part(at, N).arrays().get(0));
            }
        });
    }

    /// Moves the `count` elements that a segment's words select from contiguous lines. The selection
    /// is contiguous too, or one value to be put everywhere.
    pub fn words(self, level: SimdLevel, (words, count): (&[u64], usize), what: Move) {
        with_width!(self.width, |K| dispatch!(level, |simd| for line in 0..what.lines.size {
            let [from, to] = Self::directed(what.line(line));
            let (from, to) = (self.from.cast::<K>().skip(from), self.to.cast::<K>().skip(to));
            if !PUT {
                compress(simd, words, from, to.part(0, count));
            } else if has_avx512(simd) {
                expand_vectors(simd, words, (from, what.step), to);
            } else if what.step == 0 {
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
    let (lanes, mut done) = (K::Native::<S>::LEN, 0);
    for (i, &word) in words.iter().enumerate().filter(|(_, word)| **word != 0) {
        let (from, end) = (from.skip(64 * i), done + word.count_ones() as usize);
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

/// Writes the selected elements alone, since another thread may own those between them. `one`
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

/// The same by masked stores, from values that are `step` apart, which is 0 or 1.
#[inline(always)]
fn expand_vectors<S: Simd, K: Key>(
    simd: S,
    words: &[u64],
    (from, step): (Span<K>, usize),
    to: SpanMut<K>,
) {
    let (lanes, mut done) = (K::Vector::<S>::LEN, 0);
    let only = K::Vector::<S>::splat(simd, from.get(0));
    for (i, &word) in words.iter().enumerate().filter(|(_, word)| **word != 0) {
        let to = to.skip(64 * i);
        if to.len() < 64 {
            each_bit(word, &mut done, |bit, done| to.set(bit, from.get(done * step)));
            continue;
        }
        if word == u64::MAX && step == 0 {
            (0..64).step_by(lanes).for_each(|at| to.store(at, only));
            continue;
        }
        for at in (0..64 / lanes).map(|vector| vector * lanes) {
            let (bits, mut values) = (word >> at & (u64::MAX >> (64 - lanes)), only);
            if step == 1 {
                values = from.load_some(simd, done, bits.count_ones() as usize);
                (values, done) =
                    (values.expand(mask_of(values, bits)), done + bits.count_ones() as usize);
            }
            to.store_where(at, bits, values);
        }
    }
}

#[inline(always)]
fn each_bit(mut word: u64, done: &mut usize, visit: impl Fn(usize, usize)) {
    while word != 0 {
        visit(word.trailing_zeros() as usize, *done);
        (word, *done) = (word & (word - 1), done.wrapping_add(1));
    }
}
