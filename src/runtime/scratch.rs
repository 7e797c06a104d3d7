//! Working memory.

use crate::{Error, Result, advise_huge_pages};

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
    advise_huge_pages(buffer.as_ptr().cast(), len * size_of::<T>());
    Ok(buffer)
}
