//! How each dtype becomes the terms of a sum, and what type they are added in.

use std::marker::PhantomData;

use fearless_simd::prelude::{SimdCombine, SimdSplit};
use fearless_simd::{f32x8, f64x8, i8x16, i16x8, i16x16, i32x8, i32x16, i64x8, u8x16, u8x32};
use half::{bf16, f16};

use symsum_base::driver::Span;
use symsum_base::driver::reduce::{Lanes, Reducer};
use symsum_base::simd::{Baseline, Float, Simd, SimdBase};

/// Floats, in the type they compute in.
#[derive(Clone, Copy, Default)]
pub(super) struct Floats<T>(PhantomData<T>);

macro_rules! floats {
    ($($float:ty),+) => {$(
        impl Reducer for Floats<$float> {
            type Element = <$float as Float>::Stored;
            type Raw<S: Simd> = <$float as Float>::Raw<S>;
            type Partial = <$float as Float>::Real;

            #[inline(always)]
            fn add<S: Simd>(self, sums: Lanes<Self, S>, raw: Self::Raw<S>, _: usize) -> Lanes<Self, S> {
                sums + <$float>::widen::<S>(raw)
            }

            #[inline(always)]
            fn as_states(elements: Span<Self::Element>) -> Option<Span<Self::Partial>> {
                (!<$float>::IS_HALF).then(|| elements.cast())
            }
        }
    )+};
}
floats!(f32, f64, f16, bf16);

/// float16, summed in float64.
#[derive(Clone, Copy, Default)]
pub(super) struct DoubledF16;

impl Reducer for DoubledF16 {
    type Element = i16;
    type Raw<S: Simd> = i16x8<S>;
    type Partial = f64;

    #[inline(always)]
    fn add<S: Simd>(self, sums: Lanes<Self, S>, raw: i16x8<S>, at: usize) -> Lanes<Self, S> {
        Doubled.add(sums, f16::widen(raw.combine(raw)).split().0, at)
    }
}

/// Defines terms that convert lane by lane, which the compiler turns into one instruction.
macro_rules! lanewise_terms {
    ($($(#[$doc:meta])* $name:ident: $raw:ident => $partial:ty, |$x:ident| $term:expr;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        pub(super) struct $name;

        impl Reducer for $name {
            type Element = <$raw<Baseline> as SimdBase<Baseline>>::Element;
            type Raw<S: Simd> = $raw<S>;
            type Partial = $partial;

            #[inline(always)]
            fn add<S: Simd>(self, sums: Lanes<Self, S>, raw: $raw<S>, _: usize) -> Lanes<Self, S> {
                sums + Lanes::<Self, S>::from_fn(raw.simd, #[inline(always)] |i| {
                    let $x = raw[i];
                    <$partial>::from($term)
                })
            }
        }
    )+};
}

/// 2^-64: no tensor has enough terms for a sum of such fractions of them to overflow.
pub(super) const SHRINK: f64 = 1.0 / (1u128 << 64) as f64;

lanewise_terms! {
    /// float64, scaled down.
    Shrunk: f64x8 => f64, |x| x * SHRINK;
    /// float32, summed in float64.
    Doubled: f32x8 => f64, |x| x;
    DoubledBf16: i16x8 => f64, |x| f32::from_bits((x as u32) << 16);
    U8: u8x16 => i32, |x| x;
    I8: i8x16 => i32, |x| x;
    I16: i16x8 => i64, |x| x;
    I32: i32x8 => i64, |x| x;
    I64: i64x8 => i64, |x| x;
    NonZero8: u8x32 => i16, |x| x.min(1);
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
