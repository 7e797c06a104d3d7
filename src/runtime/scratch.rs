//! Working memory.

use crate::tensor::error::{Error, Result};

/// Bytes in a cache line, at the start of which a buffer lies.
const LINE: usize = 64;

/// An aligned buffer that costs nothing until it is used.
pub(crate) struct Scratch<T>(Vec<T>);

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Scratch<T> {
    /// `len` values. Unless it must grow, with copies of `filler`, they are those of its last use.
    #[inline]
    pub fn reserve(&mut self, len: usize, filler: T) -> &mut [T] {
        let spare = LINE / size_of::<T>();
        if self.0.len() < len + spare {
            self.0.resize(len + spare, filler);
        }
        let skip = self.0.as_ptr().addr().wrapping_neg() % LINE / size_of::<T>();
        &mut self.0[skip..][..len]
    }
}

/// An empty vector with room for `len` values, for a buffer that grows with the tensor: unlike a
/// [`Scratch`], it is not zeroed, and running out of memory is an error that names its `purpose`.
pub(crate) fn large_buffer<T>(len: usize, purpose: impl FnOnce() -> String) -> Result<Vec<T>> {
    let mut buffer = Vec::<T>::new();
    buffer.try_reserve_exact(len).map_err(|_| Error::OutOfMemory(purpose()))?;
    Ok(buffer)
}

/// A [`large_buffer`] that holds `len` copies of `value`.
pub(crate) fn filled_buffer<T: Clone>(
    len: usize,
    value: T,
    purpose: impl FnOnce() -> String,
) -> Result<Vec<T>> {
    let mut buffer = large_buffer(len, purpose)?;
    buffer.resize(len, value);
    Ok(buffer)
}

/// `len` values of a [`large_buffer`] that is used again and again. They are anything.
pub(crate) fn grow<T: Clone + Default>(
    buffer: &mut Vec<T>,
    len: usize,
    purpose: impl FnOnce() -> String,
) -> Result<&mut [T]> {
    if buffer.len() < len {
        *buffer = filled_buffer(len, T::default(), purpose)?;
    }
    Ok(&mut buffer[..len])
}
