//! Vector `exp` and `log1p`.

use std::f64::consts::{LN_2, LOG2_E};

use super::{Lanes, Real, Select, Simd};

/// `ln 2` in two parts. The first has 9 bits, so its product with any exponent is exact.
pub(super) const LN_2_HIGH: f64 = 355.0 / 512.0;
pub(super) const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

/// `1 / k!`.
const EXP_SERIES: [f64; 14] = {
    let mut series = [1.0; 14];
    let mut k = 1;
    while k < series.len() {
        series[k] = series[k - 1] / k as f64;
        k += 1;
    }
    series
};

/// `2 / (2k + 1)`.
const ATANH_SERIES: [f64; 17] = {
    let mut series = [0.0; 17];
    let mut k = 0;
    while k < series.len() {
        series[k] = 2.0 / (2 * k + 1) as f64;
        k += 1;
    }
    series
};

/// Evaluates a power series: all of it in `f64`, and its first `single` terms in `f32`.
#[inline(always)]
pub(super) fn series<S: Simd, V: Lanes<S>>(x: V, coefficients: &[f64], single: usize) -> V {
    let terms = if size_of::<V::Element>() == 4 { single } else { coefficients.len() };
    let mut sum = x.constant(coefficients[terms - 1]);
    for k in (0..terms - 1).rev() {
        sum = sum.mul_add(x, x.constant(coefficients[k]));
    }
    sum
}

/// `e^x`, within 1.5 units in the last place. It underflows gradually to 0, overflows to
/// infinity, and keeps a NaN.
#[inline(always)]
pub fn exp<S: Simd, V: Lanes<S>>(x: V) -> V {
    let (mantissa, bias) = (V::Element::MANTISSA, V::Element::BIAS);
    // Past this the result is 0 or infinite, and the exponent arithmetic below would wrap.
    let limit = x.constant(f64::from(bias + mantissa + 2) * LN_2);
    let x = x.simd_gt(limit).select(limit, x.simd_lt(-limit).select(-limit, x));

    // Adding this rounds to an integer, and leaves it as a biased exponent in the low bits.
    let magic = x.constant((3u64 << (mantissa - 1)) as f64 + f64::from(bias));
    let n = x.mul_add(x.constant(LOG2_E), magic) - magic;
    let rest = n.mul_add(x.constant(-LN_2_LOW), n.mul_add(x.constant(-LN_2_HIGH), x));

    // 2^n goes on in two halves, each a normal number, so a subnormal result is rounded once.
    let first = n.mul_add(x.constant(0.5), magic);
    let second = n - (first - magic) + magic;
    series(rest, &EXP_SERIES, 8)
        * V::from_bits(first.to_bits() << mantissa)
        * V::from_bits(second.to_bits() << mantissa)
}

/// `ln(1 + x)` for `x` in `[0, 1]`, within 3 units in the last place, as `2 atanh(x / (2 + x))`.
#[inline(always)]
pub fn log1p_unit<S: Simd, V: Lanes<S>>(x: V) -> V {
    let s = x / (x + x.constant(2.0));
    s * series(s * s, &ATANH_SERIES, 8)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::SimdLevel;
    use crate::simd::{SimdBase, dispatch};

    /// The largest error of `exp` (or `log1p_unit`) on `inputs`, in units in the last place of `T`.
    fn worst<T: Real>(log: bool, inputs: impl Iterator<Item = f64> + Clone) -> f64 {
        let mut worst = 0.0f64;
        for level in SimdLevel::available() {
            for x in inputs.clone().map(T::from_f64) {
                let found: f64 = dispatch!(level, |simd| {
                    let x = T::Vector::splat(simd, x);
                    (if log { log1p_unit(x) } else { exp(x) })[0].into()
                });
                let exact = if log { f64::ln_1p(x.into()) } else { f64::exp(x.into()) };
                if found == T::from_f64(exact).into() || (found.is_nan() && exact.is_nan()) {
                    continue;
                }
                let exponent = exact.log2().floor().max(1.0 - f64::from(T::BIAS));
                let error = (found - exact).abs() / (exponent - f64::from(T::MANTISSA)).exp2();
                assert!(error.is_finite(), "f({x}) = {found}, not {exact}");
                worst = worst.max(error);
            }
        }
        worst
    }

    fn sweep(from: f64, to: f64) -> impl Iterator<Item = f64> + Clone {
        (0..=200_003).map(move |i| from + (to - from) * f64::from(i) / 200_003.0)
    }

    #[test]
    fn exp_keeps_its_bound_through_underflow_and_overflow() {
        let special = [0.0, -0.0, 1e-30, 1e30, -1e30, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        assert!(worst::<f32>(false, sweep(-110.0, 95.0).chain(special)) <= 1.5);
        assert!(worst::<f64>(false, sweep(-760.0, 720.0).chain(special)) <= 1.5);
    }

    #[test]
    fn log1p_keeps_its_bound() {
        let inputs = sweep(0.0, 1.0).chain(sweep(-80.0, 0.0).map(f64::exp));
        assert!(worst::<f32>(true, inputs.clone()) <= 3.0);
        assert!(worst::<f64>(true, inputs) <= 3.0);
    }

    #[test]
    #[ignore = "tries every float32, which takes minutes"]
    fn exp_keeps_its_bound_on_every_float32() {
        assert!(worst::<f32>(false, (0..=u32::MAX).map(|bits| f32::from_bits(bits).into())) <= 1.5);
    }
}
