//! Grouping equal elements, or equal rows of a matrix. Either is called an *item*.
//!
//! ```text
//! distinct = the distinct items, sorted
//! for each item, at some position:
//!     group = its place in distinct
//!     numbers[position] = group;  counts[group] += 1
//!     firsts[group] = min(firsts[group], position)
//! ```
//!
//! - Keys whose range is no larger than their number are counted in a table, with a slot for each.
//! - Others are hashed, and if that meets too many groups, they are sorted.
//! - A row is first turned into one integer, which is ordered as the rows are.

use hashbrown::HashMap;

use super::keys::{CHUNK, KeyRange};
use super::sort::{Ranked, Sorted, Sorter};
use super::{Keys, LONGEST};
use symsum_base::driver::{Bands, Span, map};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::{filled_buffer, large_buffer};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// The most groups that are found by hashing, which is quick only while its table stays in cache.
const FEW: usize = 1 << 14;
/// Hashing also gives up unless there are at least this many items for each group.
const ITEMS_PER_GROUP: usize = 8;

fn purpose() -> String {
    "find unique values".into()
}

/// The groups of equal items, numbered in ascending order. Zeros are equal, and so are NaNs.
#[derive(Debug, Default)]
pub struct Groups {
    /// Each group's first item.
    pub firsts: Vec<u32>,
    /// How many items each group has.
    pub counts: Vec<u32>,
    /// Each item's group.
    pub numbers: Vec<u32>,
}

impl Groups {
    /// Groups the rows of a matrix of numbers. The first column decides the order, then the second.
    pub fn of_rows(context: &Context, x: &View) -> Result<Self> {
        ensure!(x.sizes().len() == 2 && !x.is_empty(), "x is not a matrix with some elements");
        x.expect_kind("x", x.dtype() != DType::Bool, "a number")?;
        let len = x.sizes()[0];
        let width = x.sizes()[1];
        ensure!(len <= LONGEST, "{len} rows are too many");
        if width == 1 && x.is_contiguous() {
            return Self::of_keys(context, Keys::of(x, context.simd));
        }

        // Each row becomes one number, with a digit for each column. The numbers so far are all
        // below `radix`. Where another digit would overflow, they are replaced by the numbers of
        // their groups, which are smaller and in the same order. If that is not enough, so is the
        // digit.
        let mut joined = filled_buffer(len, 0i64, purpose)?;
        let mut radix = 1u64;
        let mut bytes = filled_buffer(len * x.dtype().size(), 0, purpose)?;
        let regroup = |joined: &[i64]| {
            Self::of_keys(context, Keys::of(&View::new(joined, &[len])?, context.simd))
        };
        for column in 0..width {
            let mut packed = ViewMut::of_bytes(&mut bytes, x.dtype());
            map::copy(context, &x.narrow(1, column..column + 1), &mut packed.reshape(&[len, 1]));
            let keys = Keys::of(packed.as_view(), context.simd);
            let KeyRange { low, distance } = keys.range();
            let fits = |radix: u64| (u128::from(distance) + 1) * u128::from(radix) < 1 << 63;
            if !fits(radix) && radix > 1 {
                let groups = regroup(&joined)?;
                if groups.counts.len() == len {
                    return Ok(groups);
                }
                joined
                    .iter_mut()
                    .zip(&groups.numbers)
                    .for_each(|(row, &number)| *row = number.into());
                radix = groups.counts.len() as u64;
            }
            if fits(radix) {
                let append = |(row, &key): (&mut i64, &i64)| {
                    *row = row.wrapping_mul(distance as i64 + 1).wrapping_add(key.wrapping_sub(low))
                };
                keys.chunks(|start, chunk| joined[start..].iter_mut().zip(chunk).for_each(append));
                radix *= distance + 1;
            } else {
                let Self { counts, numbers, .. } = Self::of_keys(context, keys)?;
                let append = |(row, number): (&mut i64, u32)| {
                    *row = *row * counts.len() as i64 + i64::from(number)
                };
                joined.iter_mut().zip(numbers).for_each(append);
                radix *= counts.len() as u64;
            }
        }
        regroup(&joined)
    }

    fn of_keys(context: &Context, keys: Keys) -> Result<Self> {
        let len = keys.len();
        let mut groups = Self { numbers: filled_buffer(len, 0, purpose)?, ..Self::default() };
        let KeyRange { low, distance } = keys.range();
        if distance < len as u64 {
            groups.tally(keys, low, distance as usize + 1)?;
        } else if groups.hash(keys).is_none() {
            (groups.firsts, groups.counts) =
                (large_buffer(len, purpose)?, large_buffer(len, purpose)?);
            match Sorter::default().sort(context, keys)? {
                Sorted::Narrow(entries) => groups.number(entries.ranked()),
                Sorted::Wide(entries) => groups.number(entries.ranked()),
            }
        }
        Ok(groups)
    }

