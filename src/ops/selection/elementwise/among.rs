//! Whether each integer is one of a few.
//!
//! ```text
//! for each i:
//!     out[i] = any(x[i] == member for member in members) != invert
//! ```

use symsum_base::driver::map::{Map, map};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Key, Simd, SimdBase};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// The most members. Every element is compared with this many, so fewer are repeated.
pub const FEW: usize = 4;

/// Writes whether each integer of `x` is one of the contiguous `members`, or with `invert` none of
/// them, to the `Bool` tensor `out`.
pub fn is_among(
    context: &Context,
    x: &View,
    members: &View,
    invert: bool,
    out: &mut ViewMut,
) -> Result<()> {
    x.expect_kind("x", !x.dtype().is_float() && x.dtype() != DType::Bool, "an integer")?;
    members.expect_dtype("members", x.dtype())?;
    out.as_view().expect_dtype("out", DType::Bool)?;
    ensure!(
        members.is_contiguous() && (1..=FEW).contains(&members.len()),
        "the members are not few"
    );
    with_width!(x.dtype().size(), |K| {
        let members = std::array::from_fn(|at| members.span().cast::<K>().get(at % members.len()));
        map(context, Among { members, invert }, [x], out)
    })
}

#[derive(Clone, Copy)]
struct Among<K> {
    members: [K; FEW],
    invert: bool,
}

impl<K: Key> Map<1> for Among<K> {
    const WIDTHS: ([usize; 1], usize) = ([size_of::<K>()], 1);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [x]: [Span<u8>; 1], out: SpanMut<u8>) {
        let [first, second, third, fourth] = self.members;
        let found = K::bytes(
            simd,
            #[inline(always)]
            |vector| {
                let x: K::Vector<S> = x.cast().vector(simd, vector);
                x.simd_eq(first) | x.simd_eq(second) | x.simd_eq(third) | x.simd_eq(fourth)
            },
        );
        out.cast().store(0, (found & 1) ^ i8::from(self.invert));
    }
}
