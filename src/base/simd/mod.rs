//! Portable vectors, over `fearless_simd`.
//!
//! Kernels work on 64-byte vectors at every level (two registers with AVX2, four with SSE2 or
//! NEON), so the layout of a mask and the order of a sum do not depend on the machine. Kernels
//! that are bound by arithmetic use [`Native`] vectors instead. Target
//! features are enabled once, by [`dispatch`]; everything below it must be `#[inline(always)]`.

mod float;
mod halves;
mod key;
mod level;
mod math;
mod native;
mod single;

pub use fearless_simd::prelude::{Select, Simd, SimdBase, SimdElement, SimdFloat, SimdMask};
pub use float::{Float, Real, Vector, split_bits};
pub use key::{Key, KeyMask};
pub use level::SimdLevel;
pub use level::{BASELINE, Baseline, Token, dispatch};
pub use math::{exp, log1p_unit};
pub use native::{MOST_REGISTERS, Native, multiply_pairs, register_of, registers};
pub use single::{exp_of_negative, log, tanh};

/// Bytes in a vector, and in a cache line.
pub const VECTOR_BYTES: usize = 64;
/// How many distant rows to read side by side. One core then has more cache misses in flight, and reads
/// main memory about a third faster than along one. More gain nothing, and evict each other.
pub const STREAMS: usize = 4;

/// Whether a vector is one register, and a store can leave some of its lanes out.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn has_avx512<S: Simd>(simd: S) -> bool {
    #[cfg(target_arch = "x86_64")]
    return simd.level().as_avx512().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// A mask for the lanes of `like`, from a bit each.
#[inline(always)]
pub fn mask_of<S: Simd, V: SimdBase<S>>(like: V, bits: u64) -> V::Mask {
    V::Mask::from_bitmask(like.token(), bits)
}

/// Starts fetching the cache lines of `bytes` bytes at `address`, which need not be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch(address: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..bytes.div_ceil(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch never faults, and every x86-64 has the instruction.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.wrapping_add(64 * line).cast()) };
    }
}

/// Starts fetching one cache line into the second cache, for use some microseconds later.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch_early(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: as above.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) };
    }
}

/// A vector of `f32` or `f64`, with the shorthands that rules are written in.
pub trait Lanes<S: Simd>: SimdFloat<S, Element: Real> {
    /// A vector like this one with `value` in every lane.
    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::splat(self.token(), Real::from_f64(value))
    }

    /// Zero where `mask` is set, even in place of a NaN or an infinity.
    #[inline(always)]
    fn unless(self, mask: Self::Mask) -> Self {
        mask.select(self.constant(0.0), self)
    }

    /// Zero where `mask` is clear.
    #[inline(always)]
    fn only(self, mask: Self::Mask) -> Self {
        mask.select(self, self.constant(0.0))
    }
}

impl<S: Simd, V: SimdFloat<S, Element: Real>> Lanes<S> for V {}
