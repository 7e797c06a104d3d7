//! `x[mask]`, `x[numbers]`, `x[rows, columns]` and `index_select`.

use super::support::{
    Call, Declined, MaskIndex, NEVER, Operand, Override, Plan, Tensor, find_set, require,
};
use symsum_base::driver::map;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::layout::{Dims, row_major};
use symsum_base::tensor::view::ViewMut;
use symsum_selection::indexing::{check_rows, take_checked, take_elements};

pub(super) const OVERRIDES: &[Override] = &[
    Override::exact(c"index", &["index.Tensor"], plan).at_any_size(),
    Override::exact(c"index_select", &["index_select"], plan_select),
];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;
/// The same for the elements that are picked by numbers, rather than by a mask. Set on a Zen 4.
const FEWEST_ELEMENTS_BY_NUMBERS: usize = 16384;
/// In `x[numbers]` torch works out the place of each element, unless a row is wider than this. Set
/// on a Zen 4.
const WIDEST_ROW_TO_INDEX: usize = 16;
/// In `index_select` it copies a row that is wider than this as quickly as we do. Set on an Ice Lake.
const WIDEST_ROW_TO_SELECT: usize = 4;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (x, indices): (Tensor, Vec<Option<Tensor>>) = call.arguments()?;
    if let [Some(numbers)] = &indices[..]
        && numbers.dtype() == DType::I64
    {
        return plan_by_numbers(call, x, numbers.clone());
    }
    if let [Some(rows), Some(columns)] = &indices[..]
        && rows.dtype() == DType::I64
    {
        return plan_elements(call, x, [rows.clone(), columns.clone()]);
    }
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    let index = MaskIndex::new(&x, indices)?;
    call.wins_from(|| index.threshold(&x))?;
    let matches = find_set(call, &index.mask)?;
    call.then(&[x.dtype()], move |writer| {
        // To get torch's layout, give its iterator the operands that torch would: `x`, with a
        // stride of 0 along the new axis, and an index that varies only along that axis.
        let sizes = index.replace(x.sizes(), matches.len());
        let strides = index.replace(x.strides(), 0);
        let mut positions = Dims::from_elem(1, sizes.len());
        positions[index.dim] = matches.len();
        let inputs =
            [Operand::Strided { sizes: &sizes, strides: &strides }, Operand::Sizes(&positions)];
        let mut out = writer.elementwise_result(x.dtype(), &inputs)?;
        matches.gather(&writer.context, &writer.as_indexed(&x)?, index.dim, &mut out)
    })
}

fn plan_by_numbers<'a>(call: &'a Call, x: Tensor<'a>, numbers: Tensor<'a>) -> Plan<'a> {
    let has_rows = !x.sizes().is_empty() && !x.is_empty();
    require(has_rows && !numbers.sizes().is_empty(), Declined::Arguments)?;
    let rows = x.sizes()[0];
    let width = x.len() / x.sizes()[0];
    let count = numbers.len();
    call.at_least(count.checked_mul(width).ok_or(Declined::Refused)?, FEWEST_ELEMENTS)?;
    // Even the stride of an axis of length 1 in `numbers` would show in those of torch's result.
    let is_row_major = numbers.strides() == &row_major(numbers.sizes())[..];
    require((x.is_contiguous() || x.sizes().len() == 1) && is_row_major, Declined::UnusualTensor)?;
    // We would first make every bool of `x` 0 or 1, even in the rows that are not picked.
    let many_bools = x.dtype() == DType::Bool && rows > count;
    call.wins_from(|| {
        if width > WIDEST_ROW_TO_INDEX || many_bools { NEVER } else { FEWEST_ELEMENTS_BY_NUMBERS }
    })?;
    let flat = numbers.reshape(&[count]);
    check_rows(&call.context(), &flat, rows)?;

    call.then(&[x.dtype()], move |writer| {
        // To get torch's layout, give its iterator the operands that torch would: `x` and
        // `numbers`, each repeated along the axes of the other.
        let outer = numbers.sizes();
        let inner = &x.sizes()[1..];
        let sizes = [outer, inner].concat();
        let strides = [&vec![0; outer.len()], &x.strides()[1..]].concat();
        let positions = [outer, &vec![1; inner.len()]].concat();
        let inputs =
            [Operand::Strided { sizes: &sizes, strides: &strides }, Operand::Sizes(&positions)];
        let mut out = writer.elementwise_result(x.dtype(), &inputs)?;

        let source = writer.as_indexed(&x)?.as_rows().expect("it is a vector, or contiguous");
        let fill = |out: &mut ViewMut| {
            take_checked(&writer.context, &source, &flat, &mut out.reshape(&[count, width]));
        };
        if out.as_view().is_contiguous() {
            fill(&mut out);
        } else {
            // Axes of length 1 can lead the iterator to another order.
            let mut packed = writer.scratch(x.dtype(), &sizes)?;
            fill(&mut packed);
            map::copy(&writer.context, packed.as_view(), &mut out);
        }
        Ok(())
    })
}

fn plan_elements<'a>(call: &'a Call, x: Tensor<'a>, indices: [Tensor<'a>; 2]) -> Plan<'a> {
    let count = indices[0].len();
    call.at_least(count, FEWEST_ELEMENTS)?;
    let are_vectors = indices.iter().all(|numbers| numbers.sizes() == [count]);
    require(x.sizes().len() == 2 && are_vectors, Declined::Arguments)?;
    require(x.dtype() != DType::Bool && indices[1].dtype() == DType::I64, Declined::DType)?;
    call.wins_from(|| FEWEST_ELEMENTS_BY_NUMBERS)?;
    for (numbers, &len) in indices.iter().zip(x.sizes()) {
        check_rows(&call.context(), numbers, len)?;
    }
    call.then(&[x.dtype()], move |writer| {
        let mut out = writer.result(0, x.dtype(), &[count])?;
        take_elements(&writer.context, &x, [&indices[0], &indices[1]], &mut out)
    })
}

fn plan_select<'a>(call: &'a Call) -> Plan<'a> {
    let (x, dim, numbers): (Tensor, i64, Tensor) = call.arguments()?;
    call.at_least(numbers.len(), FEWEST_ELEMENTS)?;
    require(
        !x.is_empty() && x.axis(dim as isize)? == 0 && numbers.sizes().len() == 1,
        Declined::Arguments,
    )?;
    require(x.dtype() != DType::Bool && numbers.dtype() == DType::I64, Declined::DType)?;
    let rows = x.as_rows().ok_or(Declined::UnusualTensor)?;
    // Torch has a quick loop for a vector.
    call.wins_if(rows.sizes()[1] <= WIDEST_ROW_TO_SELECT && x.sizes().len() != 1)?;
    require(!check_rows(&call.context(), &numbers, x.sizes()[0])?, Declined::Refused)?;
    call.then(&[x.dtype()], move |writer| {
        let mut out = writer.result(0, x.dtype(), &[numbers.sizes(), &x.sizes()[1..]].concat())?;
        take_checked(
            &writer.context,
            &rows,
            &numbers,
            &mut out.reshape(&[numbers.len(), rows.sizes()[1]]),
        );
        Ok(())
    })
}
