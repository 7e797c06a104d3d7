//! Checking C's pointers and sizes on their way to becoming views.

use std::ops::Range;

use crate::{DType, Error, Result, View, ViewMut};
pub(super) use symsum_base::abi::SymsumTensor;
use symsum_base::tensor::error::ensure;
use symsum_base::tensor::layout::Dims;

/// # Safety
/// A non-null `data` points to `len` valid values, which last for `'a` and are not written to
/// meanwhile.
pub(super) unsafe fn array<'a, T>(name: &str, data: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    check_array(name, data, len)?;
    // SAFETY: checked above, and promised by the caller.
    Ok(unsafe { std::slice::from_raw_parts(data, len) })
}

pub(super) fn check_array<T>(name: &str, data: *const T, len: usize) -> Result<()> {
    ensure!(!data.is_null() && data.is_aligned(), "{name} is null or misaligned");
    ensure!(len <= isize::MAX as usize / size_of::<T>(), "the length of {name} overflows: {len}");
    Ok(())
}

/// # Safety
/// A non-null `to` is writable.
pub(super) unsafe fn write<T>(name: &str, to: *mut T, value: T) -> Result<()> {
    ensure!(!to.is_null(), "{name} is null");
    // SAFETY: promised by the caller.
    unsafe { to.write_unaligned(value) };
    Ok(())
}

fn unsigned(name: &str, what: &str, values: &[i64]) -> Result<Dims> {
    ensure!(values.iter().all(|&value| value >= 0), "{name} has negative {what}: {values:?}");
    values.iter().map(|&value| usize::try_from(value).map_err(|_| Error::Overflow)).collect()
}

/// # Safety
/// The tensor's `sizes` and `strides` hold `rank` numbers. The view is read only if its memory
/// meets the terms of [`View::from_raw`].
pub(super) unsafe fn input<'a>(name: &str, tensor: Option<&'a SymsumTensor>) -> Result<View<'a>> {
    let tensor = tensor.ok_or_else(|| Error::Invalid(format!("{name} is null")))?;
    let dtype = DType::from_code(tensor.dtype)
        .ok_or_else(|| Error::Invalid(format!("{name} has the unknown dtype {}", tensor.dtype)))?;
    // SAFETY: promised by the caller.
    unsafe {
        let sizes = unsigned(name, "sizes", array("sizes", tensor.sizes, tensor.rank)?)?;
        let strides = if tensor.strides.is_null() {
            symsum_base::tensor::layout::row_major(&sizes)
        } else {
            unsigned(name, "strides", array("strides", tensor.strides, tensor.rank)?)?
        };
        View::describe(tensor.data.cast(), dtype, &sizes, &strides)
            .map_err(|error| Error::Invalid(format!("{name}: {error}")))
    }
}

/// An output, which must lie apart from `others`: the addresses of everything else in the call.
///
/// # Safety
/// As for [`input`], and its memory meets the terms of [`ViewMut::from_raw`], unless it is among
/// `others`.
pub(super) unsafe fn output<'a>(
    name: &str,
    tensor: Option<&'a SymsumTensor>,
    others: &[Range<usize>],
) -> Result<ViewMut<'a>> {
    // SAFETY: promised by the caller.
    let view = unsafe { input(name, tensor) }?;
    apart(name, view.addresses(), others)?;
    // SAFETY: promised by the caller, since it is not among `others`.
    unsafe { ViewMut::checked(view) }
}

pub(super) fn apart(name: &str, addresses: Range<usize>, others: &[Range<usize>]) -> Result<()> {
    let shares =
        |other: &Range<usize>| addresses.start.max(other.start) < addresses.end.min(other.end);
    ensure!(!others.iter().any(shares), "{name} shares memory with another argument");
    Ok(())
}

/// A dim, saturated so that one too large for this platform is still out of range.
pub(super) fn dim(dim: i64) -> isize {
    isize::try_from(dim).unwrap_or(isize::MAX)
}

/// The value of an enum, from its number.
pub(super) fn choice<T: Copy>(name: &str, all: &[T], number: u32) -> Result<T> {
    all.get(number as usize)
        .copied()
        .ok_or_else(|| Error::Invalid(format!("unknown {name} {number}")))
}
