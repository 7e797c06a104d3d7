//! Vectors that are one register wide, for kernels that are bound by arithmetic.
//!
//! Such a kernel keeps as many sums in registers as there are registers, so it must know how wide
//! one is. The order of its sums then depends on the SIMD level, though not on the threads.

use fearless_simd::f32x16;

use super::{Simd, SimdBase};

/// A register of float32: 16 lanes with AVX-512, 8 with AVX2, and 4 with SSE2 or NEON.
pub type Native<S> = <S as Simd>::f32s;

/// The most registers that a 64-byte vector takes.
pub const MOST_REGISTERS: usize = 4;

/// The registers that a 64-byte vector takes at this level.
#[inline(always)]
pub const fn registers<S: Simd>() -> usize {
    f32x16::<S>::LEN / Native::<S>::LEN
}

/// One of the registers that a vector takes. Once inlined, only its lanes are computed.
#[inline(always)]
pub fn register_of<S: Simd>(vector: f32x16<S>, index: usize) -> Native<S> {
    let lanes = Native::<S>::LEN;
    Native::<S>::from_slice(vector.simd, &vector.to_array()[index * lanes..][..lanes])
}
