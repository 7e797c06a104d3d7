//! Vectors that are one register wide, for kernels that are bound by arithmetic.
//!
//! Such a kernel keeps as many sums in registers as there are registers, so it must know how wide
//! one is. The order of its sums then depends on the SIMD level, though not on the threads.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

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

/// Takes each lane for two 16-bit integers, multiplies those of `a` by those of `b`, and adds the two
/// products.
#[inline(always)]
pub fn multiply_pairs<S: Simd>(a: S::i32s, b: S::i32s) -> S::i32s {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: each level has the instruction for its own registers, and any bits make integers.
    unsafe {
        use std::arch::x86_64::{_mm_madd_epi16, _mm256_madd_epi16, _mm512_madd_epi16};
        use std::mem::transmute_copy as cast;
        let (x, y) = (&a.to_array(), &b.to_array());
        let lanes = match S::i32s::LEN {
            16 => cast(&_mm512_madd_epi16(cast(x), cast(y))),
            8 => cast(&_mm256_madd_epi16(cast(x), cast(y))),
            _ => cast(&_mm_madd_epi16(cast(x), cast(y))),
        };
        S::i32s::load_array(a.token(), lanes)
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16)
    }
}
