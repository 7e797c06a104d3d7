//! Combining rows into the rows that a list of numbers names.
//!
//! ```text
//! for k, index in indices:
//!     for j in row:
//!         out[index, j] = combine(out[index, j], source[k, j])
//! ```
//!
//! `source` and `out` are matrices, and a row is their second axis.
//!
//! - Each thread owns a range of the destination. It reads the whole list, and takes the rows that
//!   fall in its range, in order. So the result is that of the loop above, to the bit.
//! - It first sifts a chunk of the list for those rows, with no branch. It then knows which rows come
//!   next, and prefetches them.
//! - Rows of a few elements go to one thread, which has a loop for each such width.

use std::ops::Range;

use symsum_base::driver::{Shared, Span, SpanMut, TASKS};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::{SimdElement, dispatch};
use symsum_base::tensor::dtype::{DType, with_type};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Numbers that are sifted at a time.
const CHUNK: usize = 512;
/// How many rows ahead of its use a row is fetched.
const AHEAD: usize = 12;
/// With rows no wider, reading the list is most of the work, and more threads would only repeat it.
const NARROW: usize = 4;
/// The indices that are sampled for each task, to choose its range of the destination.
const SAMPLES: usize = 8;

/// How a row is combined with the one that is there. A NaN in either is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// Integers wrap.
    Add,
    /// The larger.
    Max,
    /// The smaller.
    Min,
}

/// Combines each row of the matrix `source` into the row of `out` that its `I64` index names. A
/// negative index counts from the end, and one that names no row is skipped. Unless `keep`, what a
/// named row held before does not count.
///
/// `source` and `out` are `F32`, `F64` or `I64`, and the rows of `out` are contiguous.
pub fn scatter(
    context: &Context,
    [indices, source]: [&View; 2],
    (combine, keep): (Combine, bool),
    out: &mut ViewMut,
) -> Result<()> {
    let dtype = source.dtype();
    source.expect_kind(
        "source",
        matches!(dtype, DType::F32 | DType::F64 | DType::I64),
        "float32, float64 or int64",
    )?;
    indices.expect_dtype("indices", DType::I64)?;
    out.as_view().expect_dtype("out", dtype)?;
    let suits = match (indices.sizes(), out.as_view().sizes()) {
        (&[count], &[_, width]) => {
            source.sizes() == [count, width] && (width == 1 || out.as_view().strides()[1] == 1)
        }
        _ => false,
    };
    ensure!(
        suits && !source.is_empty() && !out.as_view().is_empty(),
        "the rows are not alike, or none"
    );

    // SAFETY: a task reads and writes only the rows in its own range.
    let job = Scatter { indices, source, out: out.as_view(), to: unsafe { Shared::of(out) } };
    let bounds = job.bounds(if source.sizes()[1] <= NARROW { 1 } else { TASKS });
    context.run(
        bounds.len() - 1,
        Cost::of_bytes(source.len() * dtype.size() / (bounds.len() - 1)),
        &|tasks| {
            let rows = bounds[tasks.start]..bounds[tasks.end];
            with_type!(dtype, [DType::F32 => f32, DType::F64 => f64, DType::I64 => i64], |T| {
                let start = T::START[combine as usize];
                if !keep {
                    job.run::<T>(rows.clone(), move |_, _| start);
                }
                dispatch!(context.simd, |_simd| match combine {
                    Combine::Add => job.run(rows, T::plus),
                    Combine::Max => job.run::<T>(rows, |old, new| new.replaces(old, old < new)),
                    Combine::Min => job.run::<T>(rows, |old, new| new.replaces(old, new < old)),
                })
            })
        },
    );
    Ok(())
}

trait Value: SimdElement {
    /// What each [`Combine`] starts from.
    const START: [Self; 3];

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    /// This if it `wins` or is NaN, the one value that is not ordered with itself; and else `old`.
    #[inline(always)]
    fn replaces(self, old: Self, wins: bool) -> Self {
        if wins | self.partial_cmp(&self).is_none() { self } else { old }
    }
}

impl Value for f32 {
    const START: [Self; 3] = [0.0, Self::NEG_INFINITY, Self::INFINITY];
}

impl Value for f64 {
    const START: [Self; 3] = [0.0, Self::NEG_INFINITY, Self::INFINITY];
}

impl Value for i64 {
    const START: [Self; 3] = [0, Self::MIN, Self::MAX];

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
}

/// An index that names one of a task's rows.
#[derive(Clone, Copy)]
struct Hit {
    /// The row of the destination.
    row: usize,
    /// The position in the list, which is also the row of the source.
    at: usize,
}

/// The memory of a scatter.
#[derive(Clone, Copy)]
struct Spans<'a, T> {
    source: Span<'a, T>,
    /// The destination, to read.
    before: Span<'a, T>,
    /// The destination, to write.
    after: SpanMut<'a, T>,
}

struct Scatter<'a> {
    indices: &'a View<'a>,
    source: &'a View<'a>,
    out: &'a View<'a>,
    to: Shared<'a, u8>,
}

