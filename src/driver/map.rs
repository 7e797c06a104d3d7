//! Elementwise operators, on operands of any dtypes and layouts.

use smallvec::SmallVec;

use super::{Stage, Tile, TileMut, Walk};
use crate::runtime::context::Context;
use crate::runtime::executor::joined;
use crate::simd::{STREAMS, Simd, VECTOR_BYTES, dispatch};
use crate::tensor::error::Result;
use crate::tensor::layout;
use crate::tensor::view::{View, ViewMut};

/// Elements that a kernel takes at a time: a vector of bytes, and so whole vectors of any dtype.
pub(crate) const MAP_LANES: usize = VECTOR_BYTES;
/// Bytes of the widest operand in a tile: staged copies of all of them stay in cache.
const TILE: usize = 16 << 10;
/// Where none is staged: enough to hide the cost of setting a tile up.
const DENSE_TILE: usize = 256 << 10;
/// A plain copy has one buffer at most, and transposes best in squares of this many elements.
const COPY_TILE: usize = 16384;

/// The arithmetic of an elementwise operator with `N` inputs.
pub(crate) trait Map<const N: usize>: Copy + Sync {
    /// Bytes an element of each input, and of the output.
    const WIDTHS: ([usize; N], usize);

    /// Fills a [`MAP_LANES`] of the output, with 0 or 1 if it is bool. At the tensor's end, the inputs
    /// are padded with anything. It must be `#[inline(always)]`.
    fn block<S: Simd>(self, simd: S, inputs: [Tile<u8>; N], out: TileMut<u8>);
}

/// Writes `kernel` of the inputs to `out`, which has the shape that they broadcast to.
pub(crate) fn map<const N: usize, M: Map<N>>(
    context: &Context,
    kernel: M,
    inputs: [&View; N],
    out: &mut ViewMut,
) -> Result<()> {
    assert_eq!((inputs.map(|input| input.dtype().size()), out.view.dtype().size()), M::WIDTHS);
    out.view.expect_shape("out", &layout::broadcast(&inputs.map(View::sizes))?)?;
    let run = |from: &[Tile<u8>], to: TileMut<u8>| {
        let count = to.len() / (MAP_LANES * M::WIDTHS.1);
        // Where reading is most of the work, quarters of the tile are read side by side.
        let share = if N == 1 && M::WIDTHS.0[0] > 2 * M::WIDTHS.1 { count / STREAMS } else { 0 };
        dispatch!(context.simd, |simd| for turn in 0..count {
            let block =
                if turn < share * STREAMS { turn % STREAMS * share + turn / STREAMS } else { turn };
            let mut blocks = [Tile::EMPTY; N];
            for ((own, tile), width) in blocks.iter_mut().zip(from).zip(M::WIDTHS.0) {
                *own = tile.chunk(block, MAP_LANES * width);
            }
            kernel.block(simd, blocks, to.chunk(block, MAP_LANES * M::WIDTHS.1));
        })
    };
    each_tile(context, &inputs, out, MAP_LANES, &|walk, range, stages, to| {
        let room = [0, range.len().next_multiple_of(MAP_LANES)];
        let read = |(input, stage)| walk.read(input, room, range.clone(), stage);
        run(&stages.iter_mut().enumerate().map(read).collect::<SmallVec<[_; 4]>>(), to);
    });
    Ok(())
}

/// Copies `from` to `to`, whose dtype it has and whose shape it broadcasts to.
pub(crate) fn copy(context: &Context, from: &View, to: &mut ViewMut) {
    each_tile(context, &[from], to, 1, &|walk, range, _, to| walk.gather(0, range, to));
}

/// Fills a tile of whole blocks with a range of the output, given a stage for each input.
type Fill<'a> = &'a (dyn Fn(&Walk, std::ops::Range<usize>, &mut [Stage], TileMut<u8>) + Sync);

fn each_tile(context: &Context, inputs: &[&View], out: &mut ViewMut, block: usize, fill: Fill) {
    let len = out.view.len();
    if len == 0 {
        return;
    }
    // SAFETY: `out` is borrowed exclusively, each task has its own ranges, and kernels write bools
    // as 0 or 1.
    let walk = unsafe { Walk::writing(out, &Walk::order(&out.view, inputs), inputs) };
    let widest = inputs.iter().map(|x| x.dtype().size()).fold(out.view.dtype().size(), usize::max);
    // Dense tiles are joined as each thread finds them.
    let (tile, most) = match inputs.len() {
        _ if walk.is_dense() => (TILE / widest, DENSE_TILE / TILE),
        1 => (COPY_TILE, 1),
        _ => (TILE / widest, 1),
    };
    let read: usize = inputs.iter().map(|input| input.dtype().size()).sum();
    let count = len.div_ceil(tile);
    context.run(count, tile * read.max(out.view.dtype().size()), &|tiles| {
        let mut stages: SmallVec<[Stage; 4]> = inputs.iter().map(|_| Stage::default()).collect();
        let mut staged = Stage::default();
        for (_, tiles) in joined(tiles, count, most) {
            // The tail is staged by itself, so that the rest need not be.
            let (start, end) = (tiles.start * tile, len.min(tiles.end * tile));
            let whole = end - end % block;
            for range in [start..whole, whole..end].into_iter().filter(|range| !range.is_empty()) {
                let room = range.len().next_multiple_of(block);
                let target = walk.write(range.clone(), room, &mut staged);
                fill(&walk, range, &mut stages, target.tile);
                target.finish();
            }
        }
    });
}
