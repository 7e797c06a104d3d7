//! Huge-page advice for fresh outputs.

/// Asks Linux to back a large buffer with huge pages when it is first written.
///
/// Filling fresh memory costs more in page faults than in arithmetic, and a huge page takes one
/// fault where small pages take 512. The contents are unaffected. Does nothing under 4 MiB, on
/// other systems, or with `SYMSUM_HUGEPAGES=0`.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn advise_huge_pages(data: *const u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        use std::sync::LazyLock;

        const HUGE_PAGE: usize = 2 << 20;
        static ENABLED: LazyLock<bool> =
            LazyLock::new(|| std::env::var_os("SYMSUM_HUGEPAGES").is_none_or(|value| value != "0"));

        // Twice the page size is the least that always holds one whole, aligned page.
        if bytes >= 2 * HUGE_PAGE && *ENABLED {
            let skip = data.addr().wrapping_neg() % HUGE_PAGE;
            let whole = (bytes - skip) / HUGE_PAGE * HUGE_PAGE;
            let start = data.wrapping_add(skip).cast_mut().cast();
            // SAFETY: this advice changes no contents and no permissions, whatever the range.
            // A refusal only costs speed, so the result is ignored.
            unsafe { libc::madvise(start, whole, libc::MADV_HUGEPAGE) };
        }
    }
}
