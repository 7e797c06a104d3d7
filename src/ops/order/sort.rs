//! Sorting a line.
//!
//! ```text
//! for each line:
//!     indices = the positions 0..len, sorted by (key of line[position], position)
//!     for each rank:  values[rank] = line[indices[rank]]
//! ```
//!
//! - Each key is joined to its position in one integer, an *entry*, so that Rust's unstable sort
//!   gives the stable order.
//! - In a long line the least key is subtracted from all, so that an entry often fits in 64 bits.
//! - A long line is first dealt into buckets by its keys' upper bits. Those fit the cache, and
//!   threads can share them.

use std::ops::{BitOr, Shl, Shr};

use super::keys::KeyRange;
use super::{Chosen, Keys, Lines};
use symsum_base::driver::{Span, SpanMut, TASKS};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::grow;
use symsum_base::simd::Key;
use symsum_base::tensor::dtype::with_width;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::View;

/// The longest line that is sorted whole, with no buckets.
const SHORT: usize = 256;
/// The most bits of a key that choose its bucket. It bounds the table of buckets at 256 KiB.
const MOST_BUCKET_BITS: u32 = 16;

/// Sorts each line of `x`. NaN counts as the largest value.
pub fn sort(context: &Context, x: &View, descending: bool, to: Chosen) -> Result<()> {
    to.values.as_view().expect_shape("values", x.sizes())?;
    match (x.sizes().get(to.axis), x.dtype().size()) {
        (Some(..=SHORT), 8) => to.fill(context, x, descending, &sort_short::<i64, u128>),
        (Some(..=SHORT), _) => to.fill(context, x, descending, &sort_short::<i32, u64>),
        _ => to.fill(context, x, descending, &|sorter: &mut Sorter, lines| {
            lines.each().try_for_each(|line| {
                match sorter.sort(context, line.keys)? {
                    Sorted::Narrow(entries) => line.write(entries.positions()),
                    Sorted::Wide(entries) => line.write(entries.positions()),
                }
                Ok(())
            })
        }),
    }
}

/// A thread's memory for sorting short lines.
#[derive(Default)]
struct ShortBuffers<K, E> {
    /// The keys of all the lines in hand.
    keys: Vec<K>,
    /// The entries of one line.
    entries: Vec<E>,
}

/// Preparing each short line alone would cost more than sorting it, so the keys of many are made at
/// once.
fn sort_short<K: Key, E: Entry>(
    ShortBuffers { keys, entries }: &mut ShortBuffers<K, E>,
    lines: Lines,
) -> Result<()> {
    let all = lines.all;
    let len = lines.all.keys.len() / lines.count;
    let purpose = || format!("sort lines of {len} elements");
    let keys = grow(keys, all.keys.len(), purpose)?;
    let entries = grow(entries, len, purpose)?;
    all.keys.read(0, keys);
    with_width!(all.keys.dtype.size(), |T| {
        let from: Span<T> = all.keys.span.cast();
        let to: SpanMut<T> = all.values.cast();
        for (start, keys) in (0..).step_by(len).zip(keys.chunks_exact(len)) {
            for (position, (entry, &key)) in entries.iter_mut().zip(keys).enumerate() {
                *entry = entry_of(key, position);
            }
            entries.sort_unstable();
            let from = from.part(start, len);
            let to = to.part(start, len);
            let indices = all.indices.part(start, len);
            for (rank, &entry) in entries.iter().enumerate() {
                let position = entry.into() as u32;
                to.set(rank, from.get(position as usize));
                indices.set(rank, position.into());
            }
        }
    });
    Ok(())
}

/// An entry with the position in its low 32 bits, and above them the whole key, made unsigned.
#[inline(always)]
pub(super) fn entry_of<K: Key, E: Entry>(key: K, position: usize) -> E {
    E::from(key.into().abs_diff(K::MIN.into())) << 32 | E::from(position as u64)
}

/// An unsigned integer that holds a key above a position.
pub(super) trait Entry:
    Copy
    + Default
    + Ord
    + Send
    + From<u64>
    + Into<u128>
    + BitOr<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
}
impl Entry for u64 {}
impl Entry for u128 {}

/// A line's entries in order.
pub(super) struct Entries<'a, E> {
    all: &'a [E],
    position_bits: u32,
}

impl<E: Entry> Entries<'_, E> {
    fn position(&self, entry: E) -> usize {
        entry.into() as usize & ((1 << self.position_bits) - 1)
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> + Clone {
        self.all.iter().map(|&entry| self.position(entry))
    }

    /// The positions in sorted order, with a mark wherever the key changes.
    pub fn ranked(&self) -> impl Iterator<Item = Ranked> {
        let mut last = None;
        self.all.iter().map(move |&entry| {
            let key = Some(entry >> self.position_bits);
            Ranked {
                position: self.position(entry),
                is_new_key: std::mem::replace(&mut last, key) != key,
            }
        })
    }
}

/// An element of a sorted line.
#[derive(Clone, Copy)]
pub(super) struct Ranked {
    /// Where it lay before the sort.
    pub position: usize,
    /// Whether its key differs from that of the element before.
    pub is_new_key: bool,
}

