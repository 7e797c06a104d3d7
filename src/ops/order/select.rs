//! The first few elements of a line in sorted order, or one by its rank, with no full sort.

use super::sort::Entry;
use super::{Chosen, Line};
use crate::driver::Tile;
use crate::runtime::context::Context;
use crate::runtime::scratch::grow;
use crate::simd::{Key, Simd, SimdBase, SimdMask, VECTOR_BYTES, dispatch};
use crate::tensor::error::{Result, ensure};
use crate::tensor::view::View;

/// The first elements of each sorted line of `x`, as many as the outputs have room for.
pub fn top(context: &Context, x: &View, descending: bool, to: Chosen) -> Result<()> {
    match x.dtype().size() {
        8 => to.fill(context, x, descending, &top_of_line::<i64, u128>),
        _ => to.fill(context, x, descending, &top_of_line::<i32, u64>),
    }
}

/// Keeps the elements that beat the last of the best so far. Soon hardly any do, and the line is
/// read at the speed of a comparison.
fn top_of_line<K: Key, E: Entry>(kept: &mut Vec<E>, line: Line) -> Result<()> {
    let (wanted, len) = (line.indices.len(), line.keys.len());
    // Weeding out costs in proportion to what is kept, so it waits until that has doubled.
    let most = 2 * wanted + 8;
    let kept = grow(kept, len.min(most + VECTOR_BYTES), || format!("keep the top {wanted}"))?;
    let mut best = Best::<K, E> { kept, count: 0, wanted, most, limit: None };
    line.keys.chunks(|start, keys| dispatch!(line.keys.level, |simd| best.sift(simd, start, keys)));
    best.weed();
    best.kept[..wanted].sort_unstable();
    line.write(best.kept[..wanted].iter().map(|&entry| entry.into() as u32 as usize));
    Ok(())
}

/// The best so far, and some that may no longer be. Each is a key above a position of 32 bits.
struct Best<'a, K, E> {
    kept: &'a mut [E],
    count: usize,
    wanted: usize,
    most: usize,
    /// The key to beat, once there is one.
    limit: Option<K>,
}

impl<K: Key, E: Entry> Best<'_, K, E> {
    #[inline(always)]
    fn sift<S: Simd>(&mut self, simd: S, start: usize, keys: &[K]) {
        let (lanes, tile) = (K::Vector::<S>::LEN, Tile::of(keys));
        for first in (0..keys.len()).step_by(lanes) {
            let count = lanes.min(keys.len() - first);
            let mut bits = (1 << count) - 1;
            if let Some(limit) = self.limit {
                bits &= tile
                    .load_some::<S, K::Vector<S>>(simd, first, count)
                    .simd_lt(limit)
                    .to_bitmask();
            }
            while bits != 0 {
                let at = first + bits.trailing_zeros() as usize;
                let above = keys[at].into().abs_diff(K::MIN.into());
                self.kept[self.count] = E::from(above) << 32 | E::from((start + at) as u64);
                (self.count, bits) = (self.count + 1, bits & (bits - 1));
            }
            if self.count >= self.most {
                self.weed();
            }
        }
    }

    #[inline(never)]
    fn weed(&mut self) {
        let last = *self.kept[..self.count].select_nth_unstable(self.wanted - 1).1;
        let key = ((last >> 32).into() as i64).wrapping_add(K::MIN.into());
        (self.count, self.limit) = (self.wanted, Some(K::wrap(key)));
    }
}

/// A place in a line's ascending order.
#[derive(Clone, Copy, Debug)]
pub enum Rank {
    /// Counted from 0.
    At(usize),
    /// The lower of the middle ones; but the first NaN, if there is any.
    Median,
}

/// One element of each line of `x`.
pub fn nth(context: &Context, x: &View, rank: Rank, to: Chosen) -> Result<()> {
    let len = x.sizes().get(to.axis).copied().unwrap_or(0);
    ensure!(!matches!(rank, Rank::At(at) if at >= len), "{len} elements have no rank {rank:?}");
    ensure!(to.values.view.sizes().get(to.axis) == Some(&1), "a line has one such element");
    match x.dtype().size() {
        8 => to.fill(context, x, false, &|all, line| nth_of_line::<i64>(all, line, rank)),
        _ => to.fill(context, x, false, &|all, line| nth_of_line::<i32>(all, line, rank)),
    }
}

fn nth_of_line<K: Key + Ord>(all: &mut Vec<K>, line: Line, rank: Rank) -> Result<()> {
    let (len, level) = (line.keys.len(), line.keys.level);
    let all = grow(all, len, || format!("select among {len} elements"))?;
    line.keys.read(0, all);
    let count = |keys: &[K], wanted: K| {
        dispatch!(level, |_simd| keys.iter().map(|&key| u32::from(key == wanted)).sum::<u32>())
            as usize
    };
    let nan = line
        .keys
        .nan()
        .map(K::wrap)
        .filter(|&nan| matches!(rank, Rank::Median) && count(all, nan) > 0);
    // The key, and how many of its ties come before the one wanted.
    let (key, mut ties) = nan.map(|nan| (nan, 0)).unwrap_or_else(|| {
        let at = if let Rank::At(at) = rank { at } else { (len - 1) / 2 };
        let (before, &mut key, _) = all.select_nth_unstable(at);
        (key, count(before, key))
    });
    let mut position = None;
    line.keys.chunks(|start, keys: &[K]| {
        if position.is_none() {
            match ties.checked_sub(count(keys, key)) {
                Some(left) => ties = left,
                None => {
                    position =
                        (start..).zip(keys).filter(|own| *own.1 == key).nth(ties).map(|own| own.0)
                }
            }
        }
    });
    // It is there, unless another thread has written to the line.
    line.write([position.unwrap_or(0)].into_iter());
    Ok(())
}
