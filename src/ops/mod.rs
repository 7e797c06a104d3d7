//! The operators, a folder to each family.

pub(crate) mod activation;
