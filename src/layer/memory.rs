//! The memory pool's entries.

use std::ffi::c_void;
use std::panic::catch_unwind;

use crate::memory;

/// `bytes` bytes from the pool, or NULL if there are none. With `fresh`, they are a new mapping.
/// Sets whether `symsum_memory_declare` could do anything for them.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_memory_allocate(
    bytes: usize,
    fresh: bool,
    needs_purpose: &mut bool,
) -> *mut c_void {
    let block = catch_unwind(|| memory::allocate(bytes, fresh)).ok().flatten().unwrap_or_default();
    *needs_purpose = block.needs_purpose;
    std::ptr::with_exposed_provenance_mut(block.address)
}

/// Says whether all of a new block is about to be written. If so it gets huge pages at once, and if
/// not it may lose its old contents, so call this before anything is written to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_memory_declare(data: *mut c_void, will_be_filled: bool) {
    // SAFETY: promised by the caller.
    _ = catch_unwind(|| unsafe { memory::declare(data.addr(), will_be_filled) });
}

/// Frees `data` if it came from the pool, and returns whether it did.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn symsum_memory_free(data: *mut c_void) -> bool {
    // SAFETY: the caller has done with it. Only a block of the pool's could lead to a panic.
    catch_unwind(|| unsafe { memory::free(data.addr()) }).unwrap_or(true)
}

/// Sets whether the pool keeps freed memory for reuse.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_memory_keep(keeps: bool) {
    _ = catch_unwind(|| memory::keep(keeps));
}

/// Gives the pool's idle memory back to Linux.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_memory_release() {
    _ = catch_unwind(memory::release);
}

/// What the pool holds.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_memory_usage() -> memory::SymsumPoolUsage {
    catch_unwind(memory::usage).unwrap_or_default()
}

/// Registers the pool's `fork` handlers, which hold its lock. Call it once, and before registering
/// any handler that may free a tensor.
#[unsafe(no_mangle)]
pub extern "C" fn symsum_memory_guard_forks() {
    memory::guard_forks();
}
