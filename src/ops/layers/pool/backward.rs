//! Sending each window's gradient back to its largest element.

use half::{bf16, f16};

use super::Planes;
use symsum_base::driver::{Bands, Span, SpanMut, Stage, Walk};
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
    let (sizes, small) = (grad_x.as_view().sizes(), grad.sizes());
    ensure!(
        Walk::new(sizes, &order, &[grad_x.as_view()]).is_dense() || grad_x.as_view().len() == 1,
        "grad_x is neither row-major nor channels-last"
    );
    let (plane, windows, dtype) =
        (sizes[2] * sizes[3] * depth, small[2] * small[3] * depth, grad.dtype());
    let walk = (windows > 0).then(|| Walk::new(small, &order, &[grad, indices]));
    let bands = Bands {
        order: &order,
        lens: [plane; 2],
        cost: Cost::of_bytes(plane * dtype.size() + windows * 8),
    };
    bands.fill(context, &[grad_x], &|[a, b]: &mut [Stage; 2], range, to| {
        let (sums, first) = ((to[0].fill(0), to[0]), range.start / plane * windows);
        let Some(walk) = &walk else { return };
        for start in (first..first + windows).step_by(CHUNK.next_multiple_of(depth)) {
            let chunk = start..(start + CHUNK.next_multiple_of(depth)).min(first + windows);
            let room = [0, chunk.len()];
            let terms = (walk.read(0, room, chunk.clone(), a), walk.read(1, room, chunk, b).cast());
            match dtype {
                DType::F32 => add::<f32>(terms, depth, sums, |a, b| a + b),
                DType::F64 => add::<f64>(terms, depth, sums, |a, b| a + b),
                DType::F16 => add(terms, depth, sums, |a, b| {
                    (f16::from_bits(a) + f16::from_bits(b)).to_bits()
                }),
                _ => add(terms, depth, sums, |a, b| {
                    (bf16::from_bits(a) + bf16::from_bits(b)).to_bits()
                }),
            }
        }
    });
    Ok(())
}

fn add<T: symsum_base::simd::SimdElement>(
    (grad, indices): (Span<u8>, Span<i64>),
    depth: usize,
    (from, to): (Span<u8>, SpanMut<u8>),
    plus: impl Fn(T, T) -> T,
) {
    let (grad, from, to) =
        (grad.cast::<T>().part(0, indices.len()), from.cast::<T>(), to.cast::<T>());
    let (pixels, mut channel) = (from.len() / depth, 0);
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
