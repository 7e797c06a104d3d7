//! `linalg.vector_norm`, which `norm` and `F.normalize` reach too.

use super::support::{Call, Declined, Dims, NEVER, Override, Plan, Reduced, Tensor, require};
use symsum_base::driver::reduce::Runs;
use symsum_base::tensor::dtype::DType;
use symsum_reductions::{Norm, norm};

pub(super) const OVERRIDES: &[Override] =
    &[Override::inexact(c"norm", &["linalg_vector_norm"], plan).by_shape()];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 1024;
/// The same for the Euclidean norm. Set on a Zen 4.
const FEWEST_ELEMENTS_OF_EUCLIDEAN: usize = 4096;
/// Torch is fast at the Euclidean norm of contiguous runs that are longer than this. Set on a Zen 4.
const LONGEST_EUCLIDEAN_RUN: usize = 16;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x, order, dims, keepdim, dtype): (Tensor, f64, Dims, bool, Option<DType>) =
        call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(x.dtype().is_float() && dtype.is_none_or(|to| to == x.dtype()), Declined::DType)?;
    let kind = match order {
        1.0 => Norm::One,
        2.0 => Norm::Two,
        f64::INFINITY => Norm::Infinity,
        _ => return Err(Declined::Arguments),
    };
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    // Torch takes the magnitude of a lone term, which cannot overflow.
    require(reduced.terms() > 1, Declined::Arguments)?;
    call.wins_from(|| {
        reduced.unless_fragmented(threshold(&reduced.runs(), kind), kind == Norm::Infinity)
    })?;
    let sizes = reduced.into_sizes();
    call.then(&[x.dtype()], move |writer| {
        norm(&writer.context, &x, kind, &dims, &mut writer.result(0, x.dtype(), &sizes)?)
    })
}

/// Torch's one fast norm is the Euclidean, along contiguous rows.
fn threshold(runs: &Runs, kind: Norm) -> usize {
    let inner = runs.inner(0);
    match kind {
        _ if runs.terms == 1 => NEVER,
        Norm::Two
            if inner.is_reduced && inner.stride == 1 && inner.size > LONGEST_EUCLIDEAN_RUN =>
        {
            NEVER
        }
        Norm::Two => FEWEST_ELEMENTS_OF_EUCLIDEAN,
        _ => 0,
    }
}
