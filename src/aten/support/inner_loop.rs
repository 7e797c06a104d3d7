//! How torch would loop over the operands of an elementwise op, which decides whether it is slow.

use std::cmp::Reverse;

use symsum_base::tensor::layout::{Axes, Axis};
use symsum_base::tensor::view::View;

/// The innermost loop on two operands that broadcast, in the memory order of the first that is not
/// repeated. For `points - centre`, of shapes [N, 3] and [3], it has length 3 and strides of 1.
pub(crate) struct InnerLoop {
    /// Each operand's stride along it.
    pub strides: [usize; 2],
    /// The elements that it takes at a time.
    pub len: usize,
}

impl InnerLoop {
    pub fn new(a: &View, b: &View) -> Self {
        let rank = a.sizes().len().max(b.sizes().len());
        let size = |x: &View, axis: usize| {
            (axis + x.sizes().len()).checked_sub(rank).map_or(1, |axis_of_x| x.sizes()[axis_of_x])
        };
        let axis = |axis| {
            let strides = [a, b].map(|x| x.broadcast_stride(axis, rank));
            Axis::new(size(a, axis).max(size(b, axis)), strides)
        };
        let mut axes = Axes((0..rank).map(axis).filter(|axis| axis.size > 1).collect()).0;
        if let Some(lead) =
            (0..2).find(|&operand| axes.iter().all(|axis| axis.strides[operand] > 0))
        {
            axes.sort_by_key(|axis| Reverse(axis.strides[lead]));
        }
        let Axis { size, strides } = Axes::merged(axes).pop();
        Self { strides, len: size }
    }

    /// Whether either operand skips elements, so that we must stage it.
    pub fn is_stepped(&self) -> bool {
        self.strides.iter().any(|&stride| stride > 1)
    }
}
