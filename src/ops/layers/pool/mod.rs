//! Max and average pooling over images, and their backward passes.
//!
//! For the maximum, a *plane* is one channel of an image, or all of them if the output has its
//! channels last. A *row* of a plane is its width, times its channels if it has several. Either way
//! neighbouring results are neighbouring lanes, and so one kernel serves both layouts.

mod average;
mod backward;
mod forward;

pub use average::{Averaging, average_pool, average_pool_backward};
pub use backward::max_pool_backward;
pub use forward::{LONGEST, check_window};
pub use forward::{Window, max_pool};

use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::View;

/// How to walk a pair of tensors of shapes [N, C, H, W] and [N, C, OH, OW].
struct Planes {
    /// The axes, outermost first.
    order: [usize; 4],
    /// The channels in a plane.
    depth: usize,
}

impl Planes {
    /// Checks the tensors, and follows the layout of the one that is `written`.
    fn new(images: &View, pooled: &View, indices: &View, written: &View) -> Result<Self> {
        let sizes = images.sizes();
        let small = pooled.sizes();
        images.expect_float("x")?;
        pooled.expect_dtype("the pooled tensor", images.dtype())?;
        indices.expect_dtype("indices", DType::I64)?;
        indices.expect_shape("indices", small)?;
        ensure!(
            sizes.len() == 4 && small.len() == 4 && sizes[..2] == small[..2],
            "shapes {sizes:?} and {small:?} are not [N, C, H, W] and [N, C, OH, OW]"
        );
        check_pixels(sizes)?;
        Ok(match written.strides()[1] {
            1 if sizes[1] > 1 => Self { order: [0, 2, 3, 1], depth: sizes[1] },
            _ => Self { order: [0, 1, 2, 3], depth: 1 },
        })
    }
}

/// Positions in an image are counted in 32 bits.
fn check_pixels(sizes: &[usize]) -> Result<()> {
    ensure!(sizes[2] * sizes[3] < 1 << 30, "an image has 2^30 pixels or more");
    Ok(())
}
