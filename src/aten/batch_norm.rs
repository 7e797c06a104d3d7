//! Batch normalisation, forward and backward, which instance normalisation reaches too.

use super::support::abi::SymsumFormat;
use super::support::{
    Call, Declined, Dims, NEVER, Override, Plan, Planned, Tensor, Written, profile, read_floats,
    require, write_floats,
};
use symsum_base::runtime::scratch::{collect, repeat};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::{View, ViewMut};
use symsum_layers::batch_norm::{Channel, batch_norm, batch_norm_backward};
use symsum_reductions::{Spread, variance};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"batch_norm", &["native_batch_norm"], plan_forward).by_shape(),
    Override::inexact(c"batch_norm", &["native_batch_norm_backward"], plan_backward)
        .by_shape()
        .at_any_size(),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 8192;
/// If the channels are innermost, torch's vectors run along them, and this many fill them. Set on a
/// Zen 4.
const TORCH_WINS_FROM_CHANNELS: usize = 8;
/// Otherwise they run along one channel of one sample, and a run shorter than this does not fill
/// them. Set on a Zen 4.
const SHORT_RUN: usize = 8;
/// We win on such short runs only in a batch of this many samples. Set on an Ice Lake.
const FEWEST_SAMPLES_WITH_SHORT_RUNS: usize = 64;
/// Torch finds the statistics of float32 and float64 without vectors. To gain from that, training
/// needs runs this long, and this many elements in each channel. Set on a Zen 4.
const SHORTEST_RUN_IN_TRAINING: usize = 32;
const FEWEST_TERMS_IN_TRAINING: usize = 256;
/// The same for the backward pass, where the profile allows it, and the fewest elements in all.
/// Torch has vectors there, so we need more of each. Set on a Zen 4.
const SHORTEST_RUN_IN_BACKWARD: usize = 128;
const FEWEST_TERMS_IN_BACKWARD: usize = 2048;
const FEWEST_ELEMENTS_IN_BACKWARD: usize = 500_000;

/// A number for each channel, if it is given.
type Parameter<'a> = Option<Tensor<'a>>;

fn plan_forward<'a>(call: &'a Call) -> Plan<'a> {
    let (x, weight, bias): (Tensor, Parameter, Parameter) = call.arguments()?;
    let (kept_mean, kept_var, training, momentum, eps): (
        Option<Written>,
        Option<Written>,
        bool,
        f64,
        f64,
    ) = call.arguments_from(3)?;
    let [running_mean, running_var] =
        [&kept_mean, &kept_var].map(|kept| kept.as_ref().map(|kept| kept.tensor().clone()));
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    let parameters = [&weight, &bias, &running_mean, &running_var];
    let dtype = parameter_dtype(&x, &parameters)?;
    let count = x.sizes()[1];
    let terms = x.len() / x.sizes()[1];
    require(running_mean.is_some() == running_var.is_some() && eps > 0.0, Declined::Arguments)?;
    require(if training { terms > 1 } else { running_mean.is_some() }, Declined::Arguments)?;
    call.wins_from(|| threshold(&x, if training { Pass::Training } else { Pass::Evaluation }))?;

    let Statistics { means, variances } = if training {
        // Torch updates the running statistics before it reads the rest.
        for updated in [&running_mean, &running_var].into_iter().flatten() {
            let others = parameters.into_iter().flatten().chain([&x]);
            let sharers = others.filter(|other| other.overlaps(updated)).count();
            require(sharers == 1 && updated.is_writable(), Declined::Output)?;
        }
        statistics(call, &x)?
    } else {
        Statistics {
            means: values(&running_mean, count, 0.0),
            variances: values(&running_var, count, 0.0),
        }
    };
    require(variances.iter().all(|variance| variance.is_finite()), Declined::SpecialValue)?;
    let inverses = variances.iter().map(|variance| (variance + eps).sqrt().recip());
    let channels = channels(&means, inverses, &weight, &bias);
    let all_contiguous = parameters.into_iter().flatten().all(|each| each.is_contiguous());
    let strides = result_format(&x, all_contiguous).strides(x.sizes());

    drop([running_mean, running_var]);

    call.then(&[x.dtype(), dtype, dtype], move |writer| {
        let context = &writer.context;
        let mut out = writer.strided_result(0, x.dtype(), x.sizes(), &strides)?;
        let saved = [if training { count } else { 0 }];
        let mut saved_means = writer.result(1, dtype, &saved)?;
        let mut saved_inverses = writer.result(2, dtype, &saved)?;
        batch_norm(context, &x, &channels, &mut out)?;
        if !training {
            return Ok(());
        }
        write_floats(context, means.iter().copied(), &mut saved_means);
        write_floats(context, channels.iter().map(|each| each.inverse), &mut saved_inverses);
        let unbiased = terms as f64 / (terms - 1) as f64;
        for (running, found, scale) in [(kept_mean, means, 1.0), (kept_var, variances, unbiased)] {
            let Some(running) = running else { break };
            let pairs = read_floats(running.tensor()).into_iter().zip(found);
            let moved = pairs.map(|(old, new)| momentum * new * scale + (1.0 - momentum) * old);
            write_floats(context, moved, &mut writer.in_place(running)?);
        }
        Ok(())
    })
}

