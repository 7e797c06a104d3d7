//! Contiguous memory that knows its bounds.

use std::marker::PhantomData;

use crate::simd::{Simd, SimdBase, SimdElement, VECTOR_BYTES, prefetch, prefetch_early};
use crate::tensor::view::View;

/// Elements to read. Every access is checked, in every build. In a loop over [`Self::rows`] or
/// [chunks](Self::chunk), the compiler drops the checks.
///
/// Unlike a slice, it need not be aligned, and a [`SpanMut`] may cover the same memory, as when an
/// operator works in place. Neither can leave its thread, so like cells they cannot race.
#[derive(Clone, Copy)]
pub struct Span<'a, T, const WRITE: bool = false> {
    start: *mut T,
    len: usize,
    memory: PhantomData<&'a [T]>,
}

/// Elements to write. They cannot be read, so they need not be initialised.
pub type SpanMut<'a, T> = Span<'a, T, true>;

/// Spans of one length, evenly spaced along `D` axes.
#[derive(Clone, Copy)]
pub struct Rows<'a, T, const D: usize = 1, const WRITE: bool = false> {
    first: Span<'a, T, WRITE>,
    axes: [(usize, usize); D],
}

impl<'a, T: Copy, const D: usize, const WRITE: bool> Rows<'a, T, D, WRITE> {
    #[inline(always)]
    pub fn get(mut self, index: [usize; D]) -> Span<'a, T, WRITE> {
        for (index, (count, pitch)) in index.into_iter().zip(self.axes) {
            check(index < count);
            self.first.start = self.first.start.wrapping_add(index * pitch);
        }
        self.first
    }
}

#[inline(always)]
fn check(inside: bool) {
    assert!(inside, "an access lies outside its span");
}

impl<'a, T: Copy, const WRITE: bool> Span<'a, T, WRITE> {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0, memory: PhantomData };

    /// # Safety
    /// For `'a`, the elements are initialised, or with `WRITE` writable. No reference and no other
    /// thread writes one that is read through this span, or uses one that is written through it.
    #[inline(always)]
    pub unsafe fn from_raw(start: *mut T, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether `count` elements from `at` lie inside. In a loop where only `at` varies, this is one
    /// comparison.
    #[inline(always)]
    fn holds(self, at: usize, count: usize) -> bool {
        at < self.len.wrapping_add(1).saturating_sub(count)
    }

    /// The address of `count` elements from `at`, which must lie inside.
    #[inline(always)]
    pub(super) fn place(self, at: usize, count: usize) -> *mut T {
        check(self.holds(at, count));
        self.start.wrapping_add(at)
    }

    /// `len` elements from `at`.
    #[inline(always)]
    pub fn part(self, at: usize, len: usize) -> Self {
        Self { start: self.place(at, len), len, ..self }
    }

    /// The part numbered `index`, of parts of `len`. In a loop over them, the check costs nothing.
    #[inline(always)]
    pub fn chunk(self, index: usize, len: usize) -> Self {
        check(index < self.len / len);
        Self { start: self.start.wrapping_add(index * len), len, ..self }
    }

    /// Evenly spaced rows of `len`, the first of which starts at `at`. Each axis is a count and a pitch.
    /// The bounds of all the rows are checked here, at once.
    #[inline(always)]
    pub fn rows<const D: usize>(
        self,
        at: usize,
        len: usize,
        axes: [(usize, usize); D],
    ) -> Rows<'a, T, D, WRITE> {
        self.rows_with_spare(at, len, len, axes)
    }

    /// The same, but the rows have the length `wanted` if the last of them has room for that.
    #[inline(always)]
    pub fn rows_with_spare<const D: usize>(
        self,
        at: usize,
        len: usize,
        wanted: usize,
        axes: [(usize, usize); D],
    ) -> Rows<'a, T, D, WRITE> {
        let mut last = at;
        for (count, pitch) in axes {
            last = count.saturating_sub(1).saturating_mul(pitch).saturating_add(last);
        }
        let len = self.part(last, if self.holds(last, wanted) { wanted } else { len }).len;
        Rows { first: self.part(at, len), axes }
    }

    /// All that lies from `at` on, which may be nothing.
    #[inline(always)]
    pub fn skip(self, at: usize) -> Self {
        let at = at.min(self.len);
        Self { start: self.start.wrapping_add(at), len: self.len - at, ..self }
    }

    /// Starts fetching `count` elements from `at`, which may lie anywhere.
    #[inline(always)]
    pub fn prefetch(self, at: usize, count: usize) {
        prefetch(self.start.wrapping_add(at).cast(), count * size_of::<T>());
    }

    /// Starts fetching the cache line at `at`, which may lie anywhere, long before it is needed.
    #[inline(always)]
    pub fn prefetch_early(self, at: usize) {
        prefetch_early(self.start.wrapping_add(at).cast());
    }

    /// The same bytes as other numbers, for which any bits are valid.
    #[inline(always)]
    pub fn cast<U: SimdElement>(self) -> Span<'a, U, WRITE>
    where
        T: SimdElement,
    {
        // SAFETY: any bits make a number.
        unsafe { self.transmute() }
    }

    /// The same bytes as elements of any other type.
    ///
    /// # Safety
    /// The bytes of any elements of either type make valid elements of the other.
    #[inline(always)]
    pub unsafe fn transmute<U>(self) -> Span<'a, U, WRITE> {
        let len = self.len * size_of::<T>() / size_of::<U>();
        Span { start: self.start.cast(), len, memory: PhantomData }
    }

    /// The same elements, `N` at a time.
    #[inline(always)]
    pub fn arrays<const N: usize>(self) -> Span<'a, [T; N], WRITE> {
        Span { start: self.start.cast(), len: self.len / N, memory: PhantomData }
    }
}

