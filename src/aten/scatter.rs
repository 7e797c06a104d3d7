//! `scatter_add`, `scatter_reduce` and `index_add`, where whole rows move along the first axis.

use super::support::{Call, Declined, Override, Plan, Sample, Tensor, Written, require};
use symsum_base::driver::map;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_selection::indexing::{Combine, check_rows, scatter};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"scatter_add", &["scatter_add", "scatter_add_"], |call| {
        plan_scatter(call, (Combine::Add, true))
    }),
    Override::sometimes_exact(
        c"scatter_reduce",
        &["scatter_reduce.two", "scatter_reduce_.two"],
        plan_reduce,
    ),
    Override::exact(c"index_add", &["index_add", "index_add_"], plan_index_add),
];

pub(super) const LEAST: usize = 4096;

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
    plan_scatter(call, (combine, keep))
}

fn plan_scatter<'a>(call: &'a Call, how: (Combine, bool)) -> Plan<'a> {
    let (x, dim, index, source): (Written, i64, Tensor, Tensor) = call.arguments()?;
    call.at_least(index.len(), LEAST)?;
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
    plan_rows(call, x, indices, &source, how, false)
}

fn plan_index_add<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dim, index, source, alpha): (Written, i64, Tensor, Tensor, i64) = call.arguments()?;
    call.at_least(source.len(), LEAST)?;
    require(alpha == 1 && x.tensor().axis(dim as isize)? == 0, Declined::Arguments)?;
    plan_rows(call, x, View::clone(&index), &source, (Combine::Add, true), false)
}

/// Plans a scatter of the rows of `source` into `x`, or into a copy of it unless the op works in
/// place. Only some ops take indices `from_the_end`.
pub(super) fn plan_rows<'a>(
    call: &'a Call,
    target: Written<'a>,
    indices: View<'a>,
    source: &View<'a>,
    how: (Combine, bool),
    from_the_end: bool,
) -> Plan<'a> {
    let x = target.tensor();
    let dtype = x.dtype();
    let is_known = matches!(dtype, DType::F32 | DType::F64 | DType::I64);
    require(is_known && source.dtype() == dtype && indices.dtype() == DType::I64, Declined::DType)?;
    let ([rows, inner @ ..], [count, same @ ..]) = (x.sizes(), source.sizes()) else {
        return Err(Declined::Arguments);
    };
    require(inner == same && indices.sizes() == [*count] && !x.is_empty(), Declined::Arguments)?;
    let source = source.as_rows().filter(|_| x.is_contiguous()).ok_or(Declined::UnusualTensor)?;
    let (matrix, in_place) = ([*rows, source.sizes()[1]], call.is_in_place());
    call.wins_with_avx2(source.strides()[1] == 1 || matrix[1] <= 16)?;
    // Torch pays for each row, and shares a wide one among its threads. Ours own whole rows.
    call.wins_if(matrix[1] <= 32 || (*count >= 16 * matrix[1] && *rows >= 32))?;
    // Extremes of a narrow row that is named many times running must wait for each other.
    let is_chained =
        || how.0 != Combine::Add && indices.is_contiguous() && Sample::of(&indices).is_ordered();
    call.wins_if(matrix[1] >= 8 || !is_chained())?;
    // Where most of the work is to copy `x`, there is nothing to gain.
    call.wins_if(in_place || x.len() <= 8 * source.len())?;
    let counts_back = check_rows(&call.context(), &indices, *rows)?;
    require(from_the_end || !counts_back, Declined::Refused)?;
    call.then(&[dtype], move |writer| {
        let mut out = if in_place {
            writer.in_place(target)?
        } else {
            let x = target.into_tensor();
            let mut copy = writer.result(0, dtype, x.sizes())?;
            map::copy(&writer.context, &x, &mut copy);
            copy
        };
        scatter(&writer.context, [&indices, &source], how, &mut out.reshape(&matrix))
    })
}
