//! How a tensor is cut into tiles, and where each tile's bits lie in the mask.
//!
//! In the memory order of the result, a tensor is rows of `channels * inner` elements, and rolling
//! the channels rolls each row. The cut depends on nothing else, so forward and backward agree on
//! the mask whatever the other operands' strides and the number of threads.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use crate::dtype::with_float;
use crate::error::ensure;
use crate::layout::{self, Dims};
use crate::simd::Float;
use crate::{DType, Result, View};

/// Elements a tile: enough to hide the cost of setting it up, while staged copies stay in cache.
pub(super) const TILE: usize = 8192;
/// Up to this many tiles apart, partners are still in the second-level cache.
const NEAR: usize = 4;
/// From this length, the overlapping vector at the ragged end of a half row costs little.
const LONG_HALF: usize = 512;
/// Up to this length, a blended tile is whole rows; a vector's worth of them must stay small.
const SHORT_ROW: usize = 2 * LONG_HALF;
/// Under this distance between partners, and up to this size of tensor, prefetching costs more
/// than it saves.
const ZIGZAG_BYTES: usize = 512;
const CACHED_BYTES: usize = 4 << 20;

/// Which loop runs the tiles.
#[derive(Clone, Copy)]
pub(super) enum Cut {
    /// The two halves of `rows` rows side by side; or one of `pieces` stretches of a long row.
    Pairs { rows: usize, pieces: usize },
    /// `len` elements in a line, for odd channel counts and for halves that split vectors.
    Blend { len: usize },
}

pub(super) struct Plan {
    pub dtype: DType,
    pub lanes: usize,
    /// The axes longer than 1, outermost first.
    pub order: Dims,
    /// Elements in the tensor.
    pub len: usize,
    /// Elements in a row.
    pub row: usize,
    /// Elements from one channel to the next.
    pub inner: usize,
    /// Elements by which a row is rolled.
    pub shift: usize,
    pub cut: Cut,
    /// Whether the loop should fetch each tile front to back, ahead of its own zigzag.
    pub prefetch: bool,
}

/// Two runs that are each other's partners, repeated for `rows` rows.
pub(super) struct PairTile {
    pub start: usize,
    pub len: usize,
    pub rows: usize,
    pub mask_offset: usize,
}

impl Plan {
    /// Plans for `result`. With `adjacent`, each two neighbouring channels are a row of their own.
    pub fn new(result: &View, dim: isize, even: bool, adjacent: bool) -> Result<Self> {
        result.expect_float("the tensor")?;
        let (axis, sizes) = (result.axis(dim)?, result.sizes());
        let channels = sizes.get(axis).copied().unwrap_or(1);
        ensure!(!even || channels % 2 == 0, "dim {dim} has an odd number of channels, {channels}");

        let order = layout::memory_order(sizes, result.strides());
        let within = order.iter().skip_while(|&&other| other != axis).skip(1);
        let inner: usize = within.map(|&other| sizes[other]).product();
        let channels = if adjacent { 2 } else { channels.max(1) };
        let (row, shift) = (channels * inner, channels / 2 * inner);

        let lanes = with_float!(result.dtype(), T => T::LANES);
        // For halves, converting each pair only once is worth any overlap.
        let long = if result.dtype().size() == 2 { lanes } else { LONG_HALF };
        let cut = if row == 2 * shift && (shift % lanes == 0 || shift >= long) {
            Cut::Pairs { rows: (TILE / row).max(1), pieces: (row / TILE).max(1) }
        } else if row <= SHORT_ROW {
            Cut::Blend { len: TILE.next_multiple_of(row * lanes) }
        } else {
            Cut::Blend { len: TILE }
        };
        // The hardware's prefetcher follows distant streams by itself, and loses two in one page.
        let width = result.dtype().size();
        let prefetch = 2 * row <= TILE
            && (shift * width >= ZIGZAG_BYTES || result.len() * width > CACHED_BYTES);
        Ok(Self {
            dtype: result.dtype(),
            lanes,
            order,
            len: result.len(),
            row,
            inner,
            shift,
            cut,
            prefetch,
        })
    }

    pub fn tiles(&self) -> usize {
        match self.cut {
            Cut::Pairs { rows, pieces } => (self.len / self.row).div_ceil(rows) * pieces,
            Cut::Blend { len } => self.len.div_ceil(len),
        }
    }

    /// Whether every element's partner lies in the same tile.
    pub fn tiles_are_closed(&self) -> bool {
        matches!(self.cut, Cut::Pairs { .. }) || self.row <= SHORT_ROW
    }

    pub fn pair_tile(&self, tile: usize, rows: usize, pieces: usize) -> PairTile {
        let (row, piece) = (tile / pieces * rows, tile % pieces);
        let column = piece * (TILE / 2);
        PairTile {
            start: row * self.row + column,
            len: if piece + 1 < pieces { TILE / 2 } else { self.shift - column },
            rows: rows.min(self.len / self.row - row),
            mask_offset: (row * self.shift.next_multiple_of(self.lanes) + column) / 2,
        }
    }

    /// The elements of a blended tile. In long rows, tiles half a row apart take turns, so that
    /// each finds its partners in cache.
    pub fn blend_tile(&self, mut tile: usize, len: usize) -> Range<usize> {
        let apart = (self.row / 2 + len / 2) / len;
        if apart > NEAR && tile < self.tiles() / (2 * apart) * (2 * apart) {
            let turn = tile % (2 * apart);
            tile = tile - turn + turn / 2 + turn % 2 * apart;
        }
        tile * len..self.len.min((tile + 1) * len)
    }

    /// Bytes of packed bits: four elements a byte, each run padded to whole vectors.
    pub fn mask_bytes(&self) -> usize {
        match self.cut {
            Cut::Pairs { .. } => self.len / self.row * self.shift.next_multiple_of(self.lanes) / 2,
            Cut::Blend { .. } => self.len.next_multiple_of(self.lanes) / 4,
        }
    }

    /// Stands at the head of a mask, so that one made for another call is refused, not misread.
    pub fn fingerprint(&self, sizes: &[usize], rule: impl Hash) -> [u8; 8] {
        let mut hasher = DefaultHasher::new();
        (sizes, &self.order, self.row, self.shift, self.lanes, rule).hash(&mut hasher);
        hasher.finish().to_le_bytes()
    }
}
