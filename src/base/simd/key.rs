//! The signed integers, each of which stands for every dtype of its width.

use fearless_simd::prelude::*;
use fearless_simd::{i8x64, i16x32, i32x16, i64x8, mask8x64};

/// A width of element.
pub trait Key: SimdIntElement + Into<i64> + Sync {
    type Vector<S: Simd>: SimdInt<S, Element = Self>;
    const MIN: Self;
    const MAX: Self;

    fn wrap(value: i64) -> Self;

    /// -1 in each lane that is set.
    fn ones<S: Simd>(mask: KeyMask<Self, S>) -> Self::Vector<S>;

    /// The bits of 64 elements, whose vectors `mask` tests by number.
    fn word<S: Simd>(mask: impl Fn(usize) -> <Self::Vector<S> as SimdBase<S>>::Mask) -> u64;

    /// The same as bytes, -1 where they are set.
    fn bytes<S: Simd>(simd: S, mask: impl Fn(usize) -> KeyMask<Self, S>) -> i8x64<S>;
}

macro_rules! keys {
    ($($key:ty, $vector:ident, |$mask:ident| $word:expr, |$simd:ident| $bytes:expr;)+) => {$(
        impl Key for $key {
            type Vector<S: Simd> = $vector<S>;
            const MIN: Self = Self::MIN;
            const MAX: Self = Self::MAX;

            #[inline(always)]
            fn wrap(value: i64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn ones<S: Simd>(mask: KeyMask<Self, S>) -> $vector<S> {
                mask.to_vector()
            }

            #[inline(always)]
            fn word<S: Simd>($mask: impl Fn(usize) -> <$vector<S> as SimdBase<S>>::Mask) -> u64 {
                $word
            }

            #[inline(always)]
            fn bytes<S: Simd>($simd: S, $mask: impl Fn(usize) -> KeyMask<Self, S>) -> i8x64<S> {
                $bytes.to_vector()
            }
        }
    )+};
}

// It pays to narrow masks before taking their bits.
keys! {
    i8, i8x64, |m| m(0).to_bitmask(), |_simd| m(0);
    i16, i16x32, |m| m(0).narrow(m(1)).to_bitmask(), |_simd| m(0).narrow(m(1));
    i32, i32x16, |m| m(0).narrow(m(1)).narrow(m(2).narrow(m(3))).to_bitmask(),
        |_simd| m(0).narrow(m(1)).narrow(m(2).narrow(m(3)));
    i64, i64x8, |m| {
        let mut word = 0;
        for pair in 0..4 {
            word |= m(2 * pair).narrow(m(2 * pair + 1)).to_bitmask() << (16 * pair);
        }
        word
    }, |simd| mask8x64::from_bitmask(simd, Self::word(m));
}

pub type KeyMask<K, S> = <<K as Key>::Vector<S> as SimdBase<S>>::Mask;
