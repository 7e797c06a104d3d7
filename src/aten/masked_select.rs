//! `masked_select`.

use super::support::{Call, Declined, Override, Plan, Tensor, find_set, require};
use symsum_base::tensor::dtype::DType;

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"masked_select", &["masked_select", "masked_select.out"], plan)];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x, mask): (Tensor, Tensor) = call.arguments()?;
    let sizes = call.broadcast_at_least([&x, &mask], FEWEST_ELEMENTS)?;
    require(mask.dtype() == DType::Bool, Declined::DType)?;
    // Bools would all have to be made 0 or 1, however few are selected.
    call.wins_if(x.dtype() != DType::Bool)?;
    let matches = find_set(call, &mask.expand(&sizes)?)?;
    call.then(&[x.dtype()], move |writer| {
        let mut out = writer.result(0, x.dtype(), &[matches.len()])?;
        matches.gather(&writer.context, &writer.as_indexed(&x)?.expand(&sizes)?, 0, &mut out)
    })
}
