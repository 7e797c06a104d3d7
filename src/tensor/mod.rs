//! What a tensor is, and what can be wrong with one. This layer touches no element.

pub(crate) mod dtype;
pub(crate) mod error;
pub(crate) mod layout;
pub(crate) mod view;
