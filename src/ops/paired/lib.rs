//! Kernels between paired rows, with no temporary of the broadcast size.
//!
//! A [`plan`] cuts the pairs into batches, and [`traverse`] stages their rows. [`forward`] and
//! [`backward`] hand them to a [`kernel`]. A [`gram`] matrix has a route of its own.

mod backward;
mod forward;
mod gram;
mod kernel;
mod plan;
mod traverse;

use gram::Gram;

use symsum_base::driver::{Shared, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::tensor::dtype::with_float;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::layout::{self, Dims};
use symsum_base::tensor::view::{View, ViewMut};
use traverse::Traversal;

/// A function of two rows, the last dim of two float tensors whose other dims broadcast.
///
/// ```
/// use symsum::{Context, Paired, View, ViewMut};
///
/// // Two rows against three: a Gram matrix.
/// let a = View::new(&[1.0f32, 0.0, 0.0, 1.0], &[2, 1, 2])?;
/// let b = View::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[3, 2])?;
/// let mut gram = [0.0f32; 6];
/// Paired::Linear.forward(&Context::new()?, &a, &b, &mut ViewMut::new(&mut gram, &[2, 3])?)?;
/// assert_eq!(gram, [1.0, 3.0, 5.0, 2.0, 4.0, 6.0]);
/// # Ok::<(), symsum::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Paired {
    /// `sum(x1 * x2)`.
    Linear,
    /// `exp(-gamma * sum((x1 - x2)^2))`, from the differences.
    Rbf {
        /// The inverse squared length scale.
        gamma: f64,
    },
}

impl Paired {
    /// RBF where `gamma > 1e-6`, else linear.
    pub fn choose(gamma: f64) -> Self {
        if gamma > 1e-6 { Self::Rbf { gamma } } else { Self::Linear }
    }

    /// Writes each pair's value to `out`, whose shape is the broadcast of all dims but the last.
    pub fn forward(self, context: &Context, x1: &View, x2: &View, out: &mut ViewMut) -> Result<()> {
        check(x1, x2, "out", out.as_view())?;
        if let Some(gram) = Gram::new(context, self, [x1, x2], out.as_view()) {
            with_float!(x1.dtype(), |T| gram.forward::<T>(out));
        } else if !out.as_view().is_empty() {
            // SAFETY: `out` is borrowed exclusively, and each batch writes its own pairs.
            let to = unsafe { Shared::of(out) };
            let each = out.as_view();
            with_float!(x1.dtype(), |T| {
                Traversal::<T>::new(context, self, [x1, x2], each).forward(to)
            });
        }
        Ok(())
    }

    /// Writes the gradient of each input that has a place in `grads`, which must be row-major, and
    /// with `for_gamma` returns that of gamma (otherwise 0). `grad` is the output's gradient.
    pub fn backward(
        self,
        context: &Context,
        [x1, x2]: [&View; 2],
        grad: &View,
        mut grads: [Option<&mut ViewMut>; 2],
        for_gamma: bool,
    ) -> Result<f64> {
        check(x1, x2, "grad", grad)?;
        for (place, input) in grads.iter().zip([x1, x2]) {
            let Some(place) = place else { continue };
            place.as_view().expect_like("an input's gradient", input)?;
            let order: Dims = (0..input.sizes().len()).collect();
            let strides = place.as_view().strides();
            let packed =
                input.len() <= 1 || Walk::new(input.sizes(), &order, &[place.as_view()]).is_dense();
            ensure!(packed, "an input's gradient must be row-major, got strides {strides:?}");
        }
        let gram = Gram::new(context, self, [x1, x2], grad);
        let done =
            gram.and_then(|it| with_float!(x1.dtype(), |T| it.backward::<T>(grad, &mut grads)));
        if let Some(gamma_grad) = done {
            return Ok(if for_gamma { gamma_grad } else { 0.0 });
        }

        let mut to = grads.each_ref().map(|place| {
            // SAFETY: it is borrowed exclusively and has no gaps, and each task writes its own
            // columns of its own rows.
            place
                .as_ref()
                .filter(|it| !it.as_view().is_empty())
                .map(|place| unsafe { Shared::of(place) })
        });
        if grad.is_empty() {
            for to in to.iter().flatten().map(Shared::span) {
                (0..to.len()).for_each(|at| to.set(at, 0));
            }
            return Ok(0.0);
        }

        let mut gamma_grad = 0.0;
        with_float!(x1.dtype(), |T| {
            for (to, inputs) in to.iter_mut().zip([[x1, x2], [x2, x1]]) {
                let pairs = Traversal::<T>::new(context, self, inputs, grad);
                // If an input has fewer rows than there are pairs, each row is in several. Its
                // gradient is then a sum, which takes a pass of its own.
                if to.is_some() && inputs[0].len() / pairs.width < grad.len() {
                    pairs.backward([to.take(), None], true);
                }
            }
            if for_gamma || to.iter().any(Option::is_some) {
                gamma_grad = Traversal::<T>::new(context, self, [x1, x2], grad).backward(to, false);
            }
        });
        Ok(if for_gamma { gamma_grad } else { 0.0 })
    }
}

/// Checks the inputs, and a tensor with an element for each pair.
fn check(x1: &View, x2: &View, name: &'static str, each: &View) -> Result<()> {
    x1.expect_float("x1")?;
    x2.expect_dtype("x2", x1.dtype())?;
    each.expect_dtype(name, x1.dtype())?;
    let (a, b) = (x1.sizes(), x2.sizes());
    ensure!(
        !a.is_empty() && a.last() == b.last(),
        "x1 and x2 need rows of one width, got shapes {a:?} and {b:?}"
    );
    each.expect_shape(name, &layout::broadcast(&[&a[..a.len() - 1], &b[..b.len() - 1]])?)
}
