//! The product of two blocks of float32, on one thread.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::ahead::Ahead;
use crate::microkernel::{MR, STRETCH, kind, most_registers, panel};
use crate::pack::copy;
use crate::strided::{Buffer, Input};
use symsum_base::driver::Span;
use symsum_base::simd::{Native, SimdLevel, dispatch};
use symsum_base::tensor::dtype::DType;

/// The rows of the left factor that are taken at a time. It is whole tiles, and whole cache lines
/// for a result that is written transposed.
pub const STRIP: usize = 8 * MR;
/// A left factor is read in place unless its rows have a longer step than this. Each term of such a
/// row would take a cache line of its own, in one of only a few sets.
const LONGEST_STEP: usize = 128;

/// Where the rows of a factor start.
#[derive(Clone, Copy)]
pub enum Starts<'a> {
    /// At multiples of this pitch.
    Even(usize),
    /// At these places, as a convolution's taps do.
    Listed(&'a [usize]),
}

impl Starts<'_> {
    #[inline(always)]
    pub(crate) fn get(self, row: usize) -> usize {
        match self {
            Self::Even(pitch) => row * pitch,
            Self::Listed(starts) => starts[row],
        }
    }
}

/// One side of a block product.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    /// Its memory.
    pub values: Span<'a, f32>,
    /// Where each row starts.
    pub starts: Starts<'a>,
    /// The step along a row. For a right factor it is 1.
    pub step: usize,
}

impl<'a> Factor<'a> {
    /// A matrix that has been packed.
    #[inline(always)]
    pub fn of(matrix: Buffer<'a, 2>) -> Self {
        let [pitch, step] = matrix.strides;
        Self { values: matrix.spans().0, starts: Starts::Even(pitch), step }
    }

    /// Whether a left factor is read where it lies.
    pub fn is_in_place(matrix: Input<2>) -> bool {
        matrix.dtype == DType::F32 && (matrix.strides[1] <= LONGEST_STEP || matrix.sizes[1] == 1)
    }

    /// Makes a left factor of any matrix of floats. If it must be packed, it takes as many elements of
    /// `spare` as it has.
    pub fn left(level: SimdLevel, matrix: &'a Input<2>, spare: &'a mut [f32]) -> Self {
        let (sizes @ [rows, depth], [pitch, step]) = (matrix.sizes, matrix.strides);
        if Self::is_in_place(*matrix) {
            return Self { values: matrix.to_read().cast(), starts: Starts::Even(pitch), step };
        }
        // It keeps its order, so that nothing is transposed.
        let packed = Buffer::new(spare, sizes, if step <= pitch { [depth, 1] } else { [1, rows] });
        copy(level, *matrix, packed);
        Self::of(packed)
    }
}

/// The rows of a left factor to prefetch while a `strip` of it is multiplied by so many `columns`. They
/// are the next strip's; or with just one panel, and no packing, those two tiles further on.
pub fn rows_ahead(
    level: SimdLevel,
    strip: &Range<usize>,
    end: usize,
    columns: usize,
    is_packed: bool,
) -> Range<usize> {
    let lead = if is_packed || columns > panel_width(level) { strip.len() } else { 2 * MR };
    end.min(strip.start + lead)..end.min(strip.end + lead)
}

/// `sums = scale * left @ right`, or with `adds`, `sums += scale * left @ right`.
///
/// The rows of `right` and of `sums` are contiguous, and are read and written in whole registers.
/// What lies past the last column of `right` should be zero, since a subnormal number there would be
/// slow.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// It has a row for each row of the sums.
    pub left: Factor<'a>,
    /// It has a row for each term.
    pub right: Factor<'a>,
    /// The terms in each sum. There is at least one.
    pub depth: usize,
    /// Its sizes are those of the product.
    pub sums: Buffer<'a, 2>,
    /// What the product is multiplied by.
    pub scale: f32,
    /// Whether the sums hold anything yet.
    pub adds: bool,
    /// What to prefetch meanwhile.
    pub ahead: Option<&'a Ahead>,
    /// The terms that are added up in a register before they join the sums. Fewer give a smaller error.
    pub stretch: usize,
}

