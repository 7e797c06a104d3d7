//! `amax`, `amin` and `aminmax`. Which of 0 and -0 torch returns changes with the layout.

use super::support::{Call, Declined, Dims, NEVER, Override, Plan, Reduced, Tensor, require};
use symsum_reductions::min_max;

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"amax", &["amax"], |call| plan(call, Bounds::Max)),
    Override::inexact(c"amin", &["amin"], |call| plan(call, Bounds::Min)),
    Override::inexact(c"aminmax", &["aminmax", "aminmax.out"], |call| plan(call, Bounds::Both)),
];

/// On fewer elements, our fixed cost for a call outweighs the gain: where one bound is wanted, and
/// where both are. Set on a Zen 4.
const FEWEST_ELEMENTS_FOR_ONE: usize = 16384;
const FEWEST_ELEMENTS_FOR_BOTH: usize = 2048;
/// Torch uses vectors along an innermost run that is longer than this: the first if the run is
/// reduced, and the second if it is kept. Set on a Zen 4.
const LONGEST_REDUCED_RUN: usize = 4;
const LONGEST_KEPT_RUN: usize = 15;

/// Which results an op has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bounds {
    Min,
    Max,
    Both,
}

fn plan<'a>(call: &'a Call, bounds: Bounds) -> Plan<'a> {
    let with_min = bounds != Bounds::Max;
    let with_max = bounds != Bounds::Min;
    let (x, dims, keepdim): (Tensor, Dims, bool) = call.arguments()?;
    let both = with_min && with_max;
    call.at_least(x.len(), if both { FEWEST_ELEMENTS_FOR_BOTH } else { FEWEST_ELEMENTS_FOR_ONE })?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    call.wins_from(|| threshold(&reduced, both && !dims.is_empty()))?;
    let sizes = reduced.into_sizes();
    call.then(&[x.dtype(); 2], move |writer| {
        let result = |number| writer.result(number, x.dtype(), &sizes);
        let mut min = with_min.then(|| result(0)).transpose()?;
        let mut max = with_max.then(|| result(with_min.into())).transpose()?;
        min_max(&writer.context, &x, &dims, min.as_mut(), max.as_mut())
    })
}

/// Torch has vectors along any run that fills them, but none if it finds `both_along_a_dim`.
fn threshold(reduced: &Reduced, both_along_a_dim: bool) -> usize {
    if both_along_a_dim {
        return super::argmax::threshold(reduced);
    }
    let inner = reduced.runs().inner(0);
    let longest = if inner.is_reduced { LONGEST_REDUCED_RUN } else { LONGEST_KEPT_RUN };
    if inner.size > longest {
        return NEVER;
    }
    super::argmax::threshold(reduced).max(FEWEST_ELEMENTS_FOR_ONE)
}
