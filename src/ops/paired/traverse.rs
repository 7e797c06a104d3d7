//! Walks the broadcast pairs of rows in batches, and sums along them. A row is an input's last
//! axis.

use std::marker::PhantomData;
use std::ops::Range;

use super::Paired;
use super::kernel::{Batch, Side};
use super::plan::{CACHED, Nest, PAIR, Part, STREAMED, Sequence, Strip};
use symsum_base::driver::reduce::{Number, SHORT_ROW};
use symsum_base::driver::{Grid, Shares, Stage, TASKS};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::repeat;
use symsum_base::simd::{Float, Real, dispatch};
use symsum_base::tensor::layout::{self, Axes, Axis, Dims};
use symsum_base::tensor::view::View;

/// The fewest strided rows in a batch. If the input is a transpose, so many neighbours in a column
/// fill a cache line.
const STRIDED_ROWS: usize = 16;
/// Elements of each input that are staged at a time from wide, strided rows. It is their share of
/// the second-level cache.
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
    /// Elements in a row.
    pub width: usize,
    /// Whether either input's rows are not contiguous.
    pub strided: bool,
    /// Tasks that share each row. More than one only for a few, long rows.
    pub parts: usize,
    /// With several parts, each pair's sum, once [`Self::share_sums`] has run.
    known: Vec<f64>,
    element: PhantomData<T>,
}

/// A thread's buffers. Those of numbers have a vector to spare.
pub(super) struct Buffers<T: Float> {
    pub inputs: [Stage; 2],
    /// For the values, or for their gradients.
    pub each: Stage,
    /// Each pair's sum in 64 bits, where its rows are summed a range of columns at a time.
    pub totals: Vec<f64>,
    /// A number for each element of a batch of short rows.
    pub terms: Vec<T::Real>,
    /// A number for each pair of a batch: its sum, or in backward then its weight.
    pub sums: Vec<T::Real>,
}

impl<T: Float> Buffers<T> {
    /// Adds the first `pairs` sums to the totals.
    pub fn carry(&mut self, pairs: usize) {
        self.totals.resize(pairs, 0.0);
        self.totals.iter_mut().zip(&self.sums).for_each(|(total, &sum)| *total += sum.into());
    }

    /// Replaces the sums with the rounded totals, if there are any.
    pub fn round_totals(&mut self) {
        let both = self.sums.iter_mut().zip(&self.totals);
        both.for_each(|(sum, &total)| *sum = Real::from_f64(total));
    }
}

