//! The operators. Their kernels are safe code over the driver's tiles.

pub(crate) mod activation;
pub(crate) mod batch_norm;
pub(crate) mod elementwise;
pub(crate) mod filter;
pub(crate) mod indexing;
pub(crate) mod order;
pub(crate) mod paired;
pub(crate) mod pool;
pub(crate) mod product;
pub(crate) mod random;
pub(crate) mod reductions;
pub(crate) mod resample;
pub(crate) mod search;
pub(crate) mod softmax;
