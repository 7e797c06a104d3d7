//! `grid_sample` of volumes, and bilinear `interpolate` with its backward pass.

use super::support::abi::SymsumFormat;
use super::support::{Call, Declined, Dims, Override, Plan, Planned, Tensor, require, sides};
use symsum_base::tensor::dtype::DType;
use symsum_layers::resample::{Outside, Sampling, Taps, resample, sample_volumes};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"grid_sample", &["grid_sampler_3d"], plan_grid),
    Override::inexact(c"interpolate", &["upsample_bilinear2d"], |call| {
        let (x, size, align, down, across): (Tensor, Dims, _, _, _) = call.arguments()?;
        let taps = linear_taps(call, &x, x.sizes(), &size, align, [down, across])?;
        // On small images, and on three channels with one thread, torch has a kernel that rounds in
        // another order. Whole numbers and flat areas must come out as they do in torch.
        let size @ [height, width] = sides(&size)?;
        let is_colour = x.sizes()[1] == 3 && !call.has_threads();
        require(height + width > 128 && !is_colour, Declined::Arguments)?;
        plan_images(call, x, taps, size)
    }),
    Override::inexact(c"interpolate", &["upsample_bilinear2d_backward"], |call| {
        let (grad, size, input, align, down, across): (Tensor, Dims, Dims, _, _, _) =
            call.arguments()?;
        let input: Vec<usize> = input.iter().map(|&own| own as usize).collect();
        let taps = linear_taps(call, &grad, &input, &size, align, [down, across])?;
        grad.expect_shape("grad", &[&input[..2], &sides(&size)?].concat())?;
        plan_images(call, grad, taps.map(|own| own.transposed()), [input[2], input[3]])
    }),
];

/// The longest side of an image. Its places are exact in float32, and its taps take little room.
const LONGEST: usize = 1 << 14;

/// Checks the tensor whose dtype and format the result will have.
fn check_images(call: &Call, x: &Tensor) -> Planned<()> {
    call.at_least(x.len(), 40_000)?;
    require(x.dtype() == DType::F32, Declined::DType)?;
    // With the channels last, torch has vectors.
    require(x.suggested == SymsumFormat::Contiguous, Declined::TorchIsFast)
}

fn linear_taps(
    call: &Call,
    x: &Tensor,
    input: &[usize],
    size: &Dims,
    align: bool,
    scales: [Option<f64>; 2],
) -> Planned<[Taps; 2]> {
    check_images(call, x)?;
    require(input.len() == 4 && size.len() == 2, Declined::Refused)?;
    let (from, to) = ([input[2], input[3]], sides(size)?);
    require(from.iter().chain(&to).all(|side| (1..=LONGEST).contains(side)), Declined::Arguments)?;
    // Some of torch's paths copy an axis that keeps its length, whatever the scale says.
    require(from[0] != to[0] && from[1] != to[1], Declined::Arguments)?;
    // Torch reads only the pixels that it needs.
    call.wins_with_avx2(from[0] <= 4 * to[0] && from[1] <= 4 * to[1])?;
    // We pay for each tap and each row, and our vectors lie across rows.
    let (widths, rows) = ([from[1], to[1]], input[0] * input[1] * from[0].min(to[0]));
    call.wins_if(widths.iter().all(|width| (8..=4096).contains(width)) && rows >= 64)?;
    call.wins_if(from[0].min(to[0]) >= 4)?;
    Ok([0, 1].map(|axis| Taps::linear(from[axis], to[axis], align, scales[axis])))
}

fn plan_images<'a>(call: &'a Call, x: Tensor<'a>, taps: [Taps; 2], size: [usize; 2]) -> Plan<'a> {
    require(x.dtype() == DType::F32, Declined::DType)?;
    call.then(&[DType::F32], move |writer| {
        let (outer, inner) = x.sizes().split_at(x.sizes().len() - 2);
        let (mut out, count) =
            (writer.result(0, DType::F32, &[outer, &size].concat())?, outer.iter().product());
        let images = writer.contiguous(&x)?.reshape(&[count, inner[0], inner[1]]);
        resample(
            &writer.context,
            &images,
            taps.each_ref(),
            &mut out.reshape(&[count, size[0], size[1]]),
        )
    })
}

fn plan_grid<'a>(call: &'a Call) -> Plan<'a> {
    let (x, grid, mode, outside, align_corners): (Tensor, Tensor, i64, i64, bool) =
        call.arguments()?;
    call.at_least(grid.len(), 2048)?;
    require(
        matches!(x.dtype(), DType::F32 | DType::F64) && grid.dtype() == x.dtype(),
        Declined::DType,
    )?;
    let (&[batch, channels, _, _, _], &[same, depth, height, width, 3]) = (x.sizes(), grid.sizes())
    else {
        return Err(Declined::Refused);
    };
    require(same == batch && !x.is_empty() && (0..2).contains(&mode), Declined::Refused)?;
    let outside = *[Outside::Zeros, Outside::Border, Outside::Reflection]
        .get(outside as usize)
        .ok_or(Declined::Refused)?;
    // We gain on placing the points, and torch on reading each channel at them.
    call.wins_with_avx2(channels <= if mode == 1 { 1 } else { 3 })?;
    // In a flat volume, every point takes our slow path for the edge.
    call.wins_if(x.sizes()[2..].iter().all(|&side| side >= 4))?;
    call.then(&[x.dtype()], move |writer| {
        let mut out = writer.result(0, x.dtype(), &[batch, channels, depth, height, width])?;
        let how = Sampling { nearest: mode == 1, outside, align_corners };
        // What a point at infinity reads is an accident of how torch converts it to an integer.
        if sample_volumes(&writer.context, &x, &grid, how, &mut out)? {
            Ok(())
        } else {
            writer.use_torchs_kernel()
        }
    })
}
