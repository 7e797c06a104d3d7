//! Batch normalisation, given each channel's statistics, which [`variance`](crate::variance) finds.

mod kernel;

use kernel::{Channels, Coefficients};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::scratch::filled_buffer;
use symsum_base::tensor::dtype::with_float;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// What batch normalisation knows of one channel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Channel {
    /// What is subtracted.
    pub mean: f64,
    /// One over the deviation.
    pub inverse: f64,
    /// What the normalised value is multiplied by.
    pub weight: f64,
    /// What is then added.
    pub bias: f64,
}

/// Writes `(x - mean) * inverse * weight + bias` to `out`, which has the shape and the dtype of the
/// floats `x`. Their axis 1 has the `channels`.
pub fn batch_norm(
    context: &Context,
    x: &View,
    channels: &[Channel],
    out: &mut ViewMut,
) -> Result<()> {
    check(x, channels)?;
    out.as_view().expect_like("out", x)?;
    if x.is_empty() {
        return Ok(());
    }
    let walk = Channels::like(out.as_view());
    with_float!(x.dtype(), |F| walk.affine::<F>(context, &[x], out, &|channel| {
        let Channel { mean, inverse, weight, bias } = channels[channel];
        Coefficients { centre: mean, scale: inverse * weight, shift: bias, gain: 0.0 }
    }))
}

/// The backward pass of [`batch_norm`]. It returns the gradients of each channel's weight and bias,
/// and writes that of `x` if `grad_x` is given. With `training`, the statistics count as those of
/// `x`, and otherwise as constants.
pub fn batch_norm_backward(
    context: &Context,
    grad: &View,
    x: &View,
    channels: &[Channel],
    training: bool,
    grad_x: Option<&mut ViewMut>,
) -> Result<Vec<[f64; 2]>> {
    check(x, channels)?;
    grad.expect_like("grad", x)?;
    grad_x.iter().try_for_each(|grad_x| grad_x.as_view().expect_like("grad_x", x))?;
    let mut sums =
        filled_buffer(channels.len(), [0.0; 2], || "sum each channel's gradients".into())?;
    if x.is_empty() {
        return Ok(sums);
    }
    let walk = Channels::like(x);
    let count = (x.len() / channels.len()) as f64;
    with_float!(x.dtype(), |F| {
        walk.sums::<F>(context, [x, grad], &|channel| channels[channel].mean, &mut sums)?;
        sums.iter_mut().zip(channels).for_each(|(sums, channel)| sums[0] *= channel.inverse);
        let Some(grad_x) = grad_x else { return Ok(sums) };
        // With constant statistics the gradient does not depend on `x`, so `grad` is the only
        // input.
        walk.affine::<F>(context, &[x, grad][usize::from(!training)..], grad_x, &|channel| {
            let Channel { mean, inverse, weight, .. } = channels[channel];
            let [by_weight, by_bias] = sums[channel];
            let gain = inverse * weight;
            match training {
                // The gain is applied last. Multiplied into the scale and the shift, it could make
                // them underflow.
                true => Coefficients {
                    centre: mean,
                    scale: -inverse * by_weight / count,
                    shift: -by_bias / count,
                    gain,
                },
                false => Coefficients { centre: 0.0, scale: gain, shift: 0.0, gain: 0.0 },
            }
        })?;
    });
    Ok(sums)
}

fn check(x: &View, channels: &[Channel]) -> Result<()> {
    let sizes = x.sizes();
    let count = channels.len();
    ensure!(sizes.get(1) == Some(&count), "x has shape {sizes:?}, but there are {count} channels");
    x.expect_float("x")
}
