//! Moving the selected part of a tensor to a packed one, and back.
//!
//! Some axes of the tensor are those of the mask. Of the rest, the innermost may be a row that
//! moves as one; the others are *repeats*, in each of which the same selection is made.
//!
//! To gather stands for this loop, and to scatter for its reverse:
//!
//! ```text
//! for each repeat:
//!     for k, position in the matches:
//!         selection[repeat, k, :] = x[repeat, position, :]
//! ```
//!
//! For `x[:, mask]` with `x` of shape (8, 1000, 3), there are 8 repeats and rows of 3. The mask's bits
//! are decoded once, and serve all the repeats.

use super::moves::{Move, Pair};
use crate::search::decode::{self, CHUNK, NO_OFFSETS, Segment};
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
/// With one element in this many selected, it pays to move them by vectors, straight from the words
/// of bits.
const DENSE: usize = 6;
/// The fewest words on which that is worth setting up.
const FEW_WORDS: usize = 4;
/// A strided axis of no more elements than this is taken as repeats, and not as a very short row.
const FEW_COLUMNS: usize = 4;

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

    /// The shape of `x[mask]`.
    fn selection(&self, x: &View, dim: usize) -> Result<Dims> {
        let sizes = x.sizes();
        let mask = &self.sizes[..];
        ensure!(
            sizes.get(dim..).is_some_and(|rest| rest.starts_with(mask)),
            "x has shape {sizes:?}, which from dim {dim} on does not start with the mask's, {mask:?}"
        );
        Ok([&sizes[..dim], &[self.len()], &sizes[dim + mask.len()..]].concat().into())
    }

    fn plan(&self, x: &View, dim: usize, packed: &View) -> Plan {
        let end = dim + self.sizes.len();
        let rank = x.sizes().len() + 1 - self.sizes.len();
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
        // SAFETY: `to` is borrowed exclusively, and each task writes the rows of its own matches in
        // its own repeats, with elements of the same dtype.
        let to = unsafe { Shared::of(to) };
        let width = from.dtype().size();
        let segments = self.starts.len() - 1;
        let repeats = plan.repeats();
        let row_bytes = plan.row.size * width;
        let read = (self.len() * row_bytes.max(VECTOR_BYTES)).min(self.bits.len() * 64 * row_bytes);
        let bytes = read.saturating_mul(repeats) / segments + SEGMENT / 8;
        // A segment's work is cut between its repeats, and if those are too few, between its matches.
        let parts = (bytes / TASK_BYTES).max(1);
        let by_repeat = parts.min(repeats);
        let by_match = (parts / repeats).clamp(1, SEGMENT);
        let share = |all: usize, part: usize, of: usize| {
            let at = |part: usize| all / of * part + part.min(all % of);
            at(part)..at(part + 1)
        };
        context.run(
            segments * by_repeat * by_match,
            Cost::of_bytes(bytes / (by_repeat * by_match)),
            &|tasks| {
                let mut offsets = NO_OFFSETS;
                let mut remainders = NO_OFFSETS;
                let mut places = [0; CHUNK];
                let pair = Pair::<PUT> { from: from.span(), to: to.span(), width };
                for task in tasks {
                    let segment = task / (by_repeat * by_match);
                    let part = task % (by_repeat * by_match);
                    let matches = self.segment(segment);
                    let first = self.starts[segment];
                    let repeats = share(repeats, part / by_match, by_repeat);
                    if by_match == 1 && plan.suits_words::<PUT>(context.simd, matches) {
                        plan.each_repeat(
                            repeats,
                            [segment * SEGMENT, first * plan.match_stride],
                            |at, repeats| {
                                pair.words(
                                    context.simd,
                                    matches,
                                    Move { at, repeats, ..plan.each() },
                                );
                            },
                        );
                        continue;
                    }
                    let wanted = share(matches.count, part % by_match, by_match);
                    let mut done = 0;
                    dispatch!(context.simd, |simd| {
                        decode::each_chunk(
                            simd,
                            matches,
                            &mut offsets,
                            #[inline(always)]
                            |start, found| {
                                let before = done;
                                done += found.len();
                                let [low, high] =
                                    [wanted.start, wanted.end].map(|at| at.clamp(before, done));
                                let found = &mut found[low - before..high - before];
                                let places = &mut places[..high - low];
                                places.fill(0);
                                decode::coordinates(
                                    found,
                                    &mut remainders,
                                    segment * SEGMENT + start,
                                    &plan.masked.0,
                                    places,
                                );
                                if low < high {
                                    plan.each_repeat(
                                        repeats.clone(),
                                        [0, (first + low) * plan.match_stride],
                                        |at, repeats| {
                                            pair.rows(places, Move { at, repeats, ..plan.each() });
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

/// The axes of a tensor, sorted by their parts in a transfer. All but the masked ones have two
/// strides: in the tensor, and in the packed selection.
struct Plan {
    /// The axes that the mask stands for.
    masked: Axes<1>,
    /// From one match to the next in the selection.
    match_stride: usize,
    row: Axis<2>,
    /// The innermost axis of the repeats.
    inner: Axis<2>,
    /// Their other axes.
    outer: Axes<2>,
}

impl Plan {
    fn new(
        x: &View,
        masked: &[usize],
        match_stride: usize,
        packed: impl Fn(usize) -> usize,
    ) -> Self {
        let sizes = x.sizes();
        let strides = x.strides();
        let rest =
            layout::memory_order(sizes, strides).into_iter().filter(|axis| !masked.contains(axis));
        let mut outer =
            Axes::merged(rest.map(|axis| Axis::new(sizes[axis], [strides[axis], packed(axis)])));
        let masked =
            Axes::merged(masked.iter().map(|&axis| Axis::new(sizes[axis], [strides[axis]])));
        let is_row = |axis: &Axis<2>| {
            let inside = masked.0.iter().all(|masked| axis.strides[0] <= masked.strides[0]);
            axis.strides == [1, 1] || (inside && axis.size > FEW_COLUMNS)
        };
        let row = if outer.0.last().is_some_and(is_row) { outer.pop() } else { Axis::UNIT };
        Self { masked, match_stride, row, inner: outer.pop(), outer }
    }

    fn repeats(&self) -> usize {
        self.outer.len() * self.inner.size
    }

    fn each(&self) -> Move {
        Move { at: [0; 2], repeats: Axis::UNIT, match_stride: self.match_stride, row: self.row }
    }

    /// Whether a segment is best moved by its words. Otherwise they are decoded, once for all repeats.
    fn suits_words<const PUT: bool>(
        &self,
        level: SimdLevel,
        Segment { words, count }: Segment,
    ) -> bool {
        let contiguous = matches!(self.masked.0[..], [Axis { strides: [1], .. }])
            && self.row.size == 1
            && (self.match_stride == 1 || (PUT && self.match_stride == 0));
        // Whether at least half of the matches are in words that are full.
        let mostly_full = || words.iter().filter(|&&word| word == u64::MAX).count() * 128 >= count;
        contiguous
            && words.len() >= FEW_WORDS
            && count * DENSE >= words.len() * 64
            && (!PUT || dispatch!(level, |simd| has_avx512(simd)) || mostly_full())
    }

    /// Visits a range of repeats, as many at a time as lie at one stride, with the offsets of the
    /// first.
    #[inline(never)]
    fn each_repeat(
        &self,
        mut repeats: std::ops::Range<usize>,
        base: [usize; 2],
        visit: impl Fn([usize; 2], Axis<2>),
    ) {
        let Axis { size, strides } = self.inner;
        let mut outer = self.outer.offsets(repeats.start / size);
        let mut first = repeats.start % size;
        while !repeats.is_empty() {
            let at = outer.step();
            let count = repeats.len().min(size - first);
            visit([0, 1].map(|i| base[i] + at[i] + first * strides[i]), Axis::new(count, strides));
            (repeats.start, first) = (repeats.start + count, 0);
        }
    }
}
