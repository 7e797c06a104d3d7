//! C entries for finding, counting and selecting.

use super::executor::{SymsumExecutor, call};
use super::status::SymsumStatus;
use super::tensor::{SymsumTensor, input, output, write};
use crate::tensor::error::ensure;
use crate::{Comparison, DType, Error, Matches, Predicate, Result, Value};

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
    fn parse(self) -> Result<Predicate> {
        let comparison = Comparison::ALL.get(self.comparison as usize);
        let comparison = comparison
            .ok_or_else(|| Error::Invalid(format!("unknown comparison {}", self.comparison)))?;
        let value = match DType::from_code(self.dtype) {
            Some(DType::I64) => Value::Int(self.integer),
            Some(DType::F32) => Value::F32(self.real as f32),
            Some(DType::F64) => Value::F64(self.real),
            _ => return Err(Error::Invalid("a predicate's dtype must be I64, F32 or F64".into())),
        };
        Ok(Predicate(*comparison, value))
    }
}

/// The elements that a search found, as a bit each.
pub struct SymsumMatches(Matches);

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
        let SymsumMatches(matches) =
            matches.ok_or_else(|| Error::Invalid("matches is null".into()))?;
        // SAFETY: the header's contract.
        let mut out = unsafe { output("out", out, &[]) }?;
        match out.0.sizes() {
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

/// Writes `a` where the BOOL tensor `condition` is true and `b` where it is not. The three
/// broadcast to the shape of `out`, whose dtype `a` and `b` have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_where(
    condition: Option<&SymsumTensor>,
    a: Option<&SymsumTensor>,
    b: Option<&SymsumTensor>,
    out: Option<&SymsumTensor>,
    executor: Option<&SymsumExecutor>,
) -> SymsumStatus {
    // SAFETY: the header's contract.
    call(executor, |context| unsafe {
        let (condition, a, b) = (input("condition", condition)?, input("a", a)?, input("b", b)?);
        let mut out = output("out", out, &[condition.addresses(), a.addresses(), b.addresses()])?;
        crate::select(context, &condition, &a, &b, &mut out)
    })
}
