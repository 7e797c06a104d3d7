//! MaxMin, which sorts each pair of channels.
//!
//! ```text
//! if first > second: swap(first, second)      # the other way round if descending
//! ```
//!
//! A 16-bit float is widened only to be compared. The output is selected from the original bits.

use super::{First, Needs, Pair, Piece, Piecewise, Raws, Value, Wide, widen};
use crate::Pairs;
use symsum_base::simd::{Float, Lanes, Select, Simd, SimdMask, mask_of};
use symsum_base::tensor::error::Result;

/// Sorts each pair. The first plane of its [`Piece`] says whether the two change places, and the
/// second is unused.
#[derive(Clone, Copy)]
pub(crate) struct MaxMin {
    pub pairs: Pairs,
    pub descending: bool,
}

impl Value for MaxMin {
    #[inline(always)]
    fn value<S: Simd, T: Float>(self, x: Raws<T, S>, first: First) -> T::Raw<S> {
        let wide: Wide<T, S> = widen::<S, T>(x);
        if T::IS_HALF {
            mask_of(x.here, self.swaps(wide, first).to_bitmask()).select(x.partner, x.here)
        } else {
            T::narrow(self.swaps(wide, first).select(wide.partner, wide.here))
        }
    }

    fn needs(self) -> Result<Needs> {
        Ok(Needs { even: true, adjacent: self.pairs == Pairs::Adjacent, costly: false })
    }
}

impl MaxMin {
    /// The lanes that change places with their partners. Both ends of a pair compute the same
    /// expression, so the compiler evaluates it once for the two.
    #[inline(always)]
    fn swaps<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: First) -> V::Mask {
        let first = mask_of(x.here, first);
        let descending = V::Mask::splat(x.here.token(), self.descending);
        let earlier = first.select(x.here, x.partner);
        let later = first.select(x.partner, x.here);
        // The one that should be the larger, and the one that should be the smaller.
        let high = descending.select(earlier, later);
        let low = descending.select(later, earlier);
        // NaN is above every number, and ties with itself.
        !low.simd_le(high) & high.simd_eq(high)
    }
}

impl Piecewise for MaxMin {
    #[inline(always)]
    fn piece<S: Simd, T: Float>(self, x: Raws<T, S>, first: First) -> Piece {
        [self.swaps(widen::<S, T>(x), first).to_bitmask(), 0]
    }

    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(self, [swap, _]: Piece, by: Pair<V>) -> Pair<V> {
        let swap = mask_of(by.here, swap);
        Pair { here: by.here.unless(swap), partner: by.partner.only(swap) }
    }

    #[inline(always)]
    fn routed(self, _: Piece) -> u64 {
        u64::MAX
    }

    #[inline(always)]
    fn example<S: Simd, V: Lanes<S>>(self, zero: V, [swap, _]: Piece, first: First) -> V {
        let takes_smaller = if self.descending { !first } else { first };
        zero.constant(1.0).only(mask_of(zero, swap & takes_smaller))
    }
}
