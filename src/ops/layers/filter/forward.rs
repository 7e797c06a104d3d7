//! Applying filters.
//!
//! ```text
//! for each output channel c, and each pixel (z, y, x):
//!     sum = 0
//!     for each input channel that c reads, and each tap (i, j, k) of the filter that joins them:
//!         sum += tap * padded_input[channel, z + i, y + j, x + k]
//!     out[c, z, y, x] = sum + biases[c]
//! ```
//!
//! - A task copies one [patch](super::patches) of the input, in which each tap is a fixed offset.
//!   So the loops over pixels become one loop, and those over channels and taps another.
//! - Several vectors of sums stay in registers while all the taps are added to them.
//! - All the output channels that read a patch use the same copy of it.

use super::patches::Patches;
use symsum_base::driver::{Grid, Shared, Span, SpanMut, copy_grid};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::{Real, Simd, SimdBase, SimdFloat, dispatch};
use symsum_base::tensor::dtype::{DType, with_type};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Vectors of sums that are held at once, so that a multiply-add need not wait for the one before.
const HELD: usize = 4;

/// Filters of one size, with a stride of 1, and which channels each one joins.
pub struct Filters<'a> {
    /// Along depth, height and width.
    pub size: [usize; 3],
    /// Zeros before the image along each axis. After it, there are as many as the output needs.
    pub padding: [usize; 3],
    /// The taps of each filter, row-major, one filter after another.
    pub taps: &'a [f64],
    /// One for each channel of the output.
    pub biases: &'a [f64],
}

/// Correlates `x` with the filters. It and `out` are `[batch, channels, depth, height, width]`, in
/// `F32` or `F64`.
///
/// There is a filter for each channel of whichever has more. They are shared out equally, in order,
/// among the channels of the other. So either several filters read each input channel, or each
/// output channel is the sum of several.
pub fn filter(context: &Context, x: &View, filters: &Filters, out: &mut ViewMut) -> Result<()> {
    let patches = Patches::new(x, filters.size, filters.padding, out.as_view())?;
    let outputs = out.as_view().sizes()[1];
    ensure!(
        filters.taps.len() == outputs * patches.offsets.len() && filters.biases.len() == outputs,
        "the taps or the biases do not fit {outputs} channels"
    );
    with_type!(x.dtype(), [DType::F32 => f32, DType::F64 => f64], |T| run::<T>(context, &patches, filters, out));
    Ok(())
}

fn run<T: Real>(context: &Context, patches: &Patches, filters: &Filters, out: &mut ViewMut) {
    let weights: Vec<T> = filters.taps.iter().map(|&tap| T::from_f64(tap)).collect();
    // SAFETY: each task writes the elements of its own patch.
    let to = unsafe { Shared::of(out) };
    let strides = out.as_view().strides();
    let offsets = &patches.offsets[..];
    context.run(patches.count(), patches.cost(), &|tasks| {
        let mut pixels = Workspace::default();
        let mut sums = Workspace::default();
        let pixels = pixels.reserve(patches.buffer_len());
        for task in tasks {
            let patch = patches.load(task, pixels);
            let sums = sums.reserve(patch.len);
            for channel in patch.channels.clone() {
                let weights = Span::of(&weights).chunk(channel, offsets.len());
                let bias = T::from_f64(filters.biases[channel]);
                dispatch!(context.simd, |simd| {
                    correlate(simd, Span::of(pixels), offsets, weights, bias, SpanMut::of_mut(sums))
                });
                let from = Span::of(sums).cast().at(Grid::packed(patches.pitch));
                let to = to.span().at(patch.grid(channel, strides));
                copy_grid(size_of::<T>(), from, to, patch.size);
            }
        }
    });
}

/// `out[i] = bias + sum over taps of weights[tap] * patch[i + offsets[tap]]`.
#[inline(always)]
fn correlate<S: Simd, T: Real>(
    simd: S,
    patch: Span<T>,
    offsets: &[usize],
    weights: Span<T>,
    bias: T,
    out: SpanMut<T>,
) {
    let step = HELD * T::Vector::<S>::LEN;
    for start in (0..out.len()).step_by(step) {
        let mut sums = [T::Vector::splat(simd, T::default()); HELD];
        for (tap, offset) in offsets.iter().enumerate() {
            let from = patch.part(start + offset, step);
            let weight = weights.get(tap);
            for (at, sum) in sums.iter_mut().enumerate() {
                *sum = from.vector::<S, T::Vector<S>>(simd, at).mul_add(weight, *sum);
            }
        }
        for (at, sum) in sums.into_iter().enumerate() {
            out.store(start + at * T::Vector::<S>::LEN, sum + bias);
        }
    }
}
