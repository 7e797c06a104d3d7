//! Combining two masks.

use fearless_simd::i8x64;

use symsum_base::driver::map::{Map, map};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Simd, SimdBase, SimdMask};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// How two masks are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Logic {
    /// `&`
    And = 0,
    /// `|`
    Or = 1,
    /// `^`
    Xor = 2,
}

impl Logic {
    #[doc(hidden)]
    /// cbindgen:ignore
    pub const ALL: [Self; 3] = [Self::And, Self::Or, Self::Xor];
}

/// Combines `a` and `b`, which broadcast to the shape of `out`. All three are `Bool`.
pub fn logic(context: &Context, a: &View, logic: Logic, b: &View, out: &mut ViewMut) -> Result<()> {
    combine(context, [a, b], out, |a, b| match logic {
        Logic::And => a & b,
        Logic::Or => a | b,
        Logic::Xor => a ^ b,
    })
}

pub(super) fn combine(
    context: &Context,
    [a, b]: [&View; 2],
    out: &mut ViewMut,
    rule: impl Fn(bool, bool) -> bool,
) -> Result<()> {
    a.expect_dtype("a", DType::Bool)?;
    b.expect_dtype("b", DType::Bool)?;
    out.as_view().expect_dtype("out", DType::Bool)?;
    let (both, not_a, not_b) = (rule(true, true), rule(false, true), rule(true, false));
    let neither = rule(false, false) ^ both ^ not_a ^ not_b;
    map(context, Terms([both, both ^ not_a, both ^ not_b, neither].map(i8::from)), [a, b], out)
}

/// Any rule is an exclusive or of some of these: 1, not a, not b, and neither.
#[derive(Clone, Copy)]
struct Terms([i8; 4]);

impl Map<2> for Terms {
    const WIDTHS: ([usize; 2], usize) = ([1, 1], 1);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [a, b]: [Span<u8>; 2], out: SpanMut<u8>) {
        let not_a = a.cast().load::<S, i8x64<S>>(simd, 0).simd_eq(0).to_vector();
        let not_b = b.cast().load::<S, i8x64<S>>(simd, 0).simd_eq(0).to_vector();
        let [one, by_a, by_b, neither] = self.0;
        out.cast().store(0, (not_a & ((not_b & neither) ^ by_a)) ^ (not_b & by_b) ^ one);
    }
}