impl<'a, T: Copy> Span<'a, T> {
    #[inline(always)]
    pub fn of(slice: &'a [T]) -> Self {
        Self { start: slice.as_ptr().cast_mut(), len: slice.len(), memory: PhantomData }
    }

    #[inline(always)]
    pub fn get(self, at: usize) -> T {
        // SAFETY: `place` checks the bounds, here and below.
        unsafe { self.place(at, 1).read_unaligned() }
    }
}

impl<T: SimdElement> Span<'_, T> {
    /// The vector at `at`.
    #[inline(always)]
    pub fn load<S: Simd, V: SimdBase<S, Element = T>>(self, simd: S, at: usize) -> V {
        // SAFETY: `V::Array` is exactly those elements.
        V::load_array(simd, unsafe { self.place(at, V::LEN).cast::<V::Array>().read_unaligned() })
    }

    /// The vector numbered `index`.
    #[inline(always)]
    pub fn vector<S: Simd, V: SimdBase<S, Element = T>>(self, simd: S, index: usize) -> V {
        self.chunk(index, V::LEN).load(simd, 0)
    }

    /// A vector that starts with `count` elements from `at`, and has anything after them.
    #[inline(always)]
    pub fn load_some<S: Simd, V>(self, simd: S, at: usize, count: usize) -> V
    where
        V: SimdBase<S, Element = T>,
    {
        if self.holds(at, V::LEN) {
            self.load(simd, at)
        } else {
            Span::of(&self.part(at, count).padded()).load(simd, 0)
        }
    }

    /// A vector of `count` elements that are `step` apart. `count` is at least one, and any further
    /// lanes repeat the last element.
    #[inline(always)]
    pub fn gather<S: Simd, V>(self, simd: S, at: usize, step: usize, count: usize) -> V
    where
        V: SimdBase<S, Element = T>,
    {
        if step == 2 && count >= V::LEN && self.holds(at, 2 * V::LEN) {
            return self.load::<S, V>(simd, at).unzip_low(self.load::<S, V>(simd, at + V::LEN));
        }
        // No span is near 2^58 bytes, so this cannot overflow.
        let last = count.clamp(1, V::LEN) - 1;
        let from = self.place(at, last * step.min(self.len) + 1);
        V::from_fn(
            simd,
            // SAFETY: no lane lies past the last element, which was checked.
            #[inline(always)]
            |lane| unsafe { from.add(lane.min(last) * step).read_unaligned() },
        )
    }

    #[cold]
    #[inline(never)]
    fn padded(self) -> [T; VECTOR_BYTES] {
        std::array::from_fn(|at| if at < self.len { self.get(at) } else { T::default() })
    }
}

impl<'a, T: Copy> SpanMut<'a, T> {
    #[inline(always)]
    pub fn of_mut(slice: &'a mut [T]) -> Self {
        Self::both(slice).1
    }

    /// A slice to read and to write.
    #[inline(always)]
    pub fn both(slice: &'a mut [T]) -> (Span<'a, T>, Self) {
        let start = slice.as_mut_ptr();
        let len = slice.len();
        let memory = PhantomData;
        (Span { start, len, memory }, Self { start, len, memory })
    }

    /// The same elements, to read.
    ///
    /// # Safety
    /// This thread has written each element that it reads through the result.
    #[inline(always)]
    pub unsafe fn read_back(self) -> Span<'a, T> {
        Span { start: self.start, len: self.len, memory: PhantomData }
    }

    #[inline(always)]
    pub fn set(self, at: usize, value: T) {
        // SAFETY: `place` checks the bounds, here and below.
        unsafe { self.place(at, 1).write_unaligned(value) }
    }

    /// Sets every element, after which they may be read.
    #[inline(always)]
    pub fn fill(self, value: T) -> Span<'a, T> {
        // SAFETY: these are its elements.
        (0..self.len).for_each(|at| unsafe { self.start.add(at).write_unaligned(value) });
        Span { start: self.start, len: self.len, memory: PhantomData }
    }

    /// Writes what `make` makes of each item, to every `step`th element from the first.
    #[inline(always)]
    pub fn set_each<U: Copy>(self, step: usize, items: Span<U>, make: impl Fn(U) -> T) {
        let to = self.rows(0, items.len.min(1), [(items.len, step)]).first.start;
        // SAFETY: these are the items, and there is a place for each.
        let set = |at: usize, item: usize| unsafe {
            to.add(at).write_unaligned(make(items.start.add(item).read_unaligned()))
        };
        // The first loop, with no step, is the one that the compiler can vectorise.
        if step == 1 {
            (0..items.len).for_each(|i| set(i, i));
        } else {
            (0..items.len).for_each(|i| set(i * step, i));
        }
    }

    /// Writes all of `from` at the start.
    #[inline(always)]
    pub fn copy_from(self, from: Span<T>) {
        let to = self.place(0, from.len).cast::<u8>();
        let bytes = from.len * size_of::<T>();
        // SAFETY: both have that many bytes, and this copy lets them overlap.
        unsafe { to.copy_from(from.start.cast(), bytes) }
    }
}

