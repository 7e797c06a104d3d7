//! `masked_fill`, in place and not. `x[mask] = 0` reaches the first.

use super::support::{
    Call, Declined, InnerLoop, Override, Plan, Planned, SHORTEST_MASK, Scalar, Tensor, Written,
    require,
};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_selection::elementwise::select;
use symsum_selection::indexing::masked_fill;

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"masked_fill", &["masked_fill_.Scalar", "masked_fill_.Tensor"], plan_in_place),
    Override::exact(c"masked_fill", &["masked_fill.Scalar"], plan),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;

fn plan_in_place<'a>(call: &'a Call) -> Plan<'a> {
    let (target, mask, value): (Written, Tensor, Scalar) = call.arguments()?;
    let x = target.tensor();
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    mask.expect_broadcast("mask", x.sizes())?;
    let dtype = x.dtype();
    let bytes = filler(x, &mask, value)?;
    call.wins_if(mask.len() >= SHORTEST_MASK && !InnerLoop::new(x, &mask).is_stepped())?;
    call.then(&[], move |writer| {
        let value = View::of_bytes(&bytes, dtype).reshape(&[]);
        masked_fill(&writer.context, &mut writer.in_place(target)?, &mask, &value)
    })
}

/// Torch copies and then fills, which other overrides serve if this one declines.
fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x, mask, value): (Tensor, Tensor, Scalar) = call.arguments()?;
    let sizes = call.broadcast_at_least([&x, &mask], FEWEST_ELEMENTS)?;
    let dtype = x.dtype();
    let bytes = filler(&x, &mask, value)?;
    require(dtype != DType::Bool, Declined::DType)?;
    call.wins_if(x.strides().last().is_none_or(|&stride| stride <= 1))?;
    call.then(&[dtype], move |writer| {
        let value = View::of_bytes(&bytes, dtype).reshape(&[]);
        select(&writer.context, &mask, &value, &x, &mut writer.result(0, dtype, &sizes)?)
    })
}

/// The bytes to fill `x` with.
fn filler(x: &View, mask: &View, value: Scalar) -> Planned<smallvec::SmallVec<[u8; 8]>> {
    require(mask.dtype() == DType::Bool, Declined::DType)?;
    require(value.fits(x.dtype()), Declined::Arguments)?;
    Ok(value.to_bytes(x.dtype()).collect())
}
