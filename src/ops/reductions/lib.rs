//! The operators that are a [`symsum_base::driver::reduce::Reducer`].

mod any;
mod extremes;
mod fields;
mod norm;
mod overflow;
mod range;
mod results;
mod sum;
mod terms;
mod variance;

pub use any::{all, any};
pub use extremes::{argmax, argmin};
pub use norm::{Norm, norm};
pub use range::min_max;
pub use sum::{count_nonzero, mean, sum};
pub use variance::{Spread, variance};
