//! `unique` and `isin`.

use super::sort::TORCHS_RADIX_SORT_FROM;
use super::support::{Call, Declined, Override, Plan, Planned, Sample, Tensor, Writer, require};
use symsum_base::simd::{Key, dispatch};
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::View;
use symsum_order::{Groups, LONGEST, is_in};
use symsum_selection::elementwise::{FEW, is_among};
use symsum_selection::indexing::take_checked;

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"unique", &["_unique2"], plan_elements),
    Override::exact(c"unique", &["unique_dim"], plan_rows).at_any_size(),
    Override::exact(c"isin", &["isin.Tensor_Tensor"], plan_is_in),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on an Ice Lake.
const FEWEST_ELEMENTS: usize = 1000;
/// The same for `unique` along a dim. Set on a Zen 2.
const FEWEST_ELEMENTS_OF_ROWS: usize = 16;
/// There we pay a fixed cost for each column, and torch for each row. Set on an AMD EPYC.
const MOST_COLUMNS: usize = 16;
const FEWEST_ROWS: usize = 8;
/// We tabulate integers that lie close together on one thread. That beats torch's radix sort of many
/// distinct ones only if it has up to this many threads. Set on an Ice Lake, by `bench cores`.
const MOST_THREADS_TO_TABULATE: u32 = 3;
/// On fewer elements of `isin`, our fixed cost for a call outweighs the gain. Set on a Zen 3.
const FEWEST_ELEMENTS_OF_ISIN: usize = 4096;
/// Torch compares each element with every member. That beats looking floats up if the members are
/// fewer than this. Set on a Zen 3.
const FEWEST_MEMBERS: usize = 4;

fn plan_elements<'a>(call: &'a Call) -> Plan<'a> {
    let (x, _sorted, inverse, counts): (Tensor, bool, bool, bool) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    require(x.is_contiguous(), Declined::UnusualTensor)?;
    call.wins_if(!torch_sorts_quickly(call, &x))?;
    check_values(call, &x)?;
    call.then(&[x.dtype(), DType::I64, DType::I64], move |writer| {
        let rows = x.reshape(&[x.len(), 1]);
        write(writer, &rows, &[], inverse.then_some(x.sizes()), counts)
    })
}

/// We can avoid sorting if the values are few, or are integers that lie close together. This says
/// whether we cannot, while torch's sort is at its best: on data that is already in order, or with
/// a radix sort of a few passes.
fn torch_sorts_quickly(call: &Call, x: &View) -> bool {
    let sample = Sample::of(x);
    let is_integer = !x.dtype().is_float();
    let is_ordered = sample.is_ordered();
    sample.distance_if_distinct().is_some_and(|distance| {
        let has_radix_sort =
            is_integer && x.len() >= TORCHS_RADIX_SORT_FROM && distance < f64::from(u32::MAX);
        let is_outnumbered = has_radix_sort && call.thread_count() > MOST_THREADS_TO_TABULATE;
        let can_tabulate = is_integer && distance < x.len() as f64;
        is_outnumbered || ((is_ordered || has_radix_sort) && !can_tabulate)
    })
}

fn plan_rows<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dim): (Tensor, i64) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS_OF_ROWS)?;
    require(!x.sizes().is_empty() && x.axis(dim as isize)? == 0, Declined::Arguments)?;
    require(x.is_dense, Declined::UnusualTensor)?;
    let rows = x.as_rows().ok_or(Declined::UnusualTensor)?;
    call.wins_if(rows.sizes()[1] <= MOST_COLUMNS && rows.sizes()[0] >= FEWEST_ROWS)?;
    check_values(call, &x)?;
    // Here torch makes all three results, whichever are asked for.
    call.then(&[x.dtype(), DType::I64, DType::I64], move |writer| {
        write(writer, &rows, &x.sizes()[1..], Some(&x.sizes()[..1]), true)
    })
}

/// Torch keeps each NaN apart, and which of two zeros it keeps depends on how it sorts.
fn check_values(call: &Call, x: &Tensor) -> Planned<()> {
    require(x.dtype() != DType::Bool && x.len() <= LONGEST, Declined::DType)?;
    let has_nan_or_minus_zero = x.dtype().is_float()
        && with_width!(x.dtype().size(), |K| {
            let all = x.span().cast::<K>();
            let infinity = K::wrap(x.dtype().infinity());
            dispatch!(call.context().simd, |_simd| {
                (0..all.len())
                    .map(|at| all.get(at))
                    .fold(false, |any, bits| any | (bits == K::MIN) | (bits & K::MAX > infinity))
            })
        });
    require(!has_nan_or_minus_zero, Declined::SpecialValue)
}

/// Writes the distinct `rows`, each in the shape `inner`, and the other two results if they are
/// wanted. `inverse` is the shape of the second.
fn write(
    writer: &Writer,
    rows: &View,
    inner: &[usize],
    inverse: Option<&[usize]>,
    counts: bool,
) -> Result<()> {
    let context = &writer.context;
    let groups = Groups::of_rows(&writer.context, rows)?;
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
    call.at_least(x.len(), FEWEST_ELEMENTS_OF_ISIN)?;
    // If `assume_unique` is given but untrue, torch's result depends on its method.
    require(!assume_unique && !members.is_empty(), Declined::Arguments)?;
    let dtype = x.dtype();
    require(members.dtype() == dtype && dtype != DType::Bool && !dtype.is_half(), Declined::DType)?;
    let is_few = !dtype.is_float() && members.len() <= FEW;
    call.wins_if(is_few || (FEWEST_MEMBERS..=x.len()).contains(&members.len()))?;
    call.then(&[DType::Bool], move |writer| {
        let mut out = writer.result(0, DType::Bool, x.sizes())?;
        let kernel = if is_few { is_among } else { is_in };
        kernel(&writer.context, &x, &writer.contiguous(&members)?, invert, &mut out)
    })
}
