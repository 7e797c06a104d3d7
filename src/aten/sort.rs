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

/// On fewer elements, our fixed cost for a call outweighs the gain: for `sort`, for `topk`, and for
/// the median of a whole tensor. Set on an Ice Lake.
const FEWEST_ELEMENTS_TO_SORT: usize = 32;
const FEWEST_ELEMENTS_OF_TOPK: usize = 16384;
const FEWEST_ELEMENTS_OF_WHOLE_MEDIAN: usize = 4096;
/// The same for medians along an axis. Set on a Zen 3.
const FEWEST_ELEMENTS_OF_MEDIANS: usize = 2048;
/// From this length, torch sorts a vector of integers upwards by a radix sort, which is as fast as
/// ours. The number is torch's, and does not depend on the processor.
pub(super) const TORCHS_RADIX_SORT_FROM: usize = 32768;
/// In `topk`, a row that turns out to have ties is read twice, so our reading must be far quicker
/// than torch's. It is on rows of this length. Set on an Ice Lake.
const SHORTEST_ROW_OF_TOPK: usize = 128;
/// For the same reason a row must be many times as long as `k`: the first of these times if there
/// are under [`MANY_ROWS`], and otherwise the second. Set on an Ice Lake.
const LEAST_RATIO_WITH_FEW_ROWS: usize = 256;
const LEAST_RATIO_WITH_MANY_ROWS: usize = 16;
const MANY_ROWS: usize = 64;
/// The shortest line on which our median wins, for elements of 8 bytes and for narrower ones. Set
/// on an Ice Lake.
const SHORTEST_MEDIAN_OF_8_BYTES: usize = 256;
const SHORTEST_MEDIAN: usize = 48;

/// The lines that a call works on.
struct Line {
    /// The axis along which they lie.
    axis: usize,
    /// The elements in each.
    len: usize,
}

fn line(x: &Tensor, dim: i64) -> Planned<Line> {
    let axis = x.axis(dim as isize)?;
    let len = *x.sizes().get(axis).filter(|&&len| len <= LONGEST).ok_or(Declined::Arguments)?;
    Ok(Line { axis, len })
}

fn plan_sort<'a>(call: &'a Call) -> Plan<'a> {
    let (x, stable, dim, descending): (Tensor, bool, i64, bool) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS_TO_SORT)?;
    let Line { axis, len } = line(&x, dim)?;
    call.is_exact(stable)?;
    require(x.distinct().len() == x.len(), Declined::UnusualTensor)?;
    let is_integer = !x.dtype().is_float() && x.dtype() != DType::Bool;
    let torch_has_radix_sort =
        x.sizes().len() == 1 && is_integer && !descending && len >= TORCHS_RADIX_SORT_FROM;
    call.wins_if(!torch_has_radix_sort)?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let result = |number, dtype| match x.is_dense {
            true => writer.strided_result(number, dtype, x.sizes(), x.strides()),
            false => writer.result_like(number, dtype, &[Operand::Tensor(&x)]),
        };
        let mut values = result(0, x.dtype())?;
        let mut indices = result(1, DType::I64)?;
        let to = Chosen { axis, values: &mut values.bools_as_bytes(), indices: &mut indices };
        sort(&writer.context, &writer.as_indexed(&x)?.bools_as_bytes(), descending, to)
    })
}

/// Which of several equal elements torch picks, and in what order, is an accident of its method. So
/// we settle only the rows that have one right answer, and torch does the rest.
fn plan_top<'a>(call: &'a Call) -> Plan<'a> {
    let (x, k, dim, largest, sorted): (Tensor, i64, i64, bool, bool) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS_OF_TOPK)?;
    require(x.dtype() != DType::Bool, Declined::DType)?;
    let Line { axis, len } = line(&x, dim)?;
    require((1..=len as i64).contains(&k) && (sorted || k == 1), Declined::Arguments)?;
    let k = k as usize;
    let count = x.len() / len;
    let rows = match x.sizes().len() {
        rank if axis + 1 < rank => return Err(Declined::UnusualTensor),
        2 => View::clone(&x),
        _ if x.is_contiguous() => x.reshape(&[count, len]),
        _ => return Err(Declined::UnusualTensor),
    };
    call.wins_if(top_wins(&rows, k))?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let sizes = [&x.sizes()[..axis], &[k]].concat();
        let mut values = writer.result(0, x.dtype(), &sizes)?;
        let mut indices = writer.result(1, DType::I64, &sizes)?;
        let values = &mut values.reshape(&[count, k]);
        let indices = &mut indices.reshape(&[count, k]);
        match top(&writer.context, &rows, largest, Chosen { axis: 1, values, indices })? {
            0 => Ok(()),
            // If three quarters of the rows are open, torch may as well do them all.
            open if 4 * open >= 3 * count => writer.use_torchs_kernel(),
            open => leave_open_rows(writer, &rows, open, largest, values, indices),
        }
    })
}

