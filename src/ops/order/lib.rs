//! Sorting, selecting and grouping.
//!
//! All of it works on [`keys`]: integers that are ordered as torch orders the elements. Ties are
//! broken by position, as in a stable sort, except by [`top`], which leaves them open.

mod groups;
mod keys;
mod median;
mod members;
mod sort;
mod top;

pub use groups::Groups;
pub use median::median;
pub use members::is_in;
pub use sort::sort;
pub use top::{OPEN, top};

use keys::Keys;
use symsum_base::driver::{Span, SpanMut, each_line};
use symsum_base::runtime::context::Context;
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Positions in a line are held in 32 bits.
pub const LONGEST: usize = i32::MAX as usize;

/// Chosen elements lie scattered over their line, so each is prefetched this many turns early.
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

/// Some lines of a [`Chosen`], end to end.
#[derive(Clone, Copy)]
struct Lines<'a> {
    count: usize,
    /// All of them, as if they were one line.
    all: Line<'a>,
}

impl<'a> Lines<'a> {
    fn each(self) -> impl Iterator<Item = Line<'a>> {
        let Line { keys, values, indices } = self.all;
        let [key_bytes, value_bytes, chosen] =
            [keys.span.len(), values.len(), indices.len()].map(|len| len / self.count);
        (0..self.count).map(move |line| Line {
            keys: Keys { span: keys.span.part(line * key_bytes, key_bytes), ..keys },
            values: values.part(line * value_bytes, value_bytes),
            indices: indices.part(line * chosen, chosen),
        })
    }
}

/// One line of the input, and where its chosen elements and their positions go.
#[derive(Clone, Copy)]
struct Line<'a> {
    keys: Keys<'a>,
    values: SpanMut<'a, u8>,
    indices: SpanMut<'a, i64>,
}

impl Line<'_> {
    /// Writes the `positions`, and the elements at them. Those are copied from the input, since a
    /// key has lost the sign of a zero and the bits of a NaN.
    #[inline]
    fn write(self, positions: impl Iterator<Item = usize> + Clone) {
        with_width!(self.keys.dtype.size(), |K| {
            let from: Span<K> = self.keys.span.cast();
            let to: SpanMut<K> = self.values.cast();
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
    /// Has `choose` write a few lines at a time, with its thread's own `T`.
    fn fill<T: Default>(
        self,
        context: &Context,
        x: &View,
        descending: bool,
        choose: &(dyn Fn(&mut T, Lines) -> Result<()> + Sync),
    ) -> Result<()> {
        let dtype = x.dtype();
        let size = x.dtype().size();
        x.expect_kind("x", dtype != DType::Bool, "a number")?;
        self.values.as_view().expect_dtype("values", dtype)?;
        self.indices.as_view().expect_dtype("indices", DType::I64)?;
        let len = |view: &View| view.sizes().get(self.axis).copied().unwrap_or(0);
        let read = len(x);
        let written = len(self.values.as_view());
        ensure!(written <= read && read <= LONGEST, "cannot choose {written} of {read} elements");
        each_line(context, x, self.axis, &[self.values, self.indices], &|memory, from, to| {
            let keys = Keys { span: from, dtype, descending, level: context.simd };
            let all = Line { keys, values: to[0], indices: to[1].cast() };
            choose(memory, Lines { count: from.len() / (read * size), all })
        })
    }
}
