//! Threads and working memory.

pub(crate) mod context;
pub(crate) mod executor;
pub(crate) mod interrupt;
pub(crate) mod pages;
pub(crate) mod scratch;
