//! Walks the broadcast pairs of rows in batches, and sums along them.

use std::marker::PhantomData;
use std::ops::Range;

use super::Paired;
use super::kernel::{self, BLOCK, Batch, Rows};
use super::nest::{EACH, Nest, PAIR, Span};
use super::stage::{Stage, step};
use crate::copy::copy_run;
use crate::flat::Scratch;
use crate::layout::{self, Axes, Axis, Dims};
use crate::ops::reduce::{Partial, SHORT_ROW};
use crate::parallel::Shared;
use crate::simd::{Float, Reader, Real, dispatch};
use crate::{Context, View};

/// Elements a side in a batch that is read once: long streams, yet enough batches for threads.
const STREAMED: usize = 32768;
/// In a batch that is read again, or copied, from the first-level cache.
pub(super) const CACHED: usize = 2048;
/// The fewest strided rows in a batch. If they are a transpose, they fill a cache line.
const STRIDED_ROWS: usize = 16;
/// The fewest pairs in a batch that is read down its columns, so that each is a stream.
const TALL: usize = 512;
/// With fewer tasks than this, each is split so that threads can share the work.
pub(super) const TASKS: usize = 64;

/// The pairs of two tensors of `T`, and a third tensor with an element for each pair.
pub(super) struct Pairs<'a, T> {
    pub context: &'a Context<'a>,
    pub paired: Paired,
    inputs: [&'a View<'a>; 2],
    /// The output, or its gradient.
    pub each: &'a View<'a>,
    pub width: usize,
    strided: bool,
    /// Tasks that share each row. More than one only for a few, long rows.
    parts: usize,
    /// With several parts, each one's sum for each pair, once [`Self::share_sums`] has run.
    shares: Vec<f64>,
    element: PhantomData<T>,
}

/// A thread's buffers. Each has a vector to spare.
pub(super) struct Buffers<T: Float> {
    stages: [Stage; 2],
    totals: Vec<f64>,
    /// A number for each element of a batch of short rows.
    pub terms: Vec<T::Real>,
    /// A number for each pair of a batch: its sum, or in backward then its weight.
    pub sums: Vec<T::Real>,
    pub raw: Vec<T>,
    pub gradients: [Scratch; 2],
}

impl<T: Float> Buffers<T> {
    /// Adds the first `pairs` sums to the totals.
    fn carry(&mut self, pairs: usize) {
        self.totals.resize(pairs, 0.0);
        self.totals.iter_mut().zip(&self.sums).for_each(|(total, &sum)| *total += sum.into());
    }

    /// Makes the totals, if there are any, the sums.
    fn round_totals(&mut self) {
        self.sums
            .iter_mut()
            .zip(&self.totals)
            .for_each(|(sum, &total)| *sum = Real::from_f64(total));
    }
}

impl<'a, T: Float<Real: Partial>> Pairs<'a, T> {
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
        let (shares, element) = (Vec::new(), PhantomData);
        Self { context, paired, inputs, each, width, strided, parts, shares, element }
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

