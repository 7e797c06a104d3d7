//! `avg_pool2d` and its backward pass, which `avg_pool1d` reaches too.

use super::support::abi::SymsumFormat;
use super::support::{
    Call, Declined, Dims, Override, Plan, Tensor, count_windows, read_window, require,
};
use symsum_base::tensor::dtype::DType;
use symsum_layers::pool::{Averaging, average_pool, average_pool_backward};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"avg_pool2d", &["avg_pool2d"], |call| plan(call, None)),
    Override::exact(c"avg_pool2d", &["avg_pool2d_backward"], |call| {
        let (grad,) = call.arguments()?;
        plan(call, Some(grad))
    }),
];

/// The widest image and the longest side of a window, which bound the working memory.
const WIDEST: usize = 1 << 16;
const LONGEST_WINDOW: usize = 256;

/// The backward pass has the same arguments, after its `grad`.
fn plan<'a>(call: &'a Call, grad: Option<Tensor<'a>>) -> Plan<'a> {
    let (x, size, stride, padding, ceil_mode, counts_padding, divisor): (
        Tensor,
        Dims,
        Dims,
        Dims,
        bool,
        bool,
        Option<i64>,
    ) = call.arguments_from(grad.is_some().into())?;
    call.at_least(x.len(), 40_000)?;
    require(x.dtype() == DType::F32, Declined::DType)?;
    // With the channels last, torch has vectors.
    require(x.suggested == SymsumFormat::Contiguous, Declined::TorchIsFast)?;
    let (window, rank) = (read_window(&size, &stride, &padding)?, x.sizes().len());
    require(divisor.is_none() && (rank == 3 || rank == 4), Declined::Arguments)?;
    let (outer, &[height, width]) = x.sizes().split_at(rank - 2) else { unreachable!() };
    let mut sides = window.size.into_iter().chain(window.stride);
    require(width <= WIDEST && sides.all(|side| side <= LONGEST_WINDOW), Declined::Arguments)?;
    let (rows, columns) =
        (count_windows(window, 0, height, ceil_mode)?, count_windows(window, 1, width, ceil_mode)?);
    require(rows > 0 && columns > 0, Declined::Refused)?;
    let (count, pooled) = (outer.iter().product(), [outer, &[rows, columns]].concat());
    if let Some(grad) = &grad {
        grad.expect_dtype("grad", DType::F32)?;
        grad.expect_shape("grad", &pooled)?;
    }
    // We pay for each phase of each image, and for each row. Torch reads only what windows cover.
    let covers = (0..2).all(|axis| window.stride[axis] <= window.size[axis]);
    call.wins_with_avx2(covers && rows * columns >= 32 && columns >= 6)?;
    let longest_stride = if columns >= 32 { 4 } else { 2 };
    call.wins_if(window.stride.iter().all(|&stride| stride <= longest_stride))?;
    call.then(&[DType::F32], move |writer| {
        let (how, context) = (Averaging { window, counts_padding }, &writer.context);
        let (images, means) = ([count, height, width], [count, rows, columns]);
        if let Some(grad) = grad {
            let mut out = writer.result(0, DType::F32, x.sizes())?;
            let grad = writer.contiguous(&grad)?.reshape(&means);
            return average_pool_backward(context, &grad, how, &mut out.reshape(&images));
        }
        let mut out = writer.result(0, DType::F32, &pooled)?;
        average_pool(
            context,
            &writer.contiguous(&x)?.reshape(&images),
            how,
            &mut out.reshape(&means),
        )
    })
}
