//! Comparing two tensors.
//!
//! ```text
//! for each i:
//!     out[i] = a[i] < b[i]    (or any of the other five comparisons)
//! ```
//!
//! - `>` and `>=` swap their operands, and `!=` inverts `==`. That leaves three loops: for less, for
//!   equal, and for either.
//! - 16-bit floats are compared as integers, with no conversion.
//! - The answers of several vectors are narrowed to one vector of bytes, and stored together.

use std::sync::atomic::{Ordering, compiler_fence};

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, i16x32};

use super::logic::combine;
use crate::search::Comparison;
use symsum_base::driver::map::{Map, map};
use symsum_base::driver::{Short, Span, SpanMut};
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
    b.expect_dtype("b", a.dtype())?;
    out.as_view().expect_dtype("out", DType::Bool)?;
    let (wanted, inputs) = as_less_or_equal(comparison, [a, b]);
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

/// The same on the two inputs of a short call.
pub fn short_comparison(call: Short, comparison: Comparison) {
    let (wanted, inputs) = as_less_or_equal(comparison, call.inputs);
    Short { inputs, ..call }.run(Compare(Singles, wanted));
}

/// The outcomes that a comparison wants, and its operands in the order for those.
fn as_less_or_equal<T>(comparison: Comparison, [a, b]: [T; 2]) -> (Wanted, [T; 2]) {
    use Comparison::*;
    let wanted = Wanted {
        less: !matches!(comparison, Eq | Ne),
        equal: !matches!(comparison, Lt | Gt),
        invert: comparison == Ne,
    };
    (wanted, if matches!(comparison, Gt | Ge) { [b, a] } else { [a, b] })
}

/// Which outcomes make the result true, before it is inverted.
#[derive(Clone, Copy)]
struct Wanted {
    less: bool,
    equal: bool,
    invert: bool,
}

/// The lanes in which one vector is less than another, and those in which they are equal.
struct Outcomes<M> {
    less: M,
    equal: M,
}

type Bits<O, S> = <<O as Order>::Key as Key>::Vector<S>;

/// How the elements of a dtype are ordered.
trait Order: Copy + Sync {
    type Key: Key;

    fn order<S: Simd>(self, a: Bits<Self, S>, b: Bits<Self, S>) -> Outcomes<KeyMask<Self::Key, S>>;
}

/// Integers. The field is the bit to flip so that unsigned bytes are ordered as signed ones.
#[derive(Clone, Copy)]
struct Integers<K>(K);

impl<K: Key> Order for Integers<K> {
    type Key = K;

    #[inline(always)]
    fn order<S: Simd>(self, a: K::Vector<S>, b: K::Vector<S>) -> Outcomes<KeyMask<K, S>> {
        let less = if K::BITS == 8 { (a ^ self.0).simd_lt(b ^ self.0) } else { a.simd_lt(b) };
        Outcomes { less, equal: a.simd_eq(b) }
    }
}

macro_rules! floats {
    ($($name:ident: $key:ty, $vector:ident;)+) => {$(
        #[derive(Clone, Copy)]
        struct $name;

        impl Order for $name {
            type Key = $key;

            #[inline(always)]
            fn order<S: Simd>(self, a: Bits<Self, S>, b: Bits<Self, S>) -> Outcomes<KeyMask<$key, S>> {
                let (a, b): ($vector<S>, $vector<S>) = (a.bitcast(), b.bitcast());
                Outcomes { less: a.simd_lt(b), equal: a.simd_eq(b) }
            }
        }
    )+};
}
floats! {
    Singles: i32, f32x16;
    Doubles: i64, f64x8;
}

/// 16-bit floats. They are compared as integers, with the magnitude negated where the sign is set.
#[derive(Clone, Copy)]
struct Halves {
    /// The bits of infinity. A greater magnitude is a NaN.
    infinity: i16,
    /// Magnitudes under this count as zero.
    least: i16,
}

impl Order for Halves {
    type Key = i16;

    #[inline(always)]
    fn order<S: Simd>(self, a: i16x32<S>, b: i16x32<S>) -> Outcomes<KeyMask<i16, S>> {
        let x = a & i16::MAX;
        let y = b & i16::MAX;
        let numbers = x.max(y).simd_le(self.infinity);
        let zeros = x.max(y).simd_lt(self.least);
        let x = (x ^ (a >> 15)) - (a >> 15);
        let y = (y ^ (b >> 15)) - (b >> 15);
        Outcomes { less: x.simd_lt(y) & numbers & !zeros, equal: (x.simd_eq(y) & numbers) | zeros }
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
                        let a = a.cast().vector(simd, vector);
                        let b = b.cast().vector(simd, vector);
                        let $outcomes = order.order::<S>(a, b);
                        $holds
                    },
                )
            };
        }
        let holds = match (wanted.less, wanted.equal) {
            (false, _) => test!(Outcomes { equal, .. } => equal),
            (_, false) => test!(Outcomes { less, .. } => less),
            _ => test!(Outcomes { less, equal } => less | equal),
        };
        out.cast().store(0, (holds & 1) ^ i8::from(wanted.invert));
    }
}
