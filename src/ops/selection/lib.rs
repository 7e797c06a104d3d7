//! Kernels that treat each element by itself, and those that find, pick and place elements.

pub mod elementwise;
pub mod indexing;
pub mod search;
