//! What every kernel is written with: tensors, vectors, threads and the traversals.
//!
//! The crate `symsum` exports a few of these types. Their methods that are only for kernels are
//! hidden from its documentation, and like everything else here may change in any release.

#![allow(clippy::len_without_is_empty, reason = "kernels never ask")]

pub mod abi;
#[allow(missing_docs, reason = "none of it is exported")]
pub mod driver;
pub mod runtime;
#[allow(missing_docs, reason = "only `SimdLevel` is exported")]
pub mod simd;
pub mod tensor;
