//! Copies between layouts, and casts from and to bool.
//!
//! ```text
//! for each i:
//!     out[i] = x[i]                     between tensors of one dtype
//!     out[i] = x[i] != 0                to bool
//!     out[i] = 1 if x[i] else 0         from bool
//! ```
//!
//! The first is the driver's copy, and the second is [`mark()`]. The third chooses between the bits
//! of 0 and those of 1, so one kernel serves all dtypes of a width.

use super::select::falses;
use crate::elementwise::mark;
use crate::search::Predicate;
use symsum_base::driver::map::{self, MAP_LANES, Map, map};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::simd::{Key, Select, Simd, SimdBase, mask_of};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// Copies `x` to `out`, which has its shape. They have one dtype, unless either is `Bool`: true
/// becomes 1, and all but zero becomes true.
pub fn copy(context: &Context, x: &View, out: &mut ViewMut) -> Result<()> {
    let dtype = out.as_view().dtype();
    out.as_view().expect_shape("out", x.sizes())?;
    if dtype == DType::Bool {
        return mark(context, x, Predicate::NONZERO, out);
    }
    if x.dtype() == DType::Bool {
        let one = dtype.one();
        return with_width!(dtype.size(), |K| map(context, FromBool(K::wrap(one)), [x], out));
    }
    out.as_view().expect_dtype("out", x.dtype())?;
    map::copy(context, x, out);
    Ok(())
}

/// Casts from bool. The field is the bits of 1 in the result's dtype.
#[derive(Clone, Copy)]
struct FromBool<K>(K);

impl<K: Key> Map<1> for FromBool<K> {
    const WIDTHS: ([usize; 1], usize) = ([1], size_of::<K>());

    #[inline(always)]
    fn step<S: Simd>(self, simd: S, [mask]: [Span<u8>; 1], out: SpanMut<u8>) {
        let zero = K::Vector::splat(simd, K::default());
        let one = K::Vector::splat(simd, self.0);
        let is_false = falses(simd, mask);
        for at in (0..MAP_LANES / K::Vector::<S>::LEN).map(|vector| vector * K::Vector::<S>::LEN) {
            out.cast().store(at, mask_of(one, is_false >> at).select(zero, one));
        }
    }
}
