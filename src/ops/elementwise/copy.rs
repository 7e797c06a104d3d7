//! Copies between layouts, and casts from and to bool.

use super::select::falses;
use crate::driver::map::{self, BLOCK, Map, map};
use crate::driver::{Tile, TileMut};
use crate::simd::{Key, Select, Simd, SimdBase, mask_of};
use crate::tensor::dtype::with_width;
use crate::{Context, DType, Predicate, Result, View, ViewMut, bf16, f16, mark};

/// Copies `x` to `out`, which has its shape. They have one dtype, unless either is `Bool`: true
/// becomes 1, and all but zero becomes true.
pub fn copy(context: &Context, x: &View, out: &mut ViewMut) -> Result<()> {
    let dtype = out.0.dtype();
    out.0.expect_shape("out", x.sizes())?;
    if dtype == DType::Bool {
        return mark(context, x, Predicate::NONZERO, out);
    }
    if x.dtype() == DType::Bool {
        let one = match dtype {
            DType::F16 => f16::ONE.to_bits().into(),
            DType::Bf16 => bf16::ONE.to_bits().into(),
            DType::F32 => 1f32.to_bits().into(),
            DType::F64 => 1f64.to_bits() as i64,
            _ => 1,
        };
        return with_width!(dtype.size(), K => map(context, FromBool(K::wrap(one)), [x], out));
    }
    out.0.expect_dtype("out", x.dtype())?;
    map::copy(context, x, out);
    Ok(())
}

/// It holds the bits of 1.
#[derive(Clone, Copy)]
struct FromBool<K>(K);

impl<K: Key> Map<1> for FromBool<K> {
    const WIDTHS: ([usize; 1], usize) = ([1], size_of::<K>());

    #[inline(always)]
    fn block<S: Simd>(self, simd: S, [mask]: [Tile<u8>; 1], out: TileMut<u8>) {
        let (zero, one) = (K::Vector::splat(simd, K::default()), K::Vector::splat(simd, self.0));
        let is_false = falses(simd, mask);
        for at in (0..BLOCK / K::Vector::<S>::LEN).map(|vector| vector * K::Vector::<S>::LEN) {
            out.cast().store(at, mask_of(one, is_false >> at).select(zero, one));
        }
    }
}
