//! Elementwise operators, on operands of any dtypes and layouts.

use smallvec::SmallVec;

use super::{Shared, Span, SpanMut, Stage, Walk};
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
/// Bytes of the widest operand in a span: staged copies of all of them stay in cache.
const CHUNK: usize = 16 << 10;
/// Where none is staged: enough to hide the cost of setting a span up.
const DENSE_CHUNK: usize = 256 << 10;
/// A plain copy has one buffer at most, and transposes best in squares of this many elements.
const COPY_CHUNK: usize = 16384;

/// The arithmetic of an elementwise operator with `N` inputs.
pub trait Map<const N: usize>: Copy + Sync {
    /// Bytes an element of each input, and of the output.
    const WIDTHS: ([usize; N], usize);

    /// Fills a [`MAP_LANES`] of the output, with 0 or 1 if it is bool. At the tensor's end, the inputs
    /// are padded with anything. It must be `#[inline(always)]`.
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
    let run = |from: &[Span<u8>], to: SpanMut<u8>| {
        let count = to.len() / (MAP_LANES * M::WIDTHS.1);
        // Where reading is most of the work, quarters of the span are read side by side.
        let share = if N == 1 && M::WIDTHS.0[0] > 2 * M::WIDTHS.1 { count / STREAMS } else { 0 };
        dispatch!(context.simd, |simd| for turn in 0..count {
            let block =
                if turn < share * STREAMS { turn % STREAMS * share + turn / STREAMS } else { turn };
            let mut blocks = [Span::EMPTY; N];
            for ((own, span), width) in blocks.iter_mut().zip(from).zip(M::WIDTHS.0) {
                *own = span.chunk(block, MAP_LANES * width);
            }
            kernel.step(simd, blocks, to.chunk(block, MAP_LANES * M::WIDTHS.1));
        })
    };
    if (1..=MAP_LANES).contains(&out.view.len()) {
        map_one_block(inputs, out, &run);
        return Ok(());
    }
    each_span(context, &inputs, out, MAP_LANES, &|walk, range, stages, to| {
        let room = [0, range.len().next_multiple_of(MAP_LANES)];
        let read = |(input, stage)| walk.read(input, room, range.clone(), stage);
        run(&stages.iter_mut().enumerate().map(read).collect::<SmallVec<[_; 4]>>(), to);
    });
    Ok(())
}

/// A kernel's loop over whole blocks of its inputs and its output.
type Run<'a> = &'a dyn Fn(&[Span<u8>], SpanMut<u8>);

/// So few elements are moved one by one, on the stack, sooner than a walk could be set up.
fn map_one_block<const N: usize>(inputs: [&View; N], out: &mut ViewMut, run: Run) {
    const WIDEST: usize = size_of::<f64>();
    let (sizes, len) = (out.view.sizes(), out.view.len());
    let offsets = |x: &View, visit: &mut dyn FnMut(usize, usize)| {
        let axis = |axis| Axis::new(sizes[axis], [x.broadcast_stride(axis, sizes.len())]);
        let axes = Axes::merged((0..sizes.len()).map(axis));
        let mut offsets = axes.offsets(0);
        (0..len).for_each(|at| visit(at, offsets.step()[0]));
    };
    let (mut staged, mut results) = ([[0u8; MAP_LANES * WIDEST]; N], [0u8; MAP_LANES * WIDEST]);
    for (x, stage) in inputs.iter().zip(&mut staged) {
        if x.len() == len && x.is_contiguous() {
            SpanMut::of_mut(stage).copy_from(x.span());
            continue;
        }
        with_width!(x.dtype().size(), |K| {
            let (from, to) = (x.span().cast::<K>(), SpanMut::of_mut(stage).cast::<K>());
            offsets(x, &mut |at, offset| to.set(at, from.get(offset)));
        });
    }
    let width = out.view.dtype().size();
    let (written, to) = SpanMut::both(&mut results[..MAP_LANES * width]);
    run(&staged.each_ref().map(|stage| Span::of(&stage[..])), to);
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
    each_span(context, &[from], to, 1, &|walk, range, _, to| walk.gather(0, range, to));
}

/// Fills a span of whole blocks with a range of the output, given a stage for each input.
type Fill<'a> = &'a (dyn Fn(&Walk, std::ops::Range<usize>, &mut [Stage], SpanMut<u8>) + Sync);

fn each_span(context: &Context, inputs: &[&View], out: &mut ViewMut, block: usize, fill: Fill) {
    let len = out.view.len();
    if len == 0 {
        return;
    }
    // SAFETY: `out` is borrowed exclusively, each task has its own ranges, and kernels write bools
    // as 0 or 1. Only `map_in_place` reads `out` too, and then a task reads just its own ranges.
    let walk = unsafe { Walk::writing(out, &Walk::order(&out.view, inputs), inputs) };
    let widest = inputs.iter().map(|x| x.dtype().size()).fold(out.view.dtype().size(), usize::max);
    // Dense spans are joined as each thread finds them.
    let (span, most) = match inputs.len() {
        _ if walk.is_dense() => (CHUNK / widest, DENSE_CHUNK / CHUNK),
        1 => (COPY_CHUNK, 1),
        _ => (CHUNK / widest, 1),
    };
    let read: usize = inputs.iter().map(|input| input.dtype().size()).sum();
    let count = len.div_ceil(span);
    context.run(count, Cost::of_bytes(span * read.max(out.view.dtype().size())), &|spans| {
        let mut stages: SmallVec<[Stage; 4]> = inputs.iter().map(|_| Stage::default()).collect();
        let mut staged = Stage::default();
        for (_, spans) in joined(spans, count, most) {
            // The tail is staged by itself, so that the rest need not be.
            let (start, end) = (spans.start * span, len.min(spans.end * span));
            let whole = end - end % block;
            for range in [start..whole, whole..end].into_iter().filter(|range| !range.is_empty()) {
                let room = range.len().next_multiple_of(block);
                let target = walk.write(range.clone(), room, &mut staged);
                fill(&walk, range, &mut stages, target.span);
                target.finish();
            }
        }
    });
}
