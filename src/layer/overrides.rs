//! The overrides' entries.

use std::ffi::{CStr, c_char, c_void};

use crate::ffi::status::{SymsumStatus, guard};
use symsum_aten::{Call, Declined, OVERRIDES, Override, Profile, SymsumCall, SymsumExactness};
use symsum_base::driver::{Short, Span};
use symsum_base::simd::SimdLevel;
use symsum_base::tensor::dtype::DType;

/// An override, as the layer knows it.
#[repr(C)]
pub struct SymsumOverride {
    /// For `symsum_override`. It is NULL if there is no such override.
    pub handle: *const c_void,
    /// What `skip` calls it.
    pub name: *const c_char,
    /// When it gives torch's bits.
    pub exact: SymsumExactness,
    /// Unless the user has set a threshold, it takes no call on fewer elements.
    pub floor: usize,
    /// Whether its thresholds depend on no tensor's values.
    pub chooses_by_shape: bool,
    /// Whether it takes calls through `symsum_short_call`.
    pub has_short_path: bool,
    /// Whether their results are bools, and not float32.
    pub gives_bools: bool,
}

/// An elementwise call on `len` contiguous float32.
#[repr(C)]
pub struct SymsumShortCall {
    pub len: usize,
    pub first: *const c_void,
    /// It has `second_len` elements: `len`, or one for them all, or none.
    pub second: *const c_void,
    pub second_len: usize,
    /// Whether it is the form of `gelu` that uses `tanh`.
    pub by_tanh: bool,
    /// It is `first`, or overlaps neither input.
    pub out: *mut c_void,
}

/// The override of an overload of ATen's, such as "sum.dim_IntList".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_find_override(overload: *const c_char) -> SymsumOverride {
    // SAFETY: the layer passes a string.
    let overload = unsafe { CStr::from_ptr(overload) }.to_string_lossy();
    let found = OVERRIDES.iter().copied().flatten().find(|own| own.overloads.contains(&&*overload));
    let short_path = found
        .filter(|own| (own.is_used)())
        .and_then(|own| own.short_path)
        .filter(|path| path.is_used());
    SymsumOverride {
        chooses_by_shape: found.is_some_and(|own| own.chooses_by_shape),
        has_short_path: short_path.is_some(),
        gives_bools: short_path.is_some_and(|path| path.dtype() == DType::Bool),
        handle: found.map_or(std::ptr::null(), |own| std::ptr::from_ref(own).cast()),
        name: found.map_or(c"", |own| own.name).as_ptr(),
        exact: found.map_or(SymsumExactness::Never, |own| own.exact),
        floor: found.map_or(0, |own| if (own.is_used)() { own.floor } else { usize::MAX }),
    }
}

/// Offers a call to an override. If that declines, nothing is written, and `declined` is set to why.
/// `loses` is set if that is because torch is as fast, or for a dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_override(
    handle: *const c_void,
    call: &SymsumCall,
    declined: &mut *const c_char,
    loses: &mut bool,
) -> SymsumStatus {
    // SAFETY: the handle came from `symsum_find_override`, and is of a constant.
    let to = unsafe { &*handle.cast::<Override>() };
    guard(|| {
        let why = Call::offer(call, to)?.err();
        *declined = why.map_or(std::ptr::null(), |why| why.why().as_ptr());
        *loses = matches!(why, Some(Declined::Small | Declined::TorchIsFast | Declined::DType));
        Ok(())
    })
}

/// Offers a call to an override that has a short path. If that declines, nothing is written, and
/// `is_taken` stays as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_short_call(
    handle: *const c_void,
    call: &SymsumShortCall,
    is_taken: &mut bool,
) -> SymsumStatus {
    // SAFETY: as above.
    let to = unsafe { &*handle.cast::<Override>() };
    guard(|| {
        let Some(path) = to.short_path else { return Ok(()) };
        let inputs = [(call.first, call.len), (call.second, call.second_len)];
        // SAFETY: the layer has checked that the tensors have these elements, and only this thread
        // uses them.
        let (inputs, out) = unsafe {
            let read = |(data, len): (*const c_void, usize)| {
                Span::from_raw(data.cast_mut().cast(), len * size_of::<f32>())
            };
            (inputs.map(read), Span::from_raw(call.out.cast(), call.len * path.dtype().size()))
        };
        *is_taken = path.run(Short { level: SimdLevel::selected()?, inputs, out }, call.by_tanh);
        Ok(())
    })
}

/// Sets `name` to that of the profile of thresholds, which has `len` bytes and no terminator.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_profile(name: &mut *const c_char, len: &mut usize) -> SymsumStatus {
    guard(|| {
        let found = Profile::chosen()?.name;
        (*name, *len) = (found.as_ptr().cast(), found.len());
        Ok(())
    })
}
