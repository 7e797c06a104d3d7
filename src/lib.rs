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

mod driver;
#[cfg(not(test))]
mod ffi;
#[cfg(test)]
mod ffi {
    mod status;
}
mod ops;
mod runtime;
mod simd;
mod tensor;
#[cfg(all(feature = "torch", not(test)))]
pub mod torch;

pub use half::{bf16, f16};
pub use ops::activation::{Activation, Pairs};
pub use ops::batch_norm::{Channel, batch_norm, batch_norm_backward};
pub use ops::elementwise::{Arithmetic, Logic, arithmetic, compare, copy, logic, select};
pub use ops::paired::Paired;
pub use ops::pool::{Window, max_pool, max_pool_backward};
pub use ops::reductions::{
    Norm, Spread, all, any, argmax, argmin, count_nonzero, mean, min_max, norm, sum, variance,
};
pub use ops::search::{
    Class, Comparison, Matches, Predicate, Value, classify, count, mark, masked_fill, take,
};
pub use runtime::context::Context;
pub use runtime::executor::{Executor, Rayon, Serial, Task};
pub use runtime::pages::advise_huge_pages;
pub use simd::SimdLevel;
pub use tensor::dtype::{DType, Element};
pub use tensor::error::{Error, Result};
pub use tensor::view::{View, ViewMut};
