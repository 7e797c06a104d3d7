//! What the pool asks of Linux. Ranges are of addresses.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::LazyLock;

pub(super) use crate::runtime::pages::HUGE_PAGE;
use crate::runtime::pages::advise_whole_pages;

fn pointer(address: usize) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address)
}

/// Bytes in an ordinary page.
pub(super) fn page_size() -> usize {
    // SAFETY: it only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps `len` bytes, a whole number of huge pages, at the start of one.
pub(super) fn map(len: usize) -> Option<Range<usize>> {
    let (padded, access) = (len.checked_add(HUGE_PAGE)?, libc::PROT_READ | libc::PROT_WRITE);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping, wherever Linux likes, disturbs nothing.
    let first = unsafe { libc::mmap(std::ptr::null_mut(), padded, access, flags, -1, 0) };
    if first == libc::MAP_FAILED {
        return None;
    }
    // The top is kept, which usually adjoins the mapping before.
    let padded = first.expose_provenance()..first.addr() + padded;
    let end = padded.end - padded.end % HUGE_PAGE;
    // SAFETY: the padding was mapped just now.
    unsafe {
        unmap(padded.start..end - len);
        unmap(end..padded.end);
    }
    advise_whole_pages(pointer(end - len).cast(), len);
    Some(end - len..end)
}

/// # Safety
/// The range is the caller's, and is not used again.
pub(super) unsafe fn unmap(range: Range<usize>) {
    // SAFETY: promised by the caller. It fails if that would make too many mappings, and then the
    // memory at least is given back.
    unsafe {
        if !range.is_empty() && libc::munmap(pointer(range.start), range.len()) != 0 {
            discard(range);
        }
    }
}

/// Gives a range's memory back, and keeps its addresses.
///
/// # Safety
/// The range is the caller's, and its contents are not needed.
pub(super) unsafe fn discard(range: Range<usize>) {
    // SAFETY: promised by the caller.
    unsafe { libc::madvise(pointer(range.start), range.len(), libc::MADV_DONTNEED) };
}

/// Lets Linux take each page of a range back when it needs the memory, unless the page has been
/// written to again by then. Returns whether Linux agreed.
///
/// # Safety
/// As for [`discard`].
pub(super) unsafe fn offer_back(range: Range<usize>) -> bool {
    // SAFETY: promised by the caller.
    unsafe { libc::madvise(pointer(range.start), range.len(), libc::MADV_FREE) == 0 }
}

/// Moves a huge page's memory to another address, without copying it, and unmaps the first.
///
/// # Safety
/// Both pages are the caller's, and their contents are not needed. If this fails, `to` may have been
/// unmapped, and so is no longer the caller's.
pub(super) unsafe fn move_huge_page(from: usize, to: usize) -> bool {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: promised by the caller.
    unsafe { libc::mremap(pointer(from), HUGE_PAGE, HUGE_PAGE, flags, pointer(to)) == pointer(to) }
}

/// Whether mappings count against a limit even when Linux may take their memory back.
pub(super) fn mappings_are_limited() -> bool {
    static STRICT: LazyLock<bool> = LazyLock::new(|| {
        std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2"))
    });
    let is_limited = |resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: it writes only `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur != libc::RLIM_INFINITY
    };
    *STRICT || is_limited(libc::RLIMIT_AS) || is_limited(libc::RLIMIT_DATA)
}

/// Leaves all signals to the program's own threads.
pub(super) fn block_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: the first call fills the set, and the second changes only this thread's mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}
