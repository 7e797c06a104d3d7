//! Elementwise operators, on operands of any dtypes and layouts.
//!
//! ```text
//! for each index of the output:
//!     out[index] = kernel(each input[index], broadcast)
//! ```
//!
//! - Threads quarter out chunks, in about the output's memory order. An operand that is not contiguous
//!   there is staged, a chunk at a time.
//! - A kernel takes a step of 64 elements at a time. The last, partial step is staged too, so a kernel
//!   has no code for tails.
//! - Where a lone input is over twice as wide as the output, it is read in four streams.
//! - A tensor that fits one step skips the walk, and is staged on the stack.

use smallvec::SmallVec;

use super::{Room, Shared, Span, SpanMut, Stage, Walk};
use crate::runtime::context::Context;
use crate::runtime::cost::Cost;
use crate::runtime::executor::joined;
use crate::simd::{STREAMS, Simd, VECTOR_BYTES, dispatch};
use crate::tensor::dtype::with_width;
use crate::tensor::error::Result;
use crate::tensor::layout::{self, Axes, Axis};
use crate::tensor::view::{View, ViewMut};

/// Elements that a kernel takes at a time: a vector of bytes, and so whole vectors of any dtype.
pub const MAP_LANES: usize = VECTOR_BYTES;
/// Bytes of the widest operand in a chunk: staged copies of all of them stay in cache.
const CHUNK: usize = 16 << 10;
/// The same where no operand is staged: enough to hide the cost of setting a chunk up.
const DENSE_CHUNK: usize = 256 << 10;
/// A plain copy has one buffer at most, and transposes best in squares of this many elements.
const COPY_CHUNK: usize = 16384;

/// The arithmetic of an elementwise operator with `N` inputs.
pub trait Map<const N: usize>: Copy + Sync {
    /// The bytes in an element of each input, and of the output.
    const WIDTHS: ([usize; N], usize);

    /// Fills [`MAP_LANES`] elements of the output, with 0 or 1 if it is bool. At the tensor's end, the
    /// inputs are padded with anything. It must be `#[inline(always)]`.
    fn step<S: Simd>(self, simd: S, inputs: [Span<u8>; N], out: SpanMut<u8>);
}

/// Writes `kernel` of the inputs to `out`, which has the shape that they broadcast to.
pub fn map<const N: usize, M: Map<N>>(
    context: &Context,
    kernel: M,
    inputs: [&View; N],
    out: &mut ViewMut,
) -> Result<()> {
    assert_eq!((inputs.map(|input| input.dtype().size()), out.view.dtype().size()), M::WIDTHS);
    out.view.expect_shape("out", &layout::broadcast(&inputs.map(View::sizes))?)?;
    let take_steps = |from: &[Span<u8>], to: SpanMut<u8>| {
        let count = to.len() / (MAP_LANES * M::WIDTHS.1);
        // Where reading is most of the work, quarters of the chunk are read side by side.
        let quarter = if N == 1 && M::WIDTHS.0[0] > 2 * M::WIDTHS.1 { count / STREAMS } else { 0 };
        dispatch!(context.simd, |simd| for turn in 0..count {
            let step = if turn < quarter * STREAMS {
                turn % STREAMS * quarter + turn / STREAMS
            } else {
                turn
            };
            let mut operands = [Span::EMPTY; N];
            for ((operand, span), width) in operands.iter_mut().zip(from).zip(M::WIDTHS.0) {
                *operand = span.chunk(step, MAP_LANES * width);
            }
            kernel.step(simd, operands, to.chunk(step, MAP_LANES * M::WIDTHS.1));
        })
    };
    if (1..=MAP_LANES).contains(&out.view.len()) {
        map_one_step(inputs, out, &take_steps);
        return Ok(());
    }
    each_chunk(context, &inputs, out, MAP_LANES, &|walk, range, stages, to| {
        let room = Room::of(range.len().next_multiple_of(MAP_LANES));
        let read = |(input, stage)| walk.read(input, room, range.clone(), stage);
        take_steps(&stages.iter_mut().enumerate().map(read).collect::<SmallVec<[_; 4]>>(), to);
    });
    Ok(())
}

/// A kernel's loop over whole steps of its inputs and its output.
type Steps<'a> = &'a dyn Fn(&[Span<u8>], SpanMut<u8>);

