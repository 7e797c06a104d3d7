//! Grouping equal elements, or equal rows.

use hashbrown::HashMap;

use super::keys::CHUNK;
use super::sort::{Sorted, Sorter};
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
        let (len, width) = (x.sizes()[0], x.sizes()[1]);
        ensure!(len <= LONGEST, "{len} rows are too many");
        if width == 1 && x.is_contiguous() {
            return Self::of_keys(context, Keys::of(x, context.simd));
        }

        // Each row becomes one number, with a digit for each column. Where that would overflow, the
        // number so far, or the digit, is replaced by its group's.
        let (mut joined, mut radix) = (filled_buffer(len, 0i64, purpose)?, 1u64);
        let mut bytes = filled_buffer(len * x.dtype().size(), 0, purpose)?;
        let regroup = |joined: &[i64]| {
            Self::of_keys(context, Keys::of(&View::new(joined, &[len])?, context.simd))
        };
        for column in 0..width {
            let mut packed = ViewMut::of_bytes(&mut bytes, x.dtype());
            map::copy(context, &x.narrow(1, column..column + 1), &mut packed.reshape(&[len, 1]));
            let keys = Keys::of(packed.as_view(), context.simd);
            let (low, distance) = keys.range();
            let fits = |radix: u64| (u128::from(distance) + 1) * u128::from(radix) < 1 << 63;
            if !fits(radix) && radix > 1 {
                let groups = regroup(&joined)?;
                if groups.counts.len() == len {
                    return Ok(groups);
                }
                joined
                    .iter_mut()
                    .zip(&groups.numbers)
                    .for_each(|(own, &number)| *own = number.into());
                radix = groups.counts.len() as u64;
            }
            if fits(radix) {
                let append = |(own, &key): (&mut i64, &i64)| {
                    *own = own.wrapping_mul(distance as i64 + 1).wrapping_add(key.wrapping_sub(low))
                };
                keys.chunks(|start, chunk| joined[start..].iter_mut().zip(chunk).for_each(append));
                radix *= distance + 1;
            } else {
                let Self { counts, numbers, .. } = Self::of_keys(context, keys)?;
                let append = |(own, number): (&mut i64, u32)| {
                    *own = *own * counts.len() as i64 + i64::from(number)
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
        let (low, distance) = keys.range();
        if distance < len as u64 {
            groups.tally(keys, low, distance as usize + 1)?;
        } else if groups.hash(keys).is_none() {
            (groups.firsts, groups.counts) =
                (large_buffer(len, purpose)?, large_buffer(len, purpose)?);
            match Sorter::default().sort(context, keys)? {
                Sorted::Narrow(entries) => groups.number(entries.runs()),
                Sorted::Wide(entries) => groups.number(entries.runs()),
            }
        }
        Ok(groups)
    }

    /// For keys from `low` that lie close enough to have a slot each.
    fn tally(&mut self, keys: Keys, low: i64, len: usize) -> Result<()> {
        let slots = &mut filled_buffer(len, [0u32; 2], purpose)?[..];
        let (numbers, last) = (&mut self.numbers[..], slots.len() as u64 - 1);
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
        // Each slot's count gives way to its group's number.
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

    /// Gives up once there are more than a few groups.
    fn hash(&mut self, keys: Keys) -> Option<()> {
        // Until the end, groups are numbered as they are met.
        let (mut met, mut found) = (HashMap::<i64, u32>::new(), Vec::<(i64, u32)>::new());
        let (mut buffer, most) = ([0i64; CHUNK], FEW.min(keys.len() / 8));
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

    /// From each position in sorted order, and whether it starts a group.
    fn number(&mut self, runs: impl Iterator<Item = (usize, bool)>) {
        // Whether a group starts is hard to predict, so the next one's slot is written regardless.
        let (len, mut count) = (self.numbers.len(), 0);
        self.firsts.resize(len, 0);
        self.counts.resize(len, 0);
        for (position, starts) in runs {
            self.firsts[count] = position as u32;
            count += usize::from(starts);
            self.counts[count - 1] += 1;
            self.numbers[position] = count as u32 - 1;
        }
        self.firsts.truncate(count);
        self.counts.truncate(count);
    }

    /// Writes one of its lists, which is not empty, to a contiguous `I64` tensor of that length.
    pub fn write(context: &Context, list: &[u32], out: &mut ViewMut) {
        const BAND: usize = 8192;
        let bands = Bands { order: &[0], lens: [list.len(), BAND], cost: Cost::of_bytes(8 * BAND) };
        bands.fill(context, &[&mut out.reshape(&[list.len()])], &|(): &mut (), range, to| {
            to[0].cast().set_each(1, Span::of(&list[range]), i64::from);
        });
    }
}
