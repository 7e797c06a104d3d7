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

fn plan<'a>(call: &'a Call, class: Class) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    call.at_least(x.len(), if class == Class::Nan { 4096 } else { 2048 })?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    require(x.dtype().is_float(), Declined::DType)?;
    if class == Class::Nan {
        call.wins_from(|| threshold_of_one(&x))?;
    } else {
        // Torch takes two steps, and each moves the strides of axes of length 1.
        require(x.is_contiguous() || !x.sizes().contains(&1), Declined::UnusualTensor)?;
    }
    call.then(&[DType::Bool], move |writer| {
        let mut out = writer.elementwise_result(DType::Bool, &[Operand::Tensor(&x)])?;
        classify(&writer.context, &x, class, &mut out)
    })
}
