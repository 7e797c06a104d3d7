//! `sum`, `mean` and `count_nonzero`.

use super::support::{Call, Declined, Dims, NEVER, Override, Plan, Reduced, Tensor, require};
use symsum_base::driver::map;
use symsum_base::driver::reduce::Runs;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_reductions::{count_nonzero, mean, sum};
use symsum_selection::search::{Predicate, count};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"sum", &["sum.dim_IntList", "sum.IntList_out"], plan_sum).by_shape(),
    Override::inexact(c"mean", &["mean.dim", "mean.out"], plan_mean).by_shape().at_any_size(),
    Override::exact(c"count_nonzero", &["count_nonzero.dim_IntList"], plan_count).by_shape(),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS_TO_SUM: usize = 2048;
const FEWEST_ELEMENTS_TO_COUNT: usize = 1024;
const FEWEST_ELEMENTS_OF_MEAN: usize = 100;
/// For a mean, torch divides in a second op. That takes some microseconds, which we gain on any
/// layout up to this many elements. Set on a Zen 4.
const MOST_ELEMENTS_OF_SMALL_MEAN: usize = 65536;
/// The fewest elements on which a sum wins: on the layouts where torch is slow, and on those where
/// it is only somewhat slower than we are. Set on a Zen 4.
const FEWEST_IF_TORCH_IS_SLOW: usize = 16384;
const FEWEST_IF_TORCH_IS_CLOSE: usize = 32768;
/// We read a broadcast element only once, which wins if it is repeated this often. Set on a Zen 4.
const FEWEST_REPEATS: usize = 8;
/// Torch takes long to start on each run of terms, so we win at any size on runs up to this long.
/// Set on a Zen 4.
const TINY_RUN: usize = 8;
/// On runs shorter than this we win too, but only in a large tensor. Set on a Zen 4.
const SHORT_RUN: usize = 32;
/// The same up to this length, if each result has terms along several runs. Set on a Zen 4.
const MEDIUM_RUN: usize = 64;
/// Where the innermost run is kept, torch's vectors lie along it, and a shorter one than this does
/// not fill them. Set on a Zen 4.
const NARROW_RESULTS: usize = 8;
/// We also win where the run of terms just outside it is no longer than this. Set on a Zen 4.
const FEW_TERMS: usize = 8;
/// Where results come out of order torch has no vectors, and we win if a run has this many. Set on
/// a Zen 4.
const FEWEST_TRANSPOSED_RESULTS: usize = 16;

fn plan_sum<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dims, keepdim, dtype): (Tensor, Dims, bool, Option<DType>) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS_TO_SUM)?;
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
    call.at_least(x.len(), FEWEST_ELEMENTS_OF_MEAN)?;
    let from = x.dtype();
    let to = dtype.unwrap_or(x.dtype());
    require(to.is_float() && adds_directly(from, to), Declined::DType)?;
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    call.wins_from(|| {
        // Torch converts 16-bit floats first, which is slow at any size.
        let runs = reduced.runs();
        let is_slow =
            (x.len() <= MOST_ELEMENTS_OF_SMALL_MEAN || to.is_half()) && is_as_accurate(&runs, to);
        reduced.unless_fragmented(if is_slow { 0 } else { sum_threshold(&runs, from, to) }, false)
    })?;
    let sizes = reduced.into_sizes();
    call.then(&[to], move |writer| {
        mean(&writer.context, &x, &dims, &mut writer.result(0, to, &sizes)?)
    })
}

fn plan_count<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dims): (Tensor, Dims) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS_TO_COUNT)?;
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
        let context = &writer.context;
        let mut out = writer.result(0, DType::I64, &sizes)?;
        if !sizes.is_empty() {
            return count_nonzero(context, &x, &dims, &mut out);
        }
        // With one result, counting bits beats adding lanes.
        let total = [count(context, &x, Predicate::NONZERO) as i64];
        map::copy(context, &View::new(&total, &[])?, &mut out);
        Ok(())
    })
}

/// Torch converts the input to the result's dtype first. This says whether we get the same result
/// without that step.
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
    /// On so few terms, the difference does not show.
    const SHORT_SUM: usize = 64;
    runs.terms <= SHORT_SUM || runs.reduced() > 1 || !matches!(to, DType::F32 | DType::F64)
}

fn sum_threshold(runs: &Runs, from: DType, to: DType) -> usize {
    if runs.repeats >= FEWEST_REPEATS && is_as_accurate(runs, to) {
        return FEWEST_IF_TORCH_IS_SLOW;
    }
    if runs.terms == 1 {
        return NEVER;
    }
    // Torch converts the whole input first.
    if from != to && !from.is_half() {
        return 0;
    }
    let inner = runs.inner(0);
    let several = runs.reduced() > 1;
    if inner.stride > 1 {
        return NEVER;
    }
    if inner.is_reduced {
        // Torch's float kernel takes long over each row, and rounds halves after each run.
        return match inner.size {
            _ if from == DType::I64 => NEVER,
            ..=TINY_RUN => 0,
            size if size < SHORT_RUN || (several && from.is_half()) => FEWEST_IF_TORCH_IS_SLOW,
            ..=MEDIUM_RUN if several => FEWEST_IF_TORCH_IS_CLOSE,
            _ => NEVER,
        };
    }
    // Torch's vectors run along the results, and it has none if those are few, scattered, or each
    // have terms along two axes.
    let next = runs.inner(1);
    if several {
        let is_narrow = inner.size < NARROW_RESULTS && next.is_reduced && runs.inner(2).is_reduced;
        return if is_narrow { NEVER } else { FEWEST_IF_TORCH_IS_SLOW };
    }
    let wins = if runs.transposes && inner.size >= FEWEST_TRANSPOSED_RESULTS {
        is_as_accurate(runs, to)
    } else {
        let is_small =
            inner.size < NARROW_RESULTS || (next.size <= FEW_TERMS && from != DType::I64);
        next.is_reduced && next.stride == inner.size && is_small
    };
    if wins { FEWEST_IF_TORCH_IS_CLOSE } else { NEVER }
}
