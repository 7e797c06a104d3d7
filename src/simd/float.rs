//! The four float types: how each is loaded into the type it computes in, and stored back.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, u16x16, u32x8, u32x16};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{load, store};
use crate::Element;

/// A type that arithmetic is done in.
pub(crate) trait Real: SimdFloatElement + Element + Into<f64> {
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;
    /// Stored bits of the significand.
    const MANTISSA: u32;
    /// The exponent's bias.
    const BIAS: u32;

    fn from_f64(value: f64) -> Self;
}

impl Real for f32 {
    type Vector<S: Simd> = f32x16<S>;
    const MANTISSA: u32 = 23;
    const BIAS: u32 = 127;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    type Vector<S: Simd> = f64x8<S>;
    const MANTISSA: u32 = 52;
    const BIAS: u32 = 1023;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }
}

/// The vector that `T` computes in.
pub(crate) type Vector<T, S> = <<T as Float>::Real as Real>::Vector<S>;

/// A type that floats are stored in.
pub(crate) trait Float: Element {
    type Real: Real;
    /// Elements a vector.
    const LANES: usize = 64 / size_of::<Self::Real>();

    /// # Safety
    /// `LANES` elements are readable at `from`, which need not be aligned.
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> Vector<Self, S>;

    /// Rounds to nearest, ties to even.
    ///
    /// # Safety
    /// `LANES` elements are writable at `to`, which need not be aligned.
    unsafe fn store<S: Simd>(vector: Vector<Self, S>, to: *mut Self);
}

impl<T: Real> Float for T {
    type Real = T;

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const T) -> T::Vector<S> {
        // SAFETY: passed on from the caller.
        unsafe { load(simd, from) }
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(vector: T::Vector<S>, to: *mut T) {
        // SAFETY: passed on from the caller.
        unsafe { store(vector, to) }
    }
}

impl Float for bf16 {
    type Real = f32;

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> f32x16<S> {
        // SAFETY: passed on from the caller; a `bf16` is a `u16`.
        let (low, high) = unsafe { load::<S, u16x16<S>>(simd, from.cast()) }.widen();
        (low.combine(high) << 16).bitcast()
    }

    /// A NaN needs no special case provided that its low 16 bits are zero, as they are in one
    /// that came from a `bf16` or that arithmetic made.
    #[inline(always)]
    unsafe fn store<S: Simd>(vector: f32x16<S>, to: *mut Self) {
        let bits: u32x16<S> = vector.bitcast();
        let (low, high): (u32x8<S>, _) = ((bits + 0x7fff + ((bits >> 16) & 1)) >> 16).split();
        // SAFETY: passed on from the caller; a `bf16` is a `u16`.
        unsafe { store(low.relaxed_narrow(high), to.cast()) }
    }
}

impl Float for f16 {
    type Real = f32;

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> f32x16<S> {
        #[cfg(target_arch = "x86_64")]
        if simd.level().as_avx2().is_some() {
            use std::arch::x86_64::{__m128i, __m256, _mm256_cvtph_ps};
            // SAFETY: the AVX2 level includes F16C, the caller vouches for the 32 bytes, and
            // two `__m256` are 16 floats.
            return f32x16::load_array(simd, unsafe {
                let [low, high] = from.cast::<[__m128i; 2]>().read_unaligned();
                let wide = [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)];
                std::mem::transmute::<[__m256; 2], [f32; 16]>(wide)
            });
        }
        // SAFETY: passed on from the caller.
        f32x16::load_array(simd, widen_f16(unsafe { from.cast::<[f16; 16]>().read_unaligned() }))
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(vector: f32x16<S>, to: *mut Self) {
        #[cfg(target_arch = "x86_64")]
        if vector.simd.level().as_avx2().is_some() {
            use std::arch::x86_64::{__m128i, __m256, _MM_FROUND_TO_NEAREST_INT, _mm256_cvtps_ph};
            // SAFETY: as in `load`.
            return unsafe {
                let [low, high] = std::mem::transmute::<[f32; 16], [__m256; 2]>(vector.to_array());
                let to = to.cast::<__m128i>();
                to.write_unaligned(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low));
                to.add(1).write_unaligned(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high));
            };
        }
        // SAFETY: passed on from the caller.
        unsafe { to.cast::<[f16; 16]>().write_unaligned(narrow_f16(vector.to_array())) }
    }
}

// Not inlined: `half` picks the hardware's conversion at run time, which is a lot of code.
#[inline(never)]
fn widen_f16(narrow: [f16; 16]) -> [f32; 16] {
    let mut wide = [0.0; 16];
    narrow.convert_to_f32_slice(&mut wide);
    wide
}

#[inline(never)]
fn narrow_f16(wide: [f32; 16]) -> [f16; 16] {
    let mut narrow = [f16::ZERO; 16];
    narrow.convert_from_f32_slice(&wide);
    narrow
}
