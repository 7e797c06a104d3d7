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

mod driver;
mod ffi;
mod ops;
mod runtime;
mod simd;
mod tensor;
#[cfg(feature = "torch")]
pub mod torch;

pub use half::{bf16, f16};
pub use ops::activation::{Activation, Pairs};
pub use ops::paired::Paired;
pub use ops::search::{Comparison, Matches, Predicate, Value, count};
pub use ops::select::select;
pub use ops::sum::{count_nonzero, mean, sum};
pub use runtime::context::Context;
pub use runtime::executor::{Executor, Rayon, Serial, Task};
pub use runtime::pages::advise_huge_pages;
pub use simd::SimdLevel;
pub use tensor::dtype::{DType, Element};
pub use tensor::error::{Error, Result};
pub use tensor::view::{View, ViewMut};
