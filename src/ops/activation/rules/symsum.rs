use fearless_simd::prelude::*;
use fearless_simd::{i16x16, mask16x16};
use half::{bf16, f16};

use super::{First, Pair, Piece, Piecewise, Raws, Value};
use symsum_base::driver::Span;
use symsum_base::simd::{Float, Lanes, Real, mask_of, split_bits};
use symsum_base::tensor::dtype::DType;

/// `max(own, 0) + min(partner, 0)`. The piece is `x <= 0` and `x >= 0`: both at zero, neither at
/// NaN.
#[derive(Clone, Copy)]
pub(crate) struct SymSum;

impl Value for SymSum {
    #[inline(always)]
    fn value<S: Simd, T: Float>(self, x: Raws<T, S>, _: First) -> T::Raw<S> {
        let Pair { own, partner } = x;
        if T::IS_HALF {
            // Both ends of a pair need the same sum, so they share its conversions.
            let (a, b, sum) = (recast(own), recast(partner), recast(T::add(own, partner)));
            let ([plus, _], [_, minus]) = (sides::<S, T>(a), sides::<S, T>(b));
            return recast(plus.select(minus.select(sum, a), b & minus.to_vector()));
        }
        let (a, b) = (T::widen(own), T::widen(partner));
        let zero = a.constant(0.0);
        // What `max` does with a NaN is up to the back end. On x86 it returns its second
        // operand, and on Arm a NaN.
        T::narrow(if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            zero.max(a) + zero.min(b)
        } else {
            a.unless(a.simd_le(zero)) + b.unless(b.simd_ge(zero))
        })
    }
}

/// The same lanes as another type of vector. Halves are compared and selected as integers.
#[inline(always)]
fn recast<S: Simd, A: SimdBase<S>, B: SimdBase<S>>(vector: A) -> B {
    Span::of(vector.as_slice()).cast().load(vector.token(), 0)
}

/// Where a half is positive or NaN, and where it is negative or NaN; a zero counts by its sign.
/// As signed integers, the negative numbers are exactly those up to -infinity.
#[inline(always)]
fn sides<S: Simd, T: Float>(raw: i16x16<S>) -> [mask16x16<S>; 2] {
    let lowest = if T::DTYPE == DType::F16 {
        f16::NEG_INFINITY.to_bits()
    } else {
        bf16::NEG_INFINITY.to_bits()
    };
    [raw.simd_gt(lowest as i16), (raw ^ i16::MIN).simd_gt(lowest as i16)]
}

impl Piecewise for SymSum {
    #[inline(always)]
    fn piece<S: Simd, T: Float>(self, x: Raws<T, S>, _: First) -> Piece {
        if T::IS_HALF {
            let raw = recast(x.own);
            let [plus, minus] = sides::<S, T>(raw);
            let (above, below) = (plus & !raw.simd_eq(0), minus & !raw.simd_eq(i16::MIN));
            return split_bits(above.narrow(below)).map(|bits| bits ^ 0xffff);
        }
        let x = T::widen(x.own);
        T::Real::bits([x.simd_le(x.constant(0.0)), x.simd_ge(x.constant(0.0))])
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
