//! The short path, for elementwise calls on so few float32 that describing them to a plan would take
//! longer than torch's own kernel. `cpp/switch/short.h` decides which calls fit, and allocates.

use symsum_base::driver::Short;
use symsum_base::simd::SimdLevel;
use symsum_base::tensor::dtype::DType;
use symsum_selection::elementwise::{
    Arithmetic, Function, Slope, short_arithmetic, short_comparison, short_function, short_gradient,
};
use symsum_selection::search::Comparison;

/// What an override does with a short call. The result has the bits that its plan would give.
#[derive(Clone, Copy)]
pub enum ShortPath {
    Arithmetic(Arithmetic),
    Comparison(Comparison),
    Function(Function),
    Gradient(Slope),
}

impl ShortPath {
    /// The dtype of the result.
    pub fn dtype(self) -> DType {
        if matches!(self, Self::Comparison(_)) { DType::Bool } else { DType::F32 }
    }

    /// Whether it takes any call on this processor.
    pub fn is_used(self) -> bool {
        let is_exact = matches!(self, Self::Arithmetic(_) | Self::Comparison(_));
        SimdLevel::selected().is_ok_and(|level| is_exact || level.name().starts_with("avx"))
    }

    /// Returns false, with nothing written, if the call is declined. `by_tanh` is the form of a `gelu`.
    pub fn run(self, call: Short, by_tanh: bool) -> bool {
        match self {
            _ if DType::F32.subnormals_are_zero() => return false,
            Self::Arithmetic(operation) => short_arithmetic(call, operation),
            Self::Comparison(comparison) => short_comparison(call, comparison),
            Self::Function(_) if by_tanh => short_function(call, Function::TanhGelu),
            Self::Function(function) => short_function(call, function),
            Self::Gradient(_) if by_tanh => return false,
            Self::Gradient(slope) => short_gradient(call, slope),
        }
        true
    }
}
