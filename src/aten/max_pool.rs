//! `max_pool2d`.

use super::support::abi::SymsumFormat;
use super::support::{
    Call, Declined, Dims, Override, Plan, Tensor, count_windows, read_window, require, sides,
};
use symsum_base::tensor::dtype::DType;
use symsum_layers::pool::{LONGEST, check_window, max_pool};

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"max_pool2d", &["max_pool2d_with_indices"], plan)];

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x, size, stride, padding, dilation, ceil_mode): (Tensor, Dims, Dims, Dims, Dims, bool) =
        call.arguments()?;
    call.at_least(x.len(), 8192)?;
    require(x.dtype().is_float(), Declined::DType)?;
    let window = read_window(&size, &stride, &padding)?;
    let (rank, mut sizes) = (x.sizes().len(), x.sizes().to_vec());
    require(sides(&dilation)? == [1, 1] && (rank == 3 || rank == 4), Declined::Arguments)?;
    let mut lengths = window.size.into_iter().chain(window.stride);
    require(lengths.all(|length| length <= LONGEST), Declined::Arguments)?;
    for (axis, len) in sizes[rank - 2..].iter_mut().enumerate() {
        *len = count_windows(window, axis, *len, ceil_mode)?;
    }
    let (images, channels_last) = (x.with_rank(4), x.suggested == SymsumFormat::ChannelsLast);
    let depth = if channels_last { sizes[1] } else { 1 };
    check_window(images.sizes(), depth, window)?;
    // With the channels last, torch has vectors if they are many. Ours run along output rows.
    let least_row = if window.stride[1] < window.size[1] { 7 } else { 12 };
    call.wins_if(depth < 8 && window.stride[1] <= 4 && depth * sizes[rank - 1] >= least_row)?;
    // We pay for each plane, and gain on each comparison.
    call.wins_if(depth * sizes[rank - 2] * sizes[rank - 1] >= 32 && window.size != [1, 1])?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let strides = x.suggested.strides(&sizes);
        let mut out = writer.strided_result(0, x.dtype(), (&sizes, &strides))?;
        let mut indices = writer.strided_result(1, DType::I64, (&sizes, &strides))?;
        let (out, indices) = (&mut out.with_rank(4), &mut indices.with_rank(4));
        max_pool(&writer.context, &images, window, out, indices)
    })
}