impl Scatter<'_> {
    /// A function that gives the row that the list names at a position, which may be none of the
    /// destination's.
    #[inline(always)]
    fn reader(&self) -> impl Fn(usize) -> usize {
        let list = self.indices.span().cast::<i64>();
        let stride = self.indices.strides()[0];
        let rows = self.out.sizes()[0];
        move |at| {
            let index = list.get(at * stride);
            (index as usize).wrapping_add(if index < 0 { rows } else { 0 })
        }
    }

    /// Cuts the destination into ranges that are named about equally often, going by a sample.
    fn bounds(&self, tasks: usize) -> Vec<usize> {
        let count = self.indices.len();
        let rows = self.out.sizes()[0];
        let row = self.reader();
        let tasks = tasks.min(count.div_ceil(64));
        let mut sample: Vec<_> = (0..SAMPLES * tasks)
            .map(|number| row(number * count / (SAMPLES * tasks)).min(rows))
            .collect();
        sample.sort_unstable();
        [0].into_iter().chain(sample.into_iter().step_by(SAMPLES).skip(1)).chain([rows]).collect()
    }

    #[inline(always)]
    fn spans<T: Value>(&self) -> Spans<'_, T> {
        Spans {
            source: self.source.span().cast(),
            before: self.out.span().cast(),
            after: self.to.span().cast(),
        }
    }

    /// Combines all that goes to some `rows`.
    #[inline(always)]
    fn run<T: Value>(&self, rows: Range<usize>, combine: impl Fn(T, T) -> T) {
        match self.out.sizes()[1] {
            1 => self.narrow::<T, 1>(combine),
            2 => self.narrow::<T, 2>(combine),
            3 => self.narrow::<T, 3>(combine),
            NARROW => self.narrow::<T, NARROW>(combine),
            _ => {
                let mut hits = [Hit { row: 0, at: 0 }; CHUNK];
                for start in (0..self.indices.len()).step_by(CHUNK).filter(|_| !rows.is_empty()) {
                    self.wide(self.sift(rows.clone(), start, &mut hits), &combine);
                }
            }
        }
    }

    /// For rows of `W` elements, which all belong to one task.
    #[inline(always)]
    fn narrow<T: Value, const W: usize>(&self, combine: impl Fn(T, T) -> T) {
        let Spans { source, before, after } = self.spans();
        let row = self.reader();
        let count = self.indices.len();
        let rows = self.out.sizes()[0];
        let pitch = self.out.strides()[0];
        let strides = self.source.strides();
        let before = before.rows(0, W, [(rows, pitch)]);
        let after = after.rows(0, W, [(rows, pitch)]);
        let source = source.rows(0, 1, [(count, strides[0]), (W, strides[1])]);
        for (at, row) in (0..count).map(|at| (at, row(at))).filter(|&(_, row)| row < rows) {
            let mut values: [T; W] = before.get([row]).arrays().get(0);
            for (column, value) in values.iter_mut().enumerate() {
                *value = combine(*value, source.get([at, column]).get(0));
            }
            after.get([row]).arrays().set(0, values);
        }
    }

    /// The indices that name one of `rows`, in the chunk from `start`.
    #[inline(never)]
    fn sift<'p>(&self, rows: Range<usize>, start: usize, hits: &'p mut [Hit; CHUNK]) -> &'p [Hit] {
        // No branch here could be predicted, so every index is written, and some are kept.
        let mut kept = 0;
        let row = self.reader();
        for at in start..self.indices.len().min(start + CHUNK) {
            let row = row(at);
            hits[kept % CHUNK] = Hit { row, at };
            kept += usize::from(row.wrapping_sub(rows.start) < rows.len());
        }
        &hits[..kept]
    }

    /// For wider rows: combines those that have been sifted out.
    #[inline(always)]
    fn wide<T: Value>(&self, hits: &[Hit], combine: impl Fn(T, T) -> T) {
        let Spans { source, before, after } = self.spans();
        let width = self.out.sizes()[1];
        let pitch = self.out.strides()[0];
        let source_pitch = self.source.strides()[0];
        let stride = self.source.strides()[1];
        let whole = if stride == 1 { width / 8 } else { 0 };
        for (number, &Hit { row, at }) in hits.iter().enumerate() {
            if let Some(&Hit { row, at }) = hits.get(number + AHEAD) {
                for column in (0..width.min(64)).step_by(64 / size_of::<T>()) {
                    before.prefetch(row * pitch + column, 1);
                    source.prefetch(at * source_pitch + column, 1);
                }
            }
            let before = before.part(row * pitch, width);
            let after = after.part(row * pitch, width);
            let source = source.skip(at * source_pitch);
            for group in 0..whole {
                let old = before.arrays::<8>().get(group);
                let new = source.arrays::<8>().get(group);
                after.arrays::<8>().set(group, std::array::from_fn(|at| combine(old[at], new[at])));
            }
            for column in 8 * whole..width {
                after.set(column, combine(before.get(column), source.get(column * stride)));
            }
        }
    }
}
