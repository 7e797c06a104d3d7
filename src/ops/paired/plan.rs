//! How the pairs of rows are cut into batches. The cut depends on shapes and strides alone.
//!
//! Whatever the cut, it stands for this loop:
//!
//! ```text
//! for each pair (a, b) of rows, as the inputs broadcast:
//!     out[pair] = value(sum over k of term(a[k], b[k]))
//! ```
//!
//! For inputs of shapes (10000, 1, 64) and (4, 64), the axis of 4 is too short to be innermost. So a
//! batch is 512 rows of the first against one of the second, and four batches in a row share those 512.

use std::ops::Range;

use symsum_base::tensor::layout::{Axes, Axis};

/// Where a pair is: its offset in each input, and then the three below.
pub(super) type Place = [usize; 5];
/// Its offset in the output, or the output's gradient.
pub(super) const EACH: usize = 2;
/// Its number, in row-major order.
pub(super) const PAIR: usize = 3;
/// The number of its row in the first input.
pub(super) const ROW: usize = 4;

/// An innermost axis shorter than this makes batches too small to repay setting them up.
const FEW: usize = 32;

/// Elements a side in a batch that is read once: long streams, yet enough batches for threads.
pub(super) const STREAMED: usize = 32768;
/// In a batch that is read again, or copied, from the first-level cache.
pub(super) const CACHED: usize = 2048;

/// `count` things from number `first`, in steps of `step`.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

/// One of the `of` stretches that rows are cut into, for threads to share.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub index: usize,
    pub of: usize,
}

impl Part {
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    pub fn new(task: usize, of: usize) -> Self {
        Self { index: task % of, of }
    }

    /// This part's share of `count` things.
    pub fn share(self, count: usize) -> Range<usize> {
        self.index * count / self.of..(self.index + 1) * count / self.of
    }
}

/// `pairs` pairs, each `steps` from the last.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    first: Place,
    steps: Place,
    pub pairs: usize,
}

impl Sequence {
    /// One of the numbers of a [`Place`], for all the pairs.
    pub fn along(self, number: usize) -> Strip {
        Strip { first: self.first[number], step: self.steps[number], count: self.pairs }
    }

    /// Every pairing with `other`, where one of the two is a single pair that has no steps.
    pub fn across(self, other: Self) -> Self {
        let add = |a: Place, b: Place| std::array::from_fn(|n| a[n] + b[n]);
        let (first, steps) = (add(self.first, other.first), add(self.steps, other.steps));
        Self { first, steps, pairs: self.pairs * other.pairs }
    }
}

/// Loops over pairs, with the innermost cut into chunks.
pub(super) struct Nest {
    outer: Axes<5>,
    inner: Axis<5>,
    /// The most pairs in a batch.
    pub chunk: usize,
}

impl Nest {
    pub fn new(mut outer: Axes<5>, chunk: usize) -> Self {
        if outer.0.last().is_some_and(|axis| axis.size < FEW.min(chunk)) {
            outer.0.sort_by_key(|axis| axis.size);
        }
        let inner = outer.pop();
        Self { outer, inner, chunk: chunk.min(inner.size) }
    }

    /// A batch for each pair.
    pub fn singly(outer: Axes<5>) -> Self {
        Self { outer, inner: Axis::UNIT, chunk: 1 }
    }

    /// Whether each input's pairs are neighbours in memory, or all the same, along a long axis.
    pub fn runs_down_columns(&self) -> bool {
        self.inner.size >= FEW && self.inner.strides[..2].iter().all(|&stride| stride <= 1)
    }

    pub fn batches(&self) -> usize {
        self.outer.len() * self.inner.size.div_ceil(self.chunk)
    }

    /// All batches of one chunk are neighbours, so that rows which they share stay in cache.
    pub fn batch(&self, index: usize) -> Sequence {
        let (start, line) = (index / self.outer.len() * self.chunk, index % self.outer.len());
        let Axis { size, strides: steps } = self.inner;
        let base = self.outer.offsets(line).step();
        let first = std::array::from_fn(|n| base[n] + start * steps[n]);
        Sequence { first, steps, pairs: self.chunk.min(size - start) }
    }
}
