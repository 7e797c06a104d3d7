//! What can be wrong with a call.

use crate::tensor::dtype::DType;

/// The result of a fallible call. On an error, no output has been written.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A `dim` argument names no axis of the tensor.
    #[error("dim {dim} is out of range for a tensor of rank {rank}")]
    Dim {
        /// The argument.
        dim: isize,
        /// The tensor's rank.
        rank: usize,
    },
    /// An operand's element type does not suit the operator.
    #[error("{operand} has dtype {found:?}, expected {expected}")]
    DType {
        /// The operand's name.
        operand: &'static str,
        /// Its element type.
        found: DType,
        /// What the operator takes.
        expected: String,
    },
    /// An operand's shape does not fit the others.
    #[error("{operand} has shape {found:?}, expected {expected:?}")]
    Shape {
        /// The operand's name.
        operand: &'static str,
        /// Its shape.
        found: Vec<usize>,
        /// The shape it should have, or broadcast to.
        expected: Vec<usize>,
    },
    /// An output has several elements at one address.
    #[error("more than one element of the written-to tensor refers to a single memory location")]
    Overlap,
    /// A size or an offset is too large to address.
    #[error("the sizes and strides overflow the address space")]
    Overflow,
    /// There is no room for a buffer that grows with the input. It names what that was to do.
    #[error("not enough memory to {0}")]
    OutOfMemory(String),
    /// Any other bad argument, with the cause in words.
    #[error("{0}")]
    Invalid(String),
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::tensor::error::Error::Invalid(format!($($message)+)));
        }
    };
}
pub use ensure;
