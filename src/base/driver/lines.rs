//! Operators that work along one axis, and need each line of it whole.
//!
//! ```text
//! for each line along the axis, on any thread:
//!     work(that line of x, that line of each output)
//! ```
//!
//! Short lines are handed over several at a time, and strided ones are staged.

use std::sync::OnceLock;

use super::{Bands, Room, Span, SpanMut, Stage, Walk};
use crate::runtime::context::Context;
use crate::runtime::cost::Cost;
use crate::tensor::error::{Result, ensure};
use crate::tensor::layout::Dims;
use crate::tensor::view::{View, ViewMut};

/// Elements of the input that a task aims for.
const BATCH: usize = 4096;
/// These operators spend longer on an element than it takes to read, so a task's cost counts each
/// byte this many times.
const COST_OF_A_BYTE: usize = 4;

type Work<'a, T> = &'a (dyn Fn(&mut T, Span<u8>, &[SpanMut<u8>]) -> Result<()> + Sync);

/// Has `work` fill some lines of the `outputs` from the same lines of `x`. It sees them end to end,
/// whatever the layout of the tensors. It also gets a `T` for its working memory, as in [`Bands::fill`].
///
/// The outputs, of which there are one or two, have the shape of `x` except along `axis`.
pub fn each_line<T: Default>(
    context: &Context,
    x: &View,
    axis: usize,
    outputs: &[&mut ViewMut],
    work: Work<T>,
) -> Result<()> {
    ensure!(axis < x.sizes().len() && !x.is_empty(), "there is no line along axis {axis}");
    let mut sizes = Dims::from_slice(x.sizes());
    sizes[axis] = outputs[0].view.sizes().get(axis).map_or(1, |&len| len.max(1));
    outputs.iter().try_for_each(|out| out.view.expect_shape("out", &sizes))?;

    let order: Dims = (0..sizes.len()).filter(|&other| other != axis).chain([axis]).collect();
    let walk = Walk::new(x.sizes(), &order, &[x]);
    let failure = OnceLock::new();
    // The length of a line in the input, and in the outputs.
    let read = x.sizes()[axis];
    let written = sizes[axis];
    let batch = (BATCH / read).max(1);
    let bytes = COST_OF_A_BYTE * batch * read * x.dtype().size();
    let bands = Bands {
        order: &order,
        period: outputs[0].view.len(),
        len: batch * written,
        cost: Cost::of_bytes(bytes),
    };
    bands.fill(context, outputs, &|(working, stage): &mut (T, Stage), range, to| {
        let range = range.start / written * read..range.end / written * read;
        if let Err(error) = work(working, walk.read(0, Room::of(range.len()), range, stage), to) {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