    /// Cuts one of `parts` parts of a row into stretches that are few enough columns to stage.
    /// Each starts at a whole vector, and none is a short row unless the row is.
    pub fn segments(&self, part: usize, parts: usize) -> impl Iterator<Item = Range<usize>> {
        let rows = self.each.len().min(STRIDED_ROWS).next_power_of_two();
        let len = if self.strided { 4 * CACHED / rows } else { STREAMED };
        let (count, width) = ((self.width / len).max(1), self.width);
        (part * count / parts..(part + 1) * count / parts)
            .map(move |i| i * len..if i + 1 < count { (i + 1) * len } else { width })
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
            let rows = [span.first[side], span.steps[side], span.pairs];
            // SAFETY: passed on from the caller.
            unsafe { buffers.stages[side].rows(self.inputs[side], rows, columns) }
        });
        let (level, paired) = (self.context.simd, self.paired);
        Batch { level, paired, sides, pairs: span.pairs, width: columns.len() }
    }

    /// Calls `visit` on every part of every batch, with the batch's index.
    pub fn for_each_part(
        &self,
        nest: &Nest,
        visit: impl Fn(Span, [usize; 3], &mut Buffers<T>) + Sync,
    ) {
        let parts = self.parts;
        self.context.run(nest.batches() * parts, self.batch_bytes(nest) / parts, &|tasks| {
            let mut buffers = self.buffers(nest);
            for task in tasks {
                // A task's neighbours continue its rows.
                visit(nest.batch(task / parts), [task / parts, task % parts, parts], &mut buffers);
            }
        });
    }

    /// If the rows are few and long, sums them on all threads, for [`Self::sums`] to look up.
    pub fn share_sums(&mut self) {
        if self.parts == 1 {
            return;
        }
        let mut shares = vec![0.0; self.each.len() * self.parts];
        let (to, nest) = (Shared(shares.as_mut_ptr()), self.nest(self.axes(|_| true), STREAMED));
        // SAFETY: the spans come from the tensors' own axes, and each part has its own share.
        self.for_each_part(&nest, |span, [_, part, parts], buffers| unsafe {
            self.totals(span, part, parts, buffers);
            for (i, &total) in buffers.totals.iter().enumerate() {
                to.at((span.first[PAIR] + i * span.steps[PAIR]) * parts + part).write(total);
            }
        });
        self.shares = shares;
    }

    /// Fills `buffers.sums` with each pair's squared distance or dot product.
    ///
    /// # Safety
    /// As for [`Self::batch`].
    pub unsafe fn sums(&self, span: Span, buffers: &mut Buffers<T>) {
        // SAFETY: passed on from the caller.
        unsafe {
            if !self.shares.is_empty() {
                for (i, sum) in buffers.sums[..span.pairs].iter_mut().enumerate() {
                    let first = (span.first[PAIR] + i * span.steps[PAIR]) * self.parts;
                    *sum = Real::from_f64(self.shares[first..first + self.parts].iter().sum());
                }
            } else if self.segments(0, 1).nth(1).is_some() {
                self.totals(span, 0, 1, buffers);
                buffers.round_totals();
            } else {
                self.segment_sums(span, &(0..self.width), buffers);
            }
        }
    }

    /// Fills `buffers.totals` with each pair's sum over a part of its columns.
    unsafe fn totals(&self, span: Span, part: usize, parts: usize, buffers: &mut Buffers<T>) {
        buffers.totals.clear();
        for columns in self.segments(part, parts) {
            // SAFETY: passed on from the caller.
            unsafe { self.segment_sums(span, &columns, buffers) };
            buffers.carry(span.pairs);
        }
    }

    /// As [`Self::sums`], for a span that [runs down columns](Nest::runs_down_columns).
    unsafe fn sums_by_columns(&self, span: Span, buffers: &mut Buffers<T>) {
        buffers.totals.clear();
        for column in (0..self.width).step_by(BLOCK) {
            let sides = [0, 1].map(|side| {
                let (input, pitch) = (self.inputs[side], step(self.inputs[side]) * size_of::<T>());
                let first =
                    input.data.wrapping_add(span.first[side] * size_of::<T>() + column * pitch);
                Rows { reader: Reader::new(input, span.steps[side]), first, pitch }
            });
            let size = [span.pairs, BLOCK.min(self.width - column)];
            buffers.sums.fill(Default::default());
            // SAFETY: these are columns of the span's rows, and the sums have a vector to spare.
            dispatch!(self.context.simd, simd => unsafe {
                kernel::add_columns::<_, T>(simd, self.paired, sides, size, &mut buffers.sums);
            });
            if self.width > BLOCK {
                buffers.carry(span.pairs);
            }
        }
        buffers.round_totals();
    }

    #[inline(never)]
    unsafe fn segment_sums(&self, span: Span, columns: &Range<usize>, buffers: &mut Buffers<T>) {
        // SAFETY: passed on from the caller; the buffers were sized for the span's nest.
        unsafe {
            let batch = self.batch(span, columns, buffers);
            let Buffers { terms, sums, .. } = buffers;
            dispatch!(self.context.simd, simd => batch.sums::<_, T>(simd, terms, sums));
        }
    }

    /// # Safety
    /// `each` is writable.
    pub unsafe fn forward(mut self) {
        self.share_sums();
        let tall = Nest::new(
            self.axes(|_| true),
            (8 * STREAMED / self.width.max(1)).next_power_of_two().clamp(TALL, CACHED),
        );
        let by_columns = self.strided && self.parts == 1 && tall.runs_down_columns();
        let nest = if by_columns { tall } else { self.nest(self.axes(|_| true), STREAMED) };
        let bytes = if self.parts > 1 { 1 } else { self.batch_bytes(&nest) };
        self.context.run(nest.batches(), bytes, &|indices| {
            let mut buffers = self.buffers(&nest);
            for span in indices.map(|index| nest.batch(index)) {
                let to = self.each.data.cast::<T>().wrapping_add(span.first[EACH]);
                let direct = span.steps[EACH] == 1 && span.pairs.is_multiple_of(T::LANES);
                // SAFETY: the spans come from the tensors' own axes, and each writes its own
                // outputs: whole vectors of them, or by way of a buffer.
                unsafe {
                    if by_columns {
                        self.sums_by_columns(span, &mut buffers);
                    } else {
                        self.sums(span, &mut buffers);
                    }
                    let values = if direct { to } else { buffers.raw.as_mut_ptr() };
                    let (sums, next) = (&buffers.sums[..], self.next_rows(span));
                    dispatch!(self.context.simd, simd => {
                        kernel::values::<_, T>(simd, self.paired, sums, span.pairs, values, next);
                    });
                    if !direct {
                        copy_run(values, 1, to, span.steps[EACH], span.pairs);
                    }
                }
            }
        });
    }

    /// For short rows, each input's row after `span`, and the bytes from one to the next.
    fn next_rows(&self, span: Span) -> [(*const u8, usize); 2] {
        [0, 1].map(|side| {
            let pitch = if span.steps[side] <= SHORT_ROW { span.steps[side] } else { 0 };
            let offset = (span.first[side] + span.pairs * pitch) * size_of::<T>();
            (self.inputs[side].data.wrapping_add(offset).cast_const(), pitch * size_of::<T>())
        })
    }
}
