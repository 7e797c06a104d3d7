//! float16 and bfloat16, held as 16-bit integers and computed in float32.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, i16x16, u16x16, u32x8, u32x16};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Float;

/// Rounds the bits of floats so that their upper halves are the nearest bfloat16.
///
/// A NaN needs no special case provided that its low 16 bits are zero, as they are in one that
/// came from a bfloat16 or that arithmetic made.
#[inline(always)]
fn round_bf16<S: Simd, V: SimdInt<S, Element = u32>>(bits: V) -> V {
    bits + 0x7fff + ((bits >> 16) & 1)
}

impl Float for bf16 {
    type Real = f32;
    type Stored = i16;
    type Raw<S: Simd> = i16x16<S>;

    #[inline(always)]
    fn widen<S: Simd>(raw: i16x16<S>) -> f32x16<S> {
        let (low, high) = raw.bitcast::<u16x16<S>>().widen();
        (low.combine(high) << 16).bitcast()
    }

    #[inline(always)]
    fn narrow<S: Simd>(vector: f32x16<S>) -> i16x16<S> {
        let (low, high) = (round_bf16(vector.bitcast::<u32x16<S>>()) >> 16).split();
        low.relaxed_narrow(high).bitcast()
    }

    /// Adds the even lanes and the odd lanes where they lie, which needs no shuffle.
    #[inline(always)]
    fn add<S: Simd>(a: i16x16<S>, b: i16x16<S>) -> i16x16<S> {
        const UPPER: u32 = 0xffff_0000;
        let (x, y): (u32x8<S>, u32x8<S>) = (a.bitcast(), b.bitcast());
        let lower = f32x8::from_bits(x << 16) + f32x8::from_bits(y << 16);
        let upper = f32x8::from_bits(x & UPPER) + f32x8::from_bits(y & UPPER);
        (round_bf16(lower.to_bits()) >> 16 | round_bf16(upper.to_bits()) & UPPER).bitcast()
    }
}

impl Float for f16 {
    type Real = f32;
    type Stored = i16;
    type Raw<S: Simd> = i16x16<S>;

    #[inline(always)]
    fn widen<S: Simd>(raw: i16x16<S>) -> f32x16<S> {
        #[cfg(target_arch = "x86_64")]
        if raw.simd.level().as_avx2().is_some() {
            use std::arch::x86_64::_mm256_cvtph_ps;
            let (low, high) = raw.split();
            // SAFETY: the AVX2 level includes F16C.
            let (low, high) =
                unsafe { (_mm256_cvtph_ps(low.into()), _mm256_cvtph_ps(high.into())) };
            return f32x8::simd_from(raw.simd, low).combine(high);
        }
        f32x16::load_array(raw.simd, widen_f16(raw.to_array()))
    }

    #[inline(always)]
    fn narrow<S: Simd>(vector: f32x16<S>) -> i16x16<S> {
        #[cfg(target_arch = "x86_64")]
        if vector.simd.level().as_avx2().is_some() {
            use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT as NEAREST, _mm256_cvtps_ph};
            let (low, high) = vector.split();
            // SAFETY: the AVX2 level includes F16C.
            let (low, high) = unsafe {
                (_mm256_cvtps_ph::<NEAREST>(low.into()), _mm256_cvtps_ph::<NEAREST>(high.into()))
            };
            return fearless_simd::i16x8::simd_from(vector.simd, low).combine(high);
        }
        i16x16::load_array(vector.simd, narrow_f16(vector.to_array()))
    }
}

// Not inlined: `half` picks the hardware's conversion at run time, which is a lot of code.
#[inline(never)]
fn widen_f16(raw: [i16; 16]) -> [f32; 16] {
    let mut wide = [0.0; 16];
    raw.map(|bits| f16::from_bits(bits as u16)).convert_to_f32_slice(&mut wide);
    wide
}

#[inline(never)]
fn narrow_f16(wide: [f32; 16]) -> [i16; 16] {
    let mut narrow = [f16::ZERO; 16];
    narrow.convert_from_f32_slice(&wide);
    narrow.map(|half| half.to_bits() as i16)
}
