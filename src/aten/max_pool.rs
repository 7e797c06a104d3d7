//! `max_pool2d`.

use super::support::abi::SymsumFormat;
use super::support::{Call, Declined, Dims, Override, Plan, Planned, Tensor, require};
use crate::ops::pool::{LONGEST, Window, check_window, max_pool};
use crate::tensor::dtype::DType;

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"max_pool2d", &["max_pool2d_with_indices"], plan)];

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x, size, stride, padding, dilation, ceil_mode): (Tensor, Dims, Dims, Dims, Dims, bool) =
        call.arguments()?;
    call.at_least(x.len(), 8192)?;
    require(x.dtype().is_float(), Declined::DType)?;
    let stride = if stride.is_empty() { &size } else { &stride };
    let window = Window { size: sides(&size)?, stride: sides(stride)?, padding: sides(&padding)? };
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
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let strides = x.suggested.strides(&sizes);
        let mut out = writer.strided_result(0, x.dtype(), (&sizes, &strides))?;
        let mut indices = writer.strided_result(1, DType::I64, (&sizes, &strides))?;
        let (out, indices) = (&mut out.with_rank(4), &mut indices.with_rank(4));
        max_pool(&writer.context, &images, window, out, indices)
    })
}

/// Down and across, from one number or two.
pub(super) fn sides(numbers: &[isize]) -> Planned<[usize; 2]> {
    let side = |number: isize| i32::try_from(number).ok().and_then(|side| side.try_into().ok());
    let both = match *numbers {
        [both] => side(both).zip(side(both)),
        [down, across] => side(down).zip(side(across)),
        _ => None,
    };
    both.map(Into::into).ok_or(Declined::Refused)
}

/// How many windows torch fits along an axis of length `len`, if it takes these arguments.
pub(super) fn count_windows(
    window: Window,
    axis: usize,
    len: usize,
    ceil_mode: bool,
) -> Planned<usize> {
    let (size, stride, padding) = (window.size[axis], window.stride[axis], window.padding[axis]);
    require(size > 0 && stride > 0 && padding <= size / 2, Declined::Refused)?;
    let padded = len + 2 * padding + if ceil_mode { stride - 1 } else { 0 };
    let steps = padded.checked_sub(size).ok_or(Declined::Refused)? / stride;
    // The last window must start inside the image, or in the padding before it.
    Ok(steps + usize::from(steps * stride < len + padding))
}
