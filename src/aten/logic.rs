//! `&`, `|` and `^` on masks.

use super::support::{Call, Declined, InnerLoop, Operand, Override, Plan, Tensor, require};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::{Logic, logic};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"bitwise_and", &["bitwise_and.Tensor"], |call| plan(call, Logic::And)),
    Override::exact(c"bitwise_or", &["bitwise_or.Tensor"], |call| plan(call, Logic::Or)),
    Override::exact(c"bitwise_xor", &["bitwise_xor.Tensor"], |call| plan(call, Logic::Xor)),
];

fn plan<'a>(call: &'a Call, rule: Logic) -> Plan<'a> {
    let (a, b): (Tensor, Tensor) = call.arguments()?;
    call.broadcast_at_least([&a, &b], 16384)?;
    require([a.dtype(), b.dtype()] == [DType::Bool; 2], Declined::DType)?;
    // Torch has vectors unless an operand is broadcast or stepped along its loop.
    // Ours must transpose a stepped one, which is slow in short runs.
    let inner = InnerLoop::new(&a, &b);
    call.wins_if(inner.steps != [1, 1] && (inner.len >= 16 || !inner.is_stepped()))?;
    call.then(&[DType::Bool], move |writer| {
        let mut out = writer.elementwise_result(DType::Bool, &[&a, &b].map(Operand::Tensor))?;
        logic(&writer.context, &a, rule, &b, &mut out)
    })
}
