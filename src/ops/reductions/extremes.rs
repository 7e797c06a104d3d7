//! The largest or the smallest element, and where it first lies.
//!
//! ```text
//! for position, term:
//!     if term > best, or term is the first NaN:
//!         best, place = term, position
//! ```
//!
//! - The smallest is found as the largest, after flipping the bits that reverse the order: a float's
//!   sign, or all of an integer's.
//! - Every dtype is converted to one of three types that holds it exactly, and compared in that.
//! - Each lane keeps its own best value and its position. When lanes are combined, a tie goes to the
//!   earlier position.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, f64x8, i8x16, i16x16, i32x8, i32x16, i64x8, u8x16};
use half::{bf16, f16};

use super::results::Results;
use crate::fields::{Fields, move_fields};
use symsum_base::driver::reduce::{Finish, Lanes, Number, Partial, Reducer, Reduction, State};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Baseline, Float, Key, KeyMask};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Writes where the largest element of `x` lies, over `dims` as [`sum`](crate::sum) does, to the
/// `I64` tensor `indices`, and the element to `values`, which has the dtype of `x`.
///
/// Positions count row-major over `dims`, which must hold from 1 to 2^31 - 1 elements. NaN is the
/// largest, and of equal elements the first is taken.
pub fn argmax(
    context: &Context,
    x: &View,
    dims: &[isize],
    indices: &mut ViewMut,
    values: Option<&mut ViewMut>,
) -> Result<()> {
    find(context, false, x, dims, indices, values)
}

/// As [`argmax`], for the smallest element. NaN is then the smallest.
pub fn argmin(
    context: &Context,
    x: &View,
    dims: &[isize],
    indices: &mut ViewMut,
    values: Option<&mut ViewMut>,
) -> Result<()> {
    find(context, true, x, dims, indices, values)
}

fn find(
    context: &Context,
    least: bool,
    x: &View,
    dims: &[isize],
    indices: &mut ViewMut,
    values: Option<&mut ViewMut>,
) -> Result<()> {
    let reduction = Reduction::new(x, dims)?;
    let dtype = x.dtype();
    indices.as_view().expect_dtype("indices", DType::I64)?;
    values.iter().try_for_each(|values| values.as_view().expect_dtype("values", dtype))?;
    let terms = reduction.terms * reduction.repeats;
    ensure!((1..1 << 31).contains(&terms), "an extreme needs 1 to 2^31 - 1 elements, got {terms}");
    let results = Results::new(dtype, context.simd);
    macro_rules! run {
        ($source:ty) => {{
            let flip = <$source as Source>::Value::flip(least);
            let seek = Seek::<$source> { flip };
            let finish = &Found { values: results, flip };
            match values {
                Some(values) => reduction.run(
                    context,
                    seek,
                    finish,
                    &mut [&mut indices.reborrow(), &mut values.reborrow()],
                ),
                None => reduction.run(context, seek, finish, &mut [indices]),
            }
        }};
    }
    match dtype {
        DType::F32 => run!(f32),
        DType::F64 => run!(f64),
        DType::F16 => run!(f16),
        DType::Bf16 => run!(bf16),
        DType::Bool => run!(bool),
        DType::U8 => run!(u8),
        DType::I8 => run!(i8),
        DType::I16 => run!(i16),
        DType::I32 => run!(i32),
        DType::I64 => run!(i64),
        other => unreachable!("no kernel takes {other:?}"),
    }
}

type Bits<V, S> = <<V as Value>::Bits as Key>::Vector<S>;

/// A type that elements are compared in, held as its bits.
trait Value: Number {
    type Bits: Key + Send;
    const LEAST: Self::Bits;
    const ZERO: Self::Bits;

    /// The bits whose flipping reverses the order, if it is to be reversed.
    fn flip(reversed: bool) -> Self::Bits;
    fn of(bits: Self::Bits) -> Self;
    fn bits(self) -> Self::Bits;
    fn numbers<S: Simd>(bits: Bits<Self, S>) -> Self::Sums<S>;
    /// Where `a` is larger than `b`, or alone is NaN.
    fn beats<S: Simd>(a: Bits<Self, S>, b: Bits<Self, S>) -> KeyMask<Self::Bits, S>;
}

