//! The values. A row is an input's last axis.
//!
//! ```text
//! for each pair (a, b) of rows:
//!     out[pair] = value(sum over k of term(a[k], b[k]))
//! ```
//!
//! - A whole batch is summed first, and its values are then computed a vector at a time.
//! - Inputs that are stored column by column are read down their columns, with no copy.
//! - A few long rows are summed beforehand, by all the threads.

use super::kernel::{self, Columns, LANE_TERMS, Side};
use super::plan::{CACHED, EACH, Nest, STREAMED, Sequence, Strip};
use super::traverse::{Buffers, Traversal, column_stride};
use symsum_base::driver::reduce::{Number, SHORT_ROW};
use symsum_base::driver::{Grid, Shared, SpanMut};
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::{Float, dispatch};

/// The fewest pairs in a batch that is read down its columns, so that each is a stream.
const TALL: usize = 512;

impl<T: Float<Real: Number>> Traversal<'_, T> {
    /// Writes the values to `out`, which is the memory of `each`.
    pub fn forward(mut self, out: Shared<u8>) {
        self.share_sums();
        let pairs = if self.width <= LANE_TERMS { CACHED } else { TALL };
        let tall = (self.strided && self.parts == 1).then(|| Nest::new(self.axes(|_| true), pairs));
        let tall = tall.filter(Nest::runs_down_columns);
        let by_columns = tall.is_some();
        let nest = tall.unwrap_or_else(|| self.nest(self.axes(|_| true), STREAMED));
        // Shared sums have been read already, and what is left is not worth a thread.
        let bytes = if self.parts > 1 { 1 } else { self.bytes(nest.batch_len) };
        self.context.run(nest.batches(), Cost::of_bytes(bytes), &|indices| {
            let mut buffers = self.buffers(nest.batch_len);
            for sequence in indices.map(|index| nest.batch(index)) {
                if by_columns {
                    self.sums_by_columns(sequence, &mut buffers);
                } else {
                    self.sums(sequence, &mut buffers);
                }
                self.write_values(sequence, &mut buffers, out.span());
            }
        });
    }

    /// As [`Self::sums`], for a sequence that [runs down columns](Nest::runs_down_columns).
    fn sums_by_columns(&self, sequence: Sequence, buffers: &mut Buffers<T>) {
        buffers.totals.clear();
        for column in (0..self.width).step_by(LANE_TERMS) {
            let sides = [0, 1].map(|side| {
                let input = self.inputs[side];
                let rows = sequence.along(side);
                let span = input.span().cast().skip(rows.first + column * column_stride(input));
                Columns { span, stride: column_stride(input), repeated: rows.stride == 0 }
            });
            let pairs = sequence.pairs;
            let columns = LANE_TERMS.min(self.width - column);
            let sums = &mut buffers.sums;
            sums.fill(Default::default());
            dispatch!(self.context.simd, |simd| {
                kernel::add_columns::<_, T>(simd, self.paired, sides, pairs, columns, sums);
            });
            if self.width > LANE_TERMS {
                buffers.carry(sequence.pairs);
            }
        }
        buffers.round_totals();
    }

    fn write_values(&self, sequence: Sequence, buffers: &mut Buffers<T>, out: SpanMut<u8>) {
        // The rows that follow the sequence in each input, to be prefetched if they are short.
        let next = [0, 1].map(|side| {
            let Strip { first, stride, count } = sequence.along(side);
            let pitch = if stride <= SHORT_ROW { stride } else { 0 };
            Side { span: self.inputs[side].span().cast().skip(first + count * pitch), pitch }
        });
        let Strip { first: start, stride, count } = sequence.along(EACH);
        let target = buffers.each.rows_to(
            out,
            size_of::<T>(),
            Grid { start, pitch: 0, step: stride },
            [1, count],
        );
        dispatch!(self.context.simd, |simd| {
            kernel::values::<_, T>(simd, self.paired, &buffers.sums, target.span.cast(), next);
        });
        target.finish();
    }
}
