//! The C ABI. `cpp/include/symsum/symsum.h` is generated from this module by `make header`.
//!
//! Each entry turns its arguments into views, calls the safe API, and turns the outcome, or a
//! panic, into a status.

mod activation;
mod batch_norm;
mod elementwise;
pub(crate) mod executor;
mod paired;
mod pool;
mod reduce;
mod search;
pub(crate) mod status;
pub(crate) mod tensor;

use std::ffi::{c_char, c_void};

use status::{SymsumStatus, guard};
use tensor::SymsumTensor;

use crate::{SimdLevel, ViewMut};

/// The version of this interface. A library serves every program compiled with its own version of
/// this header, or an earlier one.
pub const SYMSUM_ABI_VERSION: u32 = 2;

/// The `SYMSUM_ABI_VERSION` of the library that is linked. The first version lacks this entry.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_abi_version() -> u32 {
    SYMSUM_ABI_VERSION
}

/// Writes the name of the SIMD level in use, with its terminator, to `name`, which holds 16 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_simd_level(name: *mut c_char) -> SymsumStatus {
    guard(|| {
        let level = SimdLevel::selected()?.name();
        let mut text = [0; 16];
        text[..level.len()].copy_from_slice(level.as_bytes());
        // SAFETY: the caller provides 16 bytes.
        unsafe { tensor::write("name", name.cast(), text) }
    })
}

/// Fails if two elements of `x` share an address, as every output is checked. It looks only at the
/// sizes and strides, so `data` may be any address but NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_check_overlap(x: Option<&SymsumTensor>) -> SymsumStatus {
    // SAFETY: the header's contract for the sizes and strides, and the view is dropped unused.
    guard(|| unsafe { ViewMut::checked(tensor::input("x", x)?) }.map(drop))
}

/// Asks Linux to back a fresh buffer of 4 MiB or more with huge pages, which makes the first
/// write several times faster. The advice lasts until the memory is unmapped, so it suits a mapping
/// of the caller's own better than malloc's heap. `SYMSUM_HUGEPAGES=0` turns it off.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_advise_huge_pages(data: *const c_void, bytes: usize) {
    crate::advise_huge_pages(data.cast(), bytes);
}
