use super::{Pair, Piece, Piecewise};
use crate::simd::{Lanes, Select, Simd, SimdMask};

/// Sorts each pair. The piece is whether the two change places; its second bit is unused.
#[derive(Clone, Copy)]
pub(crate) struct MaxMin {
    pub descending: bool,
}

/// `a > b`, with NaN above every number and tied with itself.
#[inline(always)]
fn above<S: Simd, V: Lanes<S>>(a: V, b: V) -> V::Mask {
    !a.simd_le(b) & b.simd_eq(b)
}

impl MaxMin {
    #[inline(always)]
    fn takes_larger<S: Simd, M: SimdMask<S>>(self, first: M) -> M {
        first ^ M::splat(first.token(), !self.descending)
    }
}

impl Piecewise for MaxMin {
    #[inline(always)]
    fn value<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: V::Mask) -> V {
        self.piece(x, first)[0].select(x.partner, x.own)
    }

    #[inline(always)]
    fn piece<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: V::Mask) -> Piece<V::Mask> {
        let larger = self.takes_larger(first);
        let swap = (larger & above(x.partner, x.own)) | (!larger & above(x.own, x.partner));
        [swap, V::Mask::splat(x.own.token(), false)]
    }

    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(self, [swap, _]: Piece<V::Mask>, by: Pair<V>) -> Pair<V> {
        Pair { own: by.own.unless(swap), partner: by.partner.only(swap) }
    }

    #[inline(always)]
    fn example<S: Simd, V: Lanes<S>>(self, zero: V, [swap, _]: Piece<V::Mask>, first: V::Mask) -> V {
        zero.constant(1.0).only(swap & !self.takes_larger(first))
    }
}
