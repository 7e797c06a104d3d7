use super::{First, Needs, Pair, Raws, Rule, Value, Wide, widen};
use symsum_base::simd::{Float, Lanes, Select, Simd, exp, log1p_unit};
use symsum_base::tensor::error::{Result, ensure};

/// `softplus(here) - softplus(-partner)`.
///
/// Both `softplus(x)` and `softplus(-x)` are a ReLU plus `log1p(exp(-beta |x|)) / beta`, which
/// cannot overflow. Where a loop handles both ends of a pair, the compiler shares that term.
#[derive(Clone, Copy)]
pub(crate) struct SoftSymSum {
    pub beta: f64,
    pub threshold: f64,
}

impl Value for SoftSymSum {
    #[inline(always)]
    fn value<S: Simd, T: Float>(self, x: Raws<T, S>, _: First) -> T::Raw<S> {
        let Pair { here, partner } = widen::<S, T>(x);
        T::narrow(
            self.softplus(here, self.decay(here)) - self.softplus(-partner, self.decay(partner)),
        )
    }

    fn needs(self) -> Result<Needs> {
        let Self { beta, threshold } = self;
        let fits = beta > 0.0 && (beta as f32).is_normal();
        ensure!(fits, "beta must be positive and within the range of f32, got {beta}");
        ensure!(!threshold.is_nan(), "threshold must not be NaN");
        Ok(Needs { costly: true, ..Needs::default() })
    }
}

impl SoftSymSum {
    /// `exp(-beta |x|)`.
    #[inline(always)]
    fn decay<S: Simd, V: Lanes<S>>(self, x: V) -> V {
        exp(x.abs() * x.constant(-self.beta))
    }

    /// Where softplus is taken to be the identity.
    #[inline(always)]
    fn linear<S: Simd, V: Lanes<S>>(self, x: V) -> V::Mask {
        (x * x.constant(self.beta)).simd_gt(x.constant(self.threshold))
    }

    #[inline(always)]
    fn softplus<S: Simd, V: Lanes<S>>(self, x: V, decay: V) -> V {
        let relu = x.unless(x.simd_le(x.constant(0.0)));
        self.linear(x).select(x, log1p_unit(decay).mul_add(x.constant(self.beta.recip()), relu))
    }

    #[inline(always)]
    fn sigmoid<S: Simd, V: Lanes<S>>(self, x: V, decay: V) -> V {
        let one = x.constant(1.0);
        let upper = one / (one + decay);
        self.linear(x).select(one, x.simd_lt(x.constant(0.0)).select(decay * upper, upper))
    }
}

impl Rule for SoftSymSum {
    #[inline(always)]
    fn slopes<S: Simd, T: Float>(self, x: Raws<T, S>, _: First, by: Wide<T, S>) -> Wide<T, S> {
        let x = T::widen(x.here);
        let decay = self.decay(x);
        Pair {
            here: by.here * self.sigmoid(x, decay),
            partner: by.partner * self.sigmoid(-x, decay),
        }
    }
}
