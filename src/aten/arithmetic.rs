//! `+`, `-`, `*` and `/`: for small tensors, and for the broadcasts on which torch's inner loop is short.

use super::support::{
    Call, Declined, InnerLoop, NEVER, Operand, Override, Plan, Scalar, ShortPath, Tensor, require,
};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::{Arithmetic, arithmetic};

macro_rules! operation {
    ($name:literal, $overload:literal, $operation:ident) => {
        Override::exact($name, &[$overload], |call| plan(call, Arithmetic::$operation))
            .at_sizes_from(FEWEST_ELEMENTS)
            .by_shape()
            .with_short_path(ShortPath::Arithmetic(Arithmetic::$operation))
    };
}

/// In place there is only the short path.
macro_rules! in_place {
    ($name:literal, $overload:literal, $operation:ident) => {
        Override::exact($name, &[$overload], |_| Err(Declined::TorchIsFast))
            .at_sizes_from(NEVER)
            .with_short_path(ShortPath::Arithmetic(Arithmetic::$operation))
    };
}

pub(super) const OVERRIDES: &[Override] = &[
    operation!(c"add", "add.Tensor", Add),
    operation!(c"sub", "sub.Tensor", Sub),
    operation!(c"mul", "mul.Tensor", Mul),
    operation!(c"div", "div.Tensor", Div),
    in_place!(c"add", "add_.Tensor", Add),
    in_place!(c"sub", "sub_.Tensor", Sub),
    in_place!(c"mul", "mul_.Tensor", Mul),
    in_place!(c"div", "div_.Tensor", Div),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 32768;
/// Torch's inner loop is slow only if it takes at most this many elements at a time. Set on a Zen 4.
const LONGEST_INNER_LOOP: usize = 4;

fn plan<'a>(call: &'a Call, operation: Arithmetic) -> Plan<'a> {
    let (a, b, alpha): (Tensor, Tensor, Option<Scalar>) = call.arguments()?;
    call.broadcast_at_least([&a, &b], FEWEST_ELEMENTS)?;
    let dtype = a.dtype();
    require(b.dtype() == dtype && matches!(dtype, DType::F32 | DType::F64), Declined::DType)?;
    let is_unscaled = matches!(alpha, None | Some(Scalar::Integer(1) | Scalar::Real(1.0)));
    require(is_unscaled, Declined::Arguments)?;
    require(!a.sizes().is_empty() && !b.sizes().is_empty(), Declined::TorchIsFast)?;
    let inner = InnerLoop::new(&a, &b);
    let is_short = inner.len <= LONGEST_INNER_LOOP && !inner.is_stepped();
    // We repeat one row, or each element of a column, far more quickly than any other pattern.
    let distinct = b.distinct().len();
    let is_simple =
        distinct == inner.len && inner.strides[1] == 1 || distinct * inner.len == a.len();
    call.wins_if(is_short && is_simple && a.is_contiguous())?;
    call.then(&[dtype], move |writer| {
        let mut out = writer.elementwise_result(dtype, &[&a, &b].map(Operand::Tensor))?;
        arithmetic(&writer.context, &a, operation, &b, &mut out)
    })
}
