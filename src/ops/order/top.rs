//! The first few elements of a line in sorted order, with no full sort.
//!
//! ```text
//! for each line:
//!     indices = argsort(line)[..k];  values = line[indices]
//! ```
//!
//! - The line is dealt into more than `k` groups, as cards are, and the least key of each is found
//!   with vectors.
//! - The `k + 1`th least of those is the *limit*. At least `k + 1` keys are no greater than it, and
//!   in whatever order the line is, few others are.
//! - A second pass collects the keys up to the limit, and only they are sorted. It skips each chunk
//!   whose least key is above the limit.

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
/// A thread leaves all its further lines open once it has met this many more with ties than
/// without.
const MOST_EXCESS_TIES: usize = 4;

/// The first elements of each sorted line of `x`, as many as the outputs have room for.
///
/// A line in which ties could decide the result is marked [`OPEN`], and nothing else of it is
/// written. If most lines are like that, lines with no ties may be left open too. Returns how many
/// are open.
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
    /// These four back the [`Buffers`] of the same names.
    keys: Vec<K>,
    bests: Vec<K>,
    leasts: Vec<K>,
    kept: Vec<E>,
    /// Lines that it has written.
    settled: usize,
    /// Lines that it has left open.
    tied: usize,
}

/// The working memory for one line.
struct Buffers<'a, K, E> {
    /// The keys of one chunk.
    keys: &'a mut [K],
    /// The least key of each group.
    bests: &'a mut [K],
    /// The least key of each chunk.
    leasts: &'a mut [K],
    /// The entries whose keys are within the limit.
    kept: &'a mut [E],
}

impl<K: Key + Ord, E: Entry> Selector<K, E> {
    fn select(&mut self, lines: Lines, open: &AtomicUsize) -> Result<()> {
        let len = lines.all.keys.len() / lines.count;
        let wanted = lines.all.indices.len() / lines.count;
        let groups = (2 * (wanted + 1)).min(len).next_multiple_of(GROUPS);
        let purpose = || format!("find the top {wanted} of {len} elements");
        let keys = grow(&mut self.keys, len.min(CHUNK).next_multiple_of(groups), purpose)?;
        let bests = grow(&mut self.bests, groups, purpose)?;
        let leasts = grow(&mut self.leasts, len.div_ceil(keys.len()), purpose)?;
        // More keys than this are within the limit only if there are ties, or if the line has a
        // pattern that repeats as the groups do.
        let kept = grow(&mut self.kept, len.min(4 * groups), purpose)?;
        let settled_before = self.settled;
        for line in lines.each() {
            let gives_up = self.tied >= self.settled + MOST_EXCESS_TIES;
            if !gives_up && settle(line, Buffers { keys, bests, leasts, kept }) {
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

/// Writes a line's results, unless it finds ties among its best. Returns whether it wrote them.
fn settle<K: Key + Ord, E: Entry>(
    line: Line,
    Buffers { keys, bests, leasts, kept }: Buffers<K, E>,
) -> bool {
    let len = line.keys.len();
    let wanted = line.indices.len();
    let level = line.keys.level;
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
    // If the best groups tie, the best elements almost surely do. A long line is then left open at
    // once, and not read again.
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
        let positions = start..len.min(start + chunk);
        let room = &mut kept[count..];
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
    let lanes = K::Vector::<S>::LEN;
    let groups = bests.len();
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
    let lanes = K::Vector::<S>::LEN;
    let len = positions.len();
    let mut count = 0;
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
