//! The operators that are a [`crate::driver::map::Map`].

mod arithmetic;
mod compare;
mod copy;
mod logic;
mod select;

pub use arithmetic::{Arithmetic, arithmetic};
pub use compare::compare;
pub use copy::copy;
pub use logic::{Logic, logic};
pub use select::select;
