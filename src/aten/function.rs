//! `sqrt`, `exp`, `log`, `tanh`, `gelu` and `silu`, and the backward passes of the last two.
//!
//! Our last bit is not always torch's. An element's result must not depend on the tensor around it,
//! so these have no thresholds: they take a call of any size, layout and form, or none at all.

use std::ffi::CStr;

use super::support::{
    Call, Declined, Operand, Override, Plan, Planned, Planner, ShortPath, Tensor, Written, profile,
    require,
};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_selection::elementwise::{Function, Slope, apply, apply_in_place, differentiate};

macro_rules! function {
    ($kind:ident, $name:literal, $op:literal, $function:ident) => {{
        let overloads = &[$op, concat!($op, "_"), concat!($op, ".out")];
        $kind($name, overloads, |call| plan(call, Function::$function))
            .with_short_path(ShortPath::Function(Function::$function))
    }};
}

pub(super) const OVERRIDES: &[Override] = &[
    function!(from_mkl, c"sqrt", "sqrt", Sqrt),
    function!(from_mkl, c"exp", "exp", Exp),
    function!(from_mkl, c"log", "log", Log),
    function!(from_mkl, c"tanh", "tanh", Tanh),
    function!(in_every_form, c"silu", "silu", Silu),
    in_every_form(c"gelu", &["gelu", "gelu_", "gelu.out"], plan_gelu)
        .with_short_path(ShortPath::Function(Function::Gelu)),
    in_every_form(c"gelu", &["gelu_backward", "gelu_backward.grad_input"], |call| {
        require(read_gelu(call, 2)? == Function::Gelu, Declined::Arguments)?;
        plan_backward(call, Slope::Gelu)
    })
    .with_short_path(ShortPath::Gradient(Slope::Gelu)),
    in_every_form(c"silu", &["silu_backward", "silu_backward.grad_input"], |call| {
        plan_backward(call, Slope::Silu)
    })
    .with_short_path(ShortPath::Gradient(Slope::Silu)),
];

/// An override that takes calls of any size, and with any `out=`.
const fn in_every_form(name: &'static CStr, overloads: &'static [&str], plan: Planner) -> Override {
    // SAFETY: `Target::of_out` declines the resizing, and finds the overlap. The run then copies the
    // input first, or works in place.
    unsafe { Override::inexact(name, overloads, plan).at_any_size().with_any_out() }
}

/// An override of a function that torch has from MKL, whose code for Intel's processors is quick.
const fn from_mkl(name: &'static CStr, overloads: &'static [&str], plan: Planner) -> Override {
    in_every_form(name, overloads, plan).only_if(|| profile().has_slow_functions)
}

fn plan_gelu<'a>(call: &'a Call) -> Plan<'a> {
    plan(call, read_gelu(call, 1)?)
}

/// The form of `gelu` that the argument with this `number` names.
fn read_gelu(call: &Call, number: usize) -> Planned<Function> {
    match call.arguments_from(number)? {
        ("none",) => Ok(Function::Gelu),
        ("tanh",) => Ok(Function::TanhGelu),
        _ => Err(Declined::Arguments),
    }
}

fn plan_backward<'a>(call: &'a Call, slope: Slope) -> Plan<'a> {
    let ((grad, x), out): ((Written, Written), _) = (call.arguments()?, call.out()?);
    let inputs = [grad.tensor(), x.tensor()];
    let sizes = call.broadcast_at_least(inputs, 1)?;
    let out_so_far = out.as_ref().map(Written::tensor);
    require(
        inputs.into_iter().chain(out_so_far).all(|x| x.dtype() == DType::F32),
        Declined::DType,
    )?;
    call.wins_with_avx2(true)?;
    let mut overlaps = false;
    for (out, input) in out_so_far.into_iter().flat_map(|out| inputs.map(|input| (out, input))) {
        Target::of_out(input, out)?;
        require(out.sizes() == &sizes[..] || !out.shares_storage(input), Declined::Output)?;
        overlaps |= out.overlaps(input);
    }
    call.then(&[DType::F32], move |writer| {
        let [grad, x] = [grad, x].map(Written::into_tensor);
        let copies = overlaps.then(|| [&grad, &x].map(|input| writer.copy(input)));
        let [from_grad, from_x] =
            copies.unwrap_or_else(|| [&grad, &x].map(|input| Ok(View::clone(input))));
        let mut out = writer.elementwise_result(DType::F32, &[&grad, &x].map(Operand::Tensor))?;
        differentiate(&writer.context, slope, &from_grad?, &from_x?, &mut out)
    })
}

