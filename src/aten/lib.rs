//! The overrides of torch's own CPU kernels: a file for each op, or family of ops.
//!
//! An override has two steps. Its *plan* reads the arguments, and may decline the call, which then
//! goes to torch's kernel. It has nothing to write to. The plan returns the *run*, which allocates
//! and fills the results, and has no way to decline. `nonzero.rs` is a short example.

#![allow(missing_docs, reason = "only the entries for the C++ layer use this crate")]

mod any;
mod argmax;
mod arithmetic;
mod attention;
mod avg_pool;
mod batch_norm;
mod compare;
mod convolution;
mod copy;
mod function;
mod index;
mod index_put;
mod isnan;
mod logic;
mod masked_fill;
mod masked_scatter;
mod masked_select;
mod max_pool;
mod min_max;
mod nonzero;
mod norm;
mod product;
mod random;
mod resample;
mod scatter;
mod softmax;
mod sort;
mod sum;
mod support;
mod unique;
mod variance;
mod where_;

pub use support::abi::{SymsumCall, SymsumExactness};
pub use support::{Call, Declined, Override, Profile};

/// Every override. `cpp/switch/table.h` has a line for each of their overloads.
pub const OVERRIDES: &[&[Override]] = &[
    any::OVERRIDES,
    argmax::OVERRIDES,
    arithmetic::OVERRIDES,
    attention::OVERRIDES,
    avg_pool::OVERRIDES,
    batch_norm::OVERRIDES,
    compare::OVERRIDES,
    convolution::OVERRIDES,
    copy::OVERRIDES,
    function::OVERRIDES,
    index::OVERRIDES,
    index_put::OVERRIDES,
    isnan::OVERRIDES,
    logic::OVERRIDES,
    masked_fill::OVERRIDES,
    masked_scatter::OVERRIDES,
    masked_select::OVERRIDES,
    max_pool::OVERRIDES,
    min_max::OVERRIDES,
    nonzero::OVERRIDES,
    norm::OVERRIDES,
    product::OVERRIDES,
    random::OVERRIDES,
    resample::OVERRIDES,
    scatter::OVERRIDES,
    softmax::OVERRIDES,
    sort::OVERRIDES,
    sum::OVERRIDES,
    unique::OVERRIDES,
    variance::OVERRIDES,
    where_::OVERRIDES,
];
