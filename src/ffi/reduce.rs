//! C entries for the reductions.

use smallvec::SmallVec;

use super::executor::{SymsumExecutor, call};
use super::status::SymsumStatus;
use super::tensor::{self, SymsumTensor, array, input, output};
use crate::{Context, Result, View, ViewMut};

/// # Safety
/// The header's contract.
unsafe fn reduce(
    reduction: fn(&Context, &View, &[isize], &mut ViewMut) -> Result<()>,
    [x, out]: [Option<&SymsumTensor>; 2],
    (dims, dim_count): (*const i64, usize),
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: passed on from the caller.
    call(executor, |context| unsafe {
        let x = input("x", x)?;
        let dims: SmallVec<[isize; 6]> =
            array("dims", dims, dim_count)?.iter().map(|&dim| tensor::dim(dim)).collect();
        reduction(context, &x, &dims, &mut output("out", out, &[x.addresses()])?)
    })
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
