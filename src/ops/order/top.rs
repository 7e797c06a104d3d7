//! The first few elements of a line in sorted order, with no full sort.
//!
//! It stands for `sorted(line)[..k]`. The line is dealt into more than `k` groups, as cards are, and
//! the best of each is found with vectors. At least `k + 1` elements are as good as the `k + 1`th of
//! those, and in whatever order the line is, few others are. A second pass collects them.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::sort::{Entry, entry_of};
use super::{Chosen, Line, Lines};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::scratch::grow;
use symsum_base::simd::{Key, Simd, SimdBase, SimdMask, dispatch};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::View;

/// The first index of a line that [`top`] has left unwritten.
pub const OPEN: i64 = -1;

/// The number of groups is a multiple of this, which is a whole number of vectors.
const GROUPS: usize = 16;
/// About this many keys are made at a time, so that they stay in the first cache.
const CHUNK: usize = 2048;

/// The first elements of each sorted line of `x`, as many as the outputs have room for.
///
/// A line in which ties could decide the result is marked [`OPEN`], and nothing else of it is
/// written. Where that is true of most lines, others are too. Returns how many are open.
pub fn top(context: &Context, x: &View, descending: bool, to: Chosen) -> Result<usize> {
    let open = AtomicUsize::new(0);
    match x.dtype().size() {
        8 => to.fill(context, x, descending, &|with: &mut Selector<i64, u128>, lines| {
            with.select(lines, &open)
        }),
        _ => to.fill(context, x, descending, &|with: &mut Selector<i32, u64>, lines| {
            with.select(lines, &open)
        }),
    }?;
    Ok(open.into_inner())
}

/// One thread's memory, and its tally of the lines that it has met.
#[derive(Default)]
struct Selector<K, E> {
    keys: Vec<K>,
    /// The least key of each group, and of each chunk.
    bests: Vec<K>,
    leasts: Vec<K>,
    kept: Vec<E>,
    settled: usize,
    tied: usize,
}

impl<K: Key + Ord, E: Entry> Selector<K, E> {
    fn select(&mut self, lines: Lines, open: &AtomicUsize) -> Result<()> {
        let (len, wanted) =
            (lines.all.keys.len() / lines.count, lines.all.indices.len() / lines.count);
        let groups = (2 * (wanted + 1)).min(len).next_multiple_of(GROUPS);
        let purpose = || format!("find the top {wanted} of {len} elements");
        let keys = grow(&mut self.keys, len.min(CHUNK).next_multiple_of(groups), purpose)?;
        let bests = grow(&mut self.bests, groups, purpose)?;
        let leasts = grow(&mut self.leasts, len.div_ceil(keys.len()), purpose)?;
        // Only ties, or a line with the period of the groups, could give more than this.
        let kept = grow(&mut self.kept, len.min(4 * groups), purpose)?;
        let settled_before = self.settled;
        for line in lines.each() {
            let gives_up = self.tied >= self.settled + 4;
            if !gives_up && settle(line, [keys, bests, leasts], kept) {
                self.settled += 1;
            } else {
                self.tied += 1;
                line.indices.set(0, OPEN);
            }
        }
        open.fetch_add(lines.count - (self.settled - settled_before), Relaxed);
        Ok(())
    }
}

/// Writes a line's results, unless it finds ties among its best.
fn settle<K: Key + Ord, E: Entry>(
    line: Line,
    [keys, bests, leasts]: [&mut [K]; 3],
    kept: &mut [E],
) -> bool {
    let (len, wanted, level) = (line.keys.len(), line.indices.len(), line.keys.level);
    let chunk = keys.len();
    let read = |start: usize, keys: &mut [K]| {
        let (some, rest) = keys.split_at_mut(chunk.min(len - start));
        line.keys.read(start, some);
        rest.fill(K::MAX);
    };
    bests.fill(K::MAX);
    for (start, least) in (0..len).step_by(chunk).zip(&mut *leasts) {
        read(start, keys);
        *least = dispatch!(level, |simd| improve_bests(simd, Span::of(keys), bests));
    }
    let (better, &mut limit, _) = bests.select_nth_unstable(wanted.min(len - 1));
    // Ties among these all but promise ties among the best, so a long line is not read again.
    if len > chunk {
        better.sort_unstable();
        if better.windows(2).any(|pair| pair[0] == pair[1]) || better.last() == Some(&limit) {
            return false;
        }
    }
    let mut count = 0;
    for (start, _) in (0..len).step_by(chunk).zip(leasts).filter(|(_, least)| **least <= limit) {
        if len > chunk {
            read(start, keys);
        }
        let (positions, room) = (start..len.min(start + chunk), &mut kept[count..]);
        let Some(more) = dispatch!(level, |simd| collect(simd, keys, positions, limit, room))
        else {
            return false;
        };
        count += more;
    }
    // There are fewer only if another thread has written to the line.
    if count < wanted {
        return false;
    }
    let kept = &mut kept[..count];
    kept.sort_unstable();
    let mut pairs = kept[..count.min(wanted + 1)].windows(2);
    let is_settled = pairs.all(|pair| pair[0] >> 32 != pair[1] >> 32);
    if is_settled {
        line.write(kept[..wanted].iter().map(|&entry| entry.into() as u32 as usize));
    }
    is_settled
}

/// Lowers each group's least key by some more keys, and returns the least of those. Key `i` is in
/// group `i % bests.len()`.
#[inline(always)]
fn improve_bests<S: Simd, K: Key + Ord>(simd: S, keys: Span<K>, bests: &mut [K]) -> K {
    let (lanes, groups) = (K::Vector::<S>::LEN, bests.len());
    let mut least = K::Vector::<S>::splat(simd, K::MAX);
    for first in (0..groups).step_by(lanes) {
        let mut best = K::Vector::<S>::splat(simd, K::MAX);
        for at in (first..keys.len()).step_by(groups) {
            best = best.min(keys.load::<S, K::Vector<S>>(simd, at));
        }
        least = least.min(best);
        let before: K::Vector<S> = Span::of(bests).load(simd, first);
        SpanMut::of_mut(bests).store(first, best.min(before));
    }
    least.as_slice().iter().copied().fold(K::MAX, Ord::min)
}

/// Keeps those of the keys at some `positions` that are no greater than `limit`, and returns how
/// many, unless they do not fit.
#[inline(always)]
fn collect<S: Simd, K: Key, E: Entry>(
    simd: S,
    keys: &[K],
    positions: Range<usize>,
    limit: K,
    kept: &mut [E],
) -> Option<usize> {
    let (lanes, len, mut count) = (K::Vector::<S>::LEN, positions.len(), 0);
    for first in (0..len).step_by(lanes) {
        let some: K::Vector<S> = Span::of(keys).load(simd, first);
        let mut bits = some.simd_le(limit).to_bitmask() & ((1 << lanes.min(len - first)) - 1);
        while bits != 0 {
            let at = first + bits.trailing_zeros() as usize;
            *kept.get_mut(count)? = entry_of(keys[at], positions.start + at);
            (count, bits) = (count + 1, bits & (bits - 1));
        }
    }
    Some(count)
}
