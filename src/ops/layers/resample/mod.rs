//! Reading images and volumes at other places than their own pixels.

mod grid;
mod separable;
mod taps;

pub use grid::{Outside, Sampling, sample_volumes};
pub use separable::resample;
pub use taps::Taps;
