//! Threads and working memory.

pub mod context;
pub mod cost;
pub mod executor;
pub mod interrupt;
pub mod pages;
pub mod scratch;
pub mod workspace;
