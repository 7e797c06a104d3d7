//! Gram matrices: every row of one input against every row of the other.
//!
//! Each row is used many times, so arithmetic is the cost, not memory. The values, and each
//! gradient, are then a [`Product`] of matrices, with differences in place of factors for RBF.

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

/// With fewer rows on either side, most of a block of registers would be idle.
const FEWEST_ROWS: usize = 16;

/// The tensors that an axis has strides in: after the two inputs, the output or its gradient; a
/// row-major tensor of that shape; and the inputs' gradients.
const EACH: usize = 2;
const WEIGHTS: usize = 3;
const GRADS: usize = 4;
const TENSORS: usize = 6;

pub(super) struct Gram<'a> {
    context: &'a Context<'a>,
    paired: Paired,
    inputs: [&'a View<'a>; 2],
    /// The axis that only the first input has, that which only the second has, and the last.
    sides: [Axis<TENSORS>; 2],
    columns: Axis<TENSORS>,
    /// Those that both have.
    batches: Axes<TENSORS>,
}

impl<'a> Gram<'a> {
    /// If the pairs are Gram matrices, large enough. `each` has their shape.
    pub fn new(
        context: &'a Context,
        paired: Paired,
        inputs: [&'a View; 2],
        each: &View,
    ) -> Option<Self> {
        let (sizes, width) = (each.sizes(), *inputs[0].sizes().last()?);
        if width == 0 || each.len() < FEWEST_ROWS * FEWEST_ROWS {
            return None;
        }
        // If an input has an axis: its stride along it, and its gradient's.
        let own = |input: &View, axis: usize| {
            let own = (axis + input.sizes().len()).checked_sub(sizes.len() + 1);
            own.filter(|&own| input.sizes()[own] > 1).map(|own| {
                [input.strides()[own], input.sizes()[own + 1..].iter().product::<usize>()]
            })
        };
        let packed = layout::row_major(sizes);
        let [first, second, batches] = [[true, false], [false, true], [true, true]].map(|has| {
            Axes::merged((0..sizes.len()).filter_map(|axis| {
                let both = inputs.map(|input| own(input, axis));
                let [[a, grad_a], [b, grad_b]] = both.map(Option::unwrap_or_default);
                let strides = [a, b, each.strides()[axis], packed[axis], grad_a, grad_b];
                (both.map(|own| own.is_some()) == has).then(|| Axis::new(sizes[axis], strides))
            }))
        });
        let (&[first], &[second]) = (&first.0[..], &second.0[..]) else { return None };
        let [a, b] = inputs.map(super::traverse::step);
        let (sides, columns) = ([first, second], Axis::new(width, [a, b, 0, 0, 1, 1]));
        let suits = first.size.min(second.size) >= FEWEST_ROWS;
        suits.then_some(Self { context, paired, inputs, sides, columns, batches })
    }

    /// The sums of all pairs, with vectors along whichever side is nearer together in `tensor`.
    fn sums(&self, tensor: usize) -> Product<'_> {
        let down = usize::from(self.sides[0].strides[tensor] < self.sides[1].strides[tensor]);
        let matrix = |side: usize| Matrix { view: self.inputs[side], tensor: side };
        Product {
            context: self.context,
            term: if self.paired == Paired::Linear { Term::Product } else { Term::Distance },
            axes: [self.sides[down], self.sides[1 - down], self.columns],
            batches: &self.batches,
            scalars: matrix(down),
            vectors: matrix(1 - down),
            own: matrix(down),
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
        let (grads_matrix, mut buffer) = (Matrix { view: grad, tensor: EACH }, Vec::new());
        let (mut term, mut for_gamma) = (Term::Product, 0.0);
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
            let [own, vectors] =
                [side, 1 - side].map(|i| Matrix { view: self.inputs[i], tensor: i });
            let axes = [self.sides[side], self.columns, self.sides[1 - side]];
            let (context, batches) = (self.context, &self.batches);
            let product = Product { context, term, axes, batches, scalars, vectors, own };
            product.run::<T>(Paired::Linear, None, to, GRADS + side);
        }
        Some(for_gamma)
    }
}
