//! The operators. Their kernels are safe code over the driver's tiles.

pub(crate) mod activation;
pub(crate) mod batch_norm;
pub(crate) mod elementwise;
pub(crate) mod paired;
pub(crate) mod pool;
pub(crate) mod reductions;
pub(crate) mod search;
