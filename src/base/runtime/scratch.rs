//! Working memory.

use crate::tensor::error::{Error, Result};

/// Bytes in a cache line, at the start of which a buffer lies.
const CACHE_LINE: usize = 64;

/// What a call unwinds with when there is no room for so many bytes of working memory.
///
/// A plain `Vec` would abort the process. Tasks have no way to return an error, so they unwind, as
/// an interrupted call does, and the C ABI makes that a status.
pub struct NoMemory(pub usize);

/// `Vec::resize`, for a length that the caller's tensors decide. It may unwind with [`NoMemory`].
#[inline]
pub fn resize<T: Clone>(buffer: &mut Vec<T>, len: usize, value: T) {
    make_room(buffer, len);
    buffer.resize(len, value);
}

/// `Iterator::collect`, in the same way.
pub fn collect<T>(values: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut buffer = Vec::new();
    make_room(&mut buffer, values.len());
    buffer.extend(values);
    buffer
}

/// `vec![value; len]`, in the same way.
pub fn repeat<T: Clone>(value: T, len: usize) -> Vec<T> {
    collect(std::iter::repeat_n(value, len))
}

#[inline]
fn make_room<T>(buffer: &mut Vec<T>, len: usize) {
    if len > buffer.capacity() && buffer.try_reserve_exact(len - buffer.len()).is_err() {
        std::panic::resume_unwind(Box::new(NoMemory(len.saturating_mul(size_of::<T>()))));
    }
}

/// An aligned buffer that costs nothing until it is used, and starts with known values. Where those do
/// not matter, a [`Workspace`](super::workspace::Workspace) is cheaper.
pub struct Scratch<T>(Vec<T>);

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Scratch<T> {
    /// How many values it has memory for.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// `len` values. Unless it must grow, with copies of `filler`, they are those of its last use.
    #[inline]
    pub fn reserve(&mut self, len: usize, filler: T) -> &mut [T] {
        let spare = CACHE_LINE / size_of::<T>();
        if self.0.len() < len + spare {
            resize(&mut self.0, len + spare, filler);
        }
        let skip = self.0.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        &mut self.0[skip..][..len]
    }
}

/// An empty vector with room for `len` values, for a buffer that grows with the tensor: unlike a
/// [`Scratch`], it is not zeroed, and running out of memory is an error that names its `purpose`.
pub fn large_buffer<T>(len: usize, purpose: impl FnOnce() -> String) -> Result<Vec<T>> {
    let mut buffer = Vec::<T>::new();
    buffer.try_reserve_exact(len).map_err(|_| Error::OutOfMemory(purpose()))?;
    Ok(buffer)
}

/// A [`large_buffer`] that holds `len` copies of `value`.
pub fn filled_buffer<T: Clone>(
    len: usize,
    value: T,
    purpose: impl FnOnce() -> String,
) -> Result<Vec<T>> {
    let mut buffer = large_buffer(len, purpose)?;
    buffer.resize(len, value);
    Ok(buffer)
}

/// `len` values of a [`large_buffer`] that is used again and again. They are anything.
pub fn grow<T: Clone + Default>(
    buffer: &mut Vec<T>,
    len: usize,
    purpose: impl FnOnce() -> String,
) -> Result<&mut [T]> {
    if buffer.len() < len {
        *buffer = filled_buffer(len, T::default(), purpose)?;
    }
    Ok(&mut buffer[..len])
}
