//! The operators that are a [`symsum_base::driver::map::Map`].

mod among;
mod arithmetic;
mod compare;
mod copy;
mod function;
mod logic;
mod mark;
mod select;

pub use among::{FEW, is_among};
pub use arithmetic::add;
pub use arithmetic::{Arithmetic, arithmetic};
pub use compare::compare;
pub use copy::copy;
pub use function::{Function, Slope, apply, apply_in_place, differentiate};
pub use logic::{Logic, logic};
pub use mark::{classify, mark};
pub use select::select;
