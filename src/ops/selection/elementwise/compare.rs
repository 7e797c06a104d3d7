//! Comparing two tensors.

use std::sync::atomic::{Ordering, compiler_fence};

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, i16x32};

use super::logic::combine;
use crate::search::Comparison;
use symsum_base::driver::map::{Map, map};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Key, KeyMask};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// Writes whether `a comparison b` to the `Bool` tensor `out`, whose shape they broadcast to. They
/// have one dtype. A NaN fails every comparison but `!=`.
pub fn compare(
    context: &Context,
    a: &View,
    comparison: Comparison,
    b: &View,
    out: &mut ViewMut,
) -> Result<()> {
    use Comparison::*;
    b.expect_dtype("b", a.dtype())?;
    out.as_view().expect_dtype("out", DType::Bool)?;
    let inputs = if matches!(comparison, Gt | Ge) { [b, a] } else { [a, b] };
    let wanted = Wanted {
        less: !matches!(comparison, Eq | Ne),
        equal: !matches!(comparison, Lt | Gt),
        invert: comparison == Ne,
    };
    match a.dtype() {
        DType::Bool => combine(context, inputs, out, |a, b| {
            (wanted.less && !a && b || wanted.equal && a == b) != wanted.invert
        }),
        DType::F32 => map(context, Compare(Singles, wanted), inputs, out),
        DType::F64 => map(context, Compare(Doubles, wanted), inputs, out),
        half @ (DType::F16 | DType::Bf16) => {
            // The least normal number has only the lowest bit of the exponent.
            let infinity = half.infinity() as i16;
            let least = if half.subnormals_are_zero() { infinity & -infinity } else { 0 };
            map(context, Compare(Halves { infinity, least }, wanted), inputs, out)
        }
        other => with_width!(other.size(), |K| {
            let bias = if other == DType::U8 { K::MIN } else { 0 };
            map(context, Compare(Integers(bias), wanted), inputs, out)
        }),
    }
}

/// Which outcomes make the result true, before it is inverted.
#[derive(Clone, Copy)]
struct Wanted {
    less: bool,
    equal: bool,
    invert: bool,
}

type Bits<O, S> = <<O as Order>::Key as Key>::Vector<S>;

trait Order: Copy + Sync {
    type Key: Key;

    /// Where `a` is less than `b`, and where they are equal.
    fn order<S: Simd>(self, a: Bits<Self, S>, b: Bits<Self, S>) -> [KeyMask<Self::Key, S>; 2];
}

/// It holds the bit to flip for them to order as signed.
#[derive(Clone, Copy)]
struct Integers<K>(K);

impl<K: Key> Order for Integers<K> {
    type Key = K;

    #[inline(always)]
    fn order<S: Simd>(self, a: K::Vector<S>, b: K::Vector<S>) -> [KeyMask<K, S>; 2] {
        [if K::BITS == 8 { (a ^ self.0).simd_lt(b ^ self.0) } else { a.simd_lt(b) }, a.simd_eq(b)]
    }
}

macro_rules! floats {
    ($($name:ident: $key:ty, $vector:ident;)+) => {$(
        #[derive(Clone, Copy)]
        struct $name;

        impl Order for $name {
            type Key = $key;

            #[inline(always)]
            fn order<S: Simd>(self, a: Bits<Self, S>, b: Bits<Self, S>) -> [KeyMask<$key, S>; 2] {
                let (a, b): ($vector<S>, $vector<S>) = (a.bitcast(), b.bitcast());
                [a.simd_lt(b), a.simd_eq(b)]
            }
        }
    )+};
}
floats! {
    Singles: i32, f32x16;
    Doubles: i64, f64x8;
}

/// Compared as integers, with the magnitude negated where the sign is set.
#[derive(Clone, Copy)]
struct Halves {
    infinity: i16,
    /// Magnitudes under this count as zero.
    least: i16,
}

impl Order for Halves {
    type Key = i16;

    #[inline(always)]
    fn order<S: Simd>(self, a: i16x32<S>, b: i16x32<S>) -> [KeyMask<i16, S>; 2] {
        let (x, y) = (a & i16::MAX, b & i16::MAX);
        let (numbers, zeros) = (x.max(y).simd_le(self.infinity), x.max(y).simd_lt(self.least));
        let (x, y) = ((x ^ (a >> 15)) - (a >> 15), (y ^ (b >> 15)) - (b >> 15));
        [x.simd_lt(y) & numbers & !zeros, (x.simd_eq(y) & numbers) | zeros]
    }
}

#[derive(Clone, Copy)]
struct Compare<O>(O, Wanted);

impl<O: Order> Map<2> for Compare<O> {
    const WIDTHS: ([usize; 2], usize) = ([size_of::<O::Key>(); 2], 1);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [a, b]: [Span<u8>; 2], out: SpanMut<u8>) {
        let Self(order, wanted) = self;
        macro_rules! test {
            ($outcomes:pat => $holds:expr) => {
                O::Key::bytes(
                    simd,
                    #[inline(always)]
                    |vector| {
                        // The compiler would reorder these loads, and lose the prefetcher.
                        compiler_fence(Ordering::SeqCst);
                        let (a, b) = (a.cast().vector(simd, vector), b.cast().vector(simd, vector));
                        let $outcomes = order.order::<S>(a, b);
                        $holds
                    },
                )
            };
        }
        let holds = match (wanted.less, wanted.equal) {
            (false, _) => test!([_, equal] => equal),
            (_, false) => test!([less, _] => less),
            _ => test!([less, equal] => less | equal),
        };
        out.cast().store(0, (holds & 1) ^ i8::from(wanted.invert));
    }
}
