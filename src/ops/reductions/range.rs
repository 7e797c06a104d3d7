//! The smallest and the largest element, with no positions.
//!
//! ```text
//! for each term:
//!     low = min(low, key(term))
//!     high = max(high, key(term))
//! ```
//!
//! - Each element becomes an integer key that orders as it does, so one kernel for each width serves
//!   every dtype.
//! - The keys of NaNs lie beyond those of the infinities, so a NaN ends up as one bound or the other. It
//!   is then written to both outputs.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::{i8x16, i16x16, i32x16, i64x8};

use super::results::Results;
use crate::fields::{Fields, move_fields};
use symsum_base::driver::reduce::{Finish, Lanes, Number, Partial, Reducer, Reduction, State};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Key, SimdLevel};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Writes the smallest and the largest element of `x`, over `dims` as [`sum`](crate::sum) does, to
/// those outputs that are given. They have the dtype of `x`, and `dims` must hold some elements.
/// A NaN makes both NaN, and -0 counts as smaller than 0.
pub fn min_max(
    context: &Context,
    x: &View,
    dims: &[isize],
    min: Option<&mut ViewMut>,
    max: Option<&mut ViewMut>,
) -> Result<()> {
    bounds(context, x, dims, false, min, max)
}

/// As [`min_max`]. With `magnitudes`, which is for floats, it takes the bounds of their absolute values.
pub(super) fn bounds(
    context: &Context,
    x: &View,
    dims: &[isize],
    magnitudes: bool,
    min: Option<&mut ViewMut>,
    max: Option<&mut ViewMut>,
) -> Result<()> {
    let reduction = Reduction::new(x, dims)?;
    let dtype = x.dtype();
    ensure!(reduction.terms > 0, "an extreme needs at least one element");
    let magnitude = if dtype.is_float() { i64::MAX >> (64 - 8 * dtype.size()) } else { 0 };
    let kept = match dtype {
        DType::Bool | DType::U8 => 0xff,
        _ if magnitudes => magnitude,
        _ => -1,
    };
    let keys =
        Keys { kept, magnitude, dtype, level: context.simd, first: usize::from(min.is_none()) };
    let mut min = min.map(ViewMut::reborrow);
    let mut max = max.map(ViewMut::reborrow);
    let outputs = &mut min.iter_mut().chain(&mut max).collect::<smallvec::SmallVec<[_; 2]>>();
    ensure!(!outputs.is_empty(), "neither min nor max is given");
    outputs.iter().try_for_each(|out| out.as_view().expect_dtype("out", dtype))?;
    match dtype.size() {
        1 => reduction.run(context, Read::<i8>(keys, PhantomData), &keys, outputs),
        2 => reduction.run(context, Read::<i16>(keys, PhantomData), &keys, outputs),
        4 => reduction.run(context, Read::<i32>(keys, PhantomData), &keys, outputs),
        _ => reduction.run(context, Read::<i64>(keys, PhantomData), &keys, outputs),
    }
}

/// How elements become keys, and keys become results.
#[derive(Clone, Copy)]
struct Keys {
    /// The bits to keep of an element, once its sign has been extended.
    kept: i64,
    /// The bits to flip if it is then negative: all but the sign for floats, and none for integers.
    magnitude: i64,
    dtype: DType,
    level: SimdLevel,
    /// Which bound the first output takes: 0 for the least, or 1 for the greatest.
    first: usize,
}

/// The least key, and the greatest.
type Bounds<K> = Fields<K, 2, Keys>;

impl<K: Key + Number> State for Bounds<K> {
    const START: Self = Self::new([K::MAX, K::MIN]);

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        let [low, high] = self.0;
        let [other_low, other_high] = other.0;
        Self::new([low.min(other_low), high.max(other_high)])
    }
}

impl<K: Key + Number> Partial for Bounds<K> {
    type Total = Self;
    type Lanes<S: Simd> = [K::Vector<S>; 2];
    const LANES: usize = K::LANES;
    const BULKY: bool = true;
    /// Comparisons neither round nor overflow, so a stretch may be very long.
    const STEPS: usize = 1 << 16;
    move_fields!();

    #[inline(always)]
    fn merge<S: Simd>(
        [low, high]: Self::Lanes<S>,
        [other_low, other_high]: Self::Lanes<S>,
    ) -> Self::Lanes<S> {
        [low.min(other_low), high.max(other_high)]
    }

    #[inline(always)]
    fn fold<S: Simd>([low, high]: Self::Lanes<S>, _: usize) -> Self {
        Self::new([low.reduce_min(), high.reduce_max()])
    }
}

/// The reducer for elements as wide as `K`.
#[derive(Clone, Copy)]
struct Read<K>(Keys, PhantomData<K>);

macro_rules! readers {
    ($($element:ty: $raw:ident => $key:ty;)+) => {$(
        impl Reducer for Read<$element> {
            type Element = $element;
            type Raw<S: Simd> = $raw<S>;
            type Partial = Bounds<$key>;

            #[inline(always)]
            fn add<S: Simd>(self, lanes: Lanes<Self, S>, raw: $raw<S>, _: usize) -> Lanes<Self, S> {
                let wide = <$key as Key>::Vector::from_fn(raw.simd, #[inline(always)] |i| raw[i].into());
                let bits = wide & self.0.kept as $key;
                let key = bits ^ (bits.simd_lt(0).to_vector() & self.0.magnitude as $key);
                Self::Partial::merge(lanes, [key, key])
            }
        }
    )+};
}
readers! {
    i8: i8x16 => i32;
    i16: i16x16 => i32;
    i32: i32x16 => i32;
    i64: i64x8 => i64;
}

impl<K: Key + Number> Finish<Bounds<K>> for Keys {
    fn finish(&self, output: usize, totals: &[Bounds<K>], results: SpanMut<u8>) {
        let infinity = if self.dtype.is_float() { K::wrap(self.dtype.infinity()) } else { K::MAX };
        let most = if self.dtype == DType::Bool { K::wrap(1) } else { K::MAX };
        let magnitude = K::wrap(self.magnitude);
        let is_max = self.first + output == 1;
        let integers =
            [DType::I8, DType::I16, DType::I32, DType::I64][self.dtype.size().ilog2() as usize];
        Results::new(integers, self.level).write_each(totals, results, move |bounds| {
            let [low, high] = bounds.0;
            // `!infinity` is the key of minus infinity. A bound past either infinity is a NaN, which
            // both outputs take.
            let takes_high = if is_max { low >= !infinity } else { high > infinity };
            let key = if takes_high { high } else { low }.min(most);
            key ^ ((key >> (K::BITS - 1)) & magnitude)
        });
    }

    fn finish_partial(&self, output: usize, states: &[Bounds<K>], results: SpanMut<u8>) -> bool {
        self.finish(output, states, results);
        true
    }
}
