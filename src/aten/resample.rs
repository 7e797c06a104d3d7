//! `grid_sample` of volumes, and bilinear `interpolate` with its backward pass.

use std::ops::RangeInclusive;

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
        require(height + width > TORCHS_SMALL_IMAGE && !is_colour, Declined::Arguments)?;
        plan_images(call, x, taps, size)
    }),
    Override::inexact(c"interpolate", &["upsample_bilinear2d_backward"], |call| {
        let (grad, size, input, align, down, across): (Tensor, Dims, Dims, _, _, _) =
            call.arguments()?;
        let input: Vec<usize> = input.iter().map(|&size| size as usize).collect();
        let taps = linear_taps(call, &grad, &input, &size, align, [down, across])?;
        grad.expect_shape("grad", &[&input[..2], &sides(&size)?].concat())?;
        plan_images(
            call,
            grad,
            taps.map(|along_axis| along_axis.transposed()),
            [input[2], input[3]],
        )
    }),
];

/// On fewer elements of images, our fixed cost for a call outweighs the gain. Set on a Zen 3.
const FEWEST_ELEMENTS: usize = 40_000;
/// Torch reads only the pixels that it needs, so it wins if a side shrinks by more than this
/// factor. Set on a Zen 3.
const MOST_SHRINKAGE: usize = 4;
/// We pay a fixed cost for each tap and each row, and our vectors lie across rows. So the images,
/// before and after, must have such a width and height, and this many rows between them. Set on an
/// Ice Lake.
const WIDTHS: RangeInclusive<usize> = 8..=4096;
const LEAST_HEIGHT: usize = 4;
const FEWEST_ROWS: usize = 64;
/// On fewer coordinates in a grid, our fixed cost for a call outweighs the gain. Set on a Zen 3.
const FEWEST_COORDINATES: usize = 2048;
/// In `grid_sample` we gain on placing the points, and torch on reading each channel at them. These
/// are the most channels on which we win, for the nearest voxel and for interpolation. Set on an
/// Ice Lake.
const MOST_CHANNELS_IF_NEAREST: usize = 1;
const MOST_CHANNELS_IF_LINEAR: usize = 3;
/// In a volume with a shorter side, most points take our slow path for the edge. Set on an Ice Lake.
const SHORTEST_SIDE_OF_VOLUME: usize = 4;

/// The longest side of an image. Its places are exact in float32, and its taps take little room.
const LONGEST: usize = 1 << 14;

/// Torch has another kernel for results whose height and width add up to no more than this.
const TORCHS_SMALL_IMAGE: usize = 128;

/// Checks the tensor whose dtype and format the result will have.
fn check_images(call: &Call, x: &Tensor) -> Planned<()> {
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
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
    let from = [input[2], input[3]];
    let to = sides(size)?;
    require(from.iter().chain(&to).all(|side| (1..=LONGEST).contains(side)), Declined::Arguments)?;
    // Some of torch's paths copy an axis that keeps its length, whatever the scale says.
    require(from[0] != to[0] && from[1] != to[1], Declined::Arguments)?;
    check_resizing_wins(call, input[0] * input[1], from, to)?;
    Ok([0, 1].map(|axis| Taps::linear(from[axis], to[axis], align, scales[axis])))
}

/// For so many `images` of one channel, whose height and width go `from` some `to` others.
fn check_resizing_wins(
    call: &Call,
    images: usize,
    from: [usize; 2],
    to: [usize; 2],
) -> Planned<()> {
    call.wins_with_avx2(from[0] <= MOST_SHRINKAGE * to[0] && from[1] <= MOST_SHRINKAGE * to[1])?;
    let height = from[0].min(to[0]);
    call.wins_if(WIDTHS.contains(&from[1]) && WIDTHS.contains(&to[1]))?;
    call.wins_if(images * height >= FEWEST_ROWS && height >= LEAST_HEIGHT)
}

fn plan_images<'a>(call: &'a Call, x: Tensor<'a>, taps: [Taps; 2], size: [usize; 2]) -> Plan<'a> {
    require(x.dtype() == DType::F32, Declined::DType)?;
    call.then(&[DType::F32], move |writer| {
        let (outer, inner) = x.sizes().split_at(x.sizes().len() - 2);
        let mut out = writer.result(0, DType::F32, &[outer, &size].concat())?;
        let count = outer.iter().product();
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
    call.at_least(grid.len(), FEWEST_COORDINATES)?;
    require(
        matches!(x.dtype(), DType::F32 | DType::F64) && grid.dtype() == x.dtype(),
        Declined::DType,
    )?;
    let (&[batch, channels, _, _, _], &[grid_batch, depth, height, width, 3]) =
        (x.sizes(), grid.sizes())
    else {
        return Err(Declined::Refused);
    };
    require(grid_batch == batch && !x.is_empty() && (0..2).contains(&mode), Declined::Refused)?;
    let outside = *[Outside::Zeros, Outside::Border, Outside::Reflection]
        .get(outside as usize)
        .ok_or(Declined::Refused)?;
    let nearest = mode == 1;
    check_sampling_wins(call, &x, nearest)?;
    call.then(&[x.dtype()], move |writer| {
        let mut out = writer.result(0, x.dtype(), &[batch, channels, depth, height, width])?;
        let how = Sampling { nearest, outside, align_corners };
        // What a point at infinity reads is an accident of how torch converts it to an integer.
        if sample_volumes(&writer.context, &x, &grid, how, &mut out)? {
            Ok(())
        } else {
            writer.use_torchs_kernel()
        }
    })
}

fn check_sampling_wins(call: &Call, volumes: &Tensor, nearest: bool) -> Planned<()> {
    let most_channels = if nearest { MOST_CHANNELS_IF_NEAREST } else { MOST_CHANNELS_IF_LINEAR };
    call.wins_with_avx2(volumes.sizes()[1] <= most_channels)?;
    call.wins_if(volumes.sizes()[2..].iter().all(|&side| side >= SHORTEST_SIDE_OF_VOLUME))
}
