//! `nonzero`, which `argwhere` and `where(mask)` reach too.

use super::support::{Call, Declined, Override, Plan, Tensor, find_set, require};
use symsum_base::tensor::dtype::DType;

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"nonzero", &["nonzero", "nonzero.out"], plan)];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;
/// The same for int64, which torch counts quickly. It stops there if it finds nothing. Set on a Zen 4.
const FEWEST_ELEMENTS_OF_INT64: usize = 131_072;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    call.wins_from(|| if x.dtype() == DType::I64 { FEWEST_ELEMENTS_OF_INT64 } else { 0 })?;
    let matches = find_set(call, &x)?;
    call.then(&[DType::I64], move |writer| {
        let sizes = [matches.len(), x.sizes().len()];
        let strides = [1, matches.len()];
        let mut out = writer.strided_result(0, DType::I64, &sizes, &strides)?;
        matches.write_coordinates(&writer.context, &mut out)
    })
}
