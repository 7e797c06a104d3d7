//! `amax`, `amin` and `aminmax`. Which of 0 and -0 torch returns changes with the layout.

use super::support::{Call, Declined, Dims, NEVER, Override, Plan, Reduced, Tensor, require};
use symsum_reductions::min_max;

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"amax", &["amax"], |call| plan(call, [false, true])),
    Override::inexact(c"amin", &["amin"], |call| plan(call, [true, false])),
    Override::inexact(c"aminmax", &["aminmax", "aminmax.out"], |call| plan(call, [true, true])),
];

fn plan<'a>(call: &'a Call, [with_min, with_max]: [bool; 2]) -> Plan<'a> {
    let (x, dims, keepdim): (Tensor, Dims, bool) = call.arguments()?;
    let both = with_min && with_max;
    call.at_least(x.len(), if both { 2048 } else { 16384 })?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    let reduced = Reduced::new(&x, &dims, keepdim)?;
    call.wins_from(|| {
        // Torch has vectors along any run that fills them, but none for both bounds along a dim.
        let inner = reduced.runs().inner(0);
        match inner.size <= if inner.is_reduced { 4 } else { 15 } {
            _ if both && !dims.is_empty() => super::argmax::threshold(&reduced),
            true => super::argmax::threshold(&reduced).max(16384),
            false => NEVER,
        }
    })?;
    let sizes = reduced.into_sizes();
    call.then(&[x.dtype(); 2], move |writer| {
        let result = |number| writer.result(number, x.dtype(), &sizes);
        let mut min = with_min.then(|| result(0)).transpose()?;
        let mut max = with_max.then(|| result(with_min.into())).transpose()?;
        min_max(&writer.context, &x, &dims, min.as_mut(), max.as_mut())
    })
}
