//! Views of a fixed rank, which are cheap enough to cut inside a kernel's loops.

use std::ops::Range;

use symsum_base::driver::{Shared, Span, SpanMut};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::{View, ViewMut};

/// Elements along `N` axes, in some memory `M`. Bounds are checked when they are used.
#[derive(Clone, Copy)]
pub struct Strided<M, const N: usize> {
    memory: M,
    /// The address of that memory, if it is a tensor's. It serves only to prefetch.
    base: usize,
    /// Where its first element lies.
    start: usize,
    /// What its elements are.
    pub dtype: DType,
    /// The length of each axis.
    pub sizes: [usize; N],
    /// The step along each axis, in elements.
    pub strides: [usize; N],
}

/// Part of a tensor that all threads may read.
pub type Input<'a, const N: usize> = Strided<&'a View<'a>, N>;
/// Part of a tensor that all threads write to.
pub type Output<'a, const N: usize> = Strided<Shared<'a, u8>, N>;
/// Float32 in one thread's working memory.
pub type Buffer<'a, const N: usize> = Strided<(Span<'a, u8>, SpanMut<'a, u8>), N>;

impl<'a, const N: usize> Input<'a, N> {
    /// All of a view that has `N` axes.
    pub fn of(view: &'a View<'a>) -> Self {
        Self::describing(view, view)
    }
}

impl<'a, const N: usize> Output<'a, N> {
    /// All of a view that has `N` axes.
    ///
    /// # Safety
    /// Its sizes and strides change only through the methods here, and no two tasks write the same
    /// element.
    pub unsafe fn of(view: &'a ViewMut) -> Self {
        // SAFETY: promised by the caller.
        Self::describing(unsafe { Shared::of(view) }, view.as_view())
    }
}

impl<'a> Output<'a, 2> {
    /// This matrix as the sums of a block product, if its rows are whole registers of float32 with so
    /// many `lanes`. They then need not be copied out.
    ///
    /// # Safety
    /// Only elements that have been written are read.
    #[inline(always)]
    pub unsafe fn as_sums(self, lanes: usize) -> Option<Buffer<'a, 2>> {
        let Self { memory, base, start, dtype, sizes, strides } = self;
        // SAFETY: promised by the caller.
        let memory = (unsafe { memory.span().read_back() }, memory.span());
        let fits = dtype == DType::F32 && strides[1] == 1 && sizes[1] & (lanes - 1) == 0;
        fits.then_some(Strided { memory, base, start, dtype, sizes, strides })
    }
}

impl<'a, const N: usize> Buffer<'a, N> {
    /// A view of `values`.
    #[inline(always)]
    pub fn new(values: &'a mut [f32], sizes: [usize; N], strides: [usize; N]) -> Self {
        let (read, write) = SpanMut::both(values);
        Self {
            memory: (read.cast(), write.cast()),
            base: 0,
            start: 0,
            dtype: DType::F32,
            sizes,
            strides,
        }
    }

    /// The same memory, from the same first element, in another layout.
    #[inline(always)]
    pub fn laid_out<const R: usize>(self, sizes: [usize; R], strides: [usize; R]) -> Buffer<'a, R> {
        Strided {
            memory: self.memory,
            base: 0,
            start: self.start,
            dtype: self.dtype,
            sizes,
            strides,
        }
    }

    /// Its memory from the first element on, to read and to write.
    #[inline(always)]
    pub fn spans(self) -> (Span<'a, f32>, SpanMut<'a, f32>) {
        (self.memory.0.cast().skip(self.start), self.memory.1.cast().skip(self.start))
    }
}

impl<M: Copy, const N: usize> Strided<M, N> {
    fn describing(memory: M, view: &View) -> Self {
        let [sizes, strides] = [view.sizes(), view.strides()]
            .map(|numbers| numbers.try_into().expect("the rank has been checked"));
        Self { memory, base: view.as_ptr().addr(), start: 0, dtype: view.dtype(), sizes, strides }
    }

