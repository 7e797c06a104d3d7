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
    Override::inexact(c"batch_norm", &["native_batch_norm"], plan_forward),
    Override::inexact(c"batch_norm", &["native_batch_norm_backward"], plan_backward).at_any_size(),
];

const LEAST: usize = 8192;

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
    call.at_least(x.len(), LEAST)?;
    let parameters = [&weight, &bias, &running_mean, &running_var];
    let dtype = parameter_dtype(&x, &parameters)?;
    let (count, terms) = (x.sizes()[1], x.len() / x.sizes()[1]);
    require(running_mean.is_some() == running_var.is_some() && eps > 0.0, Declined::Arguments)?;
    require(if training { terms > 1 } else { running_mean.is_some() }, Declined::Arguments)?;
    call.wins_from(|| threshold(&x, if training { Pass::Training } else { Pass::Evaluation }))?;

    let [means, variances] = if training {
        // Torch updates the running statistics before it reads the rest.
        for updated in [&running_mean, &running_var].into_iter().flatten() {
            let others = parameters.into_iter().flatten().chain([&x]);
            let sharers = others.filter(|other| other.overlaps(updated)).count();
            require(sharers == 1 && updated.is_writable(), Declined::Output)?;
        }
        statistics(call, &x)?
    } else {
        [&running_mean, &running_var].map(|each| values(each, count, 0.0))
    };
    require(variances.iter().all(|variance| variance.is_finite()), Declined::SpecialValue)?;
    let inverses = variances.iter().map(|variance| (variance + eps).sqrt().recip());
    let channels = channels(&means, inverses, &weight, &bias);
    let all_contiguous = parameters.into_iter().flatten().all(|each| each.is_contiguous());
    let strides = result_format(&x, all_contiguous).strides(x.sizes());

    drop([running_mean, running_var]);

    call.then(&[x.dtype(), dtype, dtype], move |writer| {
        let context = &writer.context;
        let mut out = writer.strided_result(0, x.dtype(), (x.sizes(), &strides))?;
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
    let (
        grad,
        x,
        weight,
        running_mean,
        running_var,
        saved_mean,
        saved_inverse,
        training,
        eps,
        wanted,
    ): (
        Tensor,
        Tensor,
        Parameter,
        Parameter,
        Parameter,
        Parameter,
        Parameter,
        bool,
        f64,
        Vec<bool>,
    ) = call.arguments()?;
    let [mean, spread] =
        if training { [&saved_mean, &saved_inverse] } else { [&running_mean, &running_var] };
    let is_large = call.at_least(x.len(), LEAST);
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
        let like_x = || writer.strided_result(0, x.dtype(), (x.sizes(), &strides));
        let (context, mut grad_x) = (&writer.context, wanted[0].then(like_x).transpose()?);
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
fn statistics(call: &Call, x: &View) -> Planned<[Vec<f64>; 2]> {
    let (count, rank) = (x.sizes()[1], x.sizes().len() as isize);
    let (mut means, mut variances) = (repeat(0.0, count), repeat(0.0, count));
    let dims: Dims = (0..rank).filter(|&dim| dim != 1).collect();
    let (mean, out) =
        (&mut ViewMut::new(&mut means, &[count])?, &mut ViewMut::new(&mut variances, &[count])?);
    variance(&call.context(), x, &dims, Spread { correction: 0.0, root: false }, out, Some(mean))?;
    Ok([means, variances])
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
    let (batch, channels) = (x.sizes()[0], x.sizes()[1]);
    let (terms, run) = (x.len() / channels, x.len() / channels / batch);
    let (wins, from) = match pass {
        _ if channels > 1 && x.strides()[1] == 1 => (x.is_dense && channels < 8, 0),
        _ if !x.is_contiguous() => (false, 0),
        _ if run < 8 => (batch >= 64, 0),
        _ if x.dtype().is_half() => (false, 0),
        Pass::Training => (run >= 32 && terms >= 256, 0),
        Pass::Evaluation => (false, 0),
        Pass::Backward => {
            (profile().has_slow_batch_norm_backward && run >= 128 && terms >= 2048, 500_000)
        }
    };
    if wins { from } else { NEVER }
}
