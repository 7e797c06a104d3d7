use super::{First, Needs, Pair, Piece, Piecewise, Raws, Value, Wide, widen};
use crate::Pairs;
use symsum_base::simd::{Float, Lanes, Select, Simd, SimdMask, mask_of};
use symsum_base::tensor::error::Result;

/// Sorts each pair. The piece is whether the two change places; its second plane is unused.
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
            mask_of(x.own, self.swaps(wide, first).to_bitmask()).select(x.partner, x.own)
        } else {
            T::narrow(self.swaps(wide, first).select(wide.partner, wide.own))
        }
    }

    fn needs(self) -> Result<Needs> {
        Ok(Needs { even: true, adjacent: self.pairs == Pairs::Adjacent, costly: false })
    }
}

impl MaxMin {
    /// Written so that both ends of a pair compute the same thing, and share it.
    #[inline(always)]
    fn swaps<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: First) -> V::Mask {
        let (first, descending) =
            (mask_of(x.own, first), V::Mask::splat(x.own.token(), self.descending));
        let (a, b) = (first.select(x.own, x.partner), first.select(x.partner, x.own));
        let (high, low) = (descending.select(a, b), descending.select(b, a));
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
        let swap = mask_of(by.own, swap);
        Pair { own: by.own.unless(swap), partner: by.partner.only(swap) }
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
