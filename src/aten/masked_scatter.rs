//! `masked_scatter_`, which the form that copies reaches too.

use super::support::{Call, Declined, Override, Plan, Tensor, Written, find_set, require};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::copy;

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"masked_scatter", &["masked_scatter_"], plan)];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 8192;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (target, mask, source): (Written, Tensor, Tensor) = call.arguments()?;
    let x = target.tensor();
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(mask.dtype() == DType::Bool && source.dtype() == x.dtype(), Declined::DType)?;
    call.wins_if(x.strides().last() == Some(&1))?;
    let matches = find_set(call, &mask.expand(x.sizes())?)?;
    require(matches.len() <= source.len(), Declined::Refused)?;
    call.then(&[], move |writer| {
        let mut x = writer.in_place(target)?;
        if matches.is_empty() {
            return Ok(());
        }
        // The copy also makes each bool 0 or 1, as torch does.
        let source = if source.is_contiguous() && source.dtype() != DType::Bool {
            (*source).clone()
        } else {
            let mut row_major = writer.scratch(source.dtype(), source.sizes())?;
            copy(&writer.context, &source, &mut row_major)?;
            row_major.into_view()
        };
        let values = source.reshape(&[source.len()]).narrow(0, 0..matches.len());
        matches.scatter(&writer.context, &values, &mut x, 0)
    })
}
