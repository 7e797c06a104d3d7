//! What a tensor is, and what can be wrong with one. This layer touches no element.

pub mod dtype;
pub mod error;
#[allow(missing_docs, reason = "none of it is exported")]
pub mod layout;
pub mod view;
