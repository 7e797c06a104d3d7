//! Reading and writing rows of any length and step, so that kernels have no tail code.

use super::{Simd, SimdBase, SimdMask, load, store, zero_unless};
use crate::View;

/// Reads vectors from the rows of one tensor. Lanes must be as wide as its elements.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    /// Elements from one lane to the next.
    pub step: usize,
    /// The address just past the tensor's last element.
    end: usize,
}

impl Reader {
    pub fn new(view: &View, step: usize) -> Self {
        Self { step, end: view.addresses().end }
    }

    /// The vector at column `at` of `row`, which has `len` columns. Unless `WHOLE`, the row ends
    /// inside the vector, whose other lanes are zero. Unless `STRIDED`, the step must be 1.
    ///
    /// # Safety
    /// The row is part of the tensor, and with `WHOLE` the vector lies inside it.
    #[inline(always)]
    pub unsafe fn read<S: Simd, V: SimdBase<S>, const STRIDED: bool, const WHOLE: bool>(
        self,
        simd: S,
        row: *const u8,
        at: usize,
        len: usize,
    ) -> V {
        let from = row.cast::<V::Element>().wrapping_add(if STRIDED { at * self.step } else { at });
        // SAFETY: lanes past the row's end are read only if they lie inside the tensor's memory.
        unsafe {
            if WHOLE && STRIDED {
                V::from_fn(
                    simd,
                    #[inline(always)]
                    |i| from.add(i * self.step).read_unaligned(),
                )
            } else if WHOLE {
                load(simd, from)
            } else if !STRIDED && from.wrapping_add(V::LEN).addr() <= self.end {
                zero_unless(V::Mask::from_bitmask(simd, (1 << (len - at)) - 1), load(simd, from))
            } else {
                load(simd, gather(from, self.step, len - at).as_ptr())
            }
        }
    }
}

#[cold]
#[inline(never)]
unsafe fn gather<T: Copy + Default>(from: *const T, step: usize, count: usize) -> [T; 16] {
    let mut lanes = [T::default(); 16];
    for (i, lane) in lanes[..count].iter_mut().enumerate() {
        // SAFETY: the caller vouches for `count` elements.
        *lane = unsafe { from.add(i * step).read_unaligned() };
    }
    lanes
}

/// Writes as much of `vector` as fits before `end`. Rows written in ascending order may thus
/// overrun each other.
///
/// # Safety
/// All of `to..end` is writable.
#[inline(always)]
pub(crate) unsafe fn store_before<S: Simd, V: SimdBase<S>>(vector: V, to: *mut u8, end: *mut u8) {
    let room = end.addr() - to.addr();
    // SAFETY: at most `room` bytes are written.
    unsafe {
        if room >= V::LEN * size_of::<V::Element>() {
            store(vector, to.cast());
        } else {
            to.copy_from_nonoverlapping(vector.to_array().as_ref().as_ptr().cast(), room);
        }
    }
}
