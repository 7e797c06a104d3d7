//! Convolutions with too few channels to fill a vector: blurs, gradients and other image filters.

mod backward;
mod forward;
mod patches;

pub use backward::{FilterGradients, filter_gradients};
pub use forward::{Filters, filter};
pub use patches::MOST_TAPS;