fn plan_backward<'a>(call: &'a Call) -> Plan<'a> {
    let (grad, x, weight): (Tensor, Tensor, Parameter) = call.arguments()?;
    let (running_mean, running_var): (Parameter, Parameter) = call.arguments_from(3)?;
    let (saved_mean, saved_inverse): (Parameter, Parameter) = call.arguments_from(5)?;
    let (training, eps, wanted): (bool, f64, Vec<bool>) = call.arguments_from(7)?;
    let [mean, spread] =
        if training { [&saved_mean, &saved_inverse] } else { [&running_mean, &running_var] };
    // A call that torch would get wrong is taken at any size.
    let is_large = call.at_least(x.len(), FEWEST_ELEMENTS);
    let torch_is_wrong = !x.is_empty() && misleads_torch([&x, &grad], [&weight, mean, spread]);
    if !torch_is_wrong {
        is_large?;
        require(eps > 0.0, Declined::Arguments)?;
    }
    let dtype = parameter_dtype(&x, &[&weight, &running_mean, &running_var, mean, spread])?;
    require(mean.is_some() && spread.is_some(), Declined::Arguments)?;
    grad.expect_like("grad", &x)?;
    call.wins_from(|| if torch_is_wrong { 0 } else { threshold(&x, Pass::Backward) })?;

    let count = x.sizes()[1];
    let inverse = |spread: f64| if training { spread } else { (spread + eps).sqrt().recip() };
    let inverses = values(spread, count, 0.0).into_iter().map(inverse);
    let channels = channels(&values(mean, count, 0.0), inverses, &weight, &None);
    let alike = grad.format != SymsumFormat::Neither && grad.suggested == x.suggested;
    let strides = result_format(&x, alike).strides(x.sizes());

    call.then(&[x.dtype(), dtype, dtype], move |writer| {
        let like_x = || writer.strided_result(0, x.dtype(), x.sizes(), &strides);
        let context = &writer.context;
        let mut grad_x = wanted[0].then(like_x).transpose()?;
        let sums = batch_norm_backward(context, &grad, &x, &channels, training, grad_x.as_mut())?;
        for result in (1..3).filter(|&result| wanted[result]) {
            let mut out = writer.result(result, dtype, &[count])?;
            write_floats(context, sums.iter().map(|sums| sums[result - 1]), &mut out);
        }
        Ok(())
    })
}

/// Torch's backward pass gives wrong results with strided parameters, and where an axis of length 1
/// makes a tensor contiguous in one format while its strides suggest another.
fn misleads_torch(tensors: [&Tensor; 2], parameters: [&Parameter; 3]) -> bool {
    let is_ambiguous =
        |x: &Tensor| x.format == SymsumFormat::ChannelsLast && x.suggested != x.format;
    tensors.into_iter().any(is_ambiguous)
        || parameters.into_iter().flatten().any(|each| !each.is_contiguous())
}

