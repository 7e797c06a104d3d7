//! Moving the selected part of a tensor to a packed one, and back.
//!
//! Some axes of the tensor are those of the mask. Of the rest, the innermost may be a row that
//! moves as one; the others repeat the selection, as lines.
//!
//! To gather stands for this loop, and to scatter for its reverse:
//!
//! ```text
//! for each line:
//!     for k, position in the matches:
//!         selection[line, k, :] = x[line, position, :]
//! ```
//!
//! For `x[:, mask]` with `x` of shape (8, 1000, 3), there are 8 lines and rows of 3. The mask's bits
//! are decoded once, and serve all the lines.

use super::moves::{Move, Pair};
use crate::search::decode::{self, CHUNK, NO_OFFSETS};
use crate::search::{Matches, Predicate, SEGMENT};
use symsum_base::driver::Shared;
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::{SimdLevel, VECTOR_BYTES, dispatch, has_avx512};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::layout::{self, Axes, Axis, Dims};
use symsum_base::tensor::view::{View, ViewMut};

/// Bytes that a task should move, if its segment has more.
const TASK_BYTES: usize = 64 << 10;
/// With one element in this many selected, it pays to move every word's as vectors.
const DENSE: usize = 6;
/// The fewest words on which that repays starting.
const FEW_WORDS: usize = 4;

impl Matches {
    /// Copies the part of `x` that the matches select to `out`: `x[mask]`.
    ///
    /// The axes of `x` from `dim` on start with the shape that was searched. `out` has the dtype
    /// of `x`, and one axis of length [`Self::len`] in their place.
    pub fn gather(&self, context: &Context, x: &View, dim: usize, out: &mut ViewMut) -> Result<()> {
        out.as_view().expect_dtype("out", x.dtype())?;
        out.as_view().expect_shape("out", &self.selection(x, dim)?)?;
        if !out.as_view().is_empty() {
            self.transfer::<false>(context, self.plan(x, dim, out.as_view()), x, out);
        }
        Ok(())
    }

    /// The reverse of [`Self::gather`]: `x[mask] = values`, where `values` broadcast to the shape
    /// of the selection. No other element is written.
    pub fn scatter(
        &self,
        context: &Context,
        values: &View,
        x: &mut ViewMut,
        dim: usize,
    ) -> Result<()> {
        let sizes = self.selection(x.as_view(), dim)?;
        values.expect_dtype("values", x.as_view().dtype())?;
        values.expect_broadcast("values", &sizes)?;
        if !sizes.contains(&0) {
            self.transfer::<true>(context, self.plan(x.as_view(), dim, values), values, x);
        }
        Ok(())
    }

    fn selection(&self, x: &View, dim: usize) -> Result<Dims> {
        let (sizes, own) = (x.sizes(), &self.sizes[..]);
        ensure!(
            sizes.get(dim..).is_some_and(|rest| rest.starts_with(own)),
            "x has shape {sizes:?}, which from dim {dim} on does not start with the mask's, {own:?}"
        );
        Ok([&sizes[..dim], &[self.len()], &sizes[dim + own.len()..]].concat().into())
    }

    fn plan(&self, x: &View, dim: usize, packed: &View) -> Plan {
        let (end, rank) = (dim + self.sizes.len(), x.sizes().len() + 1 - self.sizes.len());
        let stride = |axis: usize| {
            packed.broadcast_stride(if axis < dim { axis } else { axis + dim + 1 - end }, rank)
        };
        Plan::new(x, &(dim..end).collect::<Dims>(), packed.broadcast_stride(dim, rank), stride)
    }

    /// Moves a selection that is not empty: into the tensor if `PUT`, and else out of it.
    fn transfer<const PUT: bool>(
        &self,
        context: &Context,
        plan: Plan,
        from: &View,
        to: &mut ViewMut,
    ) {
        // SAFETY: `to` is borrowed exclusively, and each task writes the rows of its own matches on
        // its own lines, with elements of the same dtype.
        let to = unsafe { Shared::of(to) };
        let (width, segments, lines) = (from.dtype().size(), self.starts.len() - 1, plan.lines());
        let row_bytes = plan.row.size * width;
        let read = (self.len() * row_bytes.max(VECTOR_BYTES)).min(self.bits.len() * 64 * row_bytes);
        let bytes = read.saturating_mul(lines) / segments + SEGMENT / 8;
        // A segment's work is cut between its lines, and if those are too few, between its matches.
        let parts = (bytes / TASK_BYTES).max(1);
        let (by_line, by_match) = (parts.min(lines), (parts / lines).clamp(1, SEGMENT));
        let share = |all: usize, part: usize, of: usize| {
            let at = |part: usize| all / of * part + part.min(all % of);
            at(part)..at(part + 1)
        };
        context.run(
            segments * by_line * by_match,
            Cost::of_bytes(bytes / (by_line * by_match)),
            &|tasks| {
                let (mut offsets, mut rests, mut places) = (NO_OFFSETS, NO_OFFSETS, [0; CHUNK]);
                let pair = Pair::<PUT> { from: from.span(), to: to.span(), width };
                for task in tasks {
                    let (segment, part) =
                        (task / (by_line * by_match), task % (by_line * by_match));
                    let ((words, count), first) = (self.segment(segment), self.starts[segment]);
                    let lines = share(lines, part / by_match, by_line);
                    if by_match == 1 && plan.suits_words::<PUT>(context.simd, words, count) {
                        plan.each_line(
                            lines,
                            [segment * SEGMENT, first * plan.step],
                            |at, lines| {
                                pair.words(
                                    context.simd,
                                    (words, count),
                                    Move { at, lines, ..plan.each() },
                                );
                            },
                        );
                        continue;
                    }
                    let (own, mut done) = (share(count, part % by_match, by_match), 0);
                    dispatch!(context.simd, |simd| {
                        decode::each_chunk(
                            simd,
                            (words, count),
                            &mut offsets,
                            #[inline(always)]
                            |start, found| {
                                let before = done;
                                done += found.len();
                                let [low, high] =
                                    [own.start, own.end].map(|at| at.clamp(before, done));
                                let (found, places) = (
                                    &mut found[low - before..high - before],
                                    &mut places[..high - low],
                                );
                                places.fill(0);
                                decode::coordinates(
                                    found,
                                    &mut rests,
                                    segment * SEGMENT + start,
                                    &plan.masked.0,
                                    places,
                                );
                                if low < high {
                                    plan.each_line(
                                        lines.clone(),
                                        [0, (first + low) * plan.step],
                                        |at, lines| {
                                            pair.rows(places, Move { at, lines, ..plan.each() });
                                        },
                                    );
                                }
                            },
                        )
                    });
                }
            },
        );
    }
}