/// Whether we are quicker to pick `k` elements from each row of the matrix `rows`.
fn top_wins(rows: &View, k: usize) -> bool {
    let len = rows.sizes()[1];
    let ratio = if rows.sizes()[0] < MANY_ROWS {
        LEAST_RATIO_WITH_FEW_ROWS
    } else {
        LEAST_RATIO_WITH_MANY_ROWS
    };
    // Other dtypes have so few values that their rows often have ties.
    let has_few_ties = matches!(rows.dtype(), DType::F32 | DType::F64);
    len >= SHORTEST_ROW_OF_TOPK && k * ratio <= len && rows.strides()[1] == 1 && has_few_ties
}

/// Has torch write the `count` rows that our kernel has marked as [`OPEN`], because of their ties.
fn leave_open_rows(
    writer: &Writer,
    rows: &View,
    count: usize,
    largest: bool,
    values: &mut ViewMut,
    indices: &mut ViewMut,
) -> Result<()> {
    let written = indices.as_view().span().cast::<i64>();
    let k = indices.as_view().sizes()[1];
    let mut numbers = large_buffer(count, || format!("list {count} rows"))?;
    numbers
        .extend((0..rows.sizes()[0] as i64).filter(|&row| written.get(row as usize * k) == OPEN));
    writer.use_torchs_topk(rows, &View::new(&numbers, &[count])?, largest, values, indices)
}

fn plan_median<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dim, keep): (Tensor, i64, bool) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS_OF_MEDIANS)?;
    require(x.dtype() != DType::Bool, Declined::DType)?;
    let Line { axis, .. } = line(&x, dim)?;
    check_median_wins(call, &x, axis)?;
    // Torch's functions pass empty `out=` tensors. It resizes any others twice, and warns.
    require(call.outs_are_empty(), Declined::Output)?;
    call.then(&[x.dtype(), DType::I64], move |writer| {
        let mut kept = Dims::from_slice(x.sizes());
        kept[axis] = 1;
        let mut sizes = kept.clone();
        if !keep {
            sizes.remove(axis);
        }
        let mut values = writer.result(0, x.dtype(), &sizes)?;
        let mut indices = writer.result(1, DType::I64, &sizes)?;
        let values = &mut values.reshape(&kept);
        let indices = &mut indices.reshape(&kept);
        median(&writer.context, &x, Chosen { axis, values, indices })
    })
}

fn check_median_wins(call: &Call, x: &Tensor, axis: usize) -> Planned<()> {
    let shortest = if x.dtype().size() == 8 { SHORTEST_MEDIAN_OF_8_BYTES } else { SHORTEST_MEDIAN };
    call.wins_if(x.sizes()[axis] >= shortest && x.strides()[axis] > 0)?;
    call.wins_if(!x.is_dense || !Sample::of(x).is_ordered())
}

fn plan_whole_median<'a>(call: &'a Call) -> Plan<'a> {
    let (x,): (Tensor,) = call.arguments()?;
    call.at_least(x.len(), FEWEST_ELEMENTS_OF_WHOLE_MEDIAN)?;
    call.is_exact(!x.dtype().is_float())?;
    require(x.dtype() != DType::Bool, Declined::DType)?;
    require(x.is_dense && x.len() <= LONGEST, Declined::UnusualTensor)?;
    call.wins_if(!Sample::of(&x).is_ordered())?;
    call.then(&[x.dtype()], move |writer| {
        let mut value = writer.result(0, x.dtype(), &[])?;
        let mut position = [0i64];
        let values = &mut value.reshape(&[1]);
        let indices = &mut ViewMut::new(&mut position, &[1])?;
        median(&writer.context, &x.in_memory_order(), Chosen { axis: 0, values, indices })
    })
}
