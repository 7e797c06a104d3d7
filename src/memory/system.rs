//! What the pool asks of Linux. Ranges are of addresses.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::LazyLock;

pub(super) use symsum_base::runtime::pages::HUGE_PAGE;
use symsum_base::runtime::pages::advise_whole_pages;

/// The start of each huge page that has some of a range.
pub(super) fn pages_touching(range: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
    (range.start - range.start % HUGE_PAGE..range.end).step_by(HUGE_PAGE)
}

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
    Some(end - len..end)
}

/// Asks for one huge page at `page`. Memory that is there already is copied to it if `now`, and
/// otherwise when Linux finds the time, which is also what happens before Linux 6.1.
pub(super) fn make_huge(page: usize, now: bool) {
    /// The `libc` crate has it for glibc alone.
    const MADV_COLLAPSE: libc::c_int = 25;
    // Linux would do as it is told even where huge pages have been turned off.
    static ALLOWED: LazyLock<bool> = LazyLock::new(|| {
        std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")
            .is_ok_and(|modes| !modes.contains("[never]"))
    });
    if advise_whole_pages(pointer(page).cast(), HUGE_PAGE) && now && *ALLOWED {
        // SAFETY: it changes no contents. A refusal only costs speed.
        unsafe { libc::madvise(pointer(page), HUGE_PAGE, MADV_COLLAPSE) };
    }
}

/// Keeps Linux from making a huge page of any that a range touches.
pub(super) fn forbid_huge_pages(range: &Range<usize>) {
    let start = range.start - range.start % HUGE_PAGE;
    let len = (range.end - start).next_multiple_of(HUGE_PAGE);
    // SAFETY: it changes no contents. It is refused where there are no huge pages to forbid.
    unsafe { libc::madvise(pointer(start), len, libc::MADV_NOHUGEPAGE) };
}

/// How much of the huge page's worth of memory at `page` is resident, from 0 to 1.
pub(super) fn resident_share(page: usize) -> f64 {
    let mut flags = [0u8; HUGE_PAGE / 4096];
    let flags = &mut flags[..HUGE_PAGE / page_size()];
    // SAFETY: it writes a flag for each ordinary page. If it fails, none is set.
    unsafe { libc::mincore(pointer(page), HUGE_PAGE, flags.as_mut_ptr()) };
    flags.iter().filter(|&&flag| flag & 1 == 1).count() as f64 / flags.len() as f64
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

/// Runs `body` on a new thread, which takes no signals, and returns whether that started.
///
/// Unlike Rust's threads, it does not use the heap unless `body` does. A thread's first use of the
/// heap takes 64 MiB of addresses, at a moment that a program under `ulimit -v` cannot foresee.
pub(super) fn spawn(body: fn()) -> bool {
    extern "C" fn start(body: *mut c_void) -> *mut c_void {
        let mut all = std::mem::MaybeUninit::uninit();
        // SAFETY: the first call fills the set, and the next two change only this thread. `body` is
        // the function that `spawn` was given.
        let body = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
            libc::prctl(libc::PR_SET_NAME, c"symsum-memory".as_ptr());
            std::mem::transmute::<*mut c_void, fn()>(body)
        };
        _ = std::panic::catch_unwind(body);
        std::ptr::null_mut()
    }
    let mut thread = std::mem::MaybeUninit::uninit();
    // SAFETY: `start` does not unwind, and the thread is detached only if it was made.
    unsafe {
        libc::pthread_create(thread.as_mut_ptr(), std::ptr::null(), start, body as *mut c_void) == 0
            && libc::pthread_detach(thread.assume_init()) == 0
    }
}
