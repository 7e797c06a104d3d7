use super::{Pair, Piece, Piecewise};
use crate::simd::{Lanes, Select, Simd};

/// `hardtanh(own) + scale * softshrink(partner, 1)`. The piece is `|x| < 1` and `|x| > 1`.
#[derive(Clone, Copy)]
pub(crate) struct SoftShrinkHardTanh {
    pub scale: f64,
}

#[inline(always)]
fn hardtanh<S: Simd, V: Lanes<S>>(x: V) -> V {
    let one = x.constant(1.0);
    x.abs().simd_gt(one).select(one.copysign(x), x)
}

impl Piecewise for SoftShrinkHardTanh {
    #[inline(always)]
    fn value<S: Simd, V: Lanes<S>>(self, x: Pair<V>, _first: V::Mask) -> V {
        hardtanh(x.own) + (x.partner - hardtanh(x.partner)) * x.own.constant(self.scale)
    }

    #[inline(always)]
    fn piece<S: Simd, V: Lanes<S>>(self, x: Pair<V>, _first: V::Mask) -> Piece<V::Mask> {
        let (size, one) = (x.own.abs(), x.own.constant(1.0));
        [size.simd_lt(one), size.simd_gt(one)]
    }

    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(self, [inner, outer]: Piece<V::Mask>, by: Pair<V>) -> Pair<V> {
        Pair {
            own: by.own.only(inner),
            partner: (by.partner * by.own.constant(self.scale)).only(outer),
        }
    }

    #[inline(always)]
    fn example<S: Simd, V: Lanes<S>>(self, zero: V, [inner, outer]: Piece<V::Mask>, _: V::Mask) -> V {
        outer.select(zero.constant(2.0), zero.constant(1.0)).unless(inner)
    }
}
