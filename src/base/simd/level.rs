//! Choosing the instruction set at run time.

use std::sync::LazyLock;

use fearless_simd::Level;

use crate::tensor::error::{Error, Result};

/// Proof that the CPU has a level that kernels are compiled for.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    #[cfg(target_arch = "x86_64")]
    Sse2(fearless_simd::Sse2),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Scalar(fearless_simd::Fallback),
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub use fearless_simd::Fallback as Baseline;
#[cfg(target_arch = "aarch64")]
pub use fearless_simd::Neon as Baseline;
#[cfg(target_arch = "x86_64")]
pub use fearless_simd::Sse2 as Baseline;

/// The level that needs no dispatch.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
// SAFETY: every x86-64 has SSE2, and every aarch64 NEON.
pub const BASELINE: Baseline = unsafe { Baseline::assume_supported() };
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub const BASELINE: Baseline = Baseline::new();

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct SimdLevel(#[doc(hidden)] pub Token);

/// The values of `SYMSUM_SIMD`, from the lowest cap to the highest.
const NAMES: [&str; 4] = ["baseline", "neon", "avx2", "avx512"];

impl SimdLevel {
    /// Every level of this CPU, slowest first.
    pub fn available() -> Vec<Self> {
        let cpu = Level::new();
        let tokens = [
            #[cfg(target_arch = "x86_64")]
            cpu.as_sse2().map(Token::Sse2),
            #[cfg(target_arch = "x86_64")]
            cpu.as_avx2().map(Token::Avx2),
            #[cfg(target_arch = "x86_64")]
            cpu.as_avx512().map(Token::Avx512),
            #[cfg(target_arch = "aarch64")]
            cpu.as_neon().map(Token::Neon),
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            Some(Token::Scalar(fearless_simd::Fallback::new())),
        ];
        tokens.into_iter().flatten().map(Self).collect()
    }

    /// The best level, capped by the environment variable `SYMSUM_SIMD`, which is read once.
    pub fn selected() -> Result<Self> {
        static SELECTED: LazyLock<Result<SimdLevel>> =
            LazyLock::new(|| SimdLevel::capped(&std::env::var("SYMSUM_SIMD").unwrap_or_default()));
        SELECTED.clone()
    }

    fn capped(cap: &str) -> Result<Self> {
        let allowed = match NAMES.iter().position(|&name| name == cap) {
            Some(highest) => &NAMES[..=highest],
            None if cap.is_empty() => &NAMES[..],
            None => {
                return Err(Error::Invalid(format!(
                    "SYMSUM_SIMD is {cap:?}, not one of {NAMES:?}"
                )));
            }
        };
        let levels = Self::available();
        Ok(*levels.iter().rfind(|level| allowed.contains(&level.name())).unwrap_or(&levels[0]))
    }

    /// `baseline`, `avx2`, `avx512` or `neon`.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "neon",
            #[cfg(not(target_arch = "aarch64"))]
            _ => "baseline",
        }
    }
}

/// Compiles `$body` once a level, and runs the copy for `$level` with `$simd` as its token.
/// It is written as a closure, so that rustfmt formats the body.
#[macro_export]
macro_rules! dispatch {
    ($level:expr, |$simd:ident| $body:expr) => {
        match $level.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Sse2($simd) => $crate::dispatch!(@run $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2($simd) => $crate::dispatch!(@run $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512($simd) => $crate::dispatch!(@run $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Token::Neon($simd) => $crate::dispatch!(@run $simd, $body),
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            $crate::simd::Token::Scalar($simd) => $crate::dispatch!(@run $simd, $body),
        }
    };
    (@run $simd:ident, $body:expr) => {
        $crate::simd::Simd::vectorize($simd, #[inline(always)] || $body)
    };
}
pub use dispatch;

#[cfg(test)]
mod tests {
    use super::SimdLevel;

    #[test]
    fn the_cap_picks_a_level_or_names_the_choices() {
        let levels = SimdLevel::available();
        let picked = |cap| SimdLevel::capped(cap).unwrap().name();
        for level in &levels {
            assert_eq!(picked(level.name()), level.name());
        }
        assert_eq!(picked("baseline"), levels[0].name());
        assert_eq!(picked("avx512"), levels.last().unwrap().name());
        assert_eq!(picked(""), levels.last().unwrap().name());
        assert!(SimdLevel::capped("mmx").unwrap_err().to_string().contains("avx2"));
    }
}
