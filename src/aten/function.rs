//! `sqrt`, `exp`, `log`, `tanh`, and `gelu` by way of `tanh`.

use super::support::{Call, Declined, Operand, Override, PROCESSOR, Plan, Tensor, require};
use crate::ops::elementwise::{Function, apply};
use crate::tensor::dtype::DType;

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"sqrt", &["sqrt", "sqrt_"], |call| plan(call, Function::Sqrt)),
    Override::inexact(c"exp", &["exp", "exp_"], |call| plan(call, Function::Exp)),
    Override::inexact(c"log", &["log", "log_"], |call| plan(call, Function::Log)),
    Override::inexact(c"tanh", &["tanh", "tanh_"], |call| plan(call, Function::Tanh)),
    Override::inexact(c"gelu", &["gelu"], |call| {
        let (_, approximate): (Tensor, &str) = call.arguments()?;
        require(approximate == "tanh", Declined::Arguments)?;
        plan(call, Function::TanhGelu)
    }),
];

fn plan<'a>(call: &'a Call, function: Function) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    call.at_least(x.len(), 4096)?;
    require(x.dtype() == DType::F32, Declined::DType)?;
    // Torch has the first four from MKL, whose code for Intel's processors is quick.
    call.wins_with_avx2(x.is_dense && (PROCESSOR.is_amd || function == Function::TanhGelu))?;
    let in_place = call.is_in_place();
    call.then(&[DType::F32], move |writer| {
        if in_place {
            // Each block is read before it is written.
            let mut out = writer.in_place(x)?;
            return apply(&writer.context, function, &out.view.clone(), &mut out);
        }
        let mut out = writer.elementwise_result(DType::F32, &[Operand::Tensor(&x)])?;
        apply(&writer.context, function, &x, &mut out)
    })
}
