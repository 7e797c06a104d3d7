//! `x[mask] = values`, and the same with `accumulate`, which is the backward pass of `x[mask]`
//! and of `x[numbers]`.

use super::scatter;
use super::support::{
    Call, Declined, MaskIndex, Override, Plan, Tensor, Written, find_set, require,
};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;
use symsum_selection::elementwise::add;

pub(super) const OVERRIDES: &[Override] =
    &[Override::exact(c"index_put", &["_index_put_impl_"], plan)];

/// On fewer elements, our fixed cost for a call outweighs the gain. Set on a Zen 4.
const FEWEST_ELEMENTS: usize = 4096;
/// To accumulate takes us three passes. Torch takes one, which is quick if each element of the mask
/// stands for more elements of `x` than this. Set on an Ice Lake.
const MOST_ELEMENTS_FOR_EACH_IN_MASK: usize = 16;
/// Torch's threads share the indices of an accumulation of float32, where each of ours reads them all.
/// So we win on up to this many threads. Set on an Ice Lake, by `bench cores`.
const MOST_THREADS_TO_ACCUMULATE: u32 = 8;

fn plan<'a>(call: &'a Call) -> Plan<'a> {
    let (target, indices, values, accumulate): (Written, Vec<Option<Tensor>>, Tensor, bool) =
        call.arguments()?;
    if let [Some(numbers)] = &indices[..]
        && numbers.dtype() == DType::I64
    {
        call.at_least(values.len(), scatter::FEWEST_ELEMENTS)?;
        require(accumulate, Declined::Arguments)?;
        let is_shared = values.dtype() == DType::F32;
        call.wins_if(!is_shared || call.thread_count() <= MOST_THREADS_TO_ACCUMULATE)?;
        return scatter::plan_rows(
            call,
            target,
            View::clone(numbers),
            &values,
            scatter::ADD,
            scatter::NegativeIndices::CountFromTheEnd,
        );
    }
    let x = target.tensor();
    call.at_least(x.len(), FEWEST_ELEMENTS)?;
    let index = MaskIndex::new(x, indices)?;
    let dtype = x.dtype();
    // Torch hands a single value on to `masked_fill_`.
    require(accumulate || values.len() != 1, Declined::Arguments)?;
    require(values.dtype() == dtype && !(accumulate && dtype == DType::Bool), Declined::DType)?;
    call.wins_from(|| index.threshold(x))?;
    call.wins_if(!accumulate || x.len() <= MOST_ELEMENTS_FOR_EACH_IN_MASK * index.mask.len())?;
    let matches = find_set(call, &index.mask)?;
    let sizes = index.replace(x.sizes(), matches.len());
    values.expect_broadcast("values", &sizes)?;
    call.then(&[], move |writer| {
        let context = &writer.context;
        let mut x = writer.in_place(target)?;
        if !accumulate {
            return matches.scatter(context, &writer.as_indexed(&values)?, &mut x, index.dim);
        }
        let mut before = writer.scratch(dtype, &sizes)?;
        let mut sums = writer.scratch(dtype, &sizes)?;
        matches.gather(context, x.as_view(), index.dim, &mut before)?;
        add(context, before.as_view(), &values, &mut sums)?;
        matches.scatter(context, sums.as_view(), &mut x, index.dim)
    })
}
