//! Walks the broadcast pairs of rows in batches, and sums along them.

use std::marker::PhantomData;
use std::ops::Range;

use super::Paired;
use super::kernel::Batch;
use super::plan::{CACHED, Nest, PAIR, Part, STREAMED, Span, Strip};
use super::stage::{Stage, step};
use crate::layout::{self, Axes, Axis, Dims};
use crate::parallel::{Shares, TASKS};
use crate::scratch::Scratch;
use crate::simd::{Float, Partial, Real, SHORT_ROW, dispatch};
use crate::{Context, View};

/// The fewest strided rows in a batch. If they are a transpose, they fill a cache line.
const STRIDED_ROWS: usize = 16;
/// Elements a side that are staged at a time from so many wide rows: the second-level cache's
/// share.
const STAGED: usize = 8192;
/// The most pairs whose sums are kept, which bounds the memory. With more, each use sums again.
const MOST_KNOWN: usize = 1 << 20;

/// The pairs of two tensors of `T`, and a third tensor with an element for each pair.
pub(super) struct Traversal<'a, T> {
    pub context: &'a Context<'a>,
    pub paired: Paired,
    pub inputs: [&'a View<'a>; 2],
    /// The output, or its gradient.
    pub each: &'a View<'a>,
    pub width: usize,
    pub strided: bool,
    /// Tasks that share each row. More than one only for a few, long rows.
    pub parts: usize,
    /// With several parts, each pair's sum, once [`Self::share_sums`] has run.
    known: Vec<f64>,
    element: PhantomData<T>,
}

/// A thread's buffers. Each has a vector to spare.
pub(super) struct Buffers<T: Float> {
    stages: [Stage; 2],
    pub totals: Vec<f64>,
    /// A number for each element of a batch of short rows.
    pub terms: Vec<T::Real>,
    /// A number for each pair of a batch: its sum, or in backward then its weight.
    pub sums: Vec<T::Real>,
    pub raw: Vec<T>,
    pub gradients: [Scratch; 2],
}

impl<T: Float> Buffers<T> {
    /// Adds the first `pairs` sums to the totals.
    pub fn carry(&mut self, pairs: usize) {
        self.totals.resize(pairs, 0.0);
        self.totals.iter_mut().zip(&self.sums).for_each(|(total, &sum)| *total += sum.into());
    }

    /// Makes the totals, if there are any, the sums.
    pub fn round_totals(&mut self) {
        self.sums
            .iter_mut()
            .zip(&self.totals)
            .for_each(|(sum, &total)| *sum = Real::from_f64(total));
    }
}

