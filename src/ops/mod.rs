//! The operators. Their kernels are safe code over the driver's tiles.

pub(crate) mod activation;
pub(crate) mod paired;
pub(crate) mod search;
pub(crate) mod select;
pub(crate) mod sum;
