//! Borrowed, strided tensors: what every operator takes.

mod reshape;

use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Range;

use crate::tensor::dtype::{DType, Element};
use crate::tensor::error::{Error, Result, ensure};
use crate::tensor::layout::{self, Dims};

/// A tensor to read: memory, an element type, sizes, and strides counted in elements.
#[derive(Clone, Debug)]
pub struct View<'a> {
    // Only spans read and write through this pointer.
    pub(crate) data: *mut u8,
    dtype: DType,
    sizes: Dims,
    strides: Dims,
    len: usize,
    /// The elements that would fit from its first to its last in memory, gaps included.
    extent: usize,
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: a view is a shared borrow of plain numbers. Only a `ViewMut`, which borrows
// exclusively, is written through, and then each thread takes different elements.
unsafe impl Send for View<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    /// Views all of `data` as a row-major tensor.
    pub fn new<T: Element>(data: &'a [T], sizes: &[usize]) -> Result<Self> {
        Self::of_slice(data.as_ptr().cast_mut(), data.len(), sizes, None)
    }

    /// Views `data` with any strides that stay inside it. A stride of 0 repeats an element.
    pub fn strided<T: Element>(data: &'a [T], sizes: &[usize], strides: &[usize]) -> Result<Self> {
        Self::of_slice(data.as_ptr().cast_mut(), data.len(), sizes, Some(strides))
    }

    /// Views foreign memory, which need not be aligned, and may be null if the tensor is empty.
    ///
    /// # Safety
    /// All bytes from the first element to the end of the last, the gaps between elements too,
    /// lie in one allocation and are initialised, since vectors are read across the gaps. For
    /// `'a` they stay allocated, and nothing writes to them. If a `Bool` element is neither 0 nor
    /// 1, it is not [selected](crate::select), gathered or scattered into a slice of `bool`.
    pub unsafe fn from_raw(
        data: *const u8,
        dtype: DType,
        sizes: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the memory.
        unsafe { Self::describe(data, dtype, sizes, strides) }
    }

    /// Checks a layout, and touches no memory.
    ///
    /// # Safety
    /// The view is read only if its memory meets the terms of [`Self::from_raw`], and written only
    /// if it meets those of [`ViewMut::from_raw`].
    #[doc(hidden)]
    pub unsafe fn describe(
        data: *const u8,
        dtype: DType,
        sizes: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        ensure!(
            sizes.len() == strides.len(),
            "there are {} sizes but {} strides",
            sizes.len(),
            strides.len()
        );
        let (len, extent) = layout::measure(sizes, strides).ok_or(Error::Overflow)?;
        let bytes = extent.checked_mul(dtype.size()).ok_or(Error::Overflow)?;
        if isize::try_from(bytes).is_err() || data.addr().checked_add(bytes).is_none() {
            return Err(Error::Overflow);
        }
        ensure!(len == 0 || !data.is_null(), "the data pointer of {len} elements is null");
        Ok(Self {
            data: data.cast_mut(),
            dtype,
            sizes: Dims::from_slice(sizes),
            strides: Dims::from_slice(strides),
            len,
            extent,
            memory: PhantomData,
        })
    }

    fn of_slice<T: Element>(
        data: *mut T,
        available: usize,
        sizes: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<Self> {
        let row_major = layout::row_major(sizes);
        // SAFETY: the view is returned, and so used, only if it lies inside the caller's slice.
        let view =
            unsafe { Self::describe(data.cast(), T::DTYPE, sizes, strides.unwrap_or(&row_major)) }?;
        ensure!(
            view.extent == available || (view.extent < available && strides.is_some()),
            "shape {sizes:?} spans {} elements, but the slice has {available}",
            view.extent
        );
        Ok(view)
    }

    /// Views bytes as a vector.
    #[doc(hidden)]
    pub fn of_bytes(bytes: &'a [u8], dtype: DType) -> Self {
        assert!(dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1));
        let data = bytes.as_ptr().cast_mut();
        let len = bytes.len() / dtype.size();
        let sizes = Dims::from_slice(&[len]);
        let strides = Dims::from_slice(&[1]);
        Self { data, dtype, sizes, strides, len, extent: len, memory: PhantomData }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element.
    #[doc(hidden)]
    pub fn as_ptr(&self) -> *const u8 {
        self.data
    }

    /// The addresses from the first element to the end of the last.
    #[doc(hidden)]
    pub fn addresses(&self) -> Range<usize> {
        self.data.addr()..self.data.addr() + self.extent * self.dtype.size()
    }

    /// Whether its addresses and those of `other` have any in common.
    #[doc(hidden)]
    pub fn overlaps(&self, other: &View) -> bool {
        let ours = self.addresses();
        let theirs = other.addresses();
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }

    /// Whether it is row-major, with no gaps.
    #[doc(hidden)]
    pub fn is_contiguous(&self) -> bool {
        let axes = self.sizes.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1);
        let next = |inside: usize, (size, &stride)| (stride == inside).then(|| inside * size);
        self.is_empty() || { axes }.try_fold(1, next).is_some()
    }

    /// Whether no two of its elements share an address, as a [`ViewMut`] needs.
    #[doc(hidden)]
    pub fn is_writable(&self) -> bool {
        self.is_empty() || layout::overlaps(&self.sizes, &self.strides) == Ok(false)
    }

    /// The stride along `axis` of a tensor of `rank` that this one broadcasts to.
    #[doc(hidden)]
    pub fn broadcast_stride(&self, axis: usize, rank: usize) -> usize {
        let aligned = (axis + self.sizes.len()).checked_sub(rank);
        aligned.filter(|&axis| self.sizes[axis] != 1).map_or(0, |axis| self.strides[axis])
    }

    /// The axis that `dim` names. As in torch, a scalar counts as having one.
    #[doc(hidden)]
    pub fn axis(&self, dim: isize) -> Result<usize> {
        let rank = self.sizes.len();
        let axes = rank.max(1) as isize;
        if (-axes..axes).contains(&dim) {
            Ok(dim.rem_euclid(axes) as usize)
        } else {
            Err(Error::Dim { dim, rank })
        }
    }

    #[doc(hidden)]
    pub fn expect_float(&self, operand: &'static str) -> Result<()> {
        self.expect_kind(operand, self.dtype.is_float(), "a float")
    }

    #[doc(hidden)]
    pub fn expect_kind(&self, name: &'static str, is: bool, kind: impl Display) -> Result<()> {
        let error =
            || Error::DType { operand: name, found: self.dtype, expected: kind.to_string() };
        is.then_some(()).ok_or_else(error)
    }

    #[doc(hidden)]
    pub fn expect_dtype(&self, operand: &'static str, dtype: DType) -> Result<()> {
        self.expect_kind(operand, self.dtype == dtype, format_args!("{dtype:?}"))
    }

    #[doc(hidden)]
    pub fn expect_shape(&self, operand: &'static str, sizes: &[usize]) -> Result<()> {
        if self.sizes() == sizes {
            return Ok(());
        }
        Err(Error::Shape { operand, found: self.sizes.to_vec(), expected: sizes.to_vec() })
    }

    #[doc(hidden)]
    pub fn expect_broadcast(&self, operand: &'static str, sizes: &[usize]) -> Result<()> {
        let fits = |(&size, &wanted): (&usize, &usize)| size == wanted || size == 1;
        if self.sizes.len() <= sizes.len()
            && self.sizes.iter().rev().zip(sizes.iter().rev()).all(fits)
        {
            return Ok(());
        }
        Err(Error::Shape { operand, found: self.sizes.to_vec(), expected: sizes.to_vec() })
    }

    #[doc(hidden)]
    pub fn expect_like(&self, operand: &'static str, model: &View) -> Result<()> {
        self.expect_dtype(operand, model.dtype)?;
        self.expect_shape(operand, model.sizes())
    }
}

