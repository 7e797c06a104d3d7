//! C entries for batch normalisation.

use super::elementwise::apply;
use super::executor::{SymsumExecutor, call};
use super::status::SymsumStatus;
use super::tensor::{SymsumTensor, apart, array, check_array, input, output};
use crate::Channel;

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
            apart("out", out.as_view().addresses(), &[addresses(channels.as_ptr(), count)])?;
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
