//! Kernels for a network's layers and for images, other than the matrix products.

pub mod batch_norm;
pub mod filter;
pub mod pool;
pub mod resample;
pub mod softmax;
