//! `isnan` and `isinf`.

use super::compare::threshold_of_one;
use super::support::{Call, Declined, Operand, Override, Plan, Tensor, require};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::classify;
use symsum_selection::search::Class;

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"isnan", &["isnan"], |call| plan(call, Class::Nan)),
    Override::exact(c"isinf", &["isinf"], |call| plan(call, Class::Infinite)),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Torch takes two steps for
/// `isinf`, so we win sooner there. Set on a Zen 4.
const FEWEST_ELEMENTS_OF_ISNAN: usize = 4096;
const FEWEST_ELEMENTS_OF_ISINF: usize = 2048;

fn plan<'a>(call: &'a Call, class: Class) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    call.at_least(
        x.len(),
        if class == Class::Nan { FEWEST_ELEMENTS_OF_ISNAN } else { FEWEST_ELEMENTS_OF_ISINF },
    )?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    require(x.dtype().is_float(), Declined::DType)?;
    if class == Class::Nan {
        call.wins_from(|| threshold_of_one(&x))?;
    } else {
        // Torch takes two steps, and each may change the stride of an axis of length 1.
        require(x.is_contiguous() || !x.sizes().contains(&1), Declined::UnusualTensor)?;
    }
    call.then(&[DType::Bool], move |writer| {
        let mut out = writer.elementwise_result(DType::Bool, &[Operand::Tensor(&x)])?;
        classify(&writer.context, &x, class, &mut out)
    })
}
