//! The signed integers, each of which stands for every dtype of its width.

use fearless_simd::prelude::*;
use fearless_simd::{i8x64, i16x32, i32x16, i64x8};

/// A width of element.
pub(crate) trait Key: SimdIntElement + Into<i64> + Sync {
    type Vector<S: Simd>: SimdInt<S, Element = Self>;
    const MAX: Self;

    fn wrap(value: i64) -> Self;

    /// -1 in each lane that is set.
    fn ones<S: Simd>(mask: KeyMask<Self, S>) -> Self::Vector<S>;

    /// The bits of 64 elements, whose vectors `mask` tests by number.
    fn word<S: Simd>(mask: impl Fn(usize) -> <Self::Vector<S> as SimdBase<S>>::Mask) -> u64;
}

macro_rules! keys {
    ($($key:ty, $vector:ident, |$mask:ident| $word:expr;)+) => {$(
        impl Key for $key {
            type Vector<S: Simd> = $vector<S>;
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
        }
    )+};
}

// It pays to narrow masks before taking their bits.
keys! {
    i8, i8x64, |m| m(0).to_bitmask();
    i16, i16x32, |m| m(0).narrow(m(1)).to_bitmask();
    i32, i32x16, |m| m(0).narrow(m(1)).narrow(m(2).narrow(m(3))).to_bitmask();
    i64, i64x8, |m| {
        let mut word = 0;
        for pair in 0..4 {
            word |= m(2 * pair).narrow(m(2 * pair + 1)).to_bitmask() << (16 * pair);
        }
        word
    };
}

pub(crate) type KeyMask<K, S> = <<K as Key>::Vector<S> as SimdBase<S>>::Mask;