fn plan<'a>(call: &'a Call, function: Function) -> Plan<'a> {
    let ((input,), out): ((Written,), _) = (call.arguments()?, call.out()?);
    let x = input.tensor();
    let in_place = call.is_in_place();
    // This declines only an empty tensor.
    call.at_least(x.len(), 1)?;
    // Unlike the others, an activation converts neither its input nor its result.
    let is_activation = matches!(function, Function::Gelu | Function::TanhGelu | Function::Silu);
    let converts = !is_activation && !in_place;
    let is_promoted = converts && !x.dtype().is_float() && call.default_dtype()? == DType::F32;
    require(x.dtype() == DType::F32 || is_promoted, Declined::DType)?;
    call.wins_with_avx2(true)?;
    let target = match out.as_ref().map(Written::tensor) {
        Some(out) if out.dtype() != DType::F32 && !converts => return Err(Declined::DType),
        Some(out) => Target::of_out(x, out)?,
        None if in_place => Target::Input,
        None if x.is_contiguous() => Target::Plain,
        None => Target::Apart,
    };
    call.then(&[DType::F32], move |writer| {
        if target == Target::Input {
            let mut x = writer.in_place(out.unwrap_or(input))?;
            return apply_in_place(&writer.context, function, &mut x);
        }
        let x = writer.convert(input.into_tensor(), DType::F32)?;
        let input = if target == Target::Overlapping { &writer.copy(&x)? } else { &*x };
        let mut out = match target {
            Target::Plain => writer.result(0, DType::F32, x.sizes())?,
            _ => writer.elementwise_result(DType::F32, &[Operand::Tensor(&x)])?,
        };
        apply(&writer.context, function, input, &mut out)
    })
}

/// Where the results go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    /// Over the input's own elements.
    Input,
    /// To a row-major tensor, or an `out=` that is ready. This spares torch's iterator, whose cost
    /// shows on a small call.
    Plain,
    /// To any memory that the input does not reach.
    Apart,
    /// To memory among the input's, such as another column of the same matrix.
    Overlapping,
}

impl Target {
    /// The target for a call with an `out=`. This declines only what torch refuses or deprecates.
    fn of_out(x: &Tensor, out: &Tensor) -> Planned<Self> {
        let resizes = out.sizes() != x.sizes();
        // To resize one of another dtype is deprecated, and torch warns of it twice.
        let converts = out.dtype().is_float() && (!resizes || out.is_empty());
        require(out.dtype() == DType::F32 || converts, Declined::DType)?;
        require(out.is_writable() && !(resizes && out.shares_storage(x)), Declined::Output)?;
        if !out.overlaps(x) {
            let is_ready = !resizes && out.dtype() == DType::F32;
            return Ok(if is_ready { Self::Plain } else { Self::Apart });
        }
        let is_same = out.addresses() == x.addresses() && out.strides() == x.strides();
        if is_same && out.dtype() == DType::F32 && x.dtype() == DType::F32 {
            return Ok(Self::Input);
        }
        let torch_refuses = x.is_dense && out.is_dense;
        require(!resizes && !torch_refuses, Declined::Output)?;
        Ok(Self::Overlapping)
    }
}
