//! `sum`, `mean` and `count_nonzero`.

use super::support::{Call, Declined, Dims, NEVER, Override, Plan, Reduced, Tensor, require};
use symsum_base::driver::map;
use symsum_base::driver::reduce::Runs;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_reductions::{count_nonzero, mean, sum};
use symsum_selection::search::{Predicate, count};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"sum", &["sum.dim_IntList", "sum.IntList_out"], plan_sum),
    Override::inexact(c"mean", &["mean.dim", "mean.out"], plan_mean).at_any_size(),
    Override::exact(c"count_nonzero", &["count_nonzero.dim_IntList"], plan_count),
];

fn plan_sum<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dims, keepdim, dtype): (Tensor, Dims, bool, Option<DType>) = call.arguments()?;
    call.at_least(x.len(), 2048)?;
    let from = x.dtype();
    let to = dtype.or(call.out_dtype()).unwrap_or(if from.is_float() { from } else { DType::I64 });
    require(adds_directly(from, to), Declined::DType)?;
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    call.wins_from(|| reduced.unless_fragmented(sum_threshold(&reduced.runs(), from, to), false))?;
    let sizes = reduced.into_sizes();
    if (from, to) == (DType::Bool, DType::I64) {
        return counting(call, x, dims, sizes);
    }
    call.then(&[to], move |writer| {
        sum(&writer.context, &x, &dims, &mut writer.result(0, to, &sizes)?)
    })
}

fn plan_mean<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dims, keepdim, dtype): (Tensor, Dims, bool, Option<DType>) = call.arguments()?;
    call.at_least(x.len(), 100)?;
    let (from, to) = (x.dtype(), dtype.unwrap_or(x.dtype()));
    require(to.is_float() && adds_directly(from, to), Declined::DType)?;
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    call.wins_from(|| {
        // Torch divides in a second op, which takes some microseconds, and it converts halves first.
        let runs = reduced.runs();
        let is_slow = (x.len() <= 65536 || to.is_half()) && is_as_accurate(&runs, to);
        reduced.unless_fragmented(if is_slow { 0 } else { sum_threshold(&runs, from, to) }, false)
    })?;
    let sizes = reduced.into_sizes();
    call.then(&[to], move |writer| {
        mean(&writer.context, &x, &dims, &mut writer.result(0, to, &sizes)?)
    })
}

fn plan_count<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dims): (Tensor, Dims) = call.arguments()?;
    call.at_least(x.len(), 1024)?;
    let reduced = Reduced::new(&x, &dims, false)?;
    call.wins_from(|| reduced.unless_fragmented(0, false))?;
    let sizes = reduced.into_sizes();
    counting(call, x, dims, sizes)
}

fn counting<'a>(
    call: &'a Call,
    x: Tensor<'a>,
    dims: Dims,
    sizes: symsum_base::tensor::layout::Dims,
) -> Plan<'a> {
    call.then(&[DType::I64], move |writer| {
        let (context, mut out) = (&writer.context, writer.result(0, DType::I64, &sizes)?);
        if !sizes.is_empty() {
            return count_nonzero(context, &x, &dims, &mut out);
        }
        // With one result, counting bits beats adding lanes.
        let total = [count(context, &x, Predicate::NONZERO) as i64];
        map::copy(context, &View::new(&total, &[])?, &mut out);
        Ok(())
    })
}

/// Torch converts the input to the result's dtype first. Whether skipping that changes nothing.
fn adds_directly(from: DType, to: DType) -> bool {
    match (from.is_float(), to.is_float()) {
        (true, is_float) => from == to || (is_float && to.size() > from.size()),
        (false, true) => from != DType::I64 && !to.is_half(),
        (false, false) => to != DType::Bool,
    }
}

/// Along one long axis, torch's cascade of sums has up to a third less rounding error than ours,
/// which shows in a float32 or float64 result.
fn is_as_accurate(runs: &Runs, to: DType) -> bool {
    runs.terms <= 64 || runs.reduced() > 1 || !matches!(to, DType::F32 | DType::F64)
}

fn sum_threshold(runs: &Runs, from: DType, to: DType) -> usize {
    // We read a broadcast element once.
    if runs.repeats >= 8 && is_as_accurate(runs, to) {
        return 16384;
    }
    if runs.terms == 1 {
        return NEVER;
    }
    // Torch converts the whole input first.
    if from != to && !from.is_half() {
        return 0;
    }
    let (inner, several) = (runs.inner(0), runs.reduced() > 1);
    if inner.stride > 1 {
        return NEVER;
    }
    if inner.is_reduced {
        // Torch's float kernel takes long over each row, and rounds halves after each run.
        return match inner.size {
            _ if from == DType::I64 => NEVER,
            ..=8 => 0,
            size if size < 32 || (several && from.is_half()) => 16384,
            ..=64 if several => 32768,
            _ => NEVER,
        };
    }
    // Torch's vectors run along the results, and it has none if those are few, scattered, or each
    // have terms along two axes.
    let next = runs.inner(1);
    if several {
        let is_narrow = inner.size < 8 && next.is_reduced && runs.inner(2).is_reduced;
        return if is_narrow { NEVER } else { 16384 };
    }
    let wins = if runs.transposes && inner.size >= 16 {
        is_as_accurate(runs, to)
    } else {
        let is_small = inner.size < 8 || (next.size <= 8 && from != DType::I64);
        next.is_reduced && next.stride == inner.size && is_small
    };
    if wins { 32768 } else { NEVER }
}
