//! What the plan of a reduction would be, for deciding whether it is worth running.

use smallvec::SmallVec;

use super::Reduction;
use super::plan::{INPUT, Needs, OUTPUT, Plan, Strides, is_reduced, merged_axes};
use crate::tensor::layout::{Axes, Dims};

/// Under this many elements, a patch takes longer to set up than to reduce.
const SMALL_PATCH: usize = 1024;

/// The merged axes that a plan starts from, without those that are broadcast.
pub struct Runs {
    axes: Axes<3>,
    /// The terms that are read for each result.
    pub terms: usize,
    /// How often each element stands in the input.
    pub repeats: usize,
    /// Whether the results come in another order than row-major.
    pub transposes: bool,
}

/// Neighbouring axes that are all reduced or all kept, and that step evenly.
#[derive(Clone, Copy)]
pub struct Run {
    pub size: usize,
    pub stride: usize,
    pub is_reduced: bool,
}

impl Runs {
    pub fn len(&self) -> usize {
        self.axes.0.len()
    }

    /// How many are reduced.
    pub fn reduced(&self) -> usize {
        self.axes.0.iter().filter(|axis| is_reduced(axis)).count()
    }

    /// The run numbered `index`, counted from the innermost. Past the outermost, it is a kept run of
    /// length 1.
    pub fn inner(&self, index: usize) -> Run {
        let axis = self.axes.0.iter().nth_back(index);
        axis.map_or(Run { size: 1, stride: 0, is_reduced: false }, |axis| Run {
            size: axis.size,
            stride: axis.strides[INPUT],
            is_reduced: is_reduced(axis),
        })
    }
}

impl Reduction<'_> {
    /// The runs of an input that is not empty.
    pub fn runs(&self) -> Runs {
        let (sizes, strides) = self.for_planning();
        let kept =
            (0..sizes.len()).filter(|&axis| sizes[axis] > 1).map(|axis| strides[axis][OUTPUT]);
        let transposes =
            !kept.filter(|&stride| stride > 0).is_sorted_by(|outer, inner| outer >= inner);
        let axes = merged_axes(&sizes, &strides);
        Runs { terms: self.terms, repeats: self.x.len() / axes.len(), transposes, axes }
    }

    /// Whether gaps between the kept axes cut the plan into small patches.
    pub fn is_fragmented(&self, bulky: bool) -> bool {
        let long = (0..self.x.sizes().len())
            .filter(|&axis| !self.reduced[axis] && self.x.sizes()[axis] > 1);
        if long.count() < 2 || self.terms >= SMALL_PATCH {
            return false;
        }
        let (sizes, strides) = self.for_planning();
        let plan = Plan::new(&sizes, &strides, Needs::typical(bulky));
        plan.has_outer_axes() && self.terms * plan.patch_len() < SMALL_PATCH
    }

    /// The sizes and strides, were the results to lie as the input does.
    fn for_planning(&self) -> (Dims, SmallVec<[Strides; 6]>) {
        let axes = || self.x.sizes().iter().zip(self.x.strides()).zip(&self.reduced);
        let sizes = axes().map(|((&size, &stride), _)| if stride == 0 { 1 } else { size });
        let strides =
            axes().map(|((_, &from), &reduced)| [from, 0, if reduced { 0 } else { from }]);
        (sizes.collect(), strides.collect())
    }
}
