//! Working memory that each thread keeps from one call to the next.

use std::cell::RefCell;

use crate::driver::{Span, SpanMut};
use crate::runtime::scratch::Scratch;
use crate::simd::SimdElement;

/// The most bytes that a thread keeps. A kernel that needs more takes far longer than to allocate it.
const MOST_KEPT: usize = 8 << 20;

thread_local! {
    /// Buffers that no workspace has at the moment.
    static SPARE: RefCell<Vec<Scratch<u8>>> = const { RefCell::new(Vec::new()) };
}

/// A buffer of numbers that starts at a cache line. It is borrowed from the thread when first used,
/// so it is seldom allocated, and holds whatever an earlier kernel left there.
#[derive(Default)]
pub struct Workspace(Scratch<u8>);

impl Workspace {
    /// `len` numbers. Those that it had already keep their values, unless it must grow.
    #[inline]
    pub fn reserve<T: SimdElement>(&mut self, len: usize) -> &mut [T] {
        if self.0.capacity() == 0 {
            self.0 =
                SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        }
        let bytes = self.0.reserve(len.saturating_mul(size_of::<T>()), 0);
        // SAFETY: the bytes start at a cache line, and any bits make a number.
        unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), len) }
    }

    /// The same, to read and to write.
    #[inline]
    pub fn spans<T: SimdElement>(&mut self, len: usize) -> (Span<'_, T>, SpanMut<'_, T>) {
        SpanMut::both(self.reserve(len))
    }
}

impl Drop for Workspace {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() > 0 {
            keep(std::mem::take(&mut self.0));
        }
    }
}

/// The buffers that have been idle longest make room. Otherwise those of a kernel that ran once could
/// keep out those of one that runs often.
fn keep(buffer: Scratch<u8>) {
    if buffer.capacity() > MOST_KEPT {
        return;
    }
    // This fails only while the thread is exiting.
    _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        spare.push(buffer);
        while spare.iter().map(Scratch::capacity).sum::<usize>() > MOST_KEPT {
            spare.remove(0);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_reuses_a_buffer_unless_it_is_large() {
        Workspace::default().reserve(1000).fill(7i32);
        let (mut first, mut second) = (Workspace::default(), Workspace::default());
        assert_eq!(first.reserve::<i32>(500), [7; 500]);
        assert_eq!(second.reserve::<i32>(500), [0; 500]);
        assert_eq!(first.reserve::<u8>(MOST_KEPT).as_ptr().addr() % 64, 0);
        drop([first, second]);
        assert_eq!(SPARE.with_borrow(Vec::len), 1);
    }

    #[test]
    fn a_buffer_pushes_an_older_one_out() {
        let (mut older, mut newer) = (Workspace::default(), Workspace::default());
        older.reserve::<u8>(MOST_KEPT * 3 / 4);
        newer.reserve(MOST_KEPT / 2).fill(7u8);
        drop([older, newer]);
        assert_eq!(SPARE.with_borrow(Vec::len), 1);
        assert_eq!(Workspace::default().reserve::<u8>(3), [7; 3]);
    }
}
