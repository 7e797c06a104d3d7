//! The operators, a folder to each family.

pub(crate) mod activation;
pub(crate) mod paired;
pub(crate) mod reduce;
pub(crate) mod search;
