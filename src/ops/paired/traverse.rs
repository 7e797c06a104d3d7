//! Walks the broadcast pairs of rows in batches, forward and backward.

use std::marker::PhantomData;

use super::Paired;
use super::kernel::{BATCH, Batch, Rows, Terms, Values};
use crate::flat::copy_run;
use crate::layout::{Axes, Axis};
use crate::ops::reduce::{Partial, SHORT_ROW};
use crate::parallel::Shared;
use crate::simd::{Float, Lanes, Reader, Real, SimdBase, SimdMask, Vector, dispatch, load, store};
use crate::{Context, View};

/// Elements a side in a forward batch: long streams, yet batches enough to share among threads.
const FORWARD: usize = 32768;
/// In a backward batch, which is read twice, the second time from the first-level cache.
const BACKWARD: usize = 1024;

/// The pairs of two tensors of `T`, and a third tensor with an element for each pair.
pub(super) struct Pairs<'a, T> {
    pub context: &'a Context<'a>,
    pub paired: Paired,
    pub inputs: [&'a View<'a>; 2],
    /// The output, or its gradient.
    pub each: &'a View<'a>,
    pub element: PhantomData<T>,
}

/// A thread's buffers.
struct Buffers<T: Float> {
    terms: Terms<T>,
    sums: Values<T>,
    weights: Values<T>,
    raw: [T; BATCH + 16],
}

impl<T: Float> Buffers<T> {
    fn new() -> Self {
        let zero = T::Real::default();
        Self {
            terms: [zero; BATCH * SHORT_ROW + 16],
            sums: [zero; BATCH + 16],
            weights: [zero; BATCH + 16],
            raw: [T::default(); BATCH + 16],
        }
    }
}

/// Loops over pairs, with strides in both inputs and in `each`, cut into batches along the innermost.
struct Nest {
    outer: Axes<3>,
    inner: Axis<3>,
    chunk: usize,
}

impl Nest {
    fn new(axes: impl IntoIterator<Item = Axis<3>>, width: usize, elements: usize) -> Self {
        let mut outer = Axes::merged(axes);
        let inner = outer.pop();
        // At least two pairs, which are summed side by side.
        let chunk = (elements / width.max(1)).next_power_of_two().clamp(2, BATCH);
        Self { outer, inner, chunk }
    }

    fn batches(&self) -> usize {
        self.outer.len() * self.inner.size.div_ceil(self.chunk)
    }

    /// A batch's offsets, the number of its first pair, and how many it has.
    fn batch(&self, index: usize) -> ([usize; 3], usize, usize) {
        let chunks = self.inner.size.div_ceil(self.chunk);
        let (line, start) = (index / chunks, index % chunks * self.chunk);
        let base = self.outer.offsets(line).step();
        let offsets = std::array::from_fn(|n| base[n] + start * self.inner.strides[n]);
        (offsets, line * self.inner.size + start, self.chunk.min(self.inner.size - start))
    }
}

/// Runs a method of a batch with `STRIDED` set as it must be.
macro_rules! run_batch {
    ($batch:ident.$method:ident($($argument:expr),+)) => {
        if $batch.strided() {
            $batch.$method::<_, T, true>($($argument),+)
        } else {
            $batch.$method::<_, T, false>($($argument),+)
        }
    };
}

