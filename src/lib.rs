//! Fused tensor operators that run at the speed of memory.
//!
//! Operators read [`View`]s and write [`ViewMut`]s, which borrow slices with any strides, and run
//! on the threads and instructions of a [`Context`]. They return an [`Error`] on bad arguments,
//! before writing anything. Results are the same bits for any number of threads.
//!
//! ```
//! use symsum::{Activation, Context, View, ViewMut};
//!
//! let x = [1.0f32, -2.0, -3.0, 4.0];
//! let mut y = [0.0f32; 4];
//! let (input, mut output) = (View::new(&x, &[1, 4])?, ViewMut::new(&mut y, &[1, 4])?);
//! Activation::SymSum.forward(&Context::new()?, &input, 1, &mut output, None)?;
//! assert_eq!(y, [-2.0, 0.0, 0.0, 2.0]);
//! # Ok::<(), symsum::Error>(())
//! ```
//!
//! The `torch` feature adds the module `torch`: the same operators on `tch` tensors, with autograd.

// The unit tests leave the entries out, so that they compile only the kernels that they call.
#![cfg_attr(test, allow(dead_code, unused_imports))]

#[cfg(all(target_os = "linux", not(test)))]
mod aten;
mod driver;
#[cfg(not(test))]
mod ffi;
#[cfg(test)]
mod ffi {
    mod status;
}
#[cfg(all(target_os = "linux", not(test)))]
mod layer;
#[cfg(target_os = "linux")]
mod memory;
mod ops;
mod runtime;
mod simd;
mod tensor;
#[cfg(all(feature = "torch", not(test)))]
pub mod torch;

pub use half::{bf16, f16};
pub use ops::activation::{Activation, Pairs};
pub use ops::batch_norm::{Channel, batch_norm, batch_norm_backward};
pub use ops::elementwise::{
    Arithmetic, Logic, arithmetic, classify, compare, copy, logic, mark, select,
};
pub use ops::indexing::{masked_fill, take};
pub use ops::paired::Paired;
pub use ops::pool::{Window, max_pool, max_pool_backward};
pub use ops::reductions::{
    Norm, Spread, all, any, argmax, argmin, count_nonzero, mean, min_max, norm, sum, variance,
};
pub use ops::search::{Class, Comparison, Matches, Predicate, Value, count};
pub use runtime::context::Context;
pub use runtime::executor::{Executor, Rayon, Serial, Task};
pub use runtime::pages::advise_huge_pages;
pub use simd::SimdLevel;
pub use tensor::dtype::{DType, Element};
pub use tensor::error::{Error, Result};
pub use tensor::view::{View, ViewMut};

/// Kernels that only the switch calls. They are here for the tests and the fuzzer, and may change in
/// any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::ops::elementwise::{Function, apply};
    pub use crate::ops::filter::{FilterGradients, Filters, filter, filter_gradients};
    pub use crate::ops::indexing::{Combine, scatter, take_elements};
    pub use crate::ops::order::{Chosen, Groups, OPEN, is_in, median, sort, top};
    pub use crate::ops::pool::{Averaging, average_pool, average_pool_backward};
    pub use crate::ops::product::{Addend, small_products, thin_product};
    pub use crate::ops::random::{Distribution, SymsumTwister, draw};
    pub use crate::ops::resample::{Outside, Sampling, Taps, resample, sample_volumes};
    pub use crate::ops::softmax::softmax;
}
