//! Reading and writing rows of any length and step, so that kernels have no scalar tail.

use super::{MOST_LANES, Simd, SimdBase, SimdMask, load, store, zero_unless};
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
    /// For contiguous rows in a buffer that has a vector to spare.
    pub const PADDED: Self = Self { step: 1, end: usize::MAX };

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
            } else if STRIDED {
                // Lanes past the end repeat the last element.
                let lanes = V::from_fn(
                    simd,
                    #[inline(always)]
                    |i| from.add(i.min(len - at - 1) * self.step).read_unaligned(),
                );
                first_lanes(lanes, len - at)
            } else if from.wrapping_add(V::LEN).addr() <= self.end {
                first_lanes(load(simd, from), len - at)
            } else {
                load(simd, padded(from, len - at).as_ptr())
            }
        }
    }
}

/// Zero in all but the first `count` lanes, which are not all of them.
#[inline(always)]
fn first_lanes<S: Simd, V: SimdBase<S>>(vector: V, count: usize) -> V {
    zero_unless(V::Mask::from_bitmask(vector.token(), (1 << count) - 1), vector)
}

/// # Safety
/// `count` elements are readable.
#[cold]
#[inline(never)]
unsafe fn padded<T: Copy + Default>(from: *const T, count: usize) -> [T; MOST_LANES] {
    let mut lanes = [T::default(); MOST_LANES];
    for (i, lane) in lanes[..count].iter_mut().enumerate() {
        // SAFETY: the caller vouches for `count` elements.
        *lane = unsafe { from.add(i).read_unaligned() };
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
