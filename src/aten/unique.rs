//! `unique` and `isin`.

use super::support::{Call, Declined, Override, Plan, Planned, Sample, Tensor, Writer, require};
use symsum_base::simd::{Key, dispatch};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::View;
use symsum_order::{Groups, LONGEST, is_in};
use symsum_selection::indexing::take_checked;

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"unique", &["_unique2"], plan_elements),
    Override::exact(c"unique", &["unique_dim"], plan_rows).at_any_size(),
    Override::exact(c"isin", &["isin.Tensor_Tensor"], plan_is_in),
];

fn plan_elements<'a>(call: &'a Call) -> Plan<'a> {
    let (x, _sorted, inverse, counts): (Tensor, bool, bool, bool) = call.arguments()?;
    call.at_least(x.len(), 1000)?;
    require(x.is_contiguous(), Declined::UnusualTensor)?;
    call.wins_if(!torch_sorts_quickly(&x))?;
    check_values(call, &x)?;
    call.then(&[x.dtype(), DType::I64, DType::I64], move |writer| {
        let rows = x.reshape(&[x.len(), 1]);
        write(writer, &rows, &[], inverse.then_some(x.sizes()), counts)
    })
}

/// Whether we too would have to sort, for want of few or close values, and torch's sort is at its
/// best: on data that is in order, or with a radix sort of a few passes.
fn torch_sorts_quickly(x: &View) -> bool {
    let (sample, is_integer) = (Sample::of(x), !x.dtype().is_float());
    let is_ordered = sample.is_ordered();
    sample.distance_if_distinct().is_some_and(|distance| {
        let has_radix_sort = is_integer && x.len() >= 32768 && distance < f64::from(u32::MAX);
        (is_ordered || has_radix_sort) && !(is_integer && distance < x.len() as f64)
    })
}

fn plan_rows<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dim): (Tensor, i64) = call.arguments()?;
    call.at_least(x.len(), 16)?;
    require(!x.sizes().is_empty() && x.axis(dim as isize)? == 0, Declined::Arguments)?;
    require(x.is_dense, Declined::UnusualTensor)?;
    let rows = x.as_rows().ok_or(Declined::UnusualTensor)?;
    // We pay for each column, and torch for each row.
    call.wins_if(rows.sizes()[1] <= 16 && rows.sizes()[0] >= 8)?;
    check_values(call, &x)?;
    // Here torch makes all three results, whichever are asked for.
    call.then(&[x.dtype(), DType::I64, DType::I64], move |writer| {
        write(writer, &rows, &x.sizes()[1..], Some(&x.sizes()[..1]), true)
    })
}

/// Torch keeps each NaN apart, and which of two zeros it keeps depends on how it sorts.
fn check_values(call: &Call, x: &Tensor) -> Planned<()> {
    require(x.dtype() != DType::Bool && x.len() <= LONGEST, Declined::DType)?;
    let is_odd = x.dtype().is_float()
        && with_width!(x.dtype().size(), |K| {
            let (all, infinity) = (x.span().cast::<K>(), K::wrap(x.dtype().infinity()));
            dispatch!(call.context().simd, |_simd| {
                (0..all.len())
                    .map(|at| all.get(at))
                    .fold(false, |any, bits| any | (bits == K::MIN) | (bits & K::MAX > infinity))
            })
        });
    require(!is_odd, Declined::SpecialValue)
}

/// Writes the distinct `rows`, each in the shape `inner`, and what else is wanted.
fn write(
    writer: &Writer,
    rows: &View,
    inner: &[usize],
    inverse: Option<&[usize]>,
    counts: bool,
) -> Result<()> {
    let (context, groups) = (&writer.context, Groups::of_rows(&writer.context, rows)?);
    let count = groups.firsts.len();
    let mut firsts = writer.scratch(DType::I64, &[count])?;
    Groups::write(context, &groups.firsts, &mut firsts);
    let mut values = writer.result(0, rows.dtype(), &[&[count], inner].concat())?;
    take_checked(context, rows, firsts.as_view(), &mut values.reshape(&[count, rows.sizes()[1]]));
    for (number, list, sizes) in
        [(1, &groups.numbers, inverse), (2, &groups.counts, counts.then_some(&[count][..]))]
    {
        let mut out = writer.result(number, DType::I64, sizes.unwrap_or(&[0]))?;
        if sizes.is_some() {
            Groups::write(context, list, &mut out);
        }
    }
    Ok(())
}

fn plan_is_in<'a>(call: &'a Call) -> Plan<'a> {
    let (x, members, assume_unique, invert): (Tensor, Tensor, bool, bool) = call.arguments()?;
    call.at_least(x.len(), 4096)?;
    // If that promise is broken, torch's result depends on its method.
    require(!assume_unique && !members.is_empty(), Declined::Arguments)?;
    let dtype = x.dtype();
    require(members.dtype() == dtype && dtype != DType::Bool && !dtype.is_half(), Declined::DType)?;
    // Torch compares each element with every one of a few members.
    call.wins_if((4..=x.len()).contains(&members.len()))?;
    call.then(&[DType::Bool], move |writer| {
        let mut out = writer.result(0, DType::Bool, x.sizes())?;
        is_in(&writer.context, &x, &writer.contiguous(&members)?, invert, &mut out)
    })
}