/// Sets the elements of `x` at which `mask` is true to `value`, a scalar of its dtype. The mask is
/// `Bool`, and broadcasts to the shape of `x`. No other element is written.
pub fn masked_fill(context: &Context, x: &mut ViewMut, mask: &View, value: &View) -> Result<()> {
    let sizes = x.as_view().sizes();
    mask.expect_dtype("mask", DType::Bool)?;
    mask.expect_broadcast("mask", sizes)?;
    value.expect_dtype("value", x.as_view().dtype())?;
    value.expect_shape("value", &[])?;
    if x.as_view().is_empty() {
        return Ok(());
    }
    let mut masked = layout::memory_order(sizes, x.as_view().strides());
    masked.retain(|&mut axis| mask.broadcast_stride(axis, sizes.len()) > 0);
    let matches = Matches::find(context, &mask.along(sizes, &masked)?, Predicate::NONZERO)?;
    if !matches.is_empty() {
        matches.transfer::<true>(context, Plan::new(x.as_view(), &masked, 0, |_| 0), value, x);
    }
    Ok(())
}

/// An axis has two strides: in the tensor, and in the packed selection.
struct Plan {
    masked: Axes<1>,
    /// From one match to the next in the selection.
    step: usize,
    row: Axis<2>,
    inner: Axis<2>,
    outer: Axes<2>,
}

impl Plan {
    fn new(x: &View, masked: &[usize], step: usize, packed: impl Fn(usize) -> usize) -> Self {
        let (sizes, strides) = (x.sizes(), x.strides());
        let rest = layout::memory_order(sizes, strides).into_iter().filter(|a| !masked.contains(a));
        let mut outer = Axes::merged(rest.map(|a| Axis::new(sizes[a], [strides[a], packed(a)])));
        let masked = Axes::merged(masked.iter().map(|&a| Axis::new(sizes[a], [strides[a]])));
        let is_row = |axis: &Axis<2>| {
            let inside = masked.0.iter().all(|masked| axis.strides[0] <= masked.strides[0]);
            axis.strides == [1, 1] || (inside && axis.size > 4)
        };
        let row = if outer.0.last().is_some_and(is_row) { outer.pop() } else { Axis::UNIT };
        Self { masked, step, row, inner: outer.pop(), outer }
    }

    fn lines(&self) -> usize {
        self.outer.len() * self.inner.size
    }

    fn each(&self) -> Move {
        Move { at: [0; 2], lines: Axis::UNIT, step: self.step, row: self.row }
    }

    /// Whether a segment is best moved by its words. Otherwise they are decoded, once for all lines.
    fn suits_words<const PUT: bool>(&self, level: SimdLevel, words: &[u64], count: usize) -> bool {
        let contiguous = matches!(self.masked.0[..], [Axis { strides: [1], .. }])
            && self.row.size == 1
            && (self.step == 1 || (PUT && self.step == 0));
        let in_runs = || words.iter().filter(|&&word| word == u64::MAX).count() * 128 >= count;
        contiguous
            && words.len() >= FEW_WORDS
            && count * DENSE >= words.len() * 64
            && (!PUT || dispatch!(level, |simd| has_avx512(simd)) || in_runs())
    }

    /// Visits a range of lines, as many at a time as step evenly, with the offsets of the first.
    #[inline(never)]
    fn each_line(
        &self,
        mut lines: std::ops::Range<usize>,
        base: [usize; 2],
        visit: impl Fn([usize; 2], Axis<2>),
    ) {
        let Axis { size, strides } = self.inner;
        let (mut outer, mut first) = (self.outer.offsets(lines.start / size), lines.start % size);
        while !lines.is_empty() {
            let (at, count) = (outer.step(), lines.len().min(size - first));
            visit([0, 1].map(|i| base[i] + at[i] + first * strides[i]), Axis::new(count, strides));
            (lines.start, first) = (lines.start + count, 0);
        }
    }
}
