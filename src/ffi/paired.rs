//! C entries for the row-paired kernels.

use super::executor::{SymsumExecutor, call};
use super::status::SymsumStatus;
use super::tensor::{SymsumTensor, input, output, write};
use crate::{Error, Paired, Result};

/// The functions of two rows.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum SymsumPairedKind {
    /// `sum(x1 * x2)`; gamma is ignored.
    Linear = 0,
    /// `exp(-gamma * sum((x1 - x2)^2))`.
    Rbf = 1,
    /// RBF where gamma is above 1e-6, else linear.
    ByGamma = 2,
}

fn parse(kind: u32, gamma: f64) -> Result<Paired> {
    use SymsumPairedKind::*;
    [(Linear, Paired::Linear), (Rbf, Paired::Rbf { gamma }), (ByGamma, Paired::choose(gamma))]
        .into_iter()
        .find_map(|(code, paired)| (code as u32 == kind).then_some(paired))
        .ok_or_else(|| Error::Invalid(format!("unknown paired kernel {kind}")))
}

/// Applies a `SymsumPairedKind` to the rows, the last dim, of `x1` and `x2`. Their other dims
/// broadcast to the shape of `out`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_paired_forward(
    kind: u32,
    gamma: f64,
    x1: Option<&SymsumTensor>,
    x2: Option<&SymsumTensor>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let (x1, x2) = (input("x1", x1)?, input("x2", x2)?);
        let mut out = output("out", out, &[x1.addresses(), x2.addresses()])?;
        parse(kind, gamma)?.forward(context, &x1, &x2, &mut out)
    })
}

/// Writes the gradients of `x1`, `x2` and gamma, from the output's. Each may be NULL, if it is not
/// wanted; the two tensors must be row-major.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_paired_backward(
    kind: u32,
    gamma: f64,
    x1: Option<&SymsumTensor>,
    x2: Option<&SymsumTensor>,
    grad: Option<&SymsumTensor>,
    grad_x1: Option<&SymsumTensor>,
    grad_x2: Option<&SymsumTensor>,
    grad_gamma: *mut f64,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let (x1, x2, grad) = (input("x1", x1)?, input("x2", x2)?, input("grad", grad)?);
        let mut taken = [x1.addresses(), x2.addresses(), grad.addresses(), 0..0];
        let mut first = grad_x1.map(|_| output("grad_x1", grad_x1, &taken)).transpose()?;
        taken[3] = first.as_ref().map_or(0..0, |first| first.as_view().addresses());
        let mut second = grad_x2.map(|_| output("grad_x2", grad_x2, &taken)).transpose()?;
        let (grads, for_gamma) = ([first.as_mut(), second.as_mut()], !grad_gamma.is_null());
        let value = parse(kind, gamma)?.backward(context, [&x1, &x2], &grad, grads, for_gamma)?;
        if for_gamma { write("grad_gamma", grad_gamma, value) } else { Ok(()) }
    })
}