    /// The part that lies in a `range` along one axis.
    #[inline(always)]
    pub fn narrow(mut self, axis: usize, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.sizes[axis]);
        self.start += range.start * self.strides[axis];
        self.sizes[axis] = range.end - range.start;
        self
    }

    /// The part at one `index` along an axis, which stays, with a length of 1.
    #[inline(always)]
    pub fn at(self, axis: usize, index: usize) -> Self {
        self.narrow(axis, index..index + 1)
    }

    /// The elements that are `step` apart along an axis, from the `first` on.
    #[inline(always)]
    pub fn every(self, axis: usize, first: usize, step: usize) -> Self {
        let len = self.sizes[axis];
        let mut part = self.narrow(axis, first.min(len)..len);
        if step > 1 {
            part.sizes[axis] = part.sizes[axis].div_ceil(step);
            part.strides[axis] *= step;
        }
        part
    }

    /// Some of its axes, in this order. Along the others, only the first element is kept.
    #[inline(always)]
    pub fn axes<const R: usize>(self, order: [usize; R]) -> Strided<M, R> {
        let Self { memory, base, start, dtype, .. } = self;
        let (mut sizes, mut strides) = ([0; R], [0; R]);
        for (at, axis) in order.into_iter().enumerate() {
            (sizes[at], strides[at]) = (self.sizes[axis], self.strides[axis]);
        }
        Strided { memory, base, start, dtype, sizes, strides }
    }

    /// The same elements with one more axis: `axis` becomes `groups` equal parts, and the elements
    /// within a part.
    pub fn split<const R: usize>(self, axis: usize, groups: usize) -> Strided<M, R> {
        assert!(R == N + 1);
        let mut split = self.axes(std::array::from_fn(|at| at - usize::from(at > axis)));
        let within = self.sizes[axis] / groups;
        (split.sizes[axis], split.sizes[axis + 1]) = (groups, within);
        split.strides[axis] *= within;
        split
    }

    /// The same elements with all those along `axis` moved onto the next one, if its strides allow.
    #[inline(always)]
    pub fn merged(mut self, axis: usize) -> Option<Self> {
        let [outer, inner] = [self.sizes[axis], self.sizes[axis + 1]];
        if inner == 1 {
            self.strides[axis + 1] = self.strides[axis];
        } else if outer > 1 && self.strides[axis] != inner * self.strides[axis + 1] {
            return None;
        }
        (self.sizes[axis], self.sizes[axis + 1]) = (1, outer * inner);
        Some(self)
    }

    /// Its first element along an axis, repeated `len` times. It is for reading.
    #[inline(always)]
    pub fn repeated(mut self, axis: usize, len: usize) -> Self
    where
        M: Readable,
    {
        (self.sizes[axis], self.strides[axis]) = (len, 0);
        self
    }

    pub(crate) fn address(&self) -> usize {
        self.base + self.start * self.dtype.size()
    }

    /// Its memory, from the first element on.
    #[inline(always)]
    pub fn to_read(&self) -> Span<'_, u8>
    where
        M: Readable,
    {
        self.memory.bytes().skip(self.start * self.dtype.size())
    }

    /// The same, to write.
    #[inline(always)]
    pub fn to_write(&self) -> SpanMut<'_, u8>
    where
        M: Writable,
    {
        self.memory.bytes_mut().skip(self.start * self.dtype.size())
    }
}

impl<M: Copy> Strided<M, 2> {
    /// This matrix with its rows for columns.
    #[inline(always)]
    pub fn transposed(self) -> Self {
        self.axes([1, 0])
    }
}

/// Memory that a [`Strided`] can read.
pub trait Readable: Copy {
    fn bytes(&self) -> Span<'_, u8>;
}

/// Memory that a [`Strided`] can write.
pub trait Writable: Copy {
    fn bytes_mut(&self) -> SpanMut<'_, u8>;
}

impl Readable for &View<'_> {
    #[inline(always)]
    fn bytes(&self) -> Span<'_, u8> {
        self.span()
    }
}

impl Readable for (Span<'_, u8>, SpanMut<'_, u8>) {
    #[inline(always)]
    fn bytes(&self) -> Span<'_, u8> {
        self.0
    }
}

impl Writable for Shared<'_, u8> {
    #[inline(always)]
    fn bytes_mut(&self) -> SpanMut<'_, u8> {
        self.span()
    }
}

impl Writable for (Span<'_, u8>, SpanMut<'_, u8>) {
    #[inline(always)]
    fn bytes_mut(&self) -> SpanMut<'_, u8> {
        self.1
    }
}

/// Cuts a `range` into pieces of `len`, the last of which may be shorter.
#[inline(always)]
pub fn chunks(mut range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let piece = range.start..range.end.min(range.start + len);
        range.start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// The shortest multiple of `unit` that cuts `len` into as few pieces as `most` would.
pub fn even_share(len: usize, most: usize, unit: usize) -> usize {
    len.div_ceil(len.div_ceil(most).max(1)).next_multiple_of(unit)
}
