//! Choosing between two tensors by a third.
//!
//! ```text
//! for each i:
//!     out[i] = a[i] if condition[i] else b[i]
//! ```
//!
//! - The 64 conditions of a step become the bits of one word, from which each vector takes its mask.
//! - A scalar `a` or `b` stays in a register, and is not broadcast through memory.

use std::marker::PhantomData;

use fearless_simd::i8x64;

use symsum_base::driver::map::{MAP_LANES, Map, map};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Key, Select, Simd, SimdBase, SimdMask, mask_of};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// Writes `a` where `condition` is true and `b` where it is not: `torch.where`.
/// The three broadcast to the shape of `out`, whose dtype `a` and `b` have.
pub fn select(
    context: &Context,
    condition: &View,
    a: &View,
    b: &View,
    out: &mut ViewMut,
) -> Result<()> {
    let dtype = out.as_view().dtype();
    condition.expect_dtype("condition", DType::Bool)?;
    a.expect_dtype("a", dtype)?;
    b.expect_dtype("b", dtype)?;
    with_width!(dtype.size(), |K| {
        let scalar = |x: &View| x.span().cast::<K>().get(0);
        match (a.sizes(), b.sizes()) {
            (_, []) => map(context, OrScalar { scalar: scalar(b), flip: 0 }, [condition, a], out),
            ([], _) => {
                map(context, OrScalar { scalar: scalar(a), flip: u64::MAX }, [condition, b], out)
            }
            _ => map(context, Choose::<K>(PhantomData), [condition, a, b], out),
        }
    })
}

/// A bit for each element of a step that is false.
#[inline(always)]
pub(super) fn falses<S: Simd>(simd: S, mask: Span<u8>) -> u64 {
    mask.cast().load::<S, i8x64<S>>(simd, 0).simd_eq(0).to_bitmask()
}

/// Chooses between two tensors. It only moves elements, so one integer type serves all dtypes of
/// its width.
#[derive(Clone, Copy)]
struct Choose<K>(PhantomData<K>);

impl<K: Key> Map<3> for Choose<K> {
    const WIDTHS: ([usize; 3], usize) = ([1, size_of::<K>(), size_of::<K>()], size_of::<K>());

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [condition, a, b]: [Span<u8>; 3], out: SpanMut<u8>) {
        let is_false = falses(simd, condition);
        for at in (0..MAP_LANES / K::Vector::<S>::LEN).map(|vector| vector * K::Vector::<S>::LEN) {
            let (a, b): (K::Vector<S>, _) = (a.cast().load(simd, at), b.cast().load(simd, at));
            out.cast().store(at, mask_of(a, is_false >> at).select(b, a));
        }
    }
}

/// Chooses between a tensor and a scalar.
#[derive(Clone, Copy)]
struct OrScalar<K> {
    scalar: K,
    /// With 0 the scalar is chosen where the condition is false, and with all ones where it is true.
    flip: u64,
}

impl<K: Key> Map<2> for OrScalar<K> {
    const WIDTHS: ([usize; 2], usize) = ([1, size_of::<K>()], size_of::<K>());

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [condition, x]: [Span<u8>; 2], out: SpanMut<u8>) {
        let scalar = K::Vector::splat(simd, self.scalar);
        let chosen = falses(simd, condition) ^ self.flip;
        for at in (0..MAP_LANES / K::Vector::<S>::LEN).map(|vector| vector * K::Vector::<S>::LEN) {
            out.cast()
                .store(at, mask_of(scalar, chosen >> at).select(scalar, x.cast().load(simd, at)));
        }
    }
}
