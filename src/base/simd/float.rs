//! The four float types: how each is loaded into the type it computes in, and stored back.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8};

use super::{Key, VECTOR_BYTES};
use crate::tensor::dtype::Element;

/// A type that arithmetic is done in.
pub trait Real: SimdFloatElement<Mask: Key> + Element + Into<f64> {
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;
    /// Stored bits of the significand.
    const MANTISSA: u32;
    /// The exponent's bias.
    const BIAS: u32;

    /// The bits of two masks, got together since narrowing them first is cheaper.
    fn bits<S: Simd>(masks: [<Self::Vector<S> as SimdBase<S>>::Mask; 2]) -> [u64; 2];

    fn from_f64(value: f64) -> Self;
}

macro_rules! reals {
    ($($type:ident: $vector:ident),+) => {$(
        impl Real for $type {
            type Vector<S: Simd> = $vector<S>;
            const MANTISSA: u32 = $type::MANTISSA_DIGITS - 1;
            const BIAS: u32 = $type::MAX_EXP as u32 - 1;

            #[inline(always)]
            fn bits<S: Simd>([a, b]: [<Self::Vector<S> as SimdBase<S>>::Mask; 2]) -> [u64; 2] {
                split_bits(a.narrow(b))
            }

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    )+};
}
reals!(f32: f32x16, f64: f64x8);

/// The bits of the two halves of `both`.
#[inline(always)]
pub fn split_bits<S: Simd, M: SimdMask<S>>(both: M) -> [u64; 2] {
    let bits = both.to_bitmask();
    [bits & ((1 << (M::LEN / 2)) - 1), bits >> (M::LEN / 2)]
}

/// The vector that `T` computes in.
pub type Vector<T, S> = <<T as Float>::Real as Real>::Vector<S>;

/// A type that floats are stored in.
pub trait Float: Element {
    type Real: Real;
    /// What a vector holds it as: itself, or for a half its bits.
    type Stored: SimdElement + Sync;
    /// `LANES` elements as they lie in memory. Converting a half costs more than moving it, so what
    /// only selects is done on this.
    type Raw<S: Simd>: SimdBase<S, Element = Self::Stored>;
    /// Elements a vector.
    const LANES: usize = VECTOR_BYTES / size_of::<Self::Real>();
    const IS_HALF: bool = size_of::<Self>() == 2;

    fn widen<S: Simd>(raw: Self::Raw<S>) -> Vector<Self, S>;

    /// Rounds to nearest, ties to even.
    fn narrow<S: Simd>(vector: Vector<Self, S>) -> Self::Raw<S>;

    /// `a + b`, rounded.
    #[inline(always)]
    fn add<S: Simd>(a: Self::Raw<S>, b: Self::Raw<S>) -> Self::Raw<S> {
        Self::narrow(Self::widen(a) + Self::widen(b))
    }
}

impl<T: Real> Float for T {
    type Real = T;
    type Stored = T;
    type Raw<S: Simd> = T::Vector<S>;

    #[inline(always)]
    fn widen<S: Simd>(raw: T::Vector<S>) -> T::Vector<S> {
        raw
    }

    #[inline(always)]
    fn narrow<S: Simd>(vector: T::Vector<S>) -> T::Vector<S> {
        vector
    }
}
