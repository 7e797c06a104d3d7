//! `var`, `std`, `var_mean` and `std_mean`.

use super::support::{Call, Declined, Dims, Override, Plan, Reduced, Tensor, require};
use symsum_base::tensor::dtype::DType;
use symsum_reductions::{Spread, variance};
use symsum_selection::search::{Comparison, Predicate, Value, count};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"var", &["var.correction"], |call| plan(call, VARIANCE, false)),
    Override::inexact(c"var", &["var_mean.correction"], |call| plan(call, VARIANCE, true)),
    Override::inexact(c"std", &["std.correction"], |call| plan(call, ROOT, false)),
    Override::inexact(c"std", &["std_mean.correction"], |call| plan(call, ROOT, true)),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 1024;

const VARIANCE: bool = false;
const ROOT: bool = true;

fn plan<'a>(call: &'a Call, root: bool, with_mean: bool) -> Plan<'a> {
    let (x, dims, correction, keepdim): (Tensor, Dims, Option<f64>, bool) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    let dtype = x.dtype();
    let spread = Spread { correction: correction.unwrap_or(1.0), root };
    require(dtype.is_float(), Declined::DType)?;
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    // With too few terms, torch warns.
    require(reduced.terms() as f64 > spread.correction, Declined::Arguments)?;
    call.wins_from(|| reduced.unless_fragmented(0, true))?;
    let sizes = reduced.into_sizes();
    call.then(&[dtype; 2], move |writer| {
        let mut out = writer.result(0, dtype, &sizes)?;
        let mut mean = with_mean.then(|| writer.result(1, dtype, &sizes)).transpose()?;
        variance(&writer.context, &x, &dims, spread, &mut out, mean.as_mut())?;
        // Whether an infinite term, or a square that overflows, gives NaN depends on the order of
        // the terms.
        let out = out.as_view();
        let finite = Predicate(Comparison::Lt, Value::F64(f64::INFINITY));
        if (with_mean || dtype == DType::F64) && count(&writer.context, out, finite) < out.len() {
            return writer.use_torchs_kernel();
        }
        Ok(())
    })
}
