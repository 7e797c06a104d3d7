//! `x[mask] = values`, and the same with `accumulate`, which is the backward pass of `x[mask]`
//! and of `x[numbers]`.

use super::scatter;
use super::support::{
    Call, Declined, MaskIndex, Override, Plan, Tensor, Written, find_set, require,
};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_selection::elementwise::add;
use symsum_selection::indexing::Combine;

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"index_put", &["_index_put_impl_"], plan)];

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (target, indices, values, accumulate): (Written, Vec<Option<Tensor>>, Tensor, bool) =
        call.arguments()?;
    if let [Some(numbers)] = &indices[..]
        && numbers.dtype() == DType::I64
    {
        call.at_least(values.len(), scatter::LEAST)?;
        require(accumulate, Declined::Arguments)?;
        return scatter::plan_rows(
            call,
            target,
            View::clone(numbers),
            &values,
            (Combine::Add, true),
            true,
        );
    }
    let x = target.tensor();
    call.at_least(x.len(), 4096)?;
    let (index, dtype) = (MaskIndex::new(x, indices)?, x.dtype());
    // Torch hands a single value on to `masked_fill_`.
    require(accumulate || values.len() != 1, Declined::Arguments)?;
    require(values.dtype() == dtype && !(accumulate && dtype == DType::Bool), Declined::DType)?;
    call.wins_from(|| index.threshold(x))?;
    // To accumulate takes us three passes. Torch's one is quick along the rows that a mask picks.
    call.wins_if(!accumulate || x.len() <= 16 * index.mask.len())?;
    let matches = find_set(call, &index.mask)?;
    let sizes = index.replace(x.sizes(), matches.len());
    values.expect_broadcast("values", &sizes)?;
    call.then(&[], move |writer| {
        let (context, mut x) = (&writer.context, writer.in_place(target)?);
        if !accumulate {
            return matches.scatter(context, &writer.as_indexed(&values)?, &mut x, index.dim);
        }
        let (mut before, mut sums) =
            (writer.scratch(dtype, &sizes)?, writer.scratch(dtype, &sizes)?);
        matches.gather(context, x.as_view(), index.dim, &mut before)?;
        add(context, before.as_view(), &values, &mut sums)?;
        matches.scatter(context, sums.as_view(), &mut x, index.dim)
    })
}
