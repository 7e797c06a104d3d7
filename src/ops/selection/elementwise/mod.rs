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
pub use arithmetic::{Arithmetic, arithmetic, short_arithmetic};
pub use compare::{compare, short_comparison};
pub use copy::copy;
pub use function::{
    Function, Slope, apply, apply_in_place, differentiate, short_function, short_gradient,
};
pub use logic::{Logic, logic};
pub use mark::{classify, mark};
pub use select::select;
