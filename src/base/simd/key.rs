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

    /// A bit for each of 64 elements. `mask(n)` tests the vector numbered `n` of them.
    fn word<S: Simd>(mask: impl Fn(usize) -> <Self::Vector<S> as SimdBase<S>>::Mask) -> u64;

    /// The same with a byte for each element, which is -1 where the bit would be set.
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
    i8, i8x64, |mask| mask(0).to_bitmask(), |_simd| mask(0);
    i16, i16x32, |mask| mask(0).narrow(mask(1)).to_bitmask(), |_simd| mask(0).narrow(mask(1));
    i32, i32x16, |mask| mask(0).narrow(mask(1)).narrow(mask(2).narrow(mask(3))).to_bitmask(),
        |_simd| mask(0).narrow(mask(1)).narrow(mask(2).narrow(mask(3)));
    i64, i64x8, |mask| {
        let mut word = 0;
        for pair in 0..4 {
            word |= mask(2 * pair).narrow(mask(2 * pair + 1)).to_bitmask() << (16 * pair);
        }
        word
    }, |simd| mask8x64::from_bitmask(simd, Self::word(mask));
}

pub type KeyMask<K, S> = <<K as Key>::Vector<S> as SimdBase<S>>::Mask;
