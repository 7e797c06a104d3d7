//! The four float types: how each is loaded into the type it computes in, and stored back.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8};

use super::{Lanes, VECTOR_BYTES, load, store};
use crate::Element;

/// A type that arithmetic is done in.
pub(crate) trait Real: SimdFloatElement + Element + Into<f64> {
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;
    /// Stored bits of the significand.
    const MANTISSA: u32;
    /// The exponent's bias.
    const BIAS: u32;

    /// The bits of two masks, got together since narrowing them first is cheaper.
    fn bits<S: Simd>(masks: [<Self::Vector<S> as SimdBase<S>>::Mask; 2]) -> [u64; 2];

    fn from_f64(value: f64) -> Self;
}

impl Real for f32 {
    type Vector<S: Simd> = f32x16<S>;
    const MANTISSA: u32 = 23;
    const BIAS: u32 = 127;

    #[inline(always)]
    fn bits<S: Simd>([a, b]: [<Self::Vector<S> as SimdBase<S>>::Mask; 2]) -> [u64; 2] {
        split_bits(a.narrow(b))
    }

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
    fn bits<S: Simd>([a, b]: [<Self::Vector<S> as SimdBase<S>>::Mask; 2]) -> [u64; 2] {
        split_bits(a.narrow(b))
    }

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }
}

/// The bits of the two halves of `both`.
#[inline(always)]
pub(super) fn split_bits<S: Simd, M: SimdMask<S>>(both: M) -> [u64; 2] {
    let bits = both.to_bitmask();
    [bits & ((1 << (M::LEN / 2)) - 1), bits >> (M::LEN / 2)]
}

/// The vector that `T` computes in.
pub(crate) type Vector<T, S> = <<T as Float>::Real as Real>::Vector<S>;

/// A type that floats are stored in.
///
/// Converting a half costs more than moving it, so what only selects is done on the raw vector.
pub(crate) trait Float: Element {
    type Real: Real;
    /// `LANES` elements as they lie in memory.
    type Raw<S: Simd>: SimdBase<S>;
    /// Elements a vector.
    const LANES: usize = VECTOR_BYTES / size_of::<Self::Real>();
    const IS_HALF: bool = size_of::<Self>() == 2;

    fn widen<S: Simd>(raw: Self::Raw<S>) -> Vector<Self, S>;

    /// Rounds to nearest, ties to even.
    fn narrow<S: Simd>(vector: Vector<Self, S>) -> Self::Raw<S>;

    /// SymSum: `max(a, 0) + min(b, 0)`, or NaN if either is. This and [`Self::signs`] are here, not
    /// with their rule, because each type has its own fastest way.
    fn add_opposite<S: Simd>(a: Self::Raw<S>, b: Self::Raw<S>) -> Self::Raw<S>;

    /// The bits of `raw <= 0` and of `raw >= 0`.
    fn signs<S: Simd>(raw: Self::Raw<S>) -> [u64; 2];

    /// # Safety
    /// `LANES` elements are readable at `from`, which need not be aligned.
    #[inline(always)]
    unsafe fn load_raw<S: Simd>(simd: S, from: *const Self) -> Self::Raw<S> {
        // SAFETY: passed on from the caller; a raw lane has the size of an element.
        unsafe { load(simd, from.cast()) }
    }

    /// # Safety
    /// `LANES` elements are writable at `to`, which need not be aligned.
    #[inline(always)]
    unsafe fn store_raw<S: Simd>(raw: Self::Raw<S>, to: *mut Self) {
        // SAFETY: passed on from the caller; a raw lane has the size of an element.
        unsafe { store(raw, to.cast()) }
    }
}

impl<T: Real> Float for T {
    type Real = T;
    type Raw<S: Simd> = T::Vector<S>;

    #[inline(always)]
    fn widen<S: Simd>(raw: T::Vector<S>) -> T::Vector<S> {
        raw
    }

    #[inline(always)]
    fn narrow<S: Simd>(vector: T::Vector<S>) -> T::Vector<S> {
        vector
    }

    #[inline(always)]
    fn add_opposite<S: Simd>(a: T::Vector<S>, b: T::Vector<S>) -> T::Vector<S> {
        let zero = a.constant(0.0);
        // What `max` does with a NaN is up to the back end. On x86 it returns its second
        // operand, and on Arm a NaN.
        if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            zero.max(a) + zero.min(b)
        } else {
            a.unless(a.simd_le(zero)) + b.unless(b.simd_ge(zero))
        }
    }

    #[inline(always)]
    fn signs<S: Simd>(raw: T::Vector<S>) -> [u64; 2] {
        T::bits([raw.simd_le(raw.constant(0.0)), raw.simd_ge(raw.constant(0.0))])
    }
}