impl<'a> Block<'a> {
    /// The plain product of two packed matrices.
    #[inline(always)]
    pub fn of(left: Buffer<'a, 2>, right: Buffer<'a, 2>, sums: Buffer<'a, 2>) -> Self {
        Self::with_left(Factor::of(left), right, sums)
    }

    /// The same with any left factor.
    #[inline(always)]
    pub fn with_left(left: Factor<'a>, right: Buffer<'a, 2>, sums: Buffer<'a, 2>) -> Self {
        let depth = right.sizes[0];
        Self {
            left,
            right: Factor::of(right),
            depth,
            sums,
            scale: 1.0,
            adds: false,
            ahead: None,
            stretch: STRETCH,
        }
    }

    /// Works the product out.
    pub fn multiply(&self, level: SimdLevel) {
        match self.right.starts {
            Starts::Even(_) => self.by_panels::<{ kind::FLOATS }>(level),
            Starts::Listed(_) => self.by_panels::<{ kind::LISTED }>(level),
        }
    }

    /// The same for factors that hold [pairs of integers](crate::pack::copy_pairs), with no scale.
    pub(crate) fn multiply_pairs(&self, level: SimdLevel) {
        self.by_panels::<{ kind::PAIRS }>(level);
    }

    fn by_panels<const KIND: u8>(&self, level: SimdLevel) {
        dispatch!(level, |simd| for columns in panels_of(simd, self.sums.sizes[1]) {
            panel::<_, KIND>(simd, self, columns);
        });
    }
}

/// `sums += factor * terms`. The rows of both are contiguous, and are taken in whole registers.
pub fn add_scaled(level: SimdLevel, terms: Buffer<2>, factor: f32, sums: Buffer<2>) {
    dispatch!(level, |simd| add_scaled_inline(simd, terms, factor, sums));
}

#[inline(always)]
fn add_scaled_inline<S: Simd>(simd: S, terms: Buffer<2>, factor: f32, sums: Buffer<2>) {
    let ([rows, columns], lanes) = (sums.sizes, Native::<S>::LEN);
    let axes = |pitch: usize| [(rows, pitch), (columns.div_ceil(lanes), lanes)];
    let terms = terms.spans().0.rows(0, lanes, axes(terms.strides[0]));
    let before = sums.spans().0.rows(0, lanes, axes(sums.strides[0]));
    let after = sums.spans().1.rows(0, lanes, axes(sums.strides[0]));
    for row in 0..rows {
        for at in 0..columns.div_ceil(lanes) {
            let term: Native<S> = terms.get([row, at]).load(simd, 0);
            let sum: Native<S> = before.get([row, at]).load(simd, 0);
            after.get([row, at]).store(0, term.mul_add(factor, sum));
        }
    }
}

/// The float32 that fill a register.
pub fn lanes(level: SimdLevel) -> usize {
    dispatch!(level, |simd| widths(simd)[0])
}

/// The columns of a full tile, which BLIS calls NR.
pub fn panel_width(level: SimdLevel) -> usize {
    dispatch!(level, |simd| widths(simd)[1])
}

/// Cuts some `columns` into panels, as [`Block::multiply`] does.
pub fn panels(level: SimdLevel, columns: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    cut(dispatch!(level, |simd| widths(simd)), columns)
}

#[inline(always)]
fn panels_of<S: Simd>(simd: S, columns: usize) -> impl Iterator<Item = Range<usize>> {
    cut(widths(simd), columns)
}

#[inline(always)]
fn widths<S: Simd>(_simd: S) -> [usize; 2] {
    [Native::<S>::LEN, most_registers::<S>() * Native::<S>::LEN]
}

#[inline(always)]
fn cut([lanes, full]: [usize; 2], columns: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut first = 0;
    std::iter::from_fn(move || {
        let left = columns - first;
        // A panel of one register is slow, so five registers are cut into three and two.
        let leaves_one = full > 2 * lanes && (full + 1..=full + lanes).contains(&left);
        let width = left.min(if leaves_one { full - lanes } else { full });
        first += width;
        (width > 0).then_some(first - width..first)
    })
}
