//! `convolution` and its backward pass. Image filters and a network's layers have kernels of their own.

mod filters;
mod layers;
mod speed;

use super::support::{Call, Declined, Dims, Override, Plan, Planned, Tensor, require};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"convolution", &["convolution"], plan).by_shape().at_any_size(),
    Override::inexact(c"convolution", &["convolution_backward"], plan_backward)
        .by_shape()
        .at_any_size(),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 2.
const FEWEST_ELEMENTS: usize = 16;

/// The arguments that a convolution and its backward pass share. Each list has a number for each
/// axis of a signal, image or volume, or one number for them all.
struct Settings {
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    transposed: bool,
    output_padding: Dims,
    groups: i64,
}

impl Settings {
    /// How many of a call's arguments these are.
    const COUNT: usize = 6;

    /// Reads them from the argument with the number `first` on, and checks what all kernels need.
    fn read(call: &Call, first: usize, x: &Tensor, weight: &Tensor) -> Planned<Self> {
        call.at_least(x.len(), FEWEST_ELEMENTS)?;
        let rank = x.sizes().len();
        require((3..=5).contains(&rank) && weight.sizes().len() == rank, Declined::Refused)?;
        let (stride, padding, dilation, transposed, output_padding, groups) =
            call.arguments_from(first)?;
        Ok(Self { stride, padding, dilation, transposed, output_padding, groups })
    }
}

/// The arguments of the backward pass.
struct Backward<'a> {
    grad: Tensor<'a>,
    x: Tensor<'a>,
    weight: Tensor<'a>,
    settings: Settings,
    /// Whether the gradients of the input, the weight and the bias are wanted.
    wanted: [bool; 3],
}

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x, weight, bias): (Tensor, Tensor, Option<Tensor>) = call.arguments()?;
    let settings = Settings::read(call, 3, &x, &weight)?;
    let plan =
        if filters::is_filter(&x, &weight, &settings) { filters::plan } else { layers::plan };
    plan(call, [x, weight], bias, settings)
}

fn plan_backward<'a>(call: &'a Call) -> Plan<'a> {
    let (grad, x, weight, _bias_sizes): (Tensor, Tensor, Tensor, Dims) = call.arguments()?;
    let settings = Settings::read(call, 4, &x, &weight)?;
    let (wanted,): (Vec<bool>,) = call.arguments_from(4 + Settings::COUNT)?;
    // Asked for the bias's gradient without the weight's, some of torch's libraries return both.
    let Ok(wanted @ ([_, true, _] | [true, _, false])) = <[bool; 3]>::try_from(wanted) else {
        return Err(Declined::Arguments);
    };
    let is_filter = filters::is_filter(&x, &weight, &settings);
    let plan = if is_filter { filters::plan_backward } else { layers::plan_backward };
    plan(call, Backward { grad, x, weight, settings, wanted })
}
