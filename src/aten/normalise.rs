//! `layer_norm` and `group_norm`. Their backward passes are torch's.

use super::support::abi::SymsumFormat;
use super::support::{Call, Declined, Dims, Override, Plan, Tensor, require};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::layout;
use symsum_layers::normalise::{LANES, Normalising, normalise};

pub(super) const OVERRIDES: &[Override] = &[
    Override::inexact(c"layer_norm", &["native_layer_norm"], plan_layers),
    Override::inexact(c"group_norm", &["native_group_norm"], plan_groups),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on an Ice Lake.
const FEWEST_ELEMENTS: usize = 2048;

/// The arguments of either op.
struct Arguments<'a> {
    x: Tensor<'a>,
    /// The weight and the bias.
    parameters: [Option<Tensor<'a>>; 2],
    epsilon: f64,
    /// The sizes that the kernel takes `x` for.
    rows: layout::Dims,
    /// The sizes of each statistic.
    statistics: layout::Dims,
}

fn plan_layers<'a>(call: &'a Call) -> Plan<'a> {
    let (x, shape, weight, bias, epsilon): (Tensor, Dims, Option<Tensor>, Option<Tensor>, f64) =
        call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    let first = x.sizes().len().checked_sub(shape.len()).ok_or(Declined::Refused)?;
    let inner = &x.sizes()[first..];
    require(
        !shape.is_empty() && shape.iter().map(|&size| size as usize).eq(inner.iter().copied()),
        Declined::Refused,
    )?;
    [&weight, &bias]
        .into_iter()
        .flatten()
        .try_for_each(|each| each.expect_shape("a parameter", inner))?;
    let len: usize = inner.iter().product();
    let rows = layout::Dims::from_slice(&[x.len() / len, len]);
    let mut statistics = layout::Dims::from_slice(x.sizes());
    statistics[first..].fill(1);
    plan(call, Arguments { x, parameters: [weight, bias], epsilon, rows, statistics })
}

fn plan_groups<'a>(call: &'a Call) -> Plan<'a> {
    let (x, weight, bias): (Tensor, Option<Tensor>, Option<Tensor>) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    let (items, channels, len, groups, epsilon): (i64, i64, i64, i64, f64) =
        call.arguments_from(3)?;
    let [items, channels, len, groups] =
        [items, channels, len, groups].map(|number| number as usize);
    let fits = x.sizes().starts_with(&[items, channels]) && x.len() / (items * channels) == len;
    require(fits && channels.is_multiple_of(groups), Declined::Refused)?;
    [&weight, &bias]
        .into_iter()
        .flatten()
        .try_for_each(|each| each.expect_shape("a parameter", &[channels]))?;
    require(x.suggested == SymsumFormat::Contiguous, Declined::UnusualTensor)?;
    let rows = layout::Dims::from_slice(&[items, groups, channels / groups, len]);
    let statistics = layout::Dims::from_slice(&[items, groups]);
    plan(call, Arguments { x, parameters: [weight, bias], epsilon, rows, statistics })
}

fn plan<'a>(call: &'a Call, arguments: Arguments<'a>) -> Plan<'a> {
    let Arguments { x, parameters, epsilon, rows, statistics } = arguments;
    for tensor in parameters.iter().flatten().chain([&x]) {
        require(tensor.dtype() == DType::F32, Declined::DType)?;
        require(tensor.is_contiguous(), Declined::UnusualTensor)?;
    }
    require(rows[rows.len() - 1] >= LANES && epsilon >= 0.0, Declined::Arguments)?;
    call.wins_with_avx2(true)?;
    call.then(&[DType::F32; 3], move |writer| {
        let [weight, bias] = parameters.each_ref().map(Option::as_deref);
        let outs = [
            &mut writer.result(0, DType::F32, x.sizes())?,
            &mut writer.result(1, DType::F32, &statistics)?,
            &mut writer.result(2, DType::F32, &statistics)?,
        ];
        let is_finite = normalise(
            &writer.context,
            &x.reshape(&rows),
            Normalising { weight, bias, epsilon },
            outs,
        )?;
        if is_finite { Ok(()) } else { writer.use_torchs_kernel() }
    })
}