macro_rules! values {
    ($($type:ty: $bits:ty, $least:expr, $flip:expr;)+) => {$(
        impl Value for $type {
            type Bits = $bits;
            const LEAST: $bits = <$bits>::from_ne_bytes($least.to_ne_bytes());
            const ZERO: $bits = 0;

            fn flip(reversed: bool) -> $bits {
                if reversed { $flip } else { 0 }
            }

            #[inline(always)]
            fn of(bits: $bits) -> Self {
                Self::from_ne_bytes(bits.to_ne_bytes())
            }

            #[inline(always)]
            fn bits(self) -> $bits {
                <$bits>::from_ne_bytes(self.to_ne_bytes())
            }

            #[inline(always)]
            fn numbers<S: Simd>(bits: Bits<Self, S>) -> Self::Sums<S> {
                bits.bitcast()
            }

            #[inline(always)]
            fn beats<S: Simd>(a: Bits<Self, S>, b: Bits<Self, S>) -> KeyMask<$bits, S> {
                let (a, b) = (Self::numbers(a), Self::numbers(b));
                !a.simd_le(b) & b.simd_eq(b)
            }
        }
    )+};
}
values! {
    f32: i32, f32::NEG_INFINITY, i32::MIN;
    f64: i64, f64::NEG_INFINITY, i64::MIN;
    i64: i64, i64::MIN, -1;
}

/// The best value so far, and its position. While that is the least value, the position means
/// nothing: if it stays so, all the terms have it, and the first is the answer.
type Best<V> = Fields<<V as Value>::Bits, 2, Ranked<V>>;

#[derive(Clone, Copy)]
struct Ranked<V>(PhantomData<V>);

#[inline(always)]
#[expect(clippy::neg_cmp_op_on_partial_ord, reason = "NaN is to pass")]
fn beats<V: Value>(a: V::Bits, b: V::Bits) -> bool {
    !(V::of(a) <= V::of(b)) & (V::of(b) == V::of(b))
}

impl<K: Key + Send, V: Value<Bits = K>> State for Fields<K, 2, Ranked<V>> {
    const START: Self = Self::new([V::LEAST, V::ZERO]);

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        let [value, place] = self.0;
        let [rival, rival_place] = other.0;
        let wins = beats::<V>(rival, value) | (!beats::<V>(value, rival) & (rival_place < place));
        if wins { other } else { self }
    }
}

impl<K: Key + Send, V: Value<Bits = K>> Partial for Fields<K, 2, Ranked<V>> {
    type Total = Self;
    type Lanes<S: Simd> = [K::Vector<S>; 2];
    const LANES: usize = V::LANES;
    const INDEXED: bool = true;
    const BULKY: bool = true;
    /// Comparisons neither round nor overflow, so a stretch may be very long.
    const STEPS: usize = 1 << 16;
    move_fields!();

    #[inline(always)]
    fn merge<S: Simd>(
        [value, place]: Self::Lanes<S>,
        [rival, rival_place]: Self::Lanes<S>,
    ) -> Self::Lanes<S> {
        let wins = V::beats::<S>(rival, value)
            | (!V::beats::<S>(value, rival) & rival_place.simd_lt(place));
        [wins.select(rival, value), wins.select(rival_place, place)]
    }

    #[inline(always)]
    fn moved(self, by: usize) -> Self {
        let [value, place] = self.0;
        Self::new([value, K::wrap(place.into().wrapping_add(by as i64))])
    }

    #[inline(always)]
    fn fold<S: Simd>([values, places]: Self::Lanes<S>, apart: usize) -> Self {
        let simd = values.token();
        let numbers = V::numbers::<S>(values);
        let nans = numbers.simd_ne(numbers).to_bitmask();
        let top = if nans == 0 {
            numbers.reduce_max().bits()
        } else {
            values[nans.trailing_zeros() as usize]
        };
        let later = K::Vector::<S>::from_fn(
            simd,
            #[inline(always)]
            |lane| K::wrap((lane * apart) as i64),
        );
        let lost = V::beats::<S>(K::Vector::<S>::splat(simd, top), values);
        let places = lost.select(K::Vector::<S>::splat(simd, K::MAX), places + later);
        // Zeros of both signs tie, as do NaNs, so the value is read from the lane that wins.
        let place = places.reduce_min();
        let lane = places.simd_eq(place).to_bitmask().trailing_zeros() as usize;
        Self::new([values[lane % Self::LANES], place])
    }
}

