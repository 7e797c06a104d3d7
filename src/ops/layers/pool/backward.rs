//! Sending each window's gradient back to its largest element.
//!
//! ```text
//! grad_x = 0
//! for each image, channel and window:
//!     grad_x[image, channel, indices[image, channel, window]] += grad[image, channel, window]
//! ```
//!
//! A task takes a whole plane, so no two threads add to one element, and the terms keep their
//! order. It zeroes the plane just before it adds to it.

use half::{bf16, f16};

use super::Planes;
use symsum_base::driver::{Bands, Room, Span, SpanMut, Stage, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Windows that are read at a time.
const CHUNK: usize = 4096;

/// The backward pass of [`max_pool`](crate::max_pool). It zeroes `grad_x`, and adds to it each
/// element of `grad`, in order, at that element's index. An index outside the plane is passed over.
///
/// `grad_x` must have no gaps, and be row-major or have its channels last.
pub fn max_pool_backward(
    context: &Context,
    grad: &View,
    indices: &View,
    grad_x: &mut ViewMut,
) -> Result<()> {
    let Planes { order, depth } = Planes::new(grad_x.as_view(), grad, indices, grad_x.as_view())?;
    if grad_x.as_view().is_empty() {
        return Ok(());
    }
    let sizes = grad_x.as_view().sizes();
    let small = grad.sizes();
    ensure!(
        Walk::new(sizes, &order, &[grad_x.as_view()]).is_dense() || grad_x.as_view().len() == 1,
        "grad_x is neither row-major nor channels-last"
    );
    let plane = sizes[2] * sizes[3] * depth;
    let windows = small[2] * small[3] * depth;
    let dtype = grad.dtype();
    let walk = (windows > 0).then(|| Walk::new(small, &order, &[grad, indices]));
    let bands = Bands {
        order: &order,
        period: plane,
        len: plane,
        cost: Cost::of_bytes(plane * dtype.size() + windows * 8),
    };
    bands.fill(context, &[grad_x], &|[grad_stage, index_stage]: &mut [Stage; 2], range, to| {
        let sums = Sums { from: to[0].fill(0), to: to[0] };
        let first = range.start / plane * windows;
        let Some(walk) = &walk else { return };
        for start in (first..first + windows).step_by(CHUNK.next_multiple_of(depth)) {
            let chunk = start..(start + CHUNK.next_multiple_of(depth)).min(first + windows);
            let room = Room::of(chunk.len());
            let terms = Terms {
                grad: walk.read(0, room, chunk.clone(), grad_stage),
                indices: walk.read(1, room, chunk, index_stage).cast(),
            };
            match dtype {
                DType::F32 => add::<f32>(terms, depth, sums, |sum, term| sum + term),
                DType::F64 => add::<f64>(terms, depth, sums, |sum, term| sum + term),
                DType::F16 => add(terms, depth, sums, |sum, term| {
                    (f16::from_bits(sum) + f16::from_bits(term)).to_bits()
                }),
                _ => add(terms, depth, sums, |sum, term| {
                    (bf16::from_bits(sum) + bf16::from_bits(term)).to_bits()
                }),
            }
        }
    });
    Ok(())
}

/// A chunk of windows.
#[derive(Clone, Copy)]
struct Terms<'a> {
    /// The bytes of each one's gradient.
    grad: Span<'a, u8>,
    /// The pixel that each one chose.
    indices: Span<'a, i64>,
}

/// The bytes of one plane of `grad_x`, to read and to write.
#[derive(Clone, Copy)]
struct Sums<'a> {
    from: Span<'a, u8>,
    to: SpanMut<'a, u8>,
}

/// Adds each term at its pixel. The terms take turns among the plane's `depth` channels.
fn add<T: symsum_base::simd::SimdElement>(
    Terms { grad, indices }: Terms,
    depth: usize,
    Sums { from, to }: Sums,
    plus: impl Fn(T, T) -> T,
) {
    let grad = grad.cast::<T>().part(0, indices.len());
    let from = from.cast::<T>();
    let to = to.cast::<T>();
    let pixels = from.len() / depth;
    let mut channel = 0;
    if depth == 1 {
        let to = to.part(0, pixels);
        for (at, window) in (0..indices.len()).map(|i| (indices.get(i) as usize, i)) {
            if at < pixels {
                to.set(at, plus(from.get(at), grad.get(window)));
            }
        }
        return;
    }
    for window in 0..indices.len() {
        let pixel = indices.get(window) as usize;
        if pixel < pixels {
            let at = pixel * depth + channel;
            to.set(at, plus(from.get(at), grad.get(window)));
        }
        channel = if channel + 1 == depth { 0 } else { channel + 1 };
    }
}