/// Maps a tensor that fits one step. Moving so few elements to the stack and back, one by one, takes
/// less time than setting up a walk.
fn map_one_step<const N: usize>(inputs: [&View; N], out: &mut ViewMut, take_steps: Steps) {
    const WIDEST: usize = size_of::<f64>();
    let sizes = out.view.sizes();
    let len = out.view.len();
    let offsets = |x: &View, visit: &mut dyn FnMut(usize, usize)| {
        let axis = |axis| Axis::new(sizes[axis], [x.broadcast_stride(axis, sizes.len())]);
        let axes = Axes::merged((0..sizes.len()).map(axis));
        let mut offsets = axes.offsets(0);
        (0..len).for_each(|at| visit(at, offsets.step()[0]));
    };
    let mut staged = [[0u8; MAP_LANES * WIDEST]; N];
    let mut results = [0u8; MAP_LANES * WIDEST];
    for (x, stage) in inputs.iter().zip(&mut staged) {
        if x.len() == len && x.is_contiguous() {
            SpanMut::of_mut(stage).copy_from(x.span());
            continue;
        }
        with_width!(x.dtype().size(), |K| {
            let from = x.span().cast::<K>();
            let to = SpanMut::of_mut(stage).cast::<K>();
            offsets(x, &mut |at, offset| to.set(at, from.get(offset)));
        });
    }
    let width = out.view.dtype().size();
    let (written, to) = SpanMut::both(&mut results[..MAP_LANES * width]);
    take_steps(&staged.each_ref().map(|stage| Span::of(&stage[..])), to);
    // SAFETY: `out` is borrowed exclusively, and one thread writes its elements.
    let to = unsafe { Shared::of(out) }.span();
    if out.view.is_contiguous() {
        return to.copy_from(written.part(0, len * width));
    }
    with_width!(width, |K| {
        offsets(&out.view, &mut |at, offset| to.cast::<K>().set(offset, written.cast().get(at)));
    });
}

/// Replaces each element of `x` by `kernel` of it. The kernel reads each vector before it writes it.
pub fn map_in_place<M: Map<1>>(context: &Context, kernel: M, x: &mut ViewMut) -> Result<()> {
    map(context, kernel, [&x.view.clone()], x)
}

/// Copies `from` to `to`, whose dtype it has and whose shape it broadcasts to.
pub fn copy(context: &Context, from: &View, to: &mut ViewMut) {
    each_chunk(context, &[from], to, 1, &|walk, range, _, to| walk.gather(0, range, to));
}

/// Fills a span of whole steps with a range of the output, given a stage for each input.
type Fill<'a> = &'a (dyn Fn(&Walk, std::ops::Range<usize>, &mut [Stage], SpanMut<u8>) + Sync);

/// Has `fill` write each chunk of `out`, with room for whole steps of `step` elements.
fn each_chunk(context: &Context, inputs: &[&View], out: &mut ViewMut, step: usize, fill: Fill) {
    let len = out.view.len();
    if len == 0 {
        return;
    }
    // SAFETY: `out` is borrowed exclusively, each task has its own ranges, and kernels write bools
    // as 0 or 1. Only `map_in_place` reads `out` too, and then a task reads just its own ranges.
    let walk = unsafe { Walk::writing(out, &Walk::order(&out.view, inputs), inputs) };
    let widest = inputs.iter().map(|x| x.dtype().size()).fold(out.view.dtype().size(), usize::max);
    // Where nothing is staged, a thread joins up to `most` of its neighbouring chunks into one.
    let (chunk, most) = match inputs.len() {
        _ if walk.is_dense() => (CHUNK / widest, DENSE_CHUNK / CHUNK),
        1 => (COPY_CHUNK, 1),
        _ => (CHUNK / widest, 1),
    };
    let read: usize = inputs.iter().map(|input| input.dtype().size()).sum();
    let count = len.div_ceil(chunk);
    context.run(count, Cost::of_bytes(chunk * read.max(out.view.dtype().size())), &|chunks| {
        let mut stages: SmallVec<[Stage; 4]> = inputs.iter().map(|_| Stage::default()).collect();
        let mut staged = Stage::default();
        for (_, chunks) in joined(chunks, count, most) {
            // The tail is staged by itself, so that the rest need not be.
            let start = chunks.start * chunk;
            let end = len.min(chunks.end * chunk);
            let whole = end - end % step;
            for range in [start..whole, whole..end].into_iter().filter(|range| !range.is_empty()) {
                let room = range.len().next_multiple_of(step);
                let target = walk.write(range.clone(), room, &mut staged);
                fill(&walk, range, &mut stages, target.span);
                target.finish();
            }
        }
    });
}
