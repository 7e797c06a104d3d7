//! What decides which of their paths torch's own libraries take.

use std::sync::LazyLock;

/// On another architecture than x86-64, none of these holds.
#[derive(Default)]
pub(crate) struct Processor {
    /// MKL gives AMD's processors slower code than Intel's.
    pub is_amd: bool,
    /// Without these, oneDNN has no product of float16, or of bfloat16, and torch's own loops run.
    pub lacks_float16: bool,
    pub lacks_bfloat16: bool,
}

pub(crate) static PROCESSOR: LazyLock<Processor> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    {
        #[allow(unused_unsafe, reason = "older compilers ask for it")]
        // SAFETY: every x86-64 has the instruction.
        let vendor = unsafe { std::arch::x86_64::__cpuid(0) };
        // Recent Intel cores with no AVX-512 convert halves in hardware, and oneDNN uses that.
        let converts = is_x86_feature_detected!("avxneconvert");
        Processor {
            is_amd: vendor.ebx == u32::from_le_bytes(*b"Auth"),
            lacks_float16: !converts && !is_x86_feature_detected!("avx512fp16"),
            lacks_bfloat16: !converts && !is_x86_feature_detected!("avx512f"),
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    Processor::default()
});
