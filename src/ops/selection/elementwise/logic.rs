//! Combining two masks.
//!
//! ```text
//! for each i:
//!     out[i] = (a[i] != 0) & (b[i] != 0)    (or | or ^)
//! ```
//!
//! Any function of two bools is an exclusive or of up to four fixed terms. So one loop with no branch
//! serves them all, and the operation only decides which terms are in.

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

/// Writes any `operation` of two masks.
pub(super) fn combine(
    context: &Context,
    [a, b]: [&View; 2],
    out: &mut ViewMut,
    operation: impl Fn(bool, bool) -> bool,
) -> Result<()> {
    a.expect_dtype("a", DType::Bool)?;
    b.expect_dtype("b", DType::Bool)?;
    out.as_view().expect_dtype("out", DType::Bool)?;
    let both = operation(true, true);
    let not_a = operation(false, true);
    let not_b = operation(true, false);
    let neither = operation(false, false) ^ both ^ not_a ^ not_b;
    let terms = Terms {
        one: both.into(),
        not_a: (both ^ not_a).into(),
        not_b: (both ^ not_b).into(),
        neither: neither.into(),
    };
    map(context, terms, [a, b], out)
}

/// Which terms an operation is the exclusive or of. Each field is 1 if its term is in, and else 0.
#[derive(Clone, Copy)]
struct Terms {
    /// `true`.
    one: i8,
    /// `!a`.
    not_a: i8,
    /// `!b`.
    not_b: i8,
    /// `!a & !b`.
    neither: i8,
}

impl Map<2> for Terms {
    const WIDTHS: ([usize; 2], usize) = ([1, 1], 1);

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [a, b]: [Span<u8>; 2], out: SpanMut<u8>) {
        let not_a = a.cast().load::<S, i8x64<S>>(simd, 0).simd_eq(0).to_vector();
        let not_b = b.cast().load::<S, i8x64<S>>(simd, 0).simd_eq(0).to_vector();
        let Self { one, not_a: by_a, not_b: by_b, neither } = self;
        out.cast().store(0, (not_a & ((not_b & neither) ^ by_a)) ^ (not_b & by_b) ^ one);
    }
}
