//! How a tensor is cut into chunks, and where each chunk's bits lie in the mask.
//!
//! A row is the channel axis and all the axes that lie inside it in the result's memory. It has
//! `channels * inner` elements, and rolling the channels rolls each row. The cut depends on no
//! other layout, so forward and backward agree on the mask whatever the other operands' strides and
//! the number of threads.
//!
//! Whatever the cut, it stands for this loop, where `stay` and `cross` are the rule's:
//!
//! ```text
//! for each row, and each i in it:
//!     y[i] = stay(x[i]) + cross(x[(i - shift) mod row])
//! ```
//!
//! A row-major (32, 64, 28, 28) along dim 1 has 32 rows of 50,176 and a shift of 25,088, so each row
//! is cut into 6 chunks, each with the same columns of both halves. With its channels last it has
//! rows of 64, and a chunk is 64 of them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use symsum_base::simd::VECTOR_BYTES;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::layout::{self, Dims};
use symsum_base::tensor::view::View;

/// Elements in a chunk of whole rows, or in each run of a chunk of a long row. A staged copy of so
/// many stays in the first-level cache.
pub(super) const CHUNK: usize = 4096;
/// From this length, the overlapping vector at the ragged end of a half row costs little.
const LONG_HALF: usize = 512;
/// Under this distance between partners, the hardware sees one stream, and prefetches it itself.
const ZIGZAG_BYTES: usize = 512;
/// Past this size a tensor is likely to miss the cache, and any prefetching pays.
const CACHED_BYTES: usize = 8 << 20;
/// Elements that a byte of the mask holds.
pub(super) const PER_BYTE: usize = 4;

/// Which loop runs the chunks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Cut {
    /// The two ends of each row side by side, and then the middle channel of an odd count.
    Pairs,
    /// Straight through, for short rows whose halves split vectors or that have a middle.
    Blend,
}

/// What a plan needs to know of a rule.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    /// An even number of channels.
    pub even: bool,
    /// Each two neighbouring channels are a row of their own.
    pub adjacent: bool,
    /// Much is saved by taking both ends of a pair together, since they share terms.
    pub costly: bool,
}

pub(super) struct Plan {
    pub dtype: DType,
    /// Elements that one vector holds, in the type that they compute in.
    pub lanes: usize,
    /// The axes longer than 1, outermost first.
    pub order: Dims,
    /// Elements in the tensor.
    pub len: usize,
    /// Elements in a row.
    pub row: usize,
    /// Elements by which a row is rolled.
    pub shift: usize,
    /// Elements in the channel between the two ends; none if the count is even.
    pub middle: usize,
    pub cut: Cut,
    /// Whole rows in a chunk. It is 1 if the rows are long.
    pub rows_per_chunk: usize,
    /// Chunks that a long row is cut into. It is 1 if a chunk holds whole rows.
    pub chunks_per_row: usize,
    /// Whether the loop should prefetch each chunk from front to back, since its loads zigzag
    /// between the two ends of each row.
    pub prefetch: bool,
}

impl Plan {
    /// With `in_place`, rows are cut into pairs wherever they can be, since blending needs a copy.
    pub fn new(result: &View, dim: isize, needs: Needs, in_place: bool) -> Result<Self> {
        let Needs { even, adjacent, costly } = needs;
        let axis = result.axis(dim)?;
        let sizes = result.sizes();
        let channels = sizes.get(axis).copied().unwrap_or(1);
        ensure!(!even || channels % 2 == 0, "dim {dim} has an odd number of channels, {channels}");

        let order = layout::memory_order(sizes, result.strides());
        let within = order.iter().skip_while(|&&other| other != axis).skip(1);
        let inner: usize = within.map(|&other| sizes[other]).product();
        let (row, shift) = match if adjacent { 2 } else { channels } {
            // A lone channel is its own partner, so each element might as well be a row.
            ..2 => (1, 0),
            channels => (channels * inner.max(1), channels / 2 * inner.max(1)),
        };
        let middle = row - 2 * shift;

        // 16-bit floats compute in 32 bits. Integers have no vectors of their own to suit.
        let lanes = VECTOR_BYTES / result.dtype().size().max(size_of::<f32>());
        // Taking both ends together does their shared work once. Where that work is costly, as
        // converting 16-bit floats is, it repays an overlapping vector even on a short row.
        let long = if costly || result.dtype().size() == 2 { lanes } else { LONG_HALF };
        let suits_pairs = middle == 0 && (shift % lanes == 0 || shift >= long);
        let (cut, rows_per_chunk) =
            if row > 2 * LONG_HALF || suits_pairs || in_place && shift >= lanes {
                (Cut::Pairs, (CHUNK / row).max(1))
            } else {
                // The fewest rows that fill whole vectors.
                let period = lanes >> row.trailing_zeros().min(lanes.ilog2());
                (Cut::Blend, (CHUNK / row / period).max(1) * period)
            };
        let chunks_per_row = (shift / CHUNK).max(1);
        // The hardware's prefetcher follows distant streams by itself, and loses two in one page.
        let width = result.dtype().size();
        let prefetch =
            row <= CHUNK && (shift * width >= ZIGZAG_BYTES || result.len() * width > CACHED_BYTES);
        Ok(Self {
            dtype: result.dtype(),
            lanes,
            order,
            len: result.len(),
            row,
            shift,
            middle,
            cut,
            rows_per_chunk,
            chunks_per_row,
            prefetch,
        })
    }

    /// How many chunks the tensor has.
    pub fn chunks(&self) -> usize {
        (self.len / self.row).div_ceil(self.rows_per_chunk) * self.chunks_per_row
    }

    /// Whether every element's partner lies in the same chunk.
    pub fn chunks_are_closed(&self) -> bool {
        self.middle == 0 || self.chunks_per_row == 1 || self.len == 0
    }

    /// The columns that some of a row's chunks cover, in a run of `len`. The row's last chunk takes
    /// all that is left.
    pub fn columns(&self, chunks: Range<usize>, len: usize) -> Range<usize> {
        let end = if chunks.end < self.chunks_per_row { len.min(chunks.end * CHUNK) } else { len };
        chunks.start * CHUNK..end
    }

    /// Bytes of packed bits for a run, padded to whole vectors.
    pub fn run_bytes(&self, len: usize) -> usize {
        len.next_multiple_of(self.lanes) / PER_BYTE
    }

    /// Bytes for a row that is cut into pairs: those of its ends, and then of its middle.
    pub fn row_bytes(&self) -> usize {
        2 * self.run_bytes(self.shift) + self.run_bytes(self.middle)
    }

    pub fn mask_bytes(&self) -> usize {
        match self.cut {
            Cut::Pairs => self.len / self.row * self.row_bytes(),
            Cut::Blend => self.run_bytes(self.len),
        }
    }

    /// Stands at the head of a mask, so that one made for another call is refused, not misread.
    pub fn fingerprint(&self, sizes: &[usize], rule: impl Hash) -> [u8; 8] {
        let mut hasher = DefaultHasher::new();
        (sizes, &self.order, self.row, self.shift, self.lanes, self.cut, rule).hash(&mut hasher);
        hasher.finish().to_le_bytes()
    }
}
