//! What each dtype is summed in: a partial sum that vectors accumulate for a bounded number of
//! terms, and a 64-bit total that partial sums are added to.

use fearless_simd::prelude::{SimdCombine, SimdSplit};
use fearless_simd::{f32x8, i8x16, i16x8, i16x16, i32x8, i32x16, i64x8, u8x16};

use crate::simd::{Float, Partial, Simd, SimdBase};
use crate::{bf16, f16};

pub(super) type Sums<T, S> = <<T as Term>::Partial as Partial>::Vector<S>;

/// How elements become terms of a sum. A zero element must become a zero term.
pub(super) trait Term {
    type Partial: Partial;
    /// As many elements as a vector of partial sums has lanes.
    type Raw<S: Simd>: SimdBase<S>;
    /// Whether elements are their own terms.
    const AS_STORED: bool = false;

    fn terms<S: Simd>(raw: Self::Raw<S>) -> Sums<Self, S>;
}

/// Floats, in the type they compute in.
pub(super) struct Floats<T>(T);

impl<T: Float> Term for Floats<T>
where
    f64: From<T::Real>,
{
    type Partial = T::Real;
    type Raw<S: Simd> = T::Raw<S>;
    const AS_STORED: bool = !T::IS_HALF;

    #[inline(always)]
    fn terms<S: Simd>(raw: T::Raw<S>) -> Sums<Self, S> {
        T::widen(raw)
    }
}

/// float16, summed in float64.
pub(super) struct DoubledF16;

impl Term for DoubledF16 {
    type Partial = f64;
    type Raw<S: Simd> = i16x8<S>;

    #[inline(always)]
    fn terms<S: Simd>(raw: i16x8<S>) -> Sums<Self, S> {
        Doubled::terms(f16::widen(raw.combine(raw)).split().0)
    }
}

/// Defines terms that convert lane by lane, which the compiler turns into one instruction.
macro_rules! lanewise_terms {
    ($($(#[$doc:meta])* $name:ident: $raw:ident => $partial:ty, |$x:ident| $term:expr;)+) => {$(
        $(#[$doc])*
        pub(super) struct $name;

        impl Term for $name {
            type Partial = $partial;
            type Raw<S: Simd> = $raw<S>;

            #[inline(always)]
            fn terms<S: Simd>(raw: $raw<S>) -> Sums<Self, S> {
                SimdBase::from_fn(raw.simd, #[inline(always)] |i| {
                    let $x = raw[i];
                    <$partial>::from($term)
                })
            }
        }
    )+};
}

lanewise_terms! {
    /// float32, summed in float64.
    Doubled: f32x8 => f64, |x| x;
    DoubledBf16: i16x8 => f64, |x| f32::from_bits((x as u32) << 16);
    U8: u8x16 => i32, |x| x;
    I8: i8x16 => i32, |x| x;
    I16: i16x8 => i64, |x| x;
    I32: i32x8 => i64, |x| x;
    I64: i64x8 => i64, |x| x;
    NonZero8: i8x16 => i32, |x| x != 0;
    NonZero16: i16x16 => i32, |x| x != 0;
    NonZero32: i32x16 => i32, |x| x != 0;
    NonZero64: i64x8 => i64, |x| x != 0;
    /// Either half type: all but the sign bit.
    NonZeroHalf: i16x16 => i32, |x| x & i16::MAX != 0;
    NonZeroF32: i32x16 => i32, |x| x & i32::MAX != 0;
    NonZeroF64: i64x8 => i64, |x| x & i64::MAX != 0;
    /// Where subnormals count as zero: the exponent.
    NormalBf16: i16x16 => i32, |x| x & bf16::INFINITY.to_bits() as i16 != 0;
    NormalF32: i32x16 => i32, |x| x & f32::INFINITY.to_bits() as i32 != 0;
    NormalF64: i64x8 => i64, |x| x & f64::INFINITY.to_bits() as i64 != 0;
}
