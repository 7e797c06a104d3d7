//! What the overrides of reductions share.

use super::{NEVER, Planned};
use symsum_base::driver::reduce::{Reduction, Runs};
use symsum_base::tensor::layout::Dims;
use symsum_base::tensor::view::View;

/// A reduction's axes, once they have been checked.
pub(crate) struct Reduced<'a> {
    reduction: Reduction<'a>,
    keepdim: bool,
}

impl<'a> Reduced<'a> {
    pub fn new(x: &'a View, dims: &[isize], keepdim: bool) -> Planned<Self> {
        Ok(Self { reduction: Reduction::new(x, dims)?, keepdim })
    }

    /// The shape of the results.
    pub fn into_sizes(self) -> Dims {
        self.reduction.result_sizes(self.keepdim)
    }

    /// The terms of each result.
    pub fn terms(&self) -> usize {
        self.reduction.terms * self.reduction.repeats
    }

    /// The axes as the driver will walk them.
    pub fn runs(&self) -> Runs {
        self.reduction.runs()
    }

    /// `threshold`, unless gaps between the kept axes would have the driver set up a patch for
    /// every few results. `bulky` says whether the kernel's state takes several vectors.
    pub fn unless_fragmented(&self, threshold: usize, bulky: bool) -> usize {
        if threshold == NEVER || self.reduction.is_fragmented(bulky) { NEVER } else { threshold }
    }
}
