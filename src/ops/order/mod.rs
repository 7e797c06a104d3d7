//! Sorting, selecting and grouping.
//!
//! All of it works on [`keys`]: integers that are ordered as torch orders the elements. Ties are
//! broken by position, so every result is that of a stable sort.

mod groups;
mod keys;
mod members;
mod select;
mod sort;

pub use groups::Groups;
pub use members::is_in;
pub use select::{Rank, nth, top};
pub use sort::sort;

use crate::driver::{Tile, TileMut, each_line};
use crate::runtime::context::Context;
use crate::tensor::dtype::{DType, with_width};
use crate::tensor::error::{Result, ensure};
use crate::tensor::view::{View, ViewMut};
use keys::Keys;

/// Positions in a line are held in 32 bits.
pub(crate) const LONGEST: usize = i32::MAX as usize;

/// How many elements ahead of its use a scattered one is fetched.
const AHEAD: usize = 32;

/// Where the chosen elements of a tensor go, and their `I64` positions along an axis.
pub struct Chosen<'a, 'b> {
    /// The axis.
    pub axis: usize,
    /// The elements.
    pub values: &'a mut ViewMut<'b>,
    /// Their positions.
    pub indices: &'a mut ViewMut<'b>,
}

/// One line of a [`Chosen`].
#[derive(Clone, Copy)]
struct Line<'a> {
    keys: Keys<'a>,
    values: TileMut<'a, u8>,
    indices: TileMut<'a, i64>,
}

impl Line<'_> {
    /// Writes the elements at `positions`, as they are, and the positions.
    #[inline]
    fn write(self, positions: impl Iterator<Item = usize> + Clone) {
        with_width!(self.keys.dtype.size(), |K| {
            let (from, to): (Tile<K>, TileMut<K>) = (self.keys.tile.cast(), self.values.cast());
            let mut ahead = positions.clone().skip(AHEAD);
            for (rank, position) in positions.enumerate() {
                from.prefetch(ahead.next().unwrap_or(0), 1);
                to.set(rank, from.get(position));
                self.indices.set(rank, position as i64);
            }
        })
    }
}

impl Chosen<'_, '_> {
    /// Has `choose` write each line, with its thread's own `T`.
    fn fill<T: Default>(
        self,
        context: &Context,
        x: &View,
        descending: bool,
        choose: &(dyn Fn(&mut T, Line) -> Result<()> + Sync),
    ) -> Result<()> {
        let (dtype, size) = (x.dtype(), x.dtype().size());
        x.expect_kind("x", dtype != DType::Bool, "a number")?;
        self.values.view.expect_dtype("values", dtype)?;
        self.indices.view.expect_dtype("indices", DType::I64)?;
        let len = |own: &View| own.sizes().get(self.axis).copied().unwrap_or(0);
        let (read, written) = (len(x), len(&self.values.view));
        ensure!(written <= read && read <= LONGEST, "cannot choose {written} of {read} elements");
        each_line(context, x, self.axis, &[self.values, self.indices], &|own, from, to| {
            (0..from.len() / (read * size)).try_for_each(|line| {
                let keys = Keys {
                    tile: from.chunk(line, read * size),
                    dtype,
                    descending,
                    level: context.simd,
                };
                let (values, indices) =
                    (to[0].chunk(line, written * size), to[1].cast().chunk(line, written));
                choose(own, Line { keys, values, indices })
            })
        })
    }
}