/// A dtype, whose elements its `Value` holds exactly.
trait Source: Copy + Sync {
    type Element: SimdElement;
    type Raw<S: Simd>: SimdBase<S, Element = Self::Element>;
    type Value: Value;

    fn convert<S: Simd>(raw: Self::Raw<S>) -> Bits<Self::Value, S>;
}

macro_rules! sources {
    ($($type:ty: $raw:ident => $value:ty, |$x:ident| $vector:expr;)+) => {$(
        impl Source for $type {
            type Element = <$raw<Baseline> as SimdBase<Baseline>>::Element;
            type Raw<S: Simd> = $raw<S>;
            type Value = $value;

            #[inline(always)]
            fn convert<S: Simd>($x: $raw<S>) -> Bits<$value, S> {
                $vector.bitcast()
            }
        }
    )+};
}
sources! {
    f32: f32x16 => f32, |x| x;
    f64: f64x8 => f64, |x| x;
    i64: i64x8 => i64, |x| x;
    f16: i16x16 => f32, |x| f16::widen(x);
    bf16: i16x16 => f32, |x| bf16::widen(x);
    bool: u8x16 => f32, |x| singles(x.min(1));
    u8: u8x16 => f32, |x| singles(x);
    i8: i8x16 => f32, |x| singles(x);
    i16: i16x16 => f32, |x| singles(x);
    i32: i32x8 => f64, |x| f64x8::from_fn(x.simd, #[inline(always)] |i| x[i].into());
}

#[inline(always)]
fn singles<S: Simd, V: SimdBase<S, Element: Into<i32>>>(x: V) -> f32x16<S> {
    i32x16::from_fn(
        x.token(),
        #[inline(always)]
        |i| x[i].into(),
    )
    .to_float()
}

/// The reducer for elements of type `T`.
#[derive(Clone, Copy)]
struct Seek<T: Source> {
    /// The bits to flip in each element: none, unless the smallest is sought.
    flip: <T::Value as Value>::Bits,
}

impl<T: Source> Reducer for Seek<T> {
    type Element = T::Element;
    type Raw<S: Simd> = T::Raw<S>;
    type Partial = Best<T::Value>;

    #[inline(always)]
    fn add<S: Simd>(
        self,
        [best, place]: Lanes<Self, S>,
        raw: T::Raw<S>,
        position: usize,
    ) -> Lanes<Self, S> {
        let x = T::convert(raw) ^ self.flip;
        let wins = T::Value::beats::<S>(x, best);
        let here = Key::wrap(position as i64);
        [wins.select(x, best), wins.select(SimdBase::splat(raw.token(), here), place)]
    }
}

/// Writes the indices to the first output, and the values to the second.
struct Found<K> {
    values: Results,
    /// The bits that [`Seek`] flipped, which are flipped back.
    flip: K,
}

impl<K: Key + Send, V: Value<Bits = K>> Finish<Fields<K, 2, Ranked<V>>> for Found<K> {
    fn finish(&self, output: usize, totals: &[Best<V>], results: SpanMut<u8>) {
        let Self { values, flip } = self;
        if output == 0 {
            let place = |best: Best<V>| {
                let [value, place] = best.0;
                if value == V::LEAST { 0 } else { place.into() }
            };
            Results::new(DType::I64, values.level).write_each::<_, i64>(totals, results, place);
        } else {
            values.write_each(totals, results, |best| V::of(best.0[0] ^ *flip));
        }
    }

    fn finish_partial(&self, output: usize, states: &[Best<V>], results: SpanMut<u8>) -> bool {
        self.finish(output, states, results);
        true
    }
}
