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

mod ffi;
#[cfg(target_os = "linux")]
mod layer;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(all(feature = "torch", not(test)))]
pub mod torch;

pub use half::{bf16, f16};
pub use symsum_activation::{Activation, Pairs};
pub use symsum_base::runtime::context::Context;
pub use symsum_base::runtime::executor::{Executor, Rayon, Serial, Task};
pub use symsum_base::runtime::pages::advise_huge_pages;
pub use symsum_base::simd::SimdLevel;
pub use symsum_base::tensor::dtype::{DType, Element};
pub use symsum_base::tensor::error::{Error, Result};
pub use symsum_base::tensor::view::{View, ViewMut};
pub use symsum_layers::batch_norm::{Channel, batch_norm, batch_norm_backward};
pub use symsum_layers::pool::{Window, max_pool, max_pool_backward};
pub use symsum_paired::Paired;
pub use symsum_reductions::{
    Norm, Spread, all, any, argmax, argmin, count_nonzero, mean, min_max, norm, sum, variance,
};
pub use symsum_selection::elementwise::{
    Arithmetic, Logic, arithmetic, classify, compare, copy, logic, mark, select,
};
pub use symsum_selection::indexing::{masked_fill, take};
pub use symsum_selection::search::{Class, Comparison, Matches, Predicate, Value, count};
