//! The six comparisons, with a scalar or with a tensor.

use super::support::{
    Call, Declined, InnerLoop, NEVER, Operand, Override, Plan, Planned, Scalar, Tensor, require,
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

const LEAST: usize = 4096;

fn plan<'a>(call: &'a Call, comparison: Comparison) -> Plan<'a> {
    let (a, b): (Tensor, Tensor) = match call.arguments() {
        Err(Declined::Arguments) => return plan_with_number(call, comparison),
        tensors => tensors?,
    };
    call.broadcast_at_least([&a, &b], LEAST)?;
    let common = call.promote(&a, &b)?;
    if b.sizes().is_empty() && !a.sizes().is_empty() {
        return marking(call, a, comparison, Scalar::element(&b, 0), common);
    }
    call.wins_from(|| {
        // Torch compares bytes with vectors. Its scalar loop keeps up with staging an operand.
        let (inner, width) = (InnerLoop::new(&a, &b), common.size());
        let suits = (a.is_dense && b.is_dense) || (width < 8 && inner.len >= 32);
        if width > 1 && suits && !inner.is_stepped() { 16384 } else { NEVER }
    })?;
    call.then(&[DType::Bool], move |writer| {
        let (a, b) = (writer.convert(a, common)?, writer.convert(b, common)?);
        let mut out = writer.elementwise_result(DType::Bool, &[&a, &b].map(Operand::Tensor))?;
        compare(&writer.context, &a, comparison, &b, &mut out)
    })
}

fn plan_with_number<'a>(call: &'a Call, comparison: Comparison) -> Plan<'a> {
    let (x, number): (Tensor, Scalar) = call.arguments()?;
    call.at_least(x.len(), LEAST)?;
    require(!x.sizes().is_empty(), Declined::Small)?;
    let common = match (x.dtype(), number) {
        (dtype, Scalar::Real(_)) if !dtype.is_float() => call.default_dtype()?,
        (DType::Bool, Scalar::Integer(_)) => DType::I64,
        (dtype, _) => dtype,
    };
    marking(call, x, comparison, number, common)
}

/// Torch would convert both sides to the `common` dtype.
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
        // Torch wraps it.
        _ => Err(Declined::Arguments),
    }
}

/// For a test of each element of one tensor. Torch keeps up with staging 8-byte elements.
pub(super) fn threshold_of_one(x: &Tensor) -> usize {
    if x.dtype().size() == 8 && InnerLoop::new(x, x).is_stepped() { NEVER } else { 0 }
}
