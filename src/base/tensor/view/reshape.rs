//! Other views of a tensor's memory. None reaches an element that the first does not.

use std::marker::PhantomData;
use std::ops::Range;

use super::{View, ViewMut};
use crate::tensor::dtype::DType;
use crate::tensor::error::{Error, Result};
use crate::tensor::layout::{self, Axes, Axis, Dims};

#[doc(hidden)]
impl View<'_> {
    /// This non-empty tensor with each broadcast axis, one of stride 0, cut to a single element.
    pub fn distinct(&self) -> Self {
        let once = |(&size, &stride)| if stride == 0 { 1 } else { size };
        let sizes: Dims = self.sizes.iter().zip(&self.strides).map(once).collect();
        Self { len: sizes.iter().product(), sizes, strides: self.strides.clone(), ..*self }
    }

    /// This tensor broadcast to the non-empty shape `sizes`, along only `axes` of that, in their
    /// order.
    pub fn along(&self, sizes: &[usize], axes: &[usize]) -> Result<Self> {
        let strides: Dims =
            axes.iter().map(|&axis| self.broadcast_stride(axis, sizes.len())).collect();
        let sizes: Dims = axes.iter().map(|&axis| sizes[axis]).collect();
        let (len, extent) = layout::measure(&sizes, &strides).ok_or(Error::Overflow)?;
        assert!(extent <= self.extent);
        Ok(Self { sizes, strides, len, extent, ..*self })
    }

    /// The part of this non-empty tensor that lies in a non-empty `range` along `axis`.
    pub fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        assert!(!self.is_empty() && !range.is_empty() && range.end <= self.sizes[axis]);
        let mut sizes = self.sizes.clone();
        let strides = self.strides.clone();
        sizes[axis] = range.len();
        let (len, extent) =
            layout::measure(&sizes, &strides).expect("it is smaller than the whole");
        let data = self.data.wrapping_add(range.start * strides[axis] * self.dtype.size());
        Self { data, sizes, strides, len, extent, ..*self }
    }

    /// This tensor broadcast to the non-empty shape `sizes`.
    pub fn expand(&self, sizes: &[usize]) -> Result<Self> {
        self.expect_broadcast("a tensor", sizes)?;
        self.along(sizes, &(0..sizes.len()).collect::<Dims>())
    }

    /// This contiguous tensor in another shape.
    pub fn reshape(&self, sizes: &[usize]) -> Self {
        assert!(self.is_contiguous() && sizes.iter().product::<usize>() == self.len);
        Self { sizes: Dims::from_slice(sizes), strides: layout::row_major(sizes), ..*self }
    }

    /// This tensor, which has no gaps and no overlap, as a vector in the order of its memory.
    pub fn in_memory_order(&self) -> Self {
        assert!(self.len == self.extent);
        Self { sizes: Dims::from_slice(&[self.len]), strides: Dims::from_slice(&[1]), ..*self }
    }

    /// This tensor, as `U8` if it is `Bool`.
    pub fn bools_as_bytes(&self) -> Self {
        let dtype = if self.dtype == DType::Bool { DType::U8 } else { self.dtype };
        Self { dtype, ..self.clone() }
    }

    /// This matrix with its rows for columns.
    pub fn transposed(&self) -> Self {
        let reversed = |dims: &Dims| dims.iter().rev().copied().collect();
        Self { sizes: reversed(&self.sizes), strides: reversed(&self.strides), ..*self }
    }

    /// This non-empty tensor as a matrix with a row for each place along axis 0, if the other axes
    /// merge into one.
    pub fn as_rows(&self) -> Option<Self> {
        let axes = self.sizes.iter().zip(&self.strides).skip(1);
        let mut inner = Axes::merged(axes.map(|(&size, &stride)| Axis::new(size, [stride])));
        let row = inner.pop();
        let sizes = Dims::from_slice(&[*self.sizes.first()?, row.size]);
        let strides =
            Dims::from_slice(&[self.strides[0], if row.size == 1 { 1 } else { row.strides[0] }]);
        inner.0.is_empty().then_some(Self { sizes, strides, ..*self })
    }

    /// This tensor with axes of length 1 in front, up to `rank`.
    pub fn with_rank(&self, rank: usize) -> Self {
        let padded = |dims: &Dims| {
            std::iter::repeat_n(1, rank.saturating_sub(dims.len())).chain(dims.clone()).collect()
        };
        Self { sizes: padded(&self.sizes), strides: padded(&self.strides), ..*self }
    }
}

#[doc(hidden)]
impl ViewMut<'_> {
    /// As [`View::narrow`].
    pub fn narrow(&mut self, axis: usize, range: Range<usize>) -> ViewMut<'_> {
        ViewMut { view: self.view.narrow(axis, range), memory: PhantomData }
    }

    /// As [`View::reshape`].
    pub fn reshape(&mut self, sizes: &[usize]) -> ViewMut<'_> {
        ViewMut { view: self.view.reshape(sizes), memory: PhantomData }
    }

    /// As [`View::in_memory_order`].
    pub fn in_memory_order(&mut self) -> ViewMut<'_> {
        ViewMut { view: self.view.in_memory_order(), memory: PhantomData }
    }

    /// As [`View::transposed`].
    pub fn transposed(&mut self) -> ViewMut<'_> {
        ViewMut { view: self.view.transposed(), memory: PhantomData }
    }

    /// This non-empty tensor with its axes in another `order`.
    pub fn permuted(&mut self, order: &[usize]) -> ViewMut<'_> {
        assert!((0..order.len().max(self.view.sizes.len())).all(|axis| order.contains(&axis)));
        let view = self.view.along(&self.view.sizes, order).expect("it has the same elements");
        ViewMut { view, memory: PhantomData }
    }

    /// This tensor, as `U8` if it is `Bool`. Only elements of a `Bool` tensor may be written to it.
    pub fn bools_as_bytes(&mut self) -> ViewMut<'_> {
        ViewMut { view: self.view.bools_as_bytes(), memory: PhantomData }
    }

    /// As [`View::with_rank`].
    pub fn with_rank(&mut self, rank: usize) -> ViewMut<'_> {
        ViewMut { view: self.view.with_rank(rank), memory: PhantomData }
    }
}
