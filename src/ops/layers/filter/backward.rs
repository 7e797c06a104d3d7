//! The gradients of filters' taps and biases. That of their input is itself a filtered image.
//!
//! ```text
//! for each output channel c, and each pixel:
//!     biases[c] += grad[c, pixel]
//!     for each tap of c:  taps[c, tap] += grad[c, pixel] * padded_input[pixel + the tap's offset]
//! ```
//!
//! - The gradient is copied into a buffer with the pitch of the input's [patch](super::patches),
//!   and zeros in its margins. Each tap's sum is then one flat dot product.
//! - Several taps are summed at once, and share each load of the gradient.
//! - Each part sums its patches apart, and the parts are added in order at the end.

use std::sync::OnceLock;

use super::patches::Patches;
use symsum_base::driver::{Grid, Span, SpanMut, TASKS, copy_grid};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::scratch::Scratch;
use symsum_base::simd::{Real, Simd, SimdBase, SimdFloat, dispatch};
use symsum_base::tensor::dtype::{DType, with_type};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::View;

/// Taps whose sums are held at once.
const HELD: usize = 5;
/// Elements that are summed in their assigned dtype, before that sum is added to a float64.
const STRETCH: usize = 1536;

/// The gradients of some filters, in the same order as in [`Filters`](super::Filters).
#[derive(Debug)]
pub struct FilterGradients {
    /// The gradient of each tap.
    pub taps: Vec<f64>,
    /// The gradient of each bias.
    pub biases: Vec<f64>,
}

/// The gradients of the filters that [`filter`](super::filter) applied to `x` with this size and
/// padding. `grad` is the gradient of its result.
///
/// Margins are multiplied by zero, so a pixel that is not finite may make NaN of any tap's
/// gradient.
pub fn filter_gradients(
    context: &Context,
    [x, grad]: [&View; 2],
    size: [usize; 3],
    padding: [usize; 3],
) -> Result<FilterGradients> {
    let patches = Patches::new(x, size, padding, grad)?;
    let sums = with_type!(x.dtype(), [DType::F32 => f32, DType::F64 => f64], |T| run::<T>(context, &patches, grad));
    let (biases, taps) = sums.split_at(grad.sizes()[1]);
    Ok(FilterGradients { taps: taps.to_vec(), biases: biases.to_vec() })
}

/// Returns the biases' sums, and then the taps'.
fn run<T: Real>(context: &Context, patches: &Patches, grad: &View) -> Vec<f64> {
    let outputs = grad.sizes()[1];
    let taps = patches.offsets.len();
    let count = patches.count();
    // The parts depend on the shape alone, so that any number of threads gives the same bits.
    let parts = vec![OnceLock::new(); count.min(2 * TASKS)];
    let first_of = |part: usize| part * count / parts.len();
    context.run(parts.len(), patches.cost() * first_of(1), &|assigned| {
        let mut pixels = Scratch::default();
        let mut grads = Scratch::default();
        let pixels = pixels.reserve(patches.buffer_len(), T::default());
        for part in assigned {
            let mut sums = vec![0.0; outputs * (1 + taps)];
            let (of_biases, of_taps) = sums.split_at_mut(outputs);
            for number in first_of(part)..first_of(part + 1) {
                let patch = patches.load(number, pixels);
                let grads = grads.reserve(patch.len, T::default());
                // Each channel overwrites the same elements, so the margins stay zero.
                grads.fill(T::default());
                for channel in patch.channels.clone() {
                    let from = grad.span().at(patch.grid(channel, grad.strides()));
                    let to = SpanMut::of_mut(grads).cast().at(Grid::packed(patches.pitch));
                    copy_grid(size_of::<T>(), from, to, patch.size);
                    let bias = &mut of_biases[channel];
                    let taps = &mut of_taps[channel * taps..];
                    dispatch!(context.simd, |simd| {
                        accumulate(simd, Span::of(pixels), &patches.offsets, grads, bias, taps)
                    });
                }
            }
            parts[part].get_or_init(|| sums);
        }
    });
    let add = |all: Vec<f64>, part: Vec<f64>| {
        all.iter().zip(part).map(|(total, term)| total + term).collect()
    };
    parts.into_iter().filter_map(OnceLock::into_inner).reduce(add).expect("there is a patch")
}

/// Adds one channel of a patch to the gradients of its bias and its taps.
#[inline(always)]
fn accumulate<S: Simd, T: Real>(
    simd: S,
    pixels: Span<T>,
    offsets: &[usize],
    grads: &[T],
    bias: &mut f64,
    taps: &mut [f64],
) {
    for (start, grads) in (0..).step_by(STRETCH).zip(grads.chunks(STRETCH)) {
        let pixels = pixels.skip(start);
        let grads = Span::of(grads);
        let mut sum = T::Vector::splat(simd, T::default());
        for step in 0..grads.len() / T::Vector::<S>::LEN {
            sum += grads.vector::<S, T::Vector<S>>(simd, step);
        }
        *bias += sum.reduce_sum().into();
        for (offsets, taps) in offsets.chunks(HELD).zip(taps.chunks_mut(HELD)) {
            match offsets.len() {
                1 => add_dots::<S, T, 1>(simd, pixels, offsets, grads, taps),
                2 => add_dots::<S, T, 2>(simd, pixels, offsets, grads, taps),
                3 => add_dots::<S, T, 3>(simd, pixels, offsets, grads, taps),
                4 => add_dots::<S, T, 4>(simd, pixels, offsets, grads, taps),
                _ => add_dots::<S, T, HELD>(simd, pixels, offsets, grads, taps),
            }
        }
    }
}

/// Adds to each of `N` taps the dot product of `grads` with the pixels from its offset on.
#[inline(always)]
fn add_dots<S: Simd, T: Real, const N: usize>(
    simd: S,
    pixels: Span<T>,
    offsets: &[usize],
    grads: Span<T>,
    taps: &mut [f64],
) {
    let shifted: [_; N] = std::array::from_fn(|tap| pixels.part(offsets[tap], grads.len()));
    let mut sums = [T::Vector::splat(simd, T::default()); N];
    for step in 0..grads.len() / T::Vector::<S>::LEN {
        let grad: T::Vector<S> = grads.vector(simd, step);
        for (sum, pixels) in sums.iter_mut().zip(shifted) {
            *sum = pixels.vector::<S, T::Vector<S>>(simd, step).mul_add(grad, *sum);
        }
    }
    for (tap, sum) in taps.iter_mut().zip(sums) {
        *tap += sum.reduce_sum().into();
    }
}
