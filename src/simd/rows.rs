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

    /// The vector at column `at` of `row`. Unless `STRIDED`, the step must be 1.
    ///
    /// # Safety
    /// All of those columns are elements of the tensor.
    #[inline(always)]
    pub unsafe fn whole<S: Simd, V: SimdBase<S>, const STRIDED: bool>(
        self,
        simd: S,
        row: *const u8,
        at: usize,
    ) -> V {
        let row = row.cast::<V::Element>();
        // SAFETY: passed on from the caller.
        unsafe {
            if STRIDED {
                V::from_fn(simd, #[inline(always)] |i| row.add((at + i) * self.step).read_unaligned())
            } else {
                load(simd, row.add(at))
            }
        }
    }

    /// As [`Self::whole`], for the first `count` lanes, fewer than all. The rest are zero.
    ///
    /// # Safety
    /// Those `count` columns are elements of the tensor.
    #[inline(always)]
    pub unsafe fn partial<S: Simd, V: SimdBase<S>, const STRIDED: bool>(
        self,
        simd: S,
        row: *const u8,
        at: usize,
        count: usize,
    ) -> V {
        let from = row.cast::<V::Element>().wrapping_add(if STRIDED { at * self.step } else { at });
        // SAFETY: the whole vector is read only if it ends inside the tensor's memory.
        unsafe {
            if !STRIDED && from.wrapping_add(V::LEN).addr() <= self.end {
                zero_unless(V::Mask::from_bitmask(simd, (1 << count) - 1), load(simd, from))
            } else {
                load(simd, gather(from, self.step, count).as_ptr())
            }
        }
    }
}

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
