//! C entries for finding and counting, and for moving what was found.

use super::executor::{SymsumExecutor, call, call_in_place};
use super::status::SymsumStatus;
use super::tensor::{SymsumTensor, choice, input, output, write};
use crate::{Comparison, DType, Error, Matches, Predicate, Result, Value};
use symsum_base::tensor::error::ensure;

/// A condition on each element: `element comparison value`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SymsumPredicate {
    /// A `SymsumComparison`.
    pub comparison: u32,
    /// The value's `SymsumDtype`: I64 for `integer`, which integers are compared with exactly;
    /// or F32 or F64 for `real`, which they are rounded to that type to be compared with.
    /// Against floats, the value is rounded to their type.
    pub dtype: u32,
    /// The value, if it is an integer.
    pub integer: i64,
    /// The value, if it is not.
    pub real: f64,
}

impl SymsumPredicate {
    pub(super) fn parse(self) -> Result<Predicate> {
        let comparison = choice("comparison", &Comparison::ALL, self.comparison)?;
        let value = match DType::from_code(self.dtype) {
            Some(DType::I64) => Value::Int(self.integer),
            Some(DType::F32) => Value::F32(self.real as f32),
            Some(DType::F64) => Value::F64(self.real),
            _ => return Err(Error::Invalid("a predicate's dtype must be I64, F32 or F64".into())),
        };
        Ok(Predicate(comparison, value))
    }
}

/// The elements that a search found, as a bit each.
pub struct SymsumMatches(Matches);

fn found(matches: Option<&SymsumMatches>) -> Result<&Matches> {
    matches.map(|matches| &matches.0).ok_or_else(|| Error::Invalid("matches is null".into()))
}

/// Writes to `count` the number of elements of `x` that meet `predicate`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_count(
    x: Option<&SymsumTensor>,
    predicate: SymsumPredicate,
    count: *mut usize,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        write("count", count, crate::count(context, &input("x", x)?, predicate.parse()?))
    })
}

/// As `symsum_count`, and keeps the matches for `symsum_matches_write`. Free them with
/// `symsum_matches_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_find(
    x: Option<&SymsumTensor>,
    predicate: SymsumPredicate,
    count: *mut usize,
    matches: *mut *mut SymsumMatches,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        ensure!(!matches.is_null(), "matches is null");
        let found = Matches::find(context, &input("x", x)?, predicate.parse()?)?;
        write("count", count, found.len())?;
        write("matches", matches, Box::into_raw(Box::new(SymsumMatches(found))))
    })
}

/// Writes the matches, in row-major order, to the I64 tensor `out`: their positions if its shape
/// is [count], or their coordinates if it is [count, rank].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_matches_write(
    matches: Option<&SymsumMatches>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    call(executor, |context| {
        let matches = found(matches)?;
        // SAFETY: the header's contract.
        let mut out = unsafe { output("out", out, &[]) }?;
        match out.as_view().sizes() {
            [_] => matches.write_flat(context, &mut out),
            _ => matches.write_coordinates(context, &mut out),
        }
    })
}

/// Frees what `symsum_find` made. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_matches_free(matches: *mut SymsumMatches) {
    if !matches.is_null() {
        // SAFETY: the pointer came from `symsum_find`.
        drop(unsafe { Box::from_raw(matches) });
    }
}

/// Copies the part of `x` that the matches select to `out`. The axes of `x` from `dim` on start
/// with the shape that was searched, and `out` has one axis of length `count` in their place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_matches_gather(
    matches: Option<&SymsumMatches>,
    x: Option<&SymsumTensor>,
    dim: usize,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let x = input("x", x)?;
        found(matches)?.gather(context, &x, dim, &mut output("out", out, &[x.addresses()])?)
    })
}

/// The reverse of `symsum_matches_gather`, from `values` that broadcast to the selection's shape.
/// It writes no other element of `x`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_matches_scatter(
    matches: Option<&SymsumMatches>,
    values: Option<&SymsumTensor>,
    x: Option<&SymsumTensor>,
    dim: usize,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call_in_place(executor, |context| unsafe {
        let values = input("values", values)?;
        found(matches)?.scatter(context, &values, &mut output("x", x, &[values.addresses()])?, dim)
    })
}

/// Sets the elements of `x` at which `mask` is true to `value`, which has rank 0 and the dtype of
/// `x`. The mask is BOOL, and broadcasts to the shape of `x`. It writes no other element.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_masked_fill(
    x: Option<&SymsumTensor>,
    mask: Option<&SymsumTensor>,
    value: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call_in_place(executor, |context| unsafe {
        let (mask, value) = (input("mask", mask)?, input("value", value)?);
        let mut x = output("x", x, &[mask.addresses(), value.addresses()])?;
        crate::masked_fill(context, &mut x, &mask, &value)
    })
}

/// Copies the rows of the matrix `x` that the I64 vector `indices` names to those of `out`. A
/// negative index counts from the end. `x` and `out` have one dtype, which is not BOOL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_take(
    x: Option<&SymsumTensor>,
    indices: Option<&SymsumTensor>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let (x, indices) = (input("x", x)?, input("indices", indices)?);
        let mut out = output("out", out, &[x.addresses(), indices.addresses()])?;
        crate::take(context, &x, &indices, &mut out)
    })
}
