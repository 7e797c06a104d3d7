//! `scatter_add`, `scatter_reduce` and `index_add`, where whole rows move along the first axis.

use super::support::{Call, Declined, Override, Plan, Planned, Sample, Tensor, Written, require};
use symsum_base::driver::map;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_selection::indexing::{Combine, check_rows, scatter};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"scatter_add", &["scatter_add", "scatter_add_"], |call| {
        plan_scatter(call, ADD)
    }),
    Override::sometimes_exact(
        c"scatter_reduce",
        &["scatter_reduce.two", "scatter_reduce_.two"],
        plan_reduce,
    ),
    Override::exact(c"index_add", &["index_add", "index_add_"], plan_index_add),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 3.
pub(super) const FEWEST_ELEMENTS: usize = 4096;
/// We read a strided row an element at a time, which wins only up to this width. Set on a Zen 3.
const WIDEST_STRIDED_ROW: usize = 16;
/// Torch pays a fixed cost for each row, so we win on rows up to this width. It shares a wider one
/// among its threads, whereas each of ours owns whole rows. Set on an Ice Lake.
const NARROW_ROW: usize = 32;
/// So wider rows need this many indices for each column, and this many rows in the destination. Set
/// on an Ice Lake.
const FEWEST_INDICES_FOR_EACH_COLUMN: usize = 16;
const FEWEST_WIDE_ROWS: usize = 32;
/// If a row is named many times running, each maximum or minimum must wait for the one before. A
/// row of this width has enough other work to hide that. Set on an Ice Lake.
const NARROWEST_ROW_TO_HIDE_WAITS: usize = 8;
/// If `x` must be copied first, and is more than this many times as large as the source, the copy
/// is most of the work and there is nothing to gain. Set on an Ice Lake.
const MOST_COPIED_FOR_EACH_SCATTERED: usize = 8;

/// How a row of the source changes the row that its index names.
#[derive(Clone, Copy)]
pub(super) struct Update {
    combine: Combine,
    /// Torch's `include_self`: whether what the row held before counts.
    keep: bool,
}

/// Adds to what is there.
pub(super) const ADD: Update = Update { combine: Combine::Add, keep: true };

/// What an op makes of a negative index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NegativeIndices {
    CountFromTheEnd,
    AreErrors,
}

fn plan_reduce<'a>(call: &'a Call) -> Plan<'a> {
    let (source, how, keep): (Tensor, &str, bool) = call.arguments_from(3)?;
    let combine = match how {
        "sum" => Combine::Add,
        "amax" => Combine::Max,
        "amin" => Combine::Min,
        _ => return Err(Declined::Arguments),
    };
    // Which of two zeros torch keeps depends on the layout.
    call.is_exact(combine == Combine::Add || !source.dtype().is_float())?;
    plan_scatter(call, Update { combine, keep })
}

fn plan_scatter<'a>(call: &'a Call, update: Update) -> Plan<'a> {
    let (x, dim, index, source): (Written, i64, Tensor, Tensor) = call.arguments()?;
    call.at_least(index.len(), FEWEST_ELEMENTS)?;
    require(
        index.sizes() == source.sizes() && x.tensor().axis(dim as isize)? == 0,
        Declined::Arguments,
    )?;
    // The index is the same all along each row.
    let column = index
        .as_rows()
        .filter(|rows| rows.sizes()[1] == 1 || rows.strides()[1] == 0)
        .ok_or(Declined::Arguments)?;
    let indices = column.along(column.sizes(), &[0])?;
    plan_rows(call, x, indices, &source, update, NegativeIndices::AreErrors)
}

fn plan_index_add<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dim, index, source, alpha): (Written, i64, Tensor, Tensor, i64) = call.arguments()?;
    call.at_least(source.len(), FEWEST_ELEMENTS)?;
    require(alpha == 1 && x.tensor().axis(dim as isize)? == 0, Declined::Arguments)?;
    plan_rows(call, x, View::clone(&index), &source, ADD, NegativeIndices::AreErrors)
}

/// Plans a scatter of the rows of `source` into `x`, or into a copy of it unless the op works in
/// place. A row is all that lies at one index of the first axis.
pub(super) fn plan_rows<'a>(
    call: &'a Call,
    target: Written<'a>,
    indices: View<'a>,
    source: &View<'a>,
    update: Update,
    negative: NegativeIndices,
) -> Plan<'a> {
    let x = target.tensor();
    let dtype = x.dtype();
    let is_known = matches!(dtype, DType::F32 | DType::F64 | DType::I64);
    require(is_known && source.dtype() == dtype && indices.dtype() == DType::I64, Declined::DType)?;
    let ([rows, inner @ ..], [count, source_inner @ ..]) = (x.sizes(), source.sizes()) else {
        return Err(Declined::Arguments);
    };
    require(
        inner == source_inner && indices.sizes() == [*count] && !x.is_empty(),
        Declined::Arguments,
    )?;
    let source = source.as_rows().filter(|_| x.is_contiguous()).ok_or(Declined::UnusualTensor)?;
    let matrix = [*rows, source.sizes()[1]];
    let in_place = call.is_in_place();
    check_it_wins(call, x, &indices, &source, update.combine)?;
    let has_negative = check_rows(&call.context(), &indices, *rows)?;
    require(negative == NegativeIndices::CountFromTheEnd || !has_negative, Declined::Refused)?;
    call.then(&[dtype], move |writer| {
        let mut out = if in_place {
            writer.in_place(target)?
        } else {
            let x = target.into_tensor();
            let mut copy = writer.result(0, dtype, x.sizes())?;
            map::copy(&writer.context, &x, &mut copy);
            copy
        };
        scatter(
            &writer.context,
            [&indices, &source],
            (update.combine, update.keep),
            &mut out.reshape(&matrix),
        )
    })
}

/// `source` is a matrix, with a row for each of the `indices`.
fn check_it_wins(
    call: &Call,
    x: &View,
    indices: &View,
    source: &View,
    combine: Combine,
) -> Planned<()> {
    let width = source.sizes()[1];
    call.wins_with_avx2(source.strides()[1] == 1 || width <= WIDEST_STRIDED_ROW)?;
    let fills_threads =
        indices.len() >= FEWEST_INDICES_FOR_EACH_COLUMN * width && x.sizes()[0] >= FEWEST_WIDE_ROWS;
    call.wins_if(width <= NARROW_ROW || fills_threads)?;
    let must_wait =
        || combine != Combine::Add && indices.is_contiguous() && Sample::of(indices).is_ordered();
    call.wins_if(width >= NARROWEST_ROW_TO_HIDE_WAITS || !must_wait())?;
    call.wins_if(call.is_in_place() || x.len() <= MOST_COPIED_FOR_EACH_SCATTERED * source.len())
}
