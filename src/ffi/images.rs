//! C entries for pooling and batch normalisation.

use super::elementwise::apply;
use super::executor::{SymsumExecutor, call};
use super::status::SymsumStatus;
use super::tensor::{SymsumTensor, apart, array, check_array, input, output};
use crate::{Channel, Window};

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
        let mut indices = output("indices", indices, &[x.addresses(), out.0.addresses()])?;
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

/// Writes `(x - mean) * inverse * weight + bias` to `out`, for the `count` channels along axis 1 of
/// the floats `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_batch_norm(
    x: Option<&SymsumTensor>,
    channels: *const Channel,
    count: usize,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        apply([("x", x)], out, executor, |context, [x], out| {
            let channels = array("channels", channels, count)?;
            apart("out", out.0.addresses(), &[addresses(channels.as_ptr(), count)])?;
            crate::batch_norm(context, x, channels, out)
        })
    }
}

/// Writes the gradients of each channel's weight and bias to `sums`, and that of `x` to `grad_x`,
/// unless it is NULL. With `training`, the statistics count as those of `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_batch_norm_backward(
    grad: Option<&SymsumTensor>,
    x: Option<&SymsumTensor>,
    channels: *const Channel,
    count: usize,
    training: bool,
    sums: *mut [f64; 2],
    grad_x: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let (grad, x, channels) =
            (input("grad", grad)?, input("x", x)?, array("channels", channels, count)?);
        check_array("sums", sums, count)?;
        let others = [
            grad.addresses(),
            x.addresses(),
            addresses(channels.as_ptr(), count),
            addresses(sums, count),
        ];
        apart("sums", addresses(sums, count), &others[..3])?;
        let mut grad_x = grad_x.map(|out| output("grad_x", Some(out), &others)).transpose()?;
        let found =
            crate::batch_norm_backward(context, &grad, &x, channels, training, grad_x.as_mut())?;
        sums.copy_from_nonoverlapping(found.as_ptr(), count);
        Ok(())
    })
}

fn addresses<T>(array: *const T, count: usize) -> std::ops::Range<usize> {
    array.addr()..array.wrapping_add(count).addr()
}
