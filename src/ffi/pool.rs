//! C entries for max pooling.

use super::elementwise::apply;
use super::executor::{SymsumExecutor, call};
use super::status::SymsumStatus;
use super::tensor::{SymsumTensor, input, output};
use crate::Window;

/// Writes the largest element of each window on the floats `x`, of shape [N, C, H, W], to `out`, and
/// its position in its plane to the I64 tensor `indices`. Their shape says how many windows there
/// are, and each must cover an element. Of equal elements the first is taken, and of NaNs the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_max_pool(
    x: Option<&SymsumTensor>,
    window: Window,
    out: Option<&SymsumTensor>,
    indices: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let x = input("x", x)?;
        let mut out = output("out", out, &[x.addresses()])?;
        let mut indices = output("indices", indices, &[x.addresses(), out.as_view().addresses()])?;
        crate::max_pool(context, &x, window, &mut out, &mut indices)
    })
}

/// Zeroes `grad_x`, which is row-major or channels-last, and adds to it each element of `grad` at its
/// index. An index outside the plane is passed over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_max_pool_backward(
    grad: Option<&SymsumTensor>,
    indices: Option<&SymsumTensor>,
    grad_x: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        apply(
            [("grad", grad), ("indices", indices)],
            grad_x,
            executor,
            |context, [grad, indices], out| crate::max_pool_backward(context, grad, indices, out),
        )
    }
}