impl<T: Float<Real: Partial>> Pairs<'_, T> {
    fn width(&self) -> usize {
        *self.inputs[0].sizes().last().expect("rows were checked")
    }

    /// The size of an input along an axis of `each`, and its stride if that is over 1.
    fn along(&self, side: usize, axis: usize) -> (usize, usize) {
        let input = self.inputs[side];
        match (axis + input.sizes().len() - 1).checked_sub(self.each.sizes().len()) {
            Some(own) if input.sizes()[own] != 1 => (input.sizes()[own], input.strides()[own]),
            _ => (1, 0),
        }
    }

    /// The axes of `each` that `keep` accepts, in row-major order.
    fn axes(&self, keep: impl Fn(usize) -> bool) -> impl Iterator<Item = Axis<3>> {
        (0..self.each.sizes().len()).filter(move |&axis| keep(axis)).map(|axis| {
            let strides = [self.along(0, axis).1, self.along(1, axis).1, self.each.strides()[axis]];
            Axis::new(self.each.sizes()[axis], strides)
        })
    }

    fn batch(&self, nest: &Nest, offsets: [usize; 3], pairs: usize) -> Batch {
        let sides = [0, 1].map(|side| {
            let input = self.inputs[side];
            let step =
                if self.width() > 1 { input.strides()[input.strides().len() - 1] } else { 1 };
            Rows {
                reader: Reader::new(input, step),
                first: input.data.wrapping_add(offsets[side] * size_of::<T>()),
                pitch: nest.inner.strides[side] * size_of::<T>(),
            }
        });
        Batch { level: self.context.simd, paired: self.paired, sides, pairs, width: self.width() }
    }

    /// Calls `visit` on every batch, with its index, its first pair's number and its offset in `each`.
    fn for_each(&self, nest: &Nest, visit: impl Fn(Batch, [usize; 3], &mut Buffers<T>) + Sync) {
        let bytes = 2 * nest.chunk.min(nest.inner.size) * self.width().max(1) * size_of::<T>();
        self.context.run(nest.batches(), bytes, &|indices| {
            let mut buffers = Buffers::new();
            for index in indices {
                let (offsets, first, pairs) = nest.batch(index);
                visit(self.batch(nest, offsets, pairs), [index, first, offsets[2]], &mut buffers);
            }
        });
    }

    #[inline(never)]
    unsafe fn sums(&self, batch: Batch, Buffers { terms, sums, .. }: &mut Buffers<T>) {
        // SAFETY: passed on from the caller.
        dispatch!(self.context.simd, simd => unsafe { run_batch!(batch.sums(simd, terms, sums)) });
    }

    /// # Safety
    /// The inputs broadcast to `each`, which is writable and not empty; all hold `T`.
    pub unsafe fn forward(&self) {
        let nest = Nest::new(self.axes(|_| true), self.width(), FORWARD);
        // SAFETY: batches come from the tensors' own axes, and each writes its own outputs.
        self.for_each(&nest, |batch, [_, _, offset], buffers| unsafe {
            self.sums(batch, buffers);
            let Buffers { sums, raw, .. } = buffers;
            dispatch!(self.context.simd, simd => for at in (0..batch.pairs).step_by(T::LANES) {
                let value = batch.value(load::<_, Vector<T, _>>(simd, sums.as_ptr().add(at)));
                T::store_raw(T::narrow(value), raw.as_mut_ptr().add(at));
            });
            let to = self.each.data.cast::<T>().add(offset);
            copy_run(raw.as_ptr(), 1, to, nest.inner.strides[2], batch.pairs);
        });
    }

    /// Fills `buffers.weights` with what multiplies each pair's slopes, and returns the batch's
    /// share of gamma's gradient. The value is computed again, so nothing rounded is reused.
    #[inline(never)]
    unsafe fn weigh(
        &self,
        nest: &Nest,
        batch: Batch,
        offset: usize,
        buffers: &mut Buffers<T>,
    ) -> f64 {
        // SAFETY: the batch's gradients are elements of `each`; the buffers have a vector to spare.
        unsafe {
            if batch.paired != Paired::Linear {
                self.sums(batch, buffers);
            }
            let Buffers { sums, weights, raw, .. } = buffers;
            let from = self.each.data.cast::<T>().add(offset);
            copy_run(from, nest.inner.strides[2], raw.as_mut_ptr(), 1, batch.pairs);
            dispatch!(self.context.simd, simd => {
                let mut for_gamma = Vector::<T, _>::splat(simd, Default::default());
                for at in (0..batch.pairs).step_by(T::LANES) {
                    let mut weight = T::widen(T::load_raw(simd, raw.as_ptr().add(at)));
                    if let Paired::Rbf { gamma } = batch.paired {
                        let distance = load::<_, Vector<T, _>>(simd, sums.as_ptr().add(at));
                        weight *= batch.value(distance);
                        // Lanes past the last pair hold leftovers.
                        let live = SimdMask::from_bitmask(simd, (1 << T::LANES.min(batch.pairs - at)) - 1);
                        for_gamma -= (weight * distance).only(live);
                        // In two steps, since twice gamma may overflow where the weight is 0.
                        weight = weight * weight.constant(gamma) * weight.constant(-2.0);
                    }
                    store(weight, weights.as_mut_ptr().add(at));
                }
                for_gamma.reduce_sum().into()
            })
        }
    }

    /// Whether each of an input's rows is in exactly one pair.
    pub fn is_unshared(&self, side: usize) -> bool {
        self.each.sizes().iter().enumerate().all(|(axis, &size)| self.along(side, axis).0 == size)
    }

    /// Writes the gradient of each unshared input whose `to` is not null, and returns gamma's.
    ///
    /// # Safety
    /// The inputs broadcast to `each`, which is not empty; all hold `T`. A non-null `to` has room
    /// for its input, row-major.
    pub unsafe fn backward_unshared(&self, to: [*mut T; 2]) -> f64 {
        let nest = Nest::new(self.axes(|_| true), self.width(), BACKWARD);
        let mut for_gamma = vec![0.0; nest.batches()];
        let (shares, to) = (Shared(for_gamma.as_mut_ptr()), to.map(Shared));
        // SAFETY: each batch writes its own share and its own rows.
        self.for_each(&nest, |batch, [index, first, offset], buffers| unsafe {
            shares.at(index).write(self.weigh(&nest, batch, offset, buffers));
            let to = to.each_ref().map(|to| if to.0.is_null() { to.0 } else { to.at(first * batch.width) });
            let Buffers { weights, terms, .. } = buffers;
            dispatch!(self.context.simd, simd => run_batch!(batch.write_gradients(simd, weights, terms, to)));
        });
        for_gamma.iter().sum()
    }

    /// Writes the first input's gradient, summing over the pairs that share each of its rows.
    ///
    /// # Safety
    /// As for [`Self::backward_unshared`], and the rows are not empty.
    pub unsafe fn backward_shared(&self, to: *mut T) {
        let rows = Axes::merged(self.axes(|axis| self.along(0, axis).0 != 1));
        let nest =
            Nest::new(self.axes(|axis| self.along(0, axis).0 == 1), self.width(), 4 * BACKWARD);
        let (to, width) = (Shared(to), self.width());
        let bytes = self.each.len() / rows.len() * width * size_of::<T>();
        self.context.run(rows.len(), bytes, &|indices| {
            let (mut buffers, mut totals) = (Buffers::new(), vec![0.0; width.next_multiple_of(T::LANES)]);
            for (row, base) in indices.clone().zip(rows.offsets(indices.start)) {
                totals.fill(0.0);
                // SAFETY: batches come from the tensors' own axes, and each task writes its own rows.
                unsafe {
                    for index in 0..nest.batches() {
                        let (offsets, _, pairs) = nest.batch(index);
                        let offsets: [usize; 3] = std::array::from_fn(|n| base[n] + offsets[n]);
                        let batch = self.batch(&nest, offsets, pairs);
                        self.weigh(&nest, batch, offsets[2], &mut buffers);
                        let weights = &buffers.weights;
                        dispatch!(self.context.simd, simd => run_batch!(batch.add_gradients(simd, weights, &mut totals)));
                    }
                    self.write_row(&totals, to.at(row * width));
                }
            }
        });
    }

    unsafe fn write_row(&self, totals: &[f64], to: *mut T) {
        dispatch!(self.context.simd, simd => for (i, totals) in totals.chunks_exact(T::LANES).enumerate() {
            let vector = Vector::<T, _>::from_fn(simd, #[inline(always)] |lane| Real::from_f64(totals[lane]));
            // SAFETY: the caller provides a row's room, where writing stops.
            unsafe {
                crate::simd::store_before(T::narrow(vector), to.add(i * T::LANES).cast(), to.add(self.width()).cast());
            }
        });
    }
}
