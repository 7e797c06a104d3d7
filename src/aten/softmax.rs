//! `softmax` and `log_softmax` over short rows.

use super::support::{Call, Declined, Override, Plan, Tensor, profile, require};
use symsum_base::tensor::dtype::DType;
use symsum_layers::softmax::{SHORT, softmax};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"softmax", &["_softmax"], |call| plan(call, false)).by_shape(),
    Override::inexact(c"log_softmax", &["_log_softmax"], |call| plan(call, true)).by_shape(),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 3.
const FEWEST_ELEMENTS: usize = 2048;

fn plan<'a>(call: &'a Call, logarithm: bool) -> Plan<'a> {
    let (x, dim, widens): (Tensor, i64, bool) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(x.dtype() == DType::F32 && !widens, Declined::DType)?;
    let axis = x.axis(dim as isize)?;
    let len = *x.sizes().get(axis).filter(|&&len| len <= SHORT).ok_or(Declined::TorchIsFast)?;
    // Torch fills its vectors along a long row, or across the axes after this one.
    call.wins_with_avx2(axis + 1 == x.sizes().len() && len <= profile().longest_softmax)?;
    call.then(&[DType::F32], move |writer| {
        let mut out = writer.result(0, DType::F32, x.sizes())?;
        softmax(&writer.context, &x, axis, logarithm, &mut out)
    })
}
