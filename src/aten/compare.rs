//! The six comparisons, with a scalar or with a tensor.

use super::support::{
    Call, Declined, InnerLoop, NEVER, Operand, Override, Plan, Planned, Scalar, ShortPath, Tensor,
    require,
};
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::{compare, mark};
use symsum_selection::search::{Comparison, Predicate, Value};

macro_rules! comparison {
    ($name:literal, $op:literal, $comparison:ident) => {{
        let overloads = &[
            concat!($op, ".Scalar"),
            concat!($op, ".Scalar_out"),
            concat!($op, ".Tensor"),
            concat!($op, ".Tensor_out"),
        ];
        Override::exact($name, overloads, |call| plan(call, Comparison::$comparison))
            .at_sizes_from(FEWEST_ELEMENTS)
            .with_short_path(ShortPath::Comparison(Comparison::$comparison))
    }};
}

pub(super) const OVERRIDES: &[Override] = &[
    comparison!(c"eq", "eq", Eq),
    comparison!(c"ne", "ne", Ne),
    comparison!(c"lt", "lt", Lt),
    comparison!(c"le", "le", Le),
    comparison!(c"gt", "gt", Gt),
    comparison!(c"ge", "ge", Ge),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;
/// The same where both sides are tensors. Set on a Zen 4.
const FEWEST_ELEMENTS_OF_TWO: usize = 16384;
/// Unless both tensors are dense, we must stage one, which pays only along an inner loop this long.
/// Set on a Zen 4.
const SHORTEST_LOOP_TO_STAGE: usize = 32;

fn plan<'a>(call: &'a Call, comparison: Comparison) -> Plan<'a> {
    let (a, b): (Tensor, Tensor) = match call.arguments() {
        Err(Declined::Arguments) => return plan_with_number(call, comparison),
        tensors => tensors?,
    };
    call.broadcast_at_least([&a, &b], FEWEST_ELEMENTS)?;
    let common = call.promote(&a, &b)?;
    if b.sizes().is_empty() && !a.sizes().is_empty() {
        return marking(call, a, comparison, Scalar::element(&b, 0), common);
    }
    call.wins_from(|| threshold_of_two(&a, &b, common.size()))?;
    call.then(&[DType::Bool], move |writer| {
        let a = writer.convert(a, common)?;
        let b = writer.convert(b, common)?;
        let mut out = writer.elementwise_result(DType::Bool, &[&a, &b].map(Operand::Tensor))?;
        compare(&writer.context, &a, comparison, &b, &mut out)
    })
}

fn plan_with_number<'a>(call: &'a Call, comparison: Comparison) -> Plan<'a> {
    let (x, number): (Tensor, Scalar) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    let common = match (x.dtype(), number) {
        (dtype, Scalar::Real(_)) if !dtype.is_float() => call.default_dtype()?,
        (DType::Bool, Scalar::Integer(_)) => DType::I64,
        (dtype, _) => dtype,
    };
    marking(call, x, comparison, number, common)
}

/// Plans the comparison of each element of `x` with one `number`. Torch would convert both sides to
/// the `common` dtype.
fn marking<'a>(
    call: &'a Call,
    x: Tensor<'a>,
    comparison: Comparison,
    number: Scalar,
    common: DType,
) -> Plan<'a> {
    // Torch lays the result out after its converted copy. Our kernel rounds no element to a half.
    require(x.dtype() == common || (x.is_dense && !common.is_half()), Declined::DType)?;
    let predicate = Predicate(comparison, value_in(common, number)?);
    call.wins_from(|| threshold_of_one(&x))?;
    call.then(&[DType::Bool], move |writer| {
        let inputs = [Operand::Tensor(&x), Operand::Sizes(&[])];
        mark(&writer.context, &x, predicate, &mut writer.elementwise_result(DType::Bool, &inputs)?)
    })
}

fn value_in(dtype: DType, number: Scalar) -> Planned<Value> {
    match dtype {
        DType::F64 => Ok(Value::F64(number.to_f64())),
        _ if dtype.is_float() => Ok(Value::F32(number.to_f32())),
        _ if number.fits(dtype) => Ok(Value::Int(number.to_i64())),
        // Torch wraps a number that is out of range.
        _ => Err(Declined::Arguments),
    }
}

/// For a test of each element of one tensor. If we must stage 8-byte elements, torch is as fast.
pub(super) fn threshold_of_one(x: &Tensor) -> usize {
    if x.dtype().size() == 8 && InnerLoop::new(x, x).is_stepped() { NEVER } else { 0 }
}

/// For two tensors, compared as elements of `width` bytes. Torch has vectors for single bytes. For
/// the rest its loop is scalar, but often no slower than staging an operand.
fn threshold_of_two(a: &Tensor, b: &Tensor, width: usize) -> usize {
    let inner = InnerLoop::new(a, b);
    let suits = (a.is_dense && b.is_dense) || (width < 8 && inner.len >= SHORTEST_LOOP_TO_STAGE);
    if width > 1 && suits && !inner.is_stepped() { FEWEST_ELEMENTS_OF_TWO } else { NEVER }
}
