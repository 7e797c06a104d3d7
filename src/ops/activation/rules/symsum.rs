use super::{Pair, Piece, Piecewise};
use crate::simd::{Lanes, Select, Simd};

/// `max(own, 0) + min(partner, 0)`. The piece is `x <= 0` and `x >= 0`: both at zero, neither at NaN.
#[derive(Clone, Copy)]
pub(crate) struct SymSum;

impl Piecewise for SymSum {
    #[inline(always)]
    fn value<S: Simd, V: Lanes<S>>(self, x: Pair<V>, _first: V::Mask) -> V {
        let zero = x.own.constant(0.0);
        x.own.unless(x.own.simd_le(zero)) + x.partner.unless(x.partner.simd_ge(zero))
    }

    #[inline(always)]
    fn piece<S: Simd, V: Lanes<S>>(self, x: Pair<V>, _first: V::Mask) -> Piece<V::Mask> {
        let zero = x.own.constant(0.0);
        [x.own.simd_le(zero), x.own.simd_ge(zero)]
    }

    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(self, [low, high]: Piece<V::Mask>, by: Pair<V>) -> Pair<V> {
        let half = by.own.constant(0.5);
        Pair {
            own: low.select((by.own * half).only(high), by.own),
            partner: high.select((by.partner * half).only(low), by.partner),
        }
    }

    #[inline(always)]
    fn example<S: Simd, V: Lanes<S>>(self, zero: V, [low, high]: Piece<V::Mask>, _: V::Mask) -> V {
        let above = high.select(zero.constant(1.0), zero.constant(f64::NAN));
        low.select(zero.constant(-1.0).unless(high), above)
    }
}
