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

/// Some lines of a [`Chosen`], end to end.
#[derive(Clone, Copy)]
struct Lines<'a> {
    count: usize,
    all: Line<'a>,
}

impl<'a> Lines<'a> {
    fn each(self) -> impl Iterator<Item = Line<'a>> {
        let Line { keys, values, indices } = self.all;
        let [read, bytes, written] =
            [keys.span.len(), values.len(), indices.len()].map(|len| len / self.count);
        (0..self.count).map(move |line| Line {
            keys: Keys { span: keys.span.part(line * read, read), ..keys },
            values: values.part(line * bytes, bytes),
            indices: indices.part(line * written, written),
        })
    }
}

/// One line of a [`Chosen`].
#[derive(Clone, Copy)]
struct Line<'a> {
    keys: Keys<'a>,
    values: SpanMut<'a, u8>,
    indices: SpanMut<'a, i64>,
}

impl Line<'_> {
    /// Writes the elements at `positions`, as they are, and the positions.
    #[inline]
    fn write(self, positions: impl Iterator<Item = usize> + Clone) {
        with_width!(self.keys.dtype.size(), |K| {
            let (from, to): (Span<K>, SpanMut<K>) = (self.keys.span.cast(), self.values.cast());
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
        let (dtype, size) = (x.dtype(), x.dtype().size());
        x.expect_kind("x", dtype != DType::Bool, "a number")?;
        self.values.as_view().expect_dtype("values", dtype)?;
        self.indices.as_view().expect_dtype("indices", DType::I64)?;
        let len = |own: &View| own.sizes().get(self.axis).copied().unwrap_or(0);
        let (read, written) = (len(x), len(self.values.as_view()));
        ensure!(written <= read && read <= LONGEST, "cannot choose {written} of {read} elements");
        each_line(context, x, self.axis, &[self.values, self.indices], &|own, from, to| {
            let keys = Keys { span: from, dtype, descending, level: context.simd };
            let all = Line { keys, values: to[0], indices: to[1].cast() };
            choose(own, Lines { count: from.len() / (read * size), all })
        })
    }
}
