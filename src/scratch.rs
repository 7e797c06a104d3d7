//! Working memory.

use crate::{Error, Result, advise_huge_pages};

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "read through pointers")] [u8; 64]);

/// An aligned, initialised buffer that costs nothing until it is used.
#[derive(Default)]
pub(crate) struct Scratch(Vec<CacheLine>);

impl Scratch {
    /// At least `bytes` bytes, which keep their contents from the last use.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) -> *mut u8 {
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        if lines > self.0.len() {
            self.0.resize(lines, CacheLine([0; 64]));
        }
        self.0.as_mut_ptr().cast()
    }
}

/// An empty vector with room for `len` values, for a buffer that grows with the tensor: unlike a
/// [`Scratch`], it is not zeroed, and running out of memory is an error that names its `purpose`.
pub(crate) fn large_buffer<T>(len: usize, purpose: impl FnOnce() -> String) -> Result<Vec<T>> {
    let mut buffer = Vec::<T>::new();
    buffer
        .try_reserve_exact(len)
        .map_err(|_| Error::Invalid(format!("not enough memory to {}", purpose())))?;
    advise_huge_pages(buffer.as_ptr().cast(), len * size_of::<T>());
    Ok(buffer)
}
