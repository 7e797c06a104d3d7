use fearless_simd::prelude::*;
use fearless_simd::{i16x16, mask16x16};
use half::{bf16, f16};

use super::{First, Pair, Piece, Piecewise, Raws, Value};
use symsum_base::driver::Span;
use symsum_base::simd::{Float, Lanes, Real, mask_of, split_bits};
use symsum_base::tensor::dtype::DType;

/// `max(here, 0) + min(partner, 0)`.
///
/// The planes of its [`Piece`] are `x <= 0` and `x >= 0`. Both are set at zero, and neither at NaN.
#[derive(Clone, Copy)]
pub(crate) struct SymSum;

impl Value for SymSum {
    #[inline(always)]
    fn value<S: Simd, T: Float>(self, x: Raws<T, S>, _: First) -> T::Raw<S> {
        let Pair { here, partner } = x;
        if T::IS_HALF {
            // Both ends of a pair need the same sum, so they share its conversions.
            let sum = recast(T::add(here, partner));
            let (here, partner) = (recast(here), recast(partner));
            let plus = signs::<S, T>(here).plus;
            let minus = signs::<S, T>(partner).minus;
            return recast(plus.select(minus.select(sum, here), partner & minus.to_vector()));
        }
        let (here, partner) = (T::widen(here), T::widen(partner));
        let zero = here.constant(0.0);
        // What `max` does with a NaN is up to the back end. On x86 it returns its second
        // operand, and on Arm a NaN.
        T::narrow(if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            zero.max(here) + zero.min(partner)
        } else {
            here.unless(here.simd_le(zero)) + partner.unless(partner.simd_ge(zero))
        })
    }
}

/// The same lanes as another type of vector. 16-bit floats are compared and selected as integers.
#[inline(always)]
fn recast<S: Simd, A: SimdBase<S>, B: SimdBase<S>>(vector: A) -> B {
    Span::of(vector.as_slice()).cast().load(vector.token(), 0)
}

/// The signs of some 16-bit floats. A zero counts by its sign bit, and a NaN counts as both.
#[derive(Clone, Copy)]
struct Signs<S: Simd> {
    /// The lanes that are positive or NaN.
    plus: mask16x16<S>,
    /// The lanes that are negative or NaN.
    minus: mask16x16<S>,
}

/// Read as signed integers, the negative floats are exactly those up to the bits of -infinity. So
/// one comparison finds all the others, and the same with the sign flipped finds the opposite.
#[inline(always)]
fn signs<S: Simd, T: Float>(raw: i16x16<S>) -> Signs<S> {
    let lowest = if T::DTYPE == DType::F16 {
        f16::NEG_INFINITY.to_bits()
    } else {
        bf16::NEG_INFINITY.to_bits()
    };
    Signs { plus: raw.simd_gt(lowest as i16), minus: (raw ^ i16::MIN).simd_gt(lowest as i16) }
}

impl Piecewise for SymSum {
    #[inline(always)]
    fn piece<S: Simd, T: Float>(self, x: Raws<T, S>, _: First) -> Piece {
        if T::IS_HALF {
            let raw = recast(x.here);
            let Signs { plus, minus } = signs::<S, T>(raw);
            let above = plus & !raw.simd_eq(0);
            let below = minus & !raw.simd_eq(i16::MIN);
            return split_bits(above.narrow(below)).map(|bits| bits ^ 0xffff);
        }
        let x = T::widen(x.here);
        T::Real::bits([x.simd_le(x.constant(0.0)), x.simd_ge(x.constant(0.0))])
    }

    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(self, [low, high]: Piece, by: Pair<V>) -> Pair<V> {
        let (low, high) = (mask_of(by.here, low), mask_of(by.here, high));
        let half = by.here.constant(0.5);
        Pair {
            here: low.select((by.here * half).only(high), by.here),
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
