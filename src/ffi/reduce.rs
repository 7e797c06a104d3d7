//! C entries for the reductions.

use smallvec::SmallVec;

use super::executor::{SymsumExecutor, call};
use super::status::SymsumStatus;
use super::tensor::{self, SymsumTensor, array, choice, input, output};
use crate::{Context, Error, Norm, Result, Spread, View, ViewMut};

/// # Safety
/// The header's contract.
unsafe fn reduce(
    reduction: impl FnOnce(&Context, &View, &[isize], &mut ViewMut) -> Result<()>,
    [x, out]: [Option<&SymsumTensor>; 2],
    dims: (*const i64, usize),
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: passed on from the caller.
    unsafe {
        reduce_to_two([x, out, None], dims, executor, |context, x, dims, out, _| {
            reduction(context, x, dims, required(out)?)
        })
    }
}

/// The same with two outputs, which may be null.
///
/// # Safety
/// The header's contract.
unsafe fn reduce_to_two(
    [x, first, second]: [Option<&SymsumTensor>; 3],
    (dims, dim_count): (*const i64, usize),
    executor: Option<&SymsumExecutor>,
    reduction: impl FnOnce(&Context, &View, &[isize], Output, Output) -> Result<()>,
) -> SymsumStatus {
    // SAFETY: passed on from the caller.
    call(executor, |context| unsafe {
        let x = input("x", x)?;
        let dims: SmallVec<[isize; 6]> =
            array("dims", dims, dim_count)?.iter().map(|&dim| tensor::dim(dim)).collect();
        let mut first = first.map(|out| output("out", Some(out), &[x.addresses()])).transpose()?;
        let others = [x.addresses(), first.as_ref().map_or(0..0, |out| out.as_view().addresses())];
        let mut second = second.map(|out| output("out", Some(out), &others)).transpose()?;
        reduction(context, &x, &dims, first.as_mut(), second.as_mut())
    })
}

type Output<'a, 'b> = Option<&'a mut ViewMut<'b>>;

fn required<'a, 'b>(out: Output<'a, 'b>) -> Result<&'a mut ViewMut<'b>> {
    out.ok_or_else(|| Error::Invalid("out is null".into()))
}

/// Sums `x` over `dims`, or over everything if there are none. `out` has the shape of `x`, with
/// each reduced dim dropped or of length 1. Its dtype is that of a float `x` or a wider float; for
/// integers and bool, any integer type, F32 or F64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_sum(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { reduce(crate::sum, [x, out], (dims, dim_count), executor) }
}

/// As `symsum_sum`, divided by the number of terms. `out` holds floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_mean(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { reduce(crate::mean, [x, out], (dims, dim_count), executor) }
}

/// As `symsum_sum`, counting the elements that are not zero. `out` is I64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_count_nonzero(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { reduce(crate::count_nonzero, [x, out], (dims, dim_count), executor) }
}

/// As `symsum_sum`, for whether any element is not zero. Both tensors are BOOL or U8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_any(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { reduce(crate::any, [x, out], (dims, dim_count), executor) }
}

/// As `symsum_any`, for whether none is zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_all(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { reduce(crate::all, [x, out], (dims, dim_count), executor) }
}

/// As `symsum_sum`, for where the largest element first lies, counted row-major over `dims`, which
/// hold 1 to 2^31 - 1 elements. `indices` is I64. `values` gets the element, or is NULL. NaN wins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_argmax(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    indices: Option<&SymsumTensor>,
    values: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        reduce_to_two(
            [x, indices, values],
            (dims, dim_count),
            executor,
            |context, x, dims, indices, values| {
                crate::argmax(context, x, dims, required(indices)?, values)
            },
        )
    }
}

/// As `symsum_argmax`, for the smallest element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_argmin(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    indices: Option<&SymsumTensor>,
    values: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        reduce_to_two(
            [x, indices, values],
            (dims, dim_count),
            executor,
            |context, x, dims, indices, values| {
                crate::argmin(context, x, dims, required(indices)?, values)
            },
        )
    }
}

/// As `symsum_sum`, for the smallest and the largest element, in the dtype of `x`. Either output may
/// be NULL. A NaN makes both NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_min_max(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    min: Option<&SymsumTensor>,
    max: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe { reduce_to_two([x, min, max], (dims, dim_count), executor, crate::min_max) }
}

/// As `symsum_sum`, for the variance or the deviation of floats. `mean` gets their mean, in the dtype
/// of `out`, or is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_variance(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    spread: Spread,
    out: Option<&SymsumTensor>,
    mean: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        reduce_to_two([x, out, mean], (dims, dim_count), executor, |context, x, dims, out, mean| {
            crate::variance(context, x, dims, spread, required(out)?, mean)
        })
    }
}

/// As `symsum_sum`, for a `SymsumNorm` of floats, in their dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_norm(
    x: Option<&SymsumTensor>,
    dims: *const i64,
    dim_count: usize,
    norm: u32,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    unsafe {
        reduce(
            |context, x, dims, out| {
                crate::norm(context, x, choice("norm", &Norm::ALL, norm)?, dims, out)
            },
            [x, out],
            (dims, dim_count),
            executor,
        )
    }
}
