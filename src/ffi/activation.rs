//! C entries for the activations.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::executor::{SymsumExecutor, call, call_in_place};
use super::status::{SymsumStatus, guard};
use super::tensor::{self, SymsumTensor, apart, array, check_array, input, output, write};
use crate::{Activation, Context, Result, View, ViewMut};

/// An activation with its arguments.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SymsumActivation {
    /// A `SymsumRule`.
    pub rule: u32,
    /// The axis of the channels; a negative one counts from the end.
    pub dim: i64,
    /// The rule's parameters. Those it does not have are ignored.
    pub params: [f64; 2],
}

impl SymsumActivation {
    fn parse(self) -> Result<(Activation, isize)> {
        Ok((Activation::from_id(self.rule, self.params)?, tensor::dim(self.dim)))
    }
}

fn addresses(mask: *const u8, len: usize) -> Range<usize> {
    mask.addr()..mask.addr().saturating_add(len)
}

/// # Safety
/// A non-null `mask` has `len` writable bytes, which nothing but `others` may access for `'a`.
unsafe fn mask_to_write<'a>(
    mask: *mut u8,
    len: usize,
    others: &[Range<usize>],
) -> Result<Option<&'a mut [MaybeUninit<u8>]>> {
    if mask.is_null() && len == 0 {
        return Ok(None);
    }
    apart("mask", addresses(mask, len), others)?;
    check_array("mask", mask, len)?;
    // SAFETY: promised by the caller, and none of `others` shares the bytes.
    Ok(Some(unsafe { std::slice::from_raw_parts_mut(mask.cast(), len) }))
}

/// Writes to `len` the bytes of mask that go with the output `y`. It looks only at the dtype,
/// sizes and strides, so `data` may be any address but NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_activation_mask_len(
    activation: SymsumActivation,
    y: Option<&SymsumTensor>,
    len: *mut usize,
) -> SymsumStatus {
    guard(|| {
        let (activation, dim) = activation.parse()?;
        // SAFETY: the header's contract, and the view is not read.
        unsafe { write("len", len, activation.mask_len(&input("y", y)?, dim)?) }
    })
}

/// Writes the activation of `x` to `y`. Fills `mask` for backward, unless it is NULL with length 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_activation_forward(
    activation: SymsumActivation,
    x: Option<&SymsumTensor>,
    y: Option<&SymsumTensor>,
    mask: *mut u8,
    mask_len: usize,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let (activation, dim) = activation.parse()?;
        let x = input("x", x)?;
        let mut y = output("y", y, &[x.addresses()])?;
        let mask = mask_to_write(mask, mask_len, &[x.addresses(), y.as_view().addresses()])?;
        activation.apply((context, dim), Some(&x), &mut y, mask)
    })
}

/// As `symsum_activation_forward`, with `x` as its own output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_activation_forward_in_place(
    activation: SymsumActivation,
    x: Option<&SymsumTensor>,
    mask: *mut u8,
    mask_len: usize,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call_in_place(executor, |context| unsafe {
        let (activation, dim) = activation.parse()?;
        let mut x = output("x", x, &[])?;
        let mask = mask_to_write(mask, mask_len, &[x.as_view().addresses()])?;
        activation.apply((context, dim), None, &mut x, mask)
    })
}

/// Writes `SYMSUM` or `MAXMIN` of the signed integers `x` to `y`; or if that is NULL, to `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_activation_integers(
    activation: SymsumActivation,
    x: Option<&SymsumTensor>,
    y: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    let body = |context: &Context| unsafe {
        let (activation, dim) = activation.parse()?;
        if y.is_none() {
            return activation.integers(context, None, dim, &mut output("x", x, &[])?);
        }
        let x = input("x", x)?;
        activation.integers(context, Some(&x), dim, &mut output("y", y, &[x.addresses()])?)
    };
    if y.is_none() { call_in_place(executor, body) } else { call(executor, body) }
}

/// Writes the input's gradient to `grad_x`, from the output's and the mask. `grad` may have any
/// strides; those of `grad_x` must be in the same order as the output's were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_activation_backward(
    activation: SymsumActivation,
    grad: Option<&SymsumTensor>,
    mask: *const u8,
    mask_len: usize,
    grad_x: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let (activation, dim) = activation.parse()?;
        let grad = input("grad", grad)?;
        let mut grad_x = output("grad_x", grad_x, &[grad.addresses(), addresses(mask, mask_len)])?;
        activation.backward(context, &grad, array("mask", mask, mask_len)?, dim, &mut grad_x)
    })
}

/// Writes to `x` an input with the same derivatives as the one that `mask` was recorded from.
/// Its strides must be in the same order as the output's were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_activation_unpack(
    activation: SymsumActivation,
    mask: *const u8,
    mask_len: usize,
    x: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let (activation, dim) = activation.parse()?;
        let mut x = output("x", x, &[addresses(mask, mask_len)])?;
        activation.unpack(context, array("mask", mask, mask_len)?, dim, &mut x)
    })
}

type Product = fn(Activation, &Context, &View, &View, isize, &mut ViewMut) -> Result<()>;

/// # Safety
/// The header's contract.
unsafe fn jacobian_product(
    product: Product,
    activation: SymsumActivation,
    [vector, x, result]: [Option<&SymsumTensor>; 3],
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: passed on from the caller.
    call(executor, |context| unsafe {
        let (activation, dim) = activation.parse()?;
        let (vector, x) = (input("vector", vector)?, input("x", x)?);
        let mut result = output("result", result, &[vector.addresses(), x.addresses()])?;
        product(activation, context, &vector, &x, dim, &mut result)
    })
}

/// Writes the input's gradient to `result`, from the output's (`vector`) and the input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_activation_vjp(
    activation: SymsumActivation,
    vector: Option<&SymsumTensor>,
    x: Option<&SymsumTensor>,
    result: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { jacobian_product(Activation::vjp, activation, [vector, x, result], executor) }
}

/// Writes the output's tangent to `result`, from the input's (`vector`) and the input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_activation_jvp(
    activation: SymsumActivation,
    vector: Option<&SymsumTensor>,
    x: Option<&SymsumTensor>,
    result: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { jacobian_product(Activation::jvp, activation, [vector, x, result], executor) }
}
