//! The overrides' entries.

use std::ffi::{CStr, c_char, c_void};

use crate::ffi::status::{SymsumStatus, guard};
use symsum_aten::{Call, OVERRIDES, Override, Profile, SymsumCall, SymsumExactness};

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
}

/// The override of an overload of ATen's, such as "sum.dim_IntList".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_find_override(overload: *const c_char) -> SymsumOverride {
    // SAFETY: the layer passes a string.
    let overload = unsafe { CStr::from_ptr(overload) }.to_string_lossy();
    let found = OVERRIDES.iter().copied().flatten().find(|own| own.overloads.contains(&&*overload));
    SymsumOverride {
        handle: found.map_or(std::ptr::null(), |own| std::ptr::from_ref(own).cast()),
        name: found.map_or(c"", |own| own.name).as_ptr(),
        exact: found.map_or(SymsumExactness::Never, |own| own.exact),
        floor: found.map_or(0, |own| if (own.is_used)() { own.floor } else { usize::MAX }),
    }
}

/// Offers a call to an override. If that declines, nothing is written, and `declined` is set to why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_override(
    handle: *const c_void,
    call: &SymsumCall,
    declined: &mut *const c_char,
) -> SymsumStatus {
    // SAFETY: the handle came from `symsum_find_override`, and is of a constant.
    let to = unsafe { &*handle.cast::<Override>() };
    guard(|| {
        *declined = Call::offer(call, to)?.err().map_or(std::ptr::null(), |why| why.why().as_ptr());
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