impl<'a, T: Float<Real: Partial>> Traversal<'a, T> {
    /// # Safety
    /// The inputs have rows of one width, and their other dims broadcast to `each`, which is not
    /// empty. All hold `T`.
    pub unsafe fn new(
        context: &'a Context,
        paired: Paired,
        inputs: [&'a View; 2],
        each: &'a View,
    ) -> Self {
        let width = *inputs[0].sizes().last().expect("rows were checked");
        let strided = inputs.iter().any(|input| step(input) != 1);
        let parts = (TASKS / each.len()).min(width / STREAMED).max(1);
        let (known, element) = (Vec::new(), PhantomData);
        Self { context, paired, inputs, each, width, strided, parts, known, element }
    }

    /// The axes of `each` that `keep` accepts, by whether the first input steps along them.
    pub fn axes(&self, keep: impl Fn(bool) -> bool) -> Axes<5> {
        let sizes = self.each.sizes();
        // An input's size along an axis of `each`, and its stride if that is over 1.
        let along = |side: usize, axis: usize| {
            let input = self.inputs[side];
            match (axis + input.sizes().len() - 1).checked_sub(sizes.len()) {
                Some(own) if input.sizes()[own] != 1 => (input.sizes()[own], input.strides()[own]),
                _ => (1, 0),
            }
        };
        let own: Dims = (0..sizes.len()).map(|axis| along(0, axis).0).collect();
        let (pairs, rows) = (layout::row_major(sizes), layout::row_major(&own));
        Axes::merged((0..sizes.len()).filter(|&axis| keep(own[axis] != 1)).map(|axis| {
            let row = if own[axis] == 1 { 0 } else { rows[axis] };
            let each = self.each.strides()[axis];
            Axis::new(sizes[axis], [along(0, axis).1, along(1, axis).1, each, pairs[axis], row])
        }))
    }

    /// Cuts `axes` into batches of about `elements` a side.
    pub fn nest(&self, axes: Axes<5>, elements: usize) -> Nest {
        let copied = self.strided || self.width <= SHORT_ROW;
        let pairs = if copied { CACHED } else { elements } / self.width.max(1);
        // At least two pairs, which are summed side by side.
        Nest::new(axes, pairs.next_power_of_two().max(if self.strided { STRIDED_ROWS } else { 2 }))
    }

    /// Bytes that a batch of `nest` reads.
    pub fn batch_bytes(&self, nest: &Nest) -> usize {
        2 * nest.chunk * self.width.max(1) * size_of::<T>()
    }

    pub fn buffers(&self, nest: &Nest) -> Buffers<T> {
        let terms = if self.width <= SHORT_ROW { nest.chunk * self.width + T::LANES } else { 0 };
        Buffers {
            stages: Default::default(),
            totals: Vec::new(),
            gradients: Default::default(),
            terms: vec![Default::default(); terms],
            sums: vec![Default::default(); nest.chunk + T::LANES],
            raw: vec![Default::default(); nest.chunk + T::LANES],
        }
    }

    /// Cuts a part of a row into stretches that are few enough columns to stage.
    /// Each starts at a whole vector, and none is a short row unless the row is.
    pub fn segments(&self, part: Part) -> impl Iterator<Item = Range<usize>> {
        let rows = self.each.len().min(STRIDED_ROWS).next_power_of_two();
        let len = if self.strided { STAGED / rows } else { STREAMED };
        let (count, width) = ((self.width / len).max(1), self.width);
        part.share(count).map(move |i| i * len..if i + 1 < count { (i + 1) * len } else { width })
    }

    /// # Safety
    /// `span` comes from this tensor's axes, as does every other used with these buffers, and
    /// with the same steps. The batch lasts until the buffers' next one.
    pub unsafe fn batch(
        &self,
        span: Span,
        columns: &Range<usize>,
        buffers: &mut Buffers<T>,
    ) -> Batch {
        let sides = [0, 1].map(|side| {
            // SAFETY: passed on from the caller.
            unsafe { buffers.stages[side].rows(self.inputs[side], span.along(side), columns) }
        });
        let (level, paired) = (self.context.simd, self.paired);
        Batch { level, paired, sides, pairs: span.pairs, width: columns.len() }
    }

    /// Calls `visit` on every part of some `batches`, with the batch's index.
    pub fn for_each_part(
        &self,
        nest: &Nest,
        batches: Range<usize>,
        visit: impl Fn(usize, Span, Part, &mut Buffers<T>) + Sync,
    ) {
        let parts = self.parts;
        self.context.run(batches.len() * parts, self.batch_bytes(nest) / parts, &|tasks| {
            let mut buffers = self.buffers(nest);
            for task in tasks {
                // A task's neighbours continue its rows.
                let (index, part) =
                    (batches.start + task / parts, Part { index: task % parts, of: parts });
                visit(index, nest.batch(index), part, &mut buffers);
            }
        });
    }

    /// If the rows are few and long, sums them on all threads, for [`Self::sums`] to look up.
    pub fn share_sums(&mut self) {
        if self.parts == 1 || self.each.len() > MOST_KNOWN {
            return;
        }
        let mut shares = Shares::new(self.each.len(), self.parts, 1);
        let nest = self.nest(self.axes(|_| true), STREAMED);
        // SAFETY: the spans come from the tensors' own axes, and each part has its own share.
        self.for_each_part(&nest, 0..nest.batches(), |_, span, part, buffers| unsafe {
            self.totals(span, part, buffers);
            let Strip { first, step, .. } = span.along(PAIR);
            for (i, &total) in buffers.totals.iter().enumerate() {
                shares.put((first + i * step) * part.of + part.index, &[total]);
            }
        });
        self.known = shares.totals().flatten().copied().collect();
    }

    /// Fills `buffers.sums` with each pair's squared distance or dot product.
    ///
    /// # Safety
    /// As for [`Self::batch`].
    pub unsafe fn sums(&self, span: Span, buffers: &mut Buffers<T>) {
        // SAFETY: passed on from the caller.
        unsafe {
            if !self.known.is_empty() {
                let Strip { first, step, count } = span.along(PAIR);
                for (i, sum) in buffers.sums[..count].iter_mut().enumerate() {
                    *sum = Real::from_f64(self.known[first + i * step]);
                }
            } else if self.segments(Part::WHOLE).nth(1).is_some() {
                self.totals(span, Part::WHOLE, buffers);
                buffers.round_totals();
            } else {
                self.segment_sums(span, &(0..self.width), buffers);
            }
        }
    }

    /// Fills `buffers.totals` with each pair's sum over a part of its columns.
    ///
    /// # Safety
    /// As for [`Self::batch`].
    unsafe fn totals(&self, span: Span, part: Part, buffers: &mut Buffers<T>) {
        buffers.totals.clear();
        for columns in self.segments(part) {
            // SAFETY: passed on from the caller.
            unsafe { self.segment_sums(span, &columns, buffers) };
            buffers.carry(span.pairs);
        }
    }

    /// # Safety
    /// As for [`Self::batch`].
    #[inline(never)]
    unsafe fn segment_sums(&self, span: Span, columns: &Range<usize>, buffers: &mut Buffers<T>) {
        // SAFETY: passed on from the caller; the buffers were sized for the span's nest.
        unsafe {
            let batch = self.batch(span, columns, buffers);
            let Buffers { terms, sums, .. } = buffers;
            dispatch!(self.context.simd, simd => batch.sums::<_, T>(simd, terms, sums));
        }
    }
}
