//! Gram matrices: every row of one input against every row of the other. A row is an input's last
//! axis.
//!
//! ```text
//! for each i and j:
//!     out[i, j] = value(sum over k of term(x1[i, k], x2[j, k]))
//!
//! for each i and k, in backward, and likewise for x2:
//!     grad_x1[i, k] = sum over j of grad[i, j] * x2[j, k]                     # linear
//!     grad_x1[i, k] = sum over j of weight[i, j] * (x1[i, k] - x2[j, k])      # RBF
//! ```
//!
//! Each row is used many times, so arithmetic is the cost, not memory. The values, and each
//! gradient, are then a [`Product`] of matrices, with differences in place of factors for RBF.
//! The weights are `-2 * gamma * out * grad`. They are computed once, for both inputs.

mod kernel;
mod product;

use super::Paired;
use kernel::Term;
use product::{Matrix, Product};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::scratch::large_buffer;
use symsum_base::simd::Float;
use symsum_base::tensor::layout::{self, Axes, Axis};
use symsum_base::tensor::view::{View, ViewMut};

/// With fewer rows on either side, most of a tile would be idle.
const FEWEST_ROWS: usize = 16;

// An axis has a stride in each of six tensors. The two inputs are numbers 0 and 1.
/// The output, or its gradient.
const EACH: usize = 2;
/// A row-major tensor of the output's shape.
const WEIGHTS: usize = 3;
/// The first input's gradient, which the second's follows.
const GRADS: usize = 4;
const TENSORS: usize = 6;

/// The strides along one axis of an input and of its row-major gradient.
#[derive(Clone, Copy, Default)]
struct Strides {
    input: usize,
    grad: usize,
}

pub(super) struct Gram<'a> {
    context: &'a Context<'a>,
    paired: Paired,
    inputs: [&'a View<'a>; 2],
    /// The axis that only the first input has, and that which only the second has.
    sides: [Axis<TENSORS>; 2],
    /// The inputs' last axis.
    columns: Axis<TENSORS>,
    /// The other axes that both have. There is a Gram matrix for each index along them.
    stack: Axes<TENSORS>,
}

impl<'a> Gram<'a> {
    /// Returns `None` unless the pairs form Gram matrices that are large enough to gain from a
    /// product. `each` has an element for each pair.
    pub fn new(
        context: &'a Context,
        paired: Paired,
        inputs: [&'a View; 2],
        each: &View,
    ) -> Option<Self> {
        let sizes = each.sizes();
        let width = *inputs[0].sizes().last()?;
        if width == 0 || each.len() < FEWEST_ROWS * FEWEST_ROWS {
            return None;
        }
        // An input's strides along an axis of `each`, unless it is broadcast along that.
        let strides_along = |input: &View, axis: usize| {
            let dim = (axis + input.sizes().len()).checked_sub(sizes.len() + 1);
            dim.filter(|&dim| input.sizes()[dim] > 1).map(|dim| Strides {
                input: input.strides()[dim],
                grad: input.sizes()[dim + 1..].iter().product(),
            })
        };
        let packed = layout::row_major(sizes);
        let [first, second, stack] = [[true, false], [false, true], [true, true]].map(|has| {
            Axes::merged((0..sizes.len()).filter_map(|axis| {
                let both = inputs.map(|input| strides_along(input, axis));
                let [x1, x2] = both.map(Option::unwrap_or_default);
                let strides =
                    [x1.input, x2.input, each.strides()[axis], packed[axis], x1.grad, x2.grad];
                (both.map(|strides| strides.is_some()) == has)
                    .then(|| Axis::new(sizes[axis], strides))
            }))
        });
        let (&[first], &[second]) = (&first.0[..], &second.0[..]) else { return None };
        let [x1_stride, x2_stride] = inputs.map(super::traverse::column_stride);
        let sides = [first, second];
        let columns = Axis::new(width, [x1_stride, x2_stride, 0, 0, 1, 1]);
        let suits = first.size.min(second.size) >= FEWEST_ROWS;
        suits.then_some(Self { context, paired, inputs, sides, columns, stack })
    }

    /// The product that gives every pair's sum. Its vectors run along whichever side has the smaller
    /// stride in `tensor`.
    fn sums(&self, tensor: usize) -> Product<'_> {
        let down = usize::from(self.sides[0].strides[tensor] < self.sides[1].strides[tensor]);
        let matrix = |side: usize| Matrix { view: self.inputs[side], tensor: side };
        Product {
            context: self.context,
            term: if self.paired == Paired::Linear { Term::Product } else { Term::Distance },
            axes: [self.sides[down], self.sides[1 - down], self.columns],
            stack: &self.stack,
            scalars: matrix(down),
            vectors: matrix(1 - down),
            minuends: matrix(down),
        }
    }

    pub fn forward<T: Float>(&self, out: &mut ViewMut) {
        self.sums(EACH).run::<T>(self.paired, None, out, EACH);
    }

    /// Returns gamma's gradient; or nothing, with nothing written, if memory is short.
    pub fn backward<T: Float>(
        &self,
        grad: &View,
        grads: &mut [Option<&mut ViewMut>],
    ) -> Option<f64> {
        let grads_matrix = Matrix { view: grad, tensor: EACH };
        let mut buffer = Vec::new();
        let mut term = Term::Product;
        let mut for_gamma = 0.0;
        if self.paired != Paired::Linear {
            buffer = large_buffer(grad.len(), String::new).ok()?;
            buffer.resize(grad.len(), T::Real::default());
            let to = &mut ViewMut::new(&mut buffer, grad.sizes()).ok()?;
            for_gamma = self.sums(WEIGHTS).run::<T>(self.paired, Some(grads_matrix), to, WEIGHTS);
            term = Term::Slope;
        }
        let weights = View::new(&buffer, grad.sizes()).ok();
        let scalars =
            weights.as_ref().map_or(grads_matrix, |view| Matrix { view, tensor: WEIGHTS });
        for (side, to) in grads.iter_mut().enumerate() {
            let Some(to) = to else { continue };
            let [minuends, vectors] =
                [side, 1 - side].map(|i| Matrix { view: self.inputs[i], tensor: i });
            let axes = [self.sides[side], self.columns, self.sides[1 - side]];
            let context = self.context;
            let stack = &self.stack;
            let product = Product { context, term, axes, stack, scalars, vectors, minuends };
            product.run::<T>(Paired::Linear, None, to, GRADS + side);
        }
        Some(for_gamma)
    }
}
