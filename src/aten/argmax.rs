//! `argmax`, `argmin`, and `max` and `min` along a dim.

use super::support::{Call, Declined, Dims, NEVER, Override, Plan, Reduced, Tensor, require};
use symsum_base::tensor::dtype::DType;
use symsum_reductions::{argmax, argmin};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"argmax", &["argmax"], |call| plan(call, LARGEST, false)).by_shape(),
    Override::exact(c"argmin", &["argmin"], |call| plan(call, SMALLEST, false)).by_shape(),
    Override::exact(c"max", &["max.dim", "max.dim_max"], |call| plan(call, LARGEST, true))
        .by_shape(),
    Override::exact(c"min", &["min.dim", "min.dim_min"], |call| plan(call, SMALLEST, true))
        .by_shape(),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;
/// If there are more than two runs, the two innermost must hold this many elements between them, or
/// our vectors are nearly empty. Set on a Zen 4.
const FEWEST_INNER_ELEMENTS: usize = 128;
/// If the results must be transposed, that is most of the work unless each has this many terms. Set
/// on an Ice Lake.
const FEWEST_TERMS_TO_TRANSPOSE: usize = 8;

const LARGEST: bool = true;
const SMALLEST: bool = false;

fn plan<'a>(call: &'a Call, largest: bool, with_values: bool) -> Plan<'a> {
    let (x, dims, keepdim): (Tensor, Dims, bool) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    require(with_values || x.dtype() != DType::Bool, Declined::DType)?;
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    require(reduced.terms() < 1 << 31, Declined::Arguments)?;
    call.wins_from(|| threshold(&reduced))?;
    let sizes = reduced.into_sizes();
    call.then(&[x.dtype(), DType::I64][usize::from(!with_values)..], move |writer| {
        let mut values = with_values.then(|| writer.result(0, x.dtype(), &sizes)).transpose()?;
        let mut indices = writer.result(with_values.into(), DType::I64, &sizes)?;
        let kernel = if largest { argmax } else { argmin };
        kernel(&writer.context, &x, &dims, &mut indices, values.as_mut())
    })
}

/// Torch's loop is scalar, so we win unless our vectors are nearly empty.
pub(super) fn threshold(reduced: &Reduced) -> usize {
    let runs = reduced.runs();
    let too_short =
        runs.len() > 2 && runs.inner(0).size * runs.inner(1).size < FEWEST_INNER_ELEMENTS;
    let too_few = runs.terms == 1 || (runs.transposes && runs.terms < FEWEST_TERMS_TO_TRANSPOSE);
    reduced.unless_fragmented(if too_few || too_short { NEVER } else { 0 }, true)
}
