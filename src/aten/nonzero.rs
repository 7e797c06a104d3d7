//! `nonzero`, which `argwhere` and `where(mask)` reach too.

use super::support::{Call, Declined, Override, Plan, Tensor, find_set, require};
use symsum_base::tensor::dtype::DType;

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"nonzero", &["nonzero", "nonzero.out"], plan)];

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    call.at_least(x.len(), 4096)?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    // Torch counts int64 quickly, and stops there if it finds nothing.
    call.wins_from(|| if x.dtype() == DType::I64 { 131_072 } else { 0 })?;
    let matches = find_set(call, &x)?;
    call.then(&[DType::I64], move |writer| {
        let (sizes, strides) = ([matches.len(), x.sizes().len()], [1, matches.len()]);
        let mut out = writer.strided_result(0, DType::I64, (&sizes, &strides))?;
        matches.write_coordinates(&writer.context, &mut out)
    })
}
