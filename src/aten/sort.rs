//! `sort`, `topk`, `median` and `kthvalue`.

use super::support::{Call, Declined, Override, Plan, Planned, Tensor, require};
use crate::ops::order::{Chosen, LONGEST, Rank, nth, sort, top};
use crate::tensor::dtype::DType;
use crate::tensor::layout::Dims;
use crate::tensor::view::ViewMut;

// Our ties are in the stable order. Torch's are too only in a stable sort and in `median`, and the
// median of a whole tensor may be either zero.
pub(super) const OVERRIDES: &[Override] = &[
    Override::sometimes_exact(c"sort", &["sort.stable"], plan_sort),
    Override::inexact(c"topk", &["topk"], plan_top),
    Override::sometimes_exact(c"median", &["median"], plan_whole_median),
    Override::sometimes_exact(c"median", &["median.dim_values"], |call| {
        let (x, dim, keep) = call.arguments()?;
        plan_nth(call, x, Rank::Median, dim, keep)
    }),
    Override::inexact(c"kthvalue", &["kthvalue.values"], |call| {
        let (x, k, dim, keep): (_, i64, _, _) = call.arguments()?;
        plan_nth(call, x, Rank::At((k as usize).wrapping_sub(1)), dim, keep)
    }),
];

/// The axis that a call works along, and its length. Lines under `shortest` gain nothing.
fn line(call: &Call, x: &Tensor, dim: i64, shortest: usize) -> Planned<(usize, usize)> {
    call.at_least(x.len(), 2048)?;
    require(x.dtype() != DType::Bool, Declined::DType)?;
    let axis = x.axis(dim as isize)?;
    let len = *x.sizes().get(axis).filter(|&&len| len <= LONGEST).ok_or(Declined::Arguments)?;
    call.wins_if(len >= shortest)?;
    Ok((axis, len))
}

fn plan_sort<'a>(call: &'a Call) -> Plan<'a> {
    let (x, stable, dim, descending): (Tensor, bool, i64, bool) = call.arguments()?;
    let (axis, len) = line(call, &x, dim, 16)?;
    call.is_exact(stable)?;
    let is_vector = x.sizes().len() == 1;
    require(x.is_dense || is_vector, Declined::UnusualTensor)?;
    let torch_has_radix_sort = is_vector && !x.dtype().is_float() && !descending && len >= 32768;
    call.wins_if(!torch_has_radix_sort)?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let layout = (x.sizes(), if x.is_dense { x.strides() } else { &[1] });
        let values = &mut writer.strided_result(0, x.dtype(), layout)?;
        let indices = &mut writer.strided_result(1, DType::I64, layout)?;
        sort(&writer.context, &x, descending, Chosen { axis, values, indices })
    })
}

fn plan_top<'a>(call: &'a Call) -> Plan<'a> {
    let (x, k, dim, largest): (Tensor, i64, i64, bool) = call.arguments()?;
    let (axis, len) = line(call, &x, dim, 64)?;
    require((1..=len as i64).contains(&k), Declined::Arguments)?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let mut sizes = Dims::from_slice(x.sizes());
        sizes[axis] = k as usize;
        let values = &mut writer.result(0, x.dtype(), &sizes)?;
        let indices = &mut writer.result(1, DType::I64, &sizes)?;
        top(&writer.context, &x, largest, Chosen { axis, values, indices })
    })
}

fn plan_nth<'a>(call: &'a Call, x: Tensor<'a>, rank: Rank, dim: i64, keep: bool) -> Plan<'a> {
    let (axis, len) = line(call, &x, dim, 16)?;
    require(!matches!(rank, Rank::At(at) if at >= len), Declined::Refused)?;
    // Torch's functions pass empty ones. With a user's own, torch resizes them twice, and warns.
    require(call.outs_are_empty(), Declined::Output)?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let mut kept = Dims::from_slice(x.sizes());
        kept[axis] = 1;
        let mut sizes = kept.clone();
        if !keep {
            sizes.remove(axis);
        }
        let (mut values, mut indices) =
            (writer.result(0, x.dtype(), &sizes)?, writer.result(1, DType::I64, &sizes)?);
        let (values, indices) = (&mut values.reshape(&kept), &mut indices.reshape(&kept));
        nth(&writer.context, &x, rank, Chosen { axis, values, indices })
    })
}

fn plan_whole_median<'a>(call: &'a Call) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    call.at_least(x.len(), 2048)?;
    call.is_exact(!x.dtype().is_float())?;
    require(x.dtype() != DType::Bool, Declined::DType)?;
    require(x.is_dense && x.len() <= LONGEST, Declined::UnusualTensor)?;
    call.then(&[x.dtype()], move |writer| {
        let (mut value, mut position) = (writer.result(0, x.dtype(), &[])?, [0i64]);
        let (values, indices) = (&mut value.reshape(&[1]), &mut ViewMut::new(&mut position, &[1])?);
        nth(
            &writer.context,
            &x.in_memory_order(),
            Rank::Median,
            Chosen { axis: 0, values, indices },
        )
    })
}