/// A tensor to write. No two of its elements share an address.
#[derive(Debug)]
pub struct ViewMut<'a> {
    pub(crate) view: View<'a>,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> ViewMut<'a> {
    /// Views all of `data` as a row-major tensor.
    pub fn new<T: Element>(data: &'a mut [T], sizes: &[usize]) -> Result<Self> {
        // SAFETY: the slice is borrowed exclusively.
        unsafe { Self::checked(View::of_slice(data.as_mut_ptr(), data.len(), sizes, None)?) }
    }

    /// Views `data` with any strides that stay inside it and reach no element twice.
    pub fn strided<T: Element>(
        data: &'a mut [T],
        sizes: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        // SAFETY: the slice is borrowed exclusively.
        unsafe {
            Self::checked(View::of_slice(data.as_mut_ptr(), data.len(), sizes, Some(strides))?)
        }
    }

    /// Views foreign memory, which need not be aligned, and may be null if the tensor is empty.
    ///
    /// # Safety
    /// All bytes from the first element to the end of the last lie in one allocation. For `'a` it
    /// stays allocated, the elements are writable, and nothing else accesses them.
    ///
    /// An output need not be initialised, and its gaps are not touched. But a view that is read,
    /// in place or through [`Self::as_view`], must by then meet the terms of [`View::from_raw`],
    /// except for its own writes.
    pub unsafe fn from_raw(
        data: *mut u8,
        dtype: DType,
        sizes: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        // SAFETY: the caller vouches for writing the memory, and for any reading of it.
        unsafe { Self::checked(View::describe(data, dtype, sizes, strides)?) }
    }

    /// The same tensor, to read.
    pub fn as_view(&self) -> &View<'_> {
        &self.view
    }

    /// Views bytes as a vector.
    #[doc(hidden)]
    pub fn of_bytes(bytes: &'a mut [u8], dtype: DType) -> Self {
        let data = bytes.as_mut_ptr();
        Self { view: View { data, ..View::of_bytes(bytes, dtype) }, memory: PhantomData }
    }

    #[doc(hidden)]
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { view: self.view.clone(), memory: PhantomData }
    }

    /// The same tensor, to read from now on.
    #[doc(hidden)]
    pub fn into_view(self) -> View<'a> {
        self.view
    }

    /// The same tensor, to write, unless two of its elements share an address.
    ///
    /// # Safety
    /// It is written only if its memory meets the terms of [`Self::from_raw`].
    #[doc(hidden)]
    pub unsafe fn checked(view: View<'a>) -> Result<Self> {
        if !view.is_empty() && layout::overlaps(&view.sizes, &view.strides)? {
            return Err(Error::Overlap);
        }
        Ok(Self { view, memory: PhantomData })
    }
}
