//! A network's convolutions and their gradients, in float32 and the 16-bit floats.
//!
//! ```text
//! for each item, output channel o and pixel p:
//!     sum = bias[o]
//!     for each input channel i of o's group, and each tap t:
//!         sum += weights[o, i, t] * x[item, i, p * stride + t * dilation - padding]
//!     out[item, o, p] = sum
//! ```
//!
//! Images are `[batch, channels, height, width]`, with any strides. There are three methods:
//!
//! - [`direct`] takes any convolution as a matrix product, with vectors across the pixels.
//! - [`winograd`] takes 3 × 3 filters in a quarter of the multiplications.
//! - [`depthwise`] takes filters that each read one channel.
//!
//! Each copies a small [patch](patches) of the images at a time, and never a whole tensor. All of them
//! multiply the padding, and Winograd's method mixes neighbouring pixels. So they would spread a NaN
//! or an infinity further than the loop above. Each function therefore returns false if that
//! may have happened, and its results are right only if it returns true.

mod depthwise;
mod direct;
mod geometry;
mod patches;
mod transposed;
mod window;
mod winograd;

pub use geometry::Settings;
use geometry::{Forward, Gradient, Verdict};
use symsum_base::runtime::context::Context;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};
use symsum_product::{Input, Output};
pub use winograd::Winograd;

/// Convolves `x` with `weights` of `[outputs, inputs / groups, height, width]`. The output's size
/// says how far the padding after the image goes.
pub fn convolve(
    context: &Context,
    [x, weights]: [&View; 2],
    bias: Option<&View>,
    settings: Settings,
    out: &mut ViewMut,
) -> Result<bool> {
    settings.check(x, weights, out.as_view())?;
    describe_and_run(context, [x, weights], bias, settings, out, |forward| {
        forward.run(settings.winograd)
    })
}

/// The transpose of [`convolve`] with the same weights and settings, which is also the gradient of
/// its input. Here `x` is like that function's output, and `out` like its input.
pub fn convolve_transposed(
    context: &Context,
    [x, weights]: [&View; 2],
    bias: Option<&View>,
    settings: Settings,
    out: &mut ViewMut,
) -> Result<bool> {
    settings.check(out.as_view(), weights, x)?;
    describe_and_run(context, [x, weights], bias, settings, out, |forward| {
        let weights = forward.weights.axes([0, 2, 1, 3, 4]);
        transposed::run(Forward { weights, is_reversed: true, ..forward }, settings.winograd);
    })
}

/// Gives `method` the convolution of these tensors, and returns whether its results are right.
fn describe_and_run(
    context: &Context,
    [x, weights]: [&View; 2],
    bias: Option<&View>,
    settings: Settings,
    out: &mut ViewMut,
    method: impl FnOnce(Forward),
) -> Result<bool> {
    let verdict = Verdict::default();
    let weights = Input::<4>::of(weights);
    let forward = Forward {
        context,
        x: Input::of(x),
        weights: weights.split(0, settings.groups),
        is_reversed: false,
        bias: geometry::checked_bias(bias, out.as_view())?,
        slides: settings.slides(weights.sizes),
        // SAFETY: every method gives each task its own patch and output channels.
        out: unsafe { Output::of(out) },
        verdict: &verdict,
    };
    method(forward);
    Ok(verdict.is_right())
}

/// The gradient of the weights with which [`convolve`] took `x`, given `grad`, that of its output.
pub fn weight_gradient(
    context: &Context,
    [x, grad]: [&View; 2],
    settings: Settings,
    out: &mut ViewMut,
) -> Result<bool> {
    settings.check(x, out.as_view(), grad)?;
    let verdict = Verdict::default();
    let sizes = Input::<4>::of(out.as_view()).sizes;
    let gradient = Gradient {
        context,
        x: Input::of(x),
        grad: Input::of(grad),
        slides: settings.slides(sizes),
        groups: settings.groups,
        verdict: &verdict,
    };
    if sizes[..2] == [settings.groups, 1] {
        depthwise::weight_gradient(&gradient, out)?;
    } else if winograd::suits_gradient(&gradient, settings.winograd) {
        winograd::weight_gradient(&gradient, out)?;
    } else {
        direct::weight_gradient(&gradient, out)?;
    }
    Ok(verdict.is_right())
}

impl Forward<'_> {
    /// Convolves by the method that suits.
    fn run(&self, winograd: Winograd) {
        if self.is_depthwise() {
            return depthwise::convolve(self);
        }
        match winograd::tile_side(self, winograd) {
            Some(2) => winograd::convolve::<2>(self, winograd),
            Some(_) => winograd::convolve::<4>(self, winograd),
            None => direct::convolve(self),
        }
    }
}
