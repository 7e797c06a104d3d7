//! How the pairs of rows are cut into batches. The cut depends on shapes and strides alone.
//! A row is an input's last axis.
//!
//! Whatever the cut, it stands for this loop:
//!
//! ```text
//! for each pair (a, b) of rows, as the inputs broadcast:
//!     out[pair] = value(sum over k of term(a[k], b[k]))
//! ```
//!
//! For inputs of shapes (10000, 1, 64) and (4, 64), the axis of 4 is too short to be innermost. So a
//! batch is 512 rows of the first against one of the second, and four consecutive batches share
//! those 512.

use std::ops::Range;

use symsum_base::tensor::layout::{Axes, Axis};

/// Where a pair is, by five measures. Numbers 0 and 1 are its offsets in the two inputs, and the
/// constants below name the others.
pub(super) type Place = [usize; 5];
/// Its offset in the output, or the output's gradient.
pub(super) const EACH: usize = 2;
/// Its number, in row-major order.
pub(super) const PAIR: usize = 3;
/// The number of its row in the first input.
pub(super) const ROW: usize = 4;

/// An innermost axis shorter than this makes batches too small to repay setting them up.
const FEW: usize = 32;

/// Elements of each input in a batch that is read only once. That makes long streams, and yet
/// leaves enough batches for the threads.
pub(super) const STREAMED: usize = 32768;
/// The same for a batch that is copied or read twice, and so should stay in the first-level cache.
pub(super) const CACHED: usize = 2048;

/// `count` things from number `first`, each `stride` after the last.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub first: usize,
    pub stride: usize,
    pub count: usize,
}

/// One of `of` tasks that share the same results. Each takes some of the columns, or of the pairs.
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

/// The pairs of a batch: `pairs` of them, each `strides` after the last.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    first: Place,
    strides: Place,
    pub pairs: usize,
}

impl Sequence {
    /// One of the numbers of a [`Place`], for all the pairs.
    pub fn along(self, number: usize) -> Strip {
        Strip { first: self.first[number], stride: self.strides[number], count: self.pairs }
    }

    /// Every pairing with `other`, where one of the two is a single pair whose strides are 0.
    pub fn across(self, other: Self) -> Self {
        let add = |a: Place, b: Place| std::array::from_fn(|n| a[n] + b[n]);
        let first = add(self.first, other.first);
        let strides = add(self.strides, other.strides);
        Self { first, strides, pairs: self.pairs * other.pairs }
    }
}

/// Nested loops over pairs, with the innermost cut into batches.
pub(super) struct Nest {
    outer: Axes<5>,
    inner: Axis<5>,
    /// The most pairs in a batch.
    pub batch_len: usize,
}

impl Nest {
    /// The last axis is innermost, unless it is short: the axes are then ordered by size.
    pub fn new(mut outer: Axes<5>, batch_len: usize) -> Self {
        if outer.0.last().is_some_and(|axis| axis.size < FEW.min(batch_len)) {
            outer.0.sort_by_key(|axis| axis.size);
        }
        let inner = outer.pop();
        Self { outer, inner, batch_len: batch_len.min(inner.size) }
    }

    /// A batch for each pair.
    pub fn singly(outer: Axes<5>) -> Self {
        Self { outer, inner: Axis::UNIT, batch_len: 1 }
    }

    /// Whether each input's pairs are neighbours in memory, or all the same, along a long axis.
    pub fn runs_down_columns(&self) -> bool {
        self.inner.size >= FEW && self.inner.strides[..2].iter().all(|&stride| stride <= 1)
    }

    pub fn batches(&self) -> usize {
        self.outer.len() * self.inner.size.div_ceil(self.batch_len)
    }

    /// Batches that cover the same range of the innermost axis have consecutive numbers, so that
    /// the rows which they share stay in cache.
    pub fn batch(&self, index: usize) -> Sequence {
        let start = index / self.outer.len() * self.batch_len;
        let Axis { size, strides } = self.inner;
        let base = self.outer.offsets(index % self.outer.len()).step();
        let first = std::array::from_fn(|n| base[n] + start * strides[n]);
        Sequence { first, strides, pairs: self.batch_len.min(size - start) }
    }
}