/// A sorted line, in the narrowest entries that hold its keys and positions.
pub(super) enum Sorted<'a> {
    Narrow(Entries<'a, u64>),
    Wide(Entries<'a, u128>),
}

/// Memory that serves one line after another.
#[derive(Default)]
pub(super) struct Sorter {
    narrow: Vec<u64>,
    wide: Vec<u128>,
    /// Where each bucket ends among the entries.
    ends: Vec<u32>,
    /// A private copy of the line.
    copy: Vec<u8>,
}

impl Sorter {
    pub fn sort(&mut self, context: &Context, keys: Keys) -> Result<Sorted<'_>> {
        let len = keys.len();
        let purpose = || format!("sort {} elements", keys.len());
        // The keys are read three times, and must be the same each time. So they are read from a
        // copy, which no other thread can write to.
        let (span, copy) = SpanMut::both(grow(&mut self.copy, keys.span.len(), purpose)?);
        copy.copy_from(keys.span);
        let keys = Keys { span, ..keys };

        let KeyRange { low, distance } = keys.range();
        let bits = |number: u64| u64::BITS - number.leading_zeros();
        let key_bits = bits(distance);
        let position_bits = bits(len as u64);
        let bucket_bits =
            if len <= SHORT { 0 } else { position_bits.min(MOST_BUCKET_BITS).min(key_bits) };
        let deal = Deal { keys, low, distance, position_bits, shift: key_bits - bucket_bits };
        Ok(if key_bits + position_bits <= u64::BITS {
            Sorted::Narrow(deal.sort(
                context,
                grow(&mut self.narrow, len, purpose)?,
                &mut self.ends,
            ))
        } else {
            Sorted::Wide(deal.sort(context, grow(&mut self.wide, len, purpose)?, &mut self.ends))
        })
    }
}

/// How a line's keys become entries, and which bucket each goes to.
struct Deal<'a> {
    keys: Keys<'a>,
    /// The keys' [`KeyRange`].
    low: i64,
    distance: u64,
    position_bits: u32,
    /// The bits of a key below those of its bucket.
    shift: u32,
}

impl Deal<'_> {
    fn sort<'e, E: Entry>(
        &self,
        context: &Context,
        entries: &'e mut [E],
        ends: &mut Vec<u32>,
    ) -> Entries<'e, E> {
        let Self { keys, low, distance, position_bits, shift } = *self;
        let above = |key: i64| key.wrapping_sub(low) as u64;
        let entry = |key: i64, at: usize| E::from(above(key)) << position_bits | E::from(at as u64);
        if entries.len() <= SHORT || distance == 0 {
            keys.chunks(|start, chunk| {
                chunk.iter().zip(start..).for_each(|(&key, at)| entries[at] = entry(key, at));
            });
            entries.sort_unstable();
            return Entries { all: entries, position_bits };
        }

        // A counting sort. `ends` first counts each bucket's keys, then holds where each bucket
        // starts, and moves on as the bucket is filled, until it is where the bucket ends.
        let bucket = |key: i64| (above(key) >> shift) as usize;
        ends.clear();
        ends.resize((distance >> shift) as usize + 1, 0);
        let ends = &mut ends[..];
        keys.chunks(|_, chunk| chunk.iter().for_each(|&key| ends[bucket(key)] += 1));
        ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
        keys.chunks(|start, chunk| {
            for (&key, at) in chunk.iter().zip(start..) {
                let end = &mut ends[bucket(key)];
                entries[*end as usize] = entry(key, at);
                *end += 1;
            }
        });
        // With no shift, a bucket has one key, and it was filled in order.
        if shift > 0 {
            sort_buckets(context, entries, ends);
        }
        Entries { all: entries, position_bits }
    }
}

/// Neighbouring buckets that one task sorts.
struct Buckets<'a, E> {
    entries: &'a mut [E],
    /// Where each bucket ends in the whole line.
    ends: &'a [u32],
    /// Where the first starts in the whole line.
    first: usize,
}

/// Sorts each bucket. A task takes whole buckets, until it has its share of the entries.
fn sort_buckets<E: Entry>(context: &Context, entries: &mut [E], ends: &[u32]) {
    /// Entries that are worth a task.
    const LEAST: usize = 8192;
    let share = (entries.len() / TASKS).max(LEAST);
    let mut rest = entries;
    let mut ends = ends;
    let mut start = 0;
    let tasks = std::iter::from_fn(|| {
        let count = ends.partition_point(|&end| (end as usize) < start + share) + 1;
        let task_ends = ends.split_off(..count.min(ends.len()))?;
        let first = std::mem::replace(&mut start, *task_ends.last()? as usize);
        Some(Buckets { entries: rest.split_off_mut(..start - first)?, ends: task_ends, first })
    });
    context.share(tasks, Cost::of_bytes(16 * share), |Buckets { entries, ends, first }| {
        let mut start = 0;
        for end in ends.iter().map(|&end| end as usize - *first) {
            if end > start + 1 {
                entries[start..end].sort_unstable();
            }
            start = end;
        }
    });
}
