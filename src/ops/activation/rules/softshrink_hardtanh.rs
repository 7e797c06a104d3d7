use super::{First, Needs, Pair, Piece, Piecewise, Raws, Value, widen};
use symsum_base::simd::{Float, Lanes, Real, Select, Simd, SimdBase, mask_of};
use symsum_base::tensor::error::{Result, ensure};

/// `hardtanh(here) + scale * softshrink(partner, 1)`.
///
/// The planes of its [`Piece`] are `|x| < 1` and `|x| > 1`.
#[derive(Clone, Copy)]
pub(crate) struct SoftShrinkHardTanh {
    pub scale: f64,
}

impl Value for SoftShrinkHardTanh {
    #[inline(always)]
    fn value<S: Simd, T: Float>(self, x: Raws<T, S>, _: First) -> T::Raw<S> {
        let Pair { here, partner } = widen::<S, T>(x);
        T::narrow(hardtanh(here) + (partner - hardtanh(partner)) * here.constant(self.scale))
    }

    fn needs(self) -> Result<Needs> {
        ensure!(self.scale.is_finite(), "scale must be finite, got {}", self.scale);
        Ok(Needs::default())
    }
}

#[inline(always)]
fn hardtanh<S: Simd, V: Lanes<S>>(x: V) -> V {
    let one = x.constant(1.0);
    x.abs().simd_gt(one).select(one.copysign(x), x)
}

impl Piecewise for SoftShrinkHardTanh {
    #[inline(always)]
    fn piece<S: Simd, T: Float>(self, x: Raws<T, S>, _: First) -> Piece {
        let size = T::widen(x.here).abs();
        let one = size.constant(1.0);
        T::Real::bits([size.simd_lt(one), size.simd_gt(one)])
    }

    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(self, [inner, outer]: Piece, by: Pair<V>) -> Pair<V> {
        Pair {
            here: by.here.only(mask_of(by.here, inner)),
            partner: (by.partner * by.here.constant(self.scale)).only(mask_of(by.here, outer)),
        }
    }

    #[inline(always)]
    fn routed(self, _: Piece) -> u64 {
        0
    }

    #[inline(always)]
    fn example<S: Simd, V: Lanes<S>>(self, zero: V, [inner, outer]: Piece, _: First) -> V {
        mask_of(zero, outer)
            .select(zero.constant(2.0), zero.constant(1.0))
            .unless(mask_of(zero, inner))
    }
}