/// The dtype that the parameters share: that of `x`, or float32 if that is a half.
fn parameter_dtype(x: &View, parameters: &[&Parameter]) -> Planned<DType> {
    let given = || parameters.iter().copied().flatten();
    let dtype = given().next().map_or(x.dtype(), |first| first.dtype());
    let suits = dtype == x.dtype() || (dtype == DType::F32 && x.dtype().is_half());
    require(dtype.is_float() && suits && given().all(|x| x.dtype() == dtype), Declined::DType)?;
    let channels = x.sizes().get(1..2).ok_or(Declined::Refused)?;
    require(given().all(|each| each.sizes() == channels), Declined::Refused)?;
    Ok(dtype)
}

/// Torch has a kernel for arguments that are all contiguous, which picks the format in its own way.
fn result_format(x: &Tensor, others_are_contiguous: bool) -> SymsumFormat {
    if others_are_contiguous && x.format != SymsumFormat::Neither { x.format } else { x.suggested }
}

/// Each channel's mean and variance.
struct Statistics {
    means: Vec<f64>,
    variances: Vec<f64>,
}

fn statistics(call: &Call, x: &View) -> Planned<Statistics> {
    let count = x.sizes()[1];
    let rank = x.sizes().len() as isize;
    let mut means = repeat(0.0, count);
    let mut variances = repeat(0.0, count);
    let dims: Dims = (0..rank).filter(|&dim| dim != 1).collect();
    let mean = &mut ViewMut::new(&mut means, &[count])?;
    let out = &mut ViewMut::new(&mut variances, &[count])?;
    variance(&call.context(), x, &dims, Spread { correction: 0.0, root: false }, out, Some(mean))?;
    Ok(Statistics { means, variances })
}

fn values(parameter: &Parameter, count: usize, otherwise: f64) -> Vec<f64> {
    parameter.as_ref().map_or_else(|| repeat(otherwise, count), |given| read_floats(given))
}

fn channels(
    means: &[f64],
    inverses: impl ExactSizeIterator<Item = f64>,
    weight: &Parameter,
    bias: &Parameter,
) -> Vec<Channel> {
    let affine = values(weight, means.len(), 1.0).into_iter().zip(values(bias, means.len(), 0.0));
    let channel = |((&mean, inverse), (weight, bias))| Channel { mean, inverse, weight, bias };
    collect(means.iter().zip(inverses).zip(affine).map(channel))
}

#[derive(Clone, Copy)]
enum Pass {
    Training,
    Evaluation,
    Backward,
}

/// Torch has vectors along the channels if they are last, and otherwise along each one's elements,
/// except for the statistics of float32 and float64.
fn threshold(x: &Tensor, pass: Pass) -> usize {
    let batch = x.sizes()[0];
    let channels = x.sizes()[1];
    let terms = x.len() / channels;
    let run = x.len() / channels / batch;
    let (wins, from) = match pass {
        _ if channels > 1 && x.strides()[1] == 1 => {
            (x.is_dense && channels < TORCH_WINS_FROM_CHANNELS, 0)
        }
        _ if !x.is_contiguous() => (false, 0),
        _ if run < SHORT_RUN => (batch >= FEWEST_SAMPLES_WITH_SHORT_RUNS, 0),
        _ if x.dtype().is_half() => (false, 0),
        Pass::Training => (run >= SHORTEST_RUN_IN_TRAINING && terms >= FEWEST_TERMS_IN_TRAINING, 0),
        Pass::Evaluation => (false, 0),
        Pass::Backward => (
            profile().has_slow_batch_norm_backward
                && run >= SHORTEST_RUN_IN_BACKWARD
                && terms >= FEWEST_TERMS_IN_BACKWARD,
            FEWEST_ELEMENTS_IN_BACKWARD,
        ),
    };
    if wins { from } else { NEVER }
}