impl<'a, T: Float<Real: Number>> Traversal<'a, T> {
    /// The inputs have rows of one width, and their other dims broadcast to `each`, which is not
    /// empty. All hold `T`.
    pub fn new(
        context: &'a Context,
        paired: Paired,
        inputs: [&'a View; 2],
        each: &'a View,
    ) -> Self {
        let width = *inputs[0].sizes().last().expect("rows were checked");
        let strided = inputs.iter().any(|input| column_stride(input) != 1);
        let parts = (TASKS / each.len()).min(width / STREAMED).max(1);
        Self {
            context,
            paired,
            inputs,
            each,
            width,
            strided,
            parts,
            known: Vec::new(),
            element: PhantomData,
        }
    }

    /// The axes of `each` that `keep` accepts. It is told whether the first input has the axis, as
    /// opposed to being broadcast along it.
    pub fn axes(&self, keep: impl Fn(bool) -> bool) -> Axes<5> {
        let sizes = self.each.sizes();
        // The first input's sizes, with a 1 for each axis that it lacks.
        let mut x1_sizes = Dims::from_elem(1, sizes.len() + 1 - self.inputs[0].sizes().len());
        x1_sizes.extend_from_slice(self.inputs[0].sizes());
        let pairs = layout::row_major(sizes);
        let rows = layout::row_major(&x1_sizes[..sizes.len()]);
        Axes::merged((0..sizes.len()).filter(|&axis| keep(x1_sizes[axis] != 1)).map(|axis| {
            let [x1, x2] = self.inputs.map(|input| input.broadcast_stride(axis, x1_sizes.len()));
            let row = if x1_sizes[axis] == 1 { 0 } else { rows[axis] };
            Axis::new(sizes[axis], [x1, x2, self.each.strides()[axis], pairs[axis], row])
        }))
    }

    /// Cuts `axes` into batches of about `elements` of each input.
    pub fn nest(&self, axes: Axes<5>, elements: usize) -> Nest {
        let copied = self.strided || self.width <= SHORT_ROW;
        let pairs = if copied { CACHED } else { elements } / self.width.max(1);
        // At least two pairs, which are summed side by side.
        Nest::new(axes, pairs.next_power_of_two().max(if self.strided { STRIDED_ROWS } else { 2 }))
    }

    /// Bytes that so many pairs read.
    pub fn bytes(&self, pairs: usize) -> usize {
        2 * pairs * self.width.max(1) * size_of::<T>()
    }

    /// For batches of up to so many pairs.
    pub fn buffers(&self, pairs: usize) -> Buffers<T> {
        let terms = if self.width <= SHORT_ROW { pairs * self.width + T::LANES } else { 0 };
        let [terms, sums] = [terms, pairs + T::LANES].map(|len| vec![Default::default(); len]);
        let (inputs, each, totals) = Default::default();
        Buffers { inputs, each, totals, terms, sums }
    }

    /// The columns of a part of a row, in chunks that are small enough to stage. Each starts at a
    /// whole vector. The last takes all that is left, so none looks like a short row unless the
    /// row is one.
    pub fn chunks(&self, part: Part) -> impl Iterator<Item = Range<usize>> {
        let rows = self.each.len().min(STRIDED_ROWS).next_power_of_two();
        let len = if self.strided { STAGED / rows } else { STREAMED };
        let width = self.width;
        let count = (width / len).max(1);
        part.share(count).map(move |i| i * len..if i + 1 < count { (i + 1) * len } else { width })
    }

    /// Some `columns` of a sequence's rows.
    pub fn batch<'s>(
        &'s self,
        sequence: Sequence,
        columns: &Range<usize>,
        [x1_stage, x2_stage]: &'s mut [Stage; 2],
    ) -> Batch<'s, T> {
        let sides = [(0, x1_stage), (1, x2_stage)]
            .map(|(i, stage)| rows(self.inputs[i], sequence.along(i), columns, stage));
        Batch {
            level: self.context.simd,
            paired: self.paired,
            sides,
            pairs: sequence.pairs,
            width: columns.len(),
        }
    }

    /// If the rows are few and long, sums them on all threads, for [`Self::sums`] to look up.
    pub fn share_sums(&mut self) {
        if self.parts == 1 || self.each.len() > MOST_KNOWN {
            return;
        }
        let nest = self.nest(self.axes(|_| true), STREAMED);
        let parts = self.parts;
        let shares = Shares::new(nest.batches(), parts);
        self.context.run(
            nest.batches() * parts,
            Cost::of_bytes(self.bytes(nest.batch_len) / parts),
            &|tasks| {
                let mut buffers = self.buffers(nest.batch_len);
                for task in tasks {
                    self.totals(nest.batch(task / parts), Part::new(task, parts), &mut buffers);
                    shares.put(task, &buffers.totals);
                }
            },
        );
        self.known = repeat(0.0, self.each.len());
        for (index, totals) in shares.totals().enumerate() {
            let Strip { first, stride, .. } = nest.batch(index).along(PAIR);
            (0..totals.len()).for_each(|i| self.known[first + i * stride] = totals[i]);
        }
    }

    /// Fills `buffers.sums` with each pair's squared distance or dot product.
    pub fn sums(&self, sequence: Sequence, buffers: &mut Buffers<T>) {
        if !self.known.is_empty() {
            let Strip { first, stride, count } = sequence.along(PAIR);
            for (i, sum) in buffers.sums[..count].iter_mut().enumerate() {
                *sum = Real::from_f64(self.known[first + i * stride]);
            }
        } else if self.chunks(Part::WHOLE).nth(1).is_some() {
            self.totals(sequence, Part::WHOLE, buffers);
            buffers.round_totals();
        } else {
            self.chunk_sums(sequence, &(0..self.width), buffers);
        }
    }

    /// Fills `buffers.totals` with each pair's sum over a part of its columns.
    fn totals(&self, sequence: Sequence, part: Part, buffers: &mut Buffers<T>) {
        buffers.totals.clear();
        for columns in self.chunks(part) {
            self.chunk_sums(sequence, &columns, buffers);
            buffers.carry(sequence.pairs);
        }
    }

    #[inline(never)]
    fn chunk_sums(&self, sequence: Sequence, columns: &Range<usize>, buffers: &mut Buffers<T>) {
        let Buffers { inputs, terms, sums, .. } = buffers;
        let batch = self.batch(sequence, columns, inputs);
        dispatch!(self.context.simd, |simd| batch.sums(simd, terms, sums));
    }
}

/// Some `columns` of a strip of an input's rows.
/// They are staged if they are strided, or short and not packed end to end.
fn rows<'a, T: Float>(
    input: &'a View,
    strip: Strip,
    columns: &Range<usize>,
    stage: &'a mut Stage,
) -> Side<'a, T> {
    let Strip { first, stride: pitch, count } = strip;
    let stride = column_stride(input);
    let width = columns.len();
    let grid = Grid { start: first + columns.start * stride, pitch, step: stride };
    let span = input.span().cast().skip(grid.start);
    // Whether one long row serves every pair.
    let repeated = pitch == 0 && width > SHORT_ROW;
    let readable = match width {
        0 => return Side { span, pitch: 0 },
        1..=SHORT_ROW => grid.is_packed([count, width]),
        // A last vector that would overrun the tensor is slow to read. A repeated row would pay
        // that for every pair, so it is staged.
        _ => stride == 1 && (!repeated || width.next_multiple_of(T::LANES) <= span.len()),
    };
    if readable {
        return Side { span, pitch };
    }
    let (rows, pitch) = if repeated { (1, 0) } else { (count, width) };
    Side { span: stage.rows(input, grid, [rows, width]).cast(), pitch }
}

/// Elements from one column of `input` to the next.
pub(super) fn column_stride(input: &View) -> usize {
    let last = input.sizes().len() - 1;
    if input.sizes()[last] > 1 { input.strides()[last] } else { 1 }
}
