//! The values. Each batch is summed, along its rows or down its columns, and then finished.

use super::kernel::{self, BLOCK, Columns};
use super::plan::{CACHED, EACH, Nest, STREAMED, Span, Strip};
use super::stage::step;
use super::traverse::{Buffers, Traversal};
use crate::copy::copy_run;
use crate::simd::{Float, Partial, Reader, SHORT_ROW, dispatch};

/// The fewest pairs in a batch that is read down its columns, so that each is a stream.
const TALL: usize = 512;

impl<T: Float<Real: Partial>> Traversal<'_, T> {
    /// # Safety
    /// `each` is writable.
    pub unsafe fn forward(mut self) {
        self.share_sums();
        let pairs = if self.width <= BLOCK { CACHED } else { TALL };
        let tall = (self.strided && self.parts == 1).then(|| Nest::new(self.axes(|_| true), pairs));
        let tall = tall.filter(Nest::runs_down_columns);
        let by_columns = tall.is_some();
        let nest = tall.unwrap_or_else(|| self.nest(self.axes(|_| true), STREAMED));
        // Shared sums have been read already, and what is left is not worth a thread.
        let bytes = if self.parts > 1 { 1 } else { self.batch_bytes(&nest) };
        self.context.run(nest.batches(), bytes, &|indices| {
            let mut buffers = self.buffers(&nest);
            for span in indices.map(|index| nest.batch(index)) {
                // SAFETY: the spans come from the tensors' own axes, and each has its own outputs.
                unsafe {
                    if by_columns {
                        self.sums_by_columns(span, &mut buffers);
                    } else {
                        self.sums(span, &mut buffers);
                    }
                    self.write_values(span, &mut buffers);
                }
            }
        });
    }

    /// As [`Self::sums`], for a span that [runs down columns](Nest::runs_down_columns).
    ///
    /// # Safety
    /// As for [`Self::batch`].
    unsafe fn sums_by_columns(&self, span: Span, buffers: &mut Buffers<T>) {
        buffers.totals.clear();
        for column in (0..self.width).step_by(BLOCK) {
            let sides = [0, 1].map(|side| {
                let (input, rows) = (self.inputs[side], span.along(side));
                let apart = step(input) * size_of::<T>();
                let first = input.data.wrapping_add(rows.first * size_of::<T>() + column * apart);
                Columns { reader: Reader::new(input, rows.step), first, apart }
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

    /// # Safety
    /// The span's outputs are this thread's, and the buffers were made for its nest.
    unsafe fn write_values(&self, span: Span, Buffers { sums, raw, .. }: &mut Buffers<T>) {
        let Strip { first, step, count } = span.along(EACH);
        let to = self.each.data.cast::<T>().wrapping_add(first);
        let direct = step == 1 && count.is_multiple_of(T::LANES);
        let (values, next) = (if direct { to } else { raw.as_mut_ptr() }, self.next_rows(span));
        // SAFETY: whole vectors go to the outputs only if they fill them; `raw` has one to spare.
        unsafe {
            dispatch!(self.context.simd, simd => {
                kernel::values::<_, T>(simd, self.paired, sums, count, values, next);
            });
            if !direct {
                copy_run(values, 1, to, step, count);
            }
        }
    }

    /// For short rows, each input's row after `span`, and the bytes from one to the next.
    fn next_rows(&self, span: Span) -> [(*const u8, usize); 2] {
        [0, 1].map(|side| {
            let Strip { first, step, count } = span.along(side);
            let pitch = if step <= SHORT_ROW { step } else { 0 };
            let next = self.inputs[side].data.cast::<T>().wrapping_add(first + count * pitch);
            (next.cast_const().cast(), pitch * size_of::<T>())
        })
    }
}
