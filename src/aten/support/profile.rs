//! All that the overrides' thresholds know of the processor.
//!
//! Torch's libraries take other paths on other processors, so where our kernels win differs too. A
//! profile never decides whether a kernel is right. So any processor can run any profile, and
//! `SYMSUM_PROFILE` chooses one for tests and benchmarks.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Error, Result};

pub struct Profile {
    /// What `SYMSUM_PROFILE` calls it.
    pub name: &'static str,
    /// Whether our `sqrt`, `exp`, `log` and `tanh` beat MKL's.
    pub(crate) has_slow_functions: bool,
    /// The rows of float32 on which a thin product beats MKL, if the weights lie as in `linear`; and
    /// if they lie as in `x @ weights`.
    pub(crate) thin_rows_in_linear: RangeInclusive<usize>,
    pub(crate) thin_rows_in_matmul: RangeInclusive<usize>,
    /// The least depth, and the fewest columns, of those weights.
    pub(crate) thin_depth: usize,
    pub(crate) thin_columns: usize,
    /// Whether our core beats MKL on products of float32 in any layout, however many rows they have.
    pub(crate) has_slow_products: bool,
    /// Whether MKL uses only half the width of the processor's arithmetic.
    pub(crate) has_narrow_products: bool,
    /// Whether we beat MKL on all products with a factor of up to 4 × 4, even in float64 or on
    /// strided factors.
    pub(crate) has_slow_small_products: bool,
    /// The longest row on which our softmax beats torch's.
    pub(crate) longest_softmax: usize,
    /// Whether our backward pass of batch norm beats torch's on long rows.
    pub(crate) has_slow_batch_norm_backward: bool,
}

/// MKL gives AMD's processors its slower code. This was measured on a Zen 3, and batch norm on a Zen 4.
/// The core was measured on an Ice Lake, with AVX2 and that code of MKL's, and checked on a Zen 5.
const AMD: Profile = Profile {
    name: "amd",
    has_slow_functions: true,
    thin_rows_in_linear: 1..=16,
    thin_rows_in_matmul: 1..=16,
    thin_depth: 64,
    thin_columns: 96,
    has_slow_products: true,
    has_narrow_products: false,
    has_slow_small_products: true,
    longest_softmax: 31,
    has_slow_batch_norm_backward: true,
};

/// From the Zen 5 on, AMD's cores work on all 512 bits of a vector at once. Measured on a Zen 5.
const ZEN5: Profile =
    Profile { name: "zen5", thin_depth: 96, has_narrow_products: true, longest_softmax: 27, ..AMD };

/// Measured on an Ice Lake. It is the more cautious, so it serves all other processors too.
const INTEL: Profile = Profile {
    name: "intel",
    has_slow_functions: false,
    thin_rows_in_linear: 2..=15,
    thin_rows_in_matmul: 2..=2,
    thin_depth: 256,
    thin_columns: 256,
    has_slow_products: false,
    has_narrow_products: false,
    has_slow_small_products: false,
    longest_softmax: 20,
    has_slow_batch_norm_backward: false,
};

static CHOSEN: LazyLock<Result<&Profile>> =
    LazyLock::new(|| match &*std::env::var("SYMSUM_PROFILE").unwrap_or_default() {
        "" => Ok(detected()),
        "amd" => Ok(&AMD),
        "zen5" => Ok(&ZEN5),
        "intel" => Ok(&INTEL),
        other => {
            Err(Error::Invalid(format!("SYMSUM_PROFILE is {other:?}, not amd, zen5 or intel")))
        }
    });

impl Profile {
    /// This processor's, or the one that `SYMSUM_PROFILE` names, which is read once.
    pub fn chosen() -> Result<&'static Self> {
        CHOSEN.clone()
    }
}

/// The profile in use. The switch does not start if the variable names none.
pub(crate) fn profile() -> &'static Profile {
    CHOSEN.as_ref().unwrap_or(&&INTEL)
}

fn detected() -> &'static Profile {
    #[cfg(target_arch = "x86_64")]
    {
        #[allow(unused_unsafe, reason = "older compilers ask for it")]
        // SAFETY: every x86-64 has the instruction.
        let maker = unsafe { std::arch::x86_64::__cpuid(0) }.ebx;
        if maker == u32::from_le_bytes(*b"Auth") {
            // The Zen 5 is the first of AMD's to have this instruction.
            return if is_x86_feature_detected!("avx512vp2intersect") { &ZEN5 } else { &AMD };
        }
    }
    &INTEL
}

/// Whether oneDNN lacks the instructions to multiply this 16-bit float, or `I8`.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn lacks_product_in(dtype: DType) -> bool {
    #[cfg(target_arch = "x86_64")]
    return match dtype {
        DType::I8 => !is_x86_feature_detected!("avx512vnni"),
        // Recent Intel cores with no AVX-512 convert halves in hardware, and oneDNN uses that.
        _ if is_x86_feature_detected!("avxneconvert") => false,
        DType::F16 => !is_x86_feature_detected!("avx512fp16"),
        _ => !is_x86_feature_detected!("avx512bf16"),
    };
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Whether torch has wider vectors than our kernels, as on the first processors with AVX-512.
pub(crate) fn torch_has_wider_vectors() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512f") && !is_x86_feature_detected!("avx512vbmi2");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
