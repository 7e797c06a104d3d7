//! `any` and `all`.

use super::support::{Call, Declined, Dims, NEVER, Override, Plan, Reduced, Tensor, require};
use symsum_base::driver::reduce::Runs;
use symsum_base::tensor::dtype::DType;
use symsum_reductions::{all, any};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"any", &["any", "any.dim", "any.dims", "any.out"], |call| plan(call, false)),
    Override::exact(c"all", &["all", "all.dim", "all.dims", "all.out"], |call| plan(call, true)),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;
/// Torch uses vectors to reduce uint8, though not bool, down the columns of a matrix. It is as fast
/// as we are if the matrix is at least this wide and at most this tall. Set on a Zen 4.
const TORCH_WINS_FROM_COLUMNS: usize = 128;
const TORCH_WINS_UP_TO_ROWS: usize = 32;

fn plan<'a>(call: &'a Call, of_all: bool) -> Plan<'a> {
    let (x, dims, keepdim): (Tensor, Option<Dims>, bool) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    // Given an empty list of dims, torch reduces no axis here, whereas a sum reduces them all.
    require(!dims.as_ref().is_some_and(Dims::is_empty), Declined::Arguments)?;
    let dims = dims.unwrap_or_default();
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    call.wins_from(|| reduced.unless_fragmented(threshold(&reduced.runs(), x.dtype()), false))?;
    let sizes = reduced.into_sizes();
    let dtype = if x.dtype() == DType::U8 { DType::U8 } else { DType::Bool };
    call.then(&[dtype], move |writer| {
        let mut out = writer.result(0, dtype, &sizes)?;
        let mask = if x.dtype() == dtype { (*x).clone() } else { writer.to_bools(&x)? };
        (if of_all { all } else { any })(&writer.context, &mask, &dims, &mut out)
    })
}

fn threshold(runs: &Runs, dtype: DType) -> usize {
    let inner = runs.inner(0);
    let is_fast = dtype == DType::U8
        && !inner.is_reduced
        && inner.size >= TORCH_WINS_FROM_COLUMNS
        && runs.terms <= TORCH_WINS_UP_TO_ROWS;
    if runs.terms == 1 || inner.stride > 1 || is_fast { NEVER } else { 0 }
}
