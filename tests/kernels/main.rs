//! The kernels against plain scalar references, at every SIMD level of this machine. No torch.

mod activation;
mod elementwise;
mod images;
mod internal;
mod paired;
mod reduce;
mod search;
mod select;
mod statistics;
mod support;
mod tasks;
mod transfer;