impl<T: SimdElement> SpanMut<'_, T> {
    #[inline(always)]
    pub fn store<S: Simd, V: SimdBase<S, Element = T>>(self, at: usize, vector: V) {
        // SAFETY: `V::Array` is exactly those elements.
        unsafe { self.place(at, V::LEN).cast::<V::Array>().write_unaligned(vector.to_array()) }
    }

    /// Writes the lanes of a whole vector that have a bit set, and leaves the others untouched.
    /// Only AVX-512 does that quickly.
    #[inline(always)]
    pub fn store_where<S: Simd, V>(self, at: usize, bits: u64, vector: V)
    where
        V: SimdBase<S, Element = T>,
    {
        let to = self.part(at, V::LEN);
        let lanes = vector.to_array();
        #[cfg(target_arch = "x86_64")]
        if crate::simd::has_avx512(vector.token()) && size_of_val(&lanes) == VECTOR_BYTES {
            use std::arch::x86_64::*;
            // SAFETY: the CPU has these instructions, and both sides hold a whole vector.
            return unsafe {
                let to = to.start;
                let all = _mm512_loadu_si512(lanes.as_ref().as_ptr().cast());
                match size_of::<T>() {
                    1 => _mm512_mask_storeu_epi8(to.cast(), bits, all),
                    2 => _mm512_mask_storeu_epi16(to.cast(), bits as u32, all),
                    4 => _mm512_mask_storeu_epi32(to.cast(), bits as u16, all),
                    _ => _mm512_mask_storeu_epi64(to.cast(), bits as u8, all),
                }
            };
        }
        (0..V::LEN).filter(|i| bits >> i & 1 == 1).for_each(|i| to.set(i, lanes.as_ref()[i]));
    }

    /// Writes the first `count` lanes of a vector of at most 16, and no more.
    #[inline(always)]
    pub fn store_first<S: Simd, V>(self, at: usize, count: usize, vector: V)
    where
        V: SimdBase<S, Element = T>,
    {
        check(count <= V::LEN && V::LEN <= 16);
        let to = self.part(at, count);
        let lanes = vector.to_array();
        #[cfg(target_arch = "x86_64")]
        if crate::simd::has_avx512(vector.token()) && V::LEN == 16 {
            use std::arch::x86_64::*;
            let (from, bits) = (lanes.as_ref().as_ptr(), ((1u32 << count) - 1) as u16);
            // SAFETY: the CPU has these instructions. They read all 16 lanes, and write only `to`.
            unsafe {
                if size_of::<T>() == 4 {
                    let all = _mm512_loadu_si512(from.cast());
                    return _mm512_mask_storeu_epi32(to.start.cast(), bits, all);
                } else if size_of::<T>() == 2 {
                    let all = _mm256_loadu_si256(from.cast());
                    return _mm256_mask_storeu_epi16(to.start.cast(), bits, all);
                }
            }
        }
        // A piece for each bit of the count. Each has a constant size, and so takes no call.
        let from = Span::of(lanes.as_ref());
        let mut done = 0;
        for len in [16, 8, 4, 2, 1] {
            if count & len != 0 {
                to.part(done, len).copy_from(from.part(done, len));
                done += len;
            }
        }
    }

    /// Writes as much of `vector` as fits. Rows written in ascending order may thus overrun each
    /// other.
    #[inline(always)]
    pub fn store_some<S: Simd, V: SimdBase<S, Element = T>>(self, at: usize, vector: V) {
        if self.holds(at, V::LEN) {
            self.store(at, vector);
        } else {
            let rest = self.skip(at);
            let lanes = vector.to_array();
            rest.copy_from(Span::of(&lanes.as_ref()[..rest.len]));
        }
    }
}

impl View<'_> {
    /// The bytes from the first element to the end of the last, of a tensor that is an input.
    #[inline(always)]
    #[doc(hidden)]
    pub fn span(&self) -> Span<'_, u8> {
        // SAFETY: an input's bytes are initialised, gaps too, and borrowed. If it is the output as
        // well, `Shared::of` has been promised that no task reads what another writes.
        unsafe { Span::from_raw(self.data, self.addresses().len()) }
    }
}
