//! A predicate's answer for each element, as a mask.
//!
//! ```text
//! for each i:
//!     out[i] = predicate(x[i])
//! ```
//!
//! - Every predicate becomes a range of keys (`search/predicate.rs`), so one kernel serves all dtypes
//!   of a width and all comparisons.
//! - The answers of several vectors are narrowed to one vector of bytes, and stored together.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use fearless_simd::f32x16;

use crate::search::predicate::{BITS, Form, KEY, KeyRange, MAGNITUDE};
use crate::search::{Class, Predicate};
use symsum_base::driver::map::{Map, map};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Key, Simd, SimdBase};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// Writes whether each element of `x` meets `predicate` to `out`, a `Bool` tensor of its shape.
pub fn mark(context: &Context, x: &View, predicate: Predicate, out: &mut ViewMut) -> Result<()> {
    run(context, x, predicate.keys(x.dtype()), out)
}

/// Writes whether each float of `x` is of `class` to `out`, a `Bool` tensor of its shape.
pub fn classify(context: &Context, x: &View, class: Class, out: &mut ViewMut) -> Result<()> {
    x.expect_float("x")?;
    run(context, x, class.keys(x.dtype()), out)
}

fn run(context: &Context, x: &View, range: KeyRange, out: &mut ViewMut) -> Result<()> {
    out.as_view().expect_dtype("out", DType::Bool)?;
    // To compare floats costs less than to make their keys.
    if range.form == KEY && x.dtype() == DType::F32 && !range.invert {
        let float = |key: i64| f32::from_bits((key ^ (key >> 31 & i64::from(i32::MAX))) as u32);
        return map(
            context,
            Between { least: float(range.first), greatest: float(range.last) },
            [x],
            out,
        );
    }
    with_width!(x.dtype().size(), |K| match range.form {
        BITS => map(context, Mark::<K, BITS>(range, PhantomData), [x], out),
        MAGNITUDE => map(context, Mark::<K, MAGNITUDE>(range, PhantomData), [x], out),
        _ => map(context, Mark::<K, KEY>(range, PhantomData), [x], out),
    })
}

#[derive(Clone, Copy)]
struct Mark<K, const FORM: Form>(KeyRange, PhantomData<K>);

impl<K: Key, const FORM: Form> Map<1> for Mark<K, FORM> {
    const WIDTHS: ([usize; 1], usize) = ([size_of::<K>()], 1);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [x]: [Span<u8>; 1], out: SpanMut<u8>) {
        let inside = K::bytes(
            simd,
            #[inline(always)]
            |vector| {
                // The compiler would reorder these loads, and lose the prefetcher.
                compiler_fence(Ordering::SeqCst);
                self.0.holds::<S, K, FORM>(x.cast().vector(simd, vector))
            },
        );
        out.cast().store(0, (inside & 1) ^ i8::from(self.0.invert));
    }
}

/// The least float32 that is in range, and the greatest.
#[derive(Clone, Copy)]
struct Between {
    least: f32,
    greatest: f32,
}

impl Map<1> for Between {
    const WIDTHS: ([usize; 1], usize) = ([4], 1);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [x]: [Span<u8>; 1], out: SpanMut<u8>) {
        let inside = i32::bytes(
            simd,
            #[inline(always)]
            |vector| {
                compiler_fence(Ordering::SeqCst);
                let x: f32x16<S> = x.cast().vector(simd, vector);
                x.simd_ge(self.least) & x.simd_le(self.greatest)
            },
        );
        out.cast().store(0, inside & 1);
    }
}
