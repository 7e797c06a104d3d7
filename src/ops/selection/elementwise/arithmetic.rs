//! Arithmetic on two tensors.
//!
//! ```text
//! for each i:
//!     out[i] = a[i] + b[i]    (or -, * or /)
//! ```
//!
//! The map does the broadcasting, so a short row that is repeated still fills whole vectors. Integers
//! wrap, so one kernel serves all those of a width.

use std::marker::PhantomData;

use half::{bf16, f16};

use symsum_base::driver::map::{MAP_LANES, Map, map};
use symsum_base::driver::{Short, Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Float, Key, Real, Simd, SimdBase};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// An operation on two floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Arithmetic {
    /// `+`
    Add = 0,
    /// `-`
    Sub = 1,
    /// `*`
    Mul = 2,
    /// `/`
    Div = 3,
}

impl Arithmetic {
    #[doc(hidden)]
    /// cbindgen:ignore
    pub const ALL: [Self; 4] = [Self::Add, Self::Sub, Self::Mul, Self::Div];
}

/// Writes `a operation b` to `out`, whose shape they broadcast to. All are `F32`, or all `F64`.
pub fn arithmetic(
    context: &Context,
    a: &View,
    operation: Arithmetic,
    b: &View,
    out: &mut ViewMut,
) -> Result<()> {
    let dtype = out.as_view().dtype();
    out.as_view().expect_kind("out", matches!(dtype, DType::F32 | DType::F64), "F32 or F64")?;
    a.expect_dtype("a", dtype)?;
    b.expect_dtype("b", dtype)?;
    match dtype {
        DType::F32 => map(context, Apply::<f32>(operation, PhantomData), [a, b], out),
        _ => map(context, Apply::<f64>(operation, PhantomData), [a, b], out),
    }
}

/// The same on the two inputs of a short call.
pub fn short_arithmetic(call: Short, operation: Arithmetic) {
    call.run(Apply::<f32>(operation, PhantomData));
}

#[derive(Clone, Copy)]
struct Apply<R>(Arithmetic, PhantomData<R>);

impl<R: Real> Map<2> for Apply<R> {
    const WIDTHS: ([usize; 2], usize) = ([size_of::<R>(); 2], size_of::<R>());

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [a, b]: [Span<u8>; 2], out: SpanMut<u8>) {
        for at in (0..MAP_LANES / R::Vector::<S>::LEN).map(|vector| vector * R::Vector::<S>::LEN) {
            let (a, b): (R::Vector<S>, R::Vector<S>) =
                (a.cast().load(simd, at), b.cast().load(simd, at));
            let result = match self.0 {
                Arithmetic::Add => a + b,
                Arithmetic::Sub => a - b,
                Arithmetic::Mul => a * b,
                Arithmetic::Div => a / b,
            };
            out.cast().store(at, result);
        }
    }
}

/// Writes `a + b` to `out`, whose shape they broadcast to. All have one dtype, which is not `Bool`.
pub fn add(context: &Context, a: &View, b: &View, out: &mut ViewMut) -> Result<()> {
    match a.dtype() {
        DType::F32 | DType::F64 => arithmetic(context, a, Arithmetic::Add, b, out),
        DType::F16 => map(context, AddHalves::<f16>(PhantomData), [a, b], out),
        DType::Bf16 => map(context, AddHalves::<bf16>(PhantomData), [a, b], out),
        dtype => {
            with_width!(dtype.size(), |K| map(context, AddIntegers::<K>(PhantomData), [a, b], out))
        }
    }
}

#[derive(Clone, Copy)]
struct AddHalves<F>(PhantomData<F>);

impl<F: Float> Map<2> for AddHalves<F> {
    const WIDTHS: ([usize; 2], usize) = ([2; 2], 2);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [a, b]: [Span<u8>; 2], out: SpanMut<u8>) {
        for at in (0..MAP_LANES).step_by(F::LANES) {
            out.cast().store(at, F::add::<S>(a.cast().load(simd, at), b.cast().load(simd, at)));
        }
    }
}

#[derive(Clone, Copy)]
struct AddIntegers<K>(PhantomData<K>);

impl<K: Key> Map<2> for AddIntegers<K> {
    const WIDTHS: ([usize; 2], usize) = ([size_of::<K>(); 2], size_of::<K>());

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [a, b]: [Span<u8>; 2], out: SpanMut<u8>) {
        for at in (0..MAP_LANES).step_by(K::Vector::<S>::LEN) {
            let a: K::Vector<S> = a.cast().load(simd, at);
            out.cast().store(at, a + b.cast().load::<S, K::Vector<S>>(simd, at));
        }
    }
}
