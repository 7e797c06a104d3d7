//! `sort`, `topk` and `median`.

use super::support::{
    Call, Declined, Operand, Override, Plan, Planned, Sample, Tensor, Writer, require,
};
use symsum_base::runtime::scratch::large_buffer;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::layout::Dims;
use symsum_base::tensor::view::{View, ViewMut};
use symsum_order::{Chosen, LONGEST, OPEN, median, sort, top};

// Our sort is stable, which torch's is only when asked. Unless only torch's bits will do, the layer
// asks that of every sort that is declined here. The median of a whole tensor may be either zero.
pub(super) const OVERRIDES: &[Override] = &[
    Override::sometimes_exact(c"sort", &["sort.stable", "sort.values_stable"], plan_sort)
        .at_any_size(),
    Override::exact(c"topk", &["topk"], plan_top),
    Override::sometimes_exact(c"median", &["median"], plan_whole_median),
    Override::sometimes_exact(c"median", &["median.dim_values"], plan_median),
];

/// The axis that a call works along, and its length.
fn line(x: &Tensor, dim: i64) -> Planned<(usize, usize)> {
    let axis = x.axis(dim as isize)?;
    let len = *x.sizes().get(axis).filter(|&&len| len <= LONGEST).ok_or(Declined::Arguments)?;
    Ok((axis, len))
}

fn plan_sort<'a>(call: &'a Call) -> Plan<'a> {
    let (x, stable, dim, descending): (Tensor, bool, i64, bool) = call.arguments()?;
    call.at_least(x.len(), 32)?;
    let (axis, len) = line(&x, dim)?;
    call.is_exact(stable)?;
    require(x.distinct().len() == x.len(), Declined::UnusualTensor)?;
    let is_integer = !x.dtype().is_float() && x.dtype() != DType::Bool;
    let torch_has_radix_sort = x.sizes().len() == 1 && is_integer && !descending && len >= 32768;
    call.wins_if(!torch_has_radix_sort)?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let result = |number, dtype| match x.is_dense {
            true => writer.strided_result(number, dtype, (x.sizes(), x.strides())),
            false => writer.result_like(number, dtype, &[Operand::Tensor(&x)]),
        };
        let (mut values, mut indices) = (result(0, x.dtype())?, result(1, DType::I64)?);
        let to = Chosen { axis, values: &mut values.bools_as_bytes(), indices: &mut indices };
        sort(&writer.context, &writer.as_indexed(&x)?.bools_as_bytes(), descending, to)
    })
}

/// Which of several equal elements torch picks, and in what order, is an accident of its method. So
/// we settle only the rows that have one right answer, and torch does the rest.
fn plan_top<'a>(call: &'a Call) -> Plan<'a> {
    let (x, k, dim, largest, sorted): (Tensor, i64, i64, bool, bool) = call.arguments()?;
    call.at_least(x.len(), 16384)?;
    require(x.dtype() != DType::Bool, Declined::DType)?;
    let (axis, len) = line(&x, dim)?;
    require((1..=len as i64).contains(&k) && (sorted || k == 1), Declined::Arguments)?;
    let (k, count) = (k as usize, x.len() / len);
    let rows = match x.sizes().len() {
        rank if axis + 1 < rank => return Err(Declined::UnusualTensor),
        2 => View::clone(&x),
        _ if x.is_contiguous() => x.reshape(&[count, len]),
        _ => return Err(Declined::UnusualTensor),
    };
    // A row that turns out to have ties is read twice, so the first reading must be far quicker.
    // Other dtypes have so few values that their rows often do.
    let is_quick = len >= 128 && k * if count < 64 { 256 } else { 16 } <= len;
    call.wins_if(
        is_quick && rows.strides()[1] == 1 && matches!(x.dtype(), DType::F32 | DType::F64),
    )?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let sizes = [&x.sizes()[..axis], &[k]].concat();
        let (mut values, mut indices) =
            (writer.result(0, x.dtype(), &sizes)?, writer.result(1, DType::I64, &sizes)?);
        let (values, indices) =
            (&mut values.reshape(&[count, k]), &mut indices.reshape(&[count, k]));
        match top(&writer.context, &rows, largest, Chosen { axis: 1, values, indices })? {
            0 => Ok(()),
            open if 4 * open >= 3 * count => writer.use_torchs_kernel(),
            open => leave_open_rows(writer, &rows, open, largest, [values, indices]),
        }
    })
}

fn leave_open_rows(
    writer: &Writer,
    rows: &View,
    count: usize,
    largest: bool,
    [values, indices]: [&mut ViewMut; 2],
) -> Result<()> {
    let (written, k) = (indices.as_view().span().cast::<i64>(), indices.as_view().sizes()[1]);
    let mut numbers = large_buffer(count, || format!("list {count} rows"))?;
    numbers
        .extend((0..rows.sizes()[0] as i64).filter(|&row| written.get(row as usize * k) == OPEN));
    writer.use_torchs_topk(rows, &View::new(&numbers, &[count])?, largest, [values, indices])
}

fn plan_median<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dim, keep): (Tensor, i64, bool) = call.arguments()?;
    call.at_least(x.len(), 2048)?;
    require(x.dtype() != DType::Bool, Declined::DType)?;
    let (axis, len) = line(&x, dim)?;
    let shortest = if x.dtype().size() == 8 { 256 } else { 48 };
    call.wins_if(len >= shortest && x.strides()[axis] > 0)?;
    call.wins_if(!x.is_dense || !Sample::of(&x).is_ordered())?;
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
        median(&writer.context, &x, Chosen { axis, values, indices })
    })
}

fn plan_whole_median<'a>(call: &'a Call) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    call.at_least(x.len(), 4096)?;
    call.is_exact(!x.dtype().is_float())?;
    require(x.dtype() != DType::Bool, Declined::DType)?;
    require(x.is_dense && x.len() <= LONGEST, Declined::UnusualTensor)?;
    call.wins_if(!Sample::of(&x).is_ordered())?;
    call.then(&[x.dtype()], move |writer| {
        let (mut value, mut position) = (writer.result(0, x.dtype(), &[])?, [0i64]);
        let (values, indices) = (&mut value.reshape(&[1]), &mut ViewMut::new(&mut position, &[1])?);
        median(&writer.context, &x.in_memory_order(), Chosen { axis: 0, values, indices })
    })
}