    /// Groups keys that lie in `low..low + len`, by a table with a slot for each possible key. A
    /// slot is `[count, first position]`: an array, so that the table is plain numbers.
    fn tally(&mut self, keys: Keys, low: i64, len: usize) -> Result<()> {
        let slots = &mut filled_buffer(len, [0u32; 2], purpose)?[..];
        let numbers = &mut self.numbers[..];
        let last = slots.len() as u64 - 1;
        keys.chunks(|start, chunk: &[i64]| {
            let numbers = &mut numbers[start..start + chunk.len()];
            for (number, &key) in numbers.iter_mut().zip(chunk) {
                *number = (key.wrapping_sub(low) as u64).min(last) as u32;
                Span::of(slots).prefetch(*number as usize, 1);
            }
            for (&number, at) in numbers.iter().zip(start as u32..) {
                let [count, first] = &mut slots[number as usize];
                (*count, *first) = (*count + 1, if *count == 0 { at } else { *first });
            }
        });
        // The slots that were used become the groups, and each one's count is overwritten by its
        // group's number. An empty slot is written out too, and then overwritten, to save a branch.
        (self.firsts, self.counts) =
            (filled_buffer(len, 0, purpose)?, filled_buffer(len, 0, purpose)?);
        let mut groups = 0;
        for [count, first] in slots.iter_mut() {
            (self.firsts[groups], self.counts[groups]) = (*first, *count);
            (*count, groups) = (groups as u32, groups + usize::from(*count > 0));
        }
        self.firsts.truncate(groups);
        self.counts.truncate(groups);
        numbers.iter_mut().for_each(|number| *number = slots[*number as usize][0]);
        Ok(())
    }

    /// Groups keys by a hash table. It gives up, with `None`, once there are too many groups.
    fn hash(&mut self, keys: Keys) -> Option<()> {
        // Groups are numbered in the order in which they are met, and renumbered at the end. `met`
        // gives each key's number, and `found` each group's key and first position.
        let (mut met, mut found) = (HashMap::<i64, u32>::new(), Vec::<(i64, u32)>::new());
        let mut buffer = [0i64; CHUNK];
        let most = FEW.min(keys.len() / ITEMS_PER_GROUP);
        for (start, numbers) in (0..).step_by(CHUNK).zip(self.numbers.chunks_mut(CHUNK)) {
            keys.read(start, &mut buffer[..numbers.len()]);
            for ((number, &key), at) in numbers.iter_mut().zip(&buffer).zip(start as u32..) {
                *number = met.get(&key).copied().unwrap_or_else(|| {
                    found.push((key, at));
                    *met.entry(key).or_insert(found.len() as u32 - 1)
                });
            }
            (found.len() <= most).then_some(())?;
        }
        found.sort_unstable();
        let mut ranks = vec![0; found.len()];
        found.iter().zip(0..).for_each(|((key, _), rank)| ranks[met[key] as usize] = rank);
        (self.firsts, self.counts) = found.iter().map(|&(_, first)| (first, 0)).unzip();
        for number in &mut self.numbers {
            *number = ranks[*number as usize];
            self.counts[*number as usize] += 1;
        }
        Some(())
    }

    /// Groups items that have been sorted.
    fn number(&mut self, sorted: impl Iterator<Item = Ranked>) {
        // Whether a group starts is hard to predict, so the next one's slot is written regardless.
        let len = self.numbers.len();
        let mut count = 0;
        self.firsts.resize(len, 0);
        self.counts.resize(len, 0);
        for Ranked { position, is_new_key } in sorted {
            self.firsts[count] = position as u32;
            count += usize::from(is_new_key);
            self.counts[count - 1] += 1;
            self.numbers[position] = count as u32 - 1;
        }
        self.firsts.truncate(count);
        self.counts.truncate(count);
    }

    /// Writes one of its lists, which is not empty, to a contiguous `I64` tensor of that length.
    pub fn write(context: &Context, list: &[u32], out: &mut ViewMut) {
        /// Elements that a task copies.
        const BAND: usize = 8192;
        let bands =
            Bands { order: &[0], period: list.len(), len: BAND, cost: Cost::of_bytes(8 * BAND) };
        bands.fill(context, &[&mut out.reshape(&[list.len()])], &|(): &mut (), range, to| {
            to[0].cast().set_each(1, Span::of(&list[range]), i64::from);
        });
    }
}
