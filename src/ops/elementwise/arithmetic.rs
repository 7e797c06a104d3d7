//! Arithmetic on two tensors.

use std::marker::PhantomData;

use crate::driver::map::{BLOCK, Map, map};
use crate::driver::{Tile, TileMut};
use crate::simd::{Real, Simd, SimdBase};
use crate::{Context, DType, Result, View, ViewMut};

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
    pub(crate) const ALL: [Self; 4] = [Self::Add, Self::Sub, Self::Mul, Self::Div];
}

/// Writes `a operation b` to `out`, whose shape they broadcast to. All are `F32`, or all `F64`.
pub fn arithmetic(
    context: &Context,
    a: &View,
    operation: Arithmetic,
    b: &View,
    out: &mut ViewMut,
) -> Result<()> {
    let dtype = out.0.dtype();
    out.0.expect_kind("out", matches!(dtype, DType::F32 | DType::F64), "F32 or F64")?;
    a.expect_dtype("a", dtype)?;
    b.expect_dtype("b", dtype)?;
    match dtype {
        DType::F32 => map(context, Apply::<f32>(operation, PhantomData), [a, b], out),
        _ => map(context, Apply::<f64>(operation, PhantomData), [a, b], out),
    }
}

#[derive(Clone, Copy)]
struct Apply<R>(Arithmetic, PhantomData<R>);

impl<R: Real> Map<2> for Apply<R> {
    const WIDTHS: ([usize; 2], usize) = ([size_of::<R>(); 2], size_of::<R>());

    #[inline(always)]
    fn block<S: Simd>(self, simd: S, [a, b]: [Tile<u8>; 2], out: TileMut<u8>) {
        for at in (0..BLOCK / R::Vector::<S>::LEN).map(|vector| vector * R::Vector::<S>::LEN) {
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
