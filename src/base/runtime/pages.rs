//! Huge-page advice for fresh memory.

/// Bytes in a huge page.
pub const HUGE_PAGE: usize = 2 << 20;

/// Asks Linux to back a large buffer with huge pages when it is first written.
///
/// Filling fresh memory costs more in page faults than in arithmetic, and a huge page takes one
/// fault where small pages take 512. The contents are unaffected. The advice lasts until the memory
/// is unmapped, so give it only for a mapping of your own: in malloc's heap it outlives the buffer.
/// Does nothing under 4 MiB, on other systems, or with `SYMSUM_HUGEPAGES=0`.
pub fn advise_huge_pages(data: *const u8, bytes: usize) {
    // Twice the page size is the least that always holds one whole, aligned page.
    if bytes >= 2 * HUGE_PAGE {
        let skip = data.addr().wrapping_neg() % HUGE_PAGE;
        advise_whole_pages(data.wrapping_add(skip), (bytes - skip) / HUGE_PAGE * HUGE_PAGE);
    }
}

/// The same, for any number of whole, aligned huge pages. Returns whether Linux took the advice.
#[cfg(target_os = "linux")]
pub fn advise_whole_pages(data: *const u8, bytes: usize) -> bool {
    use std::sync::LazyLock;

    static ENABLED: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("SYMSUM_HUGEPAGES").is_none_or(|value| value != "0"));
    // SAFETY: this advice changes no contents and no permissions, whatever the range.
    *ENABLED && unsafe { libc::madvise(data.cast_mut().cast(), bytes, libc::MADV_HUGEPAGE) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn advise_whole_pages(_data: *const u8, _bytes: usize) -> bool {
    false
}
