use super::{First, Pair, Piece, Piecewise, mask_of};
use crate::simd::{Float, Lanes, Select, Simd};

/// `max(own, 0) + min(partner, 0)`. The piece is `x <= 0` and `x >= 0`: both at zero, neither at
/// NaN.
#[derive(Clone, Copy)]
pub(crate) struct SymSum;

impl Piecewise for SymSum {
    #[inline(always)]
    fn value<S: Simd, T: Float>(self, x: Pair<T::Raw<S>>, _: First) -> T::Raw<S> {
        T::add_opposite(x.own, x.partner)
    }

    #[inline(always)]
    fn piece<S: Simd, T: Float>(self, x: Pair<T::Raw<S>>, _: First) -> Piece {
        T::signs(x.own)
    }

    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(self, [low, high]: Piece, by: Pair<V>) -> Pair<V> {
        let (low, high, half) = (mask_of(by.own, low), mask_of(by.own, high), by.own.constant(0.5));
        Pair {
            own: low.select((by.own * half).only(high), by.own),
            partner: high.select((by.partner * half).only(low), by.partner),
        }
    }

    #[inline(always)]
    fn routed(self, [low, high]: Piece) -> u64 {
        low ^ high
    }

    #[inline(always)]
    fn example<S: Simd, V: Lanes<S>>(self, zero: V, [low, high]: Piece, _: First) -> V {
        let (low, high) = (mask_of(zero, low), mask_of(zero, high));
        let above = high.select(zero.constant(1.0), zero.constant(f64::NAN));
        low.select(zero.constant(-1.0).unless(high), above)
    }
}
