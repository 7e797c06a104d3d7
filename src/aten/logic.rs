//! `&`, `|` and `^` on masks.

use super::support::{Call, Declined, InnerLoop, Operand, Override, Plan, Tensor, require};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::{Logic, logic};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"bitwise_and", &["bitwise_and.Tensor"], |call| plan(call, Logic::And)),
    Override::exact(c"bitwise_or", &["bitwise_or.Tensor"], |call| plan(call, Logic::Or)),
    Override::exact(c"bitwise_xor", &["bitwise_xor.Tensor"], |call| plan(call, Logic::Xor)),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 16384;
/// We must transpose an operand that skips elements, which is slow in runs shorter than this. Set
/// on an Ice Lake.
const SHORTEST_RUN_TO_TRANSPOSE: usize = 16;

fn plan<'a>(call: &'a Call, operation: Logic) -> Plan<'a> {
    let (a, b): (Tensor, Tensor) = call.arguments()?;
    call.broadcast_at_least([&a, &b], FEWEST_ELEMENTS)?;
    require([a.dtype(), b.dtype()] == [DType::Bool; 2], Declined::DType)?;
    // Torch has vectors unless an operand is broadcast or skips elements along its inner loop.
    let inner = InnerLoop::new(&a, &b);
    call.wins_if(
        inner.strides != [1, 1] && (inner.len >= SHORTEST_RUN_TO_TRANSPOSE || !inner.is_stepped()),
    )?;
    call.then(&[DType::Bool], move |writer| {
        let mut out = writer.elementwise_result(DType::Bool, &[&a, &b].map(Operand::Tensor))?;
        logic(&writer.context, &a, operation, &b, &mut out)
    })
}
