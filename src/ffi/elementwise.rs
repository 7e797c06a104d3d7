//! C entries for the elementwise operators.

use super::executor::{SymsumExecutor, call};
use super::search::SymsumPredicate;
use super::status::SymsumStatus;
use super::tensor::{SymsumTensor, choice, input, output};
use crate::{Arithmetic, Class, Comparison, Context, Logic, Result, View, ViewMut};

/// # Safety
/// The header's contract.
pub(super) unsafe fn apply<const N: usize>(
    inputs: [(&str, Option<&SymsumTensor>); N],
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
    operator: impl FnOnce(&Context, [&View; N], &mut ViewMut) -> Result<()>,
) -> SymsumStatus {
    // SAFETY: passed on from the caller.
    call(executor, |context| unsafe {
        let inputs = inputs.map(|(name, tensor)| input(name, tensor));
        inputs.iter().try_for_each(|view| view.as_ref().map(drop).map_err(Clone::clone))?;
        let views = inputs.each_ref().map(|view| view.as_ref().expect("checked above"));
        operator(context, views, &mut output("out", out, &views.map(View::addresses))?)
    })
}

/// Writes `a` where the BOOL tensor `condition` is true and `b` where it is not. The three
/// broadcast to the shape of `out`, whose dtype `a` and `b` have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_where(
    condition: Option<&SymsumTensor>,
    a: Option<&SymsumTensor>,
    b: Option<&SymsumTensor>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        apply(
            [("condition", condition), ("a", a), ("b", b)],
            out,
            executor,
            |context, [condition, a, b], out| crate::select(context, condition, a, b, out),
        )
    }
}

/// Writes whether each element of `x` meets `predicate` to `out`, a BOOL tensor of its shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_mark(
    x: Option<&SymsumTensor>,
    predicate: SymsumPredicate,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        apply([("x", x)], out, executor, |context, [x], out| {
            crate::mark(context, x, predicate.parse()?, out)
        })
    }
}

/// As `symsum_mark`, for whether each float is of `kind`, a `SymsumClass`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_classify(
    x: Option<&SymsumTensor>,
    kind: u32,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        apply([("x", x)], out, executor, |context, [x], out| {
            crate::classify(context, x, choice("class", &Class::ALL, kind)?, out)
        })
    }
}

/// Writes whether `a` and `b`, of one dtype, meet a `SymsumComparison`, to the BOOL tensor `out`,
/// whose shape they broadcast to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_compare(
    a: Option<&SymsumTensor>,
    comparison: u32,
    b: Option<&SymsumTensor>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        apply([("a", a), ("b", b)], out, executor, |context, [a, b], out| {
            crate::compare(context, a, choice("comparison", &Comparison::ALL, comparison)?, b, out)
        })
    }
}

/// Combines `a` and `b`, which broadcast to the shape of `out`, by a `SymsumLogic`. All are BOOL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_logic(
    a: Option<&SymsumTensor>,
    logic: u32,
    b: Option<&SymsumTensor>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        apply([("a", a), ("b", b)], out, executor, |context, [a, b], out| {
            crate::logic(context, a, choice("logic", &Logic::ALL, logic)?, b, out)
        })
    }
}

/// Copies `x` to `out`, which has its shape. They have one dtype, unless either is BOOL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_copy(
    x: Option<&SymsumTensor>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { apply([("x", x)], out, executor, |context, [x], out| crate::copy(context, x, out)) }
}

/// Writes `a` and `b`, combined by a `SymsumArithmetic`, to `out`, whose shape they broadcast to. All
/// are F32, or all F64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_arithmetic(
    a: Option<&SymsumTensor>,
    operation: u32,
    b: Option<&SymsumTensor>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        apply([("a", a), ("b", b)], out, executor, |context, [a, b], out| {
            crate::arithmetic(context, a, choice("operation", &Arithmetic::ALL, operation)?, b, out)
        })
    }
}
