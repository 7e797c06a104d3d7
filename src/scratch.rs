//! Working memory.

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
