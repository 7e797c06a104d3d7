//! The driver: all that stands between strided tensors and a kernel, and all the pointers.
//!
//! A kernel sees only [`Span`]s. A [`Walk`] hands them out for any number of operands, by way of a
//! [`Stage`] where they are not contiguous. [`map`], [`reduce`], [`Bands`] and [`each_line`] are
//! whole traversals, to which an operator adds only its arithmetic.

mod bands;
mod copy;
mod flat;
mod lines;
pub mod map;
pub mod reduce;
mod shared;
mod short;
mod span;
mod stage;
#[cfg(test)]
#[path = "../../../tests/driver/mod.rs"]
mod tests;
mod transpose;
mod walk;

pub use bands::Bands;
pub use copy::{Grid, copy_grid};
pub use lines::each_line;
pub use shared::{Shared, Shares, TASKS};
pub use short::Short;
pub use span::{Rows, Span, SpanMut};
pub use stage::{Stage, Target};
pub use transpose::transpose;
pub use walk::{Room, Walk};
