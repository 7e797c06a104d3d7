//! The largest element of each window.
//!
//! ```text
//! for each output pixel (i, j), and each tap (a, b) of the window:
//!     keep x[i * stride + a - padding, j * stride + b - padding] if it is the largest so far
//! ```
//!
//! A *row* lies along the width of a [plane](super). With channels last it has all the channels
//! too.
//!
//! - The input rows of a band are staged, with -infinity for their padding, so that no tap is
//!   tested for lying outside.
//! - Their columns are dealt out into as many *phases* as the stride, which makes each tap a
//!   contiguous load. With a stride of 3, columns 0, 3, 6, ... are one phase and 1, 4, 7, ... the
//!   next, so tap 1 of 16 neighbouring windows is one load from the second.
//! - For the common stride of 2 it is cheaper to stage whole rows, and have each tap take the even
//!   lanes of two loads.
//! - Indices are kept in lanes as wide as the values', and widened to 64 bits at the end of a band.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::Planes;
use symsum_base::driver::{Bands, Grid, Span, SpanMut, copy_grid};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::{Scratch, collect, resize};
use symsum_base::simd::{BASELINE, Float, Key, Real, Vector, dispatch};
use symsum_base::tensor::dtype::with_float;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Staged elements that a band aims for.
const BAND: usize = 16384;
/// The longest side of a window, and the longest stride.
/// cbindgen:ignore
pub const LONGEST: usize = 32;
/// The most elements in a row of a plane, which bounds the working memory.
const WIDEST: usize = 1 << 20;

/// A window that slides over images. Each pair is down, and then across.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Window {
    /// Its sides, from 1 to 32.
    pub size: [usize; 2],
    /// Its steps, from 1 to 32.
    pub stride: [usize; 2],
    /// How far before the image it starts, which is less than its side.
    pub padding: [usize; 2],
}

/// Writes the largest element of each window on the floats `x`, of shape [N, C, H, W], to `out`,
/// and its position in its H × W plane to the `I64` tensor `indices`.
///
/// Their shape, [N, C, OH, OW], says how many windows there are, and each must cover an element.
/// Of equal elements the first is taken, and of NaNs the last. W × C is at most 2^20 if `out` has
/// its channels last, and otherwise W is.
pub fn max_pool(
    context: &Context,
    x: &View,
    window: Window,
    out: &mut ViewMut,
    indices: &mut ViewMut,
) -> Result<()> {
    let planes = Planes::new(x, out.as_view(), indices.as_view(), out.as_view())?;
    let depth = if out.as_view().is_empty() { 0 } else { planes.depth };
    check_window(x.sizes(), depth, window)?;
    for axis in 0..2 {
        let stride = window.stride[axis];
        let padding = window.padding[axis];
        let len = x.sizes()[2 + axis];
        let count = out.as_view().sizes()[2 + axis];
        ensure!(
            count == 0 || (len > 0 && count - 1 <= (len + padding - 1) / stride),
            "the last of {count} windows misses an axis of length {len}"
        );
    }
    if out.as_view().is_empty() {
        return Ok(());
    }
    with_float!(x.dtype(), |F| run::<F>(
        context,
        Pool::new(x, window, planes, out.as_view()),
        &[&mut out.reborrow(), &mut indices.reborrow()]
    ));
    Ok(())
}

/// Refuses a window, or images of `sizes` with `depth` channels in a plane, past the kernel's
/// limits.
pub fn check_window(sizes: &[usize], depth: usize, window: Window) -> Result<()> {
    let suits = |axis: usize| {
        let size = window.size[axis];
        let stride = window.stride[axis];
        window.padding[axis] < size && size <= LONGEST && (1..=LONGEST).contains(&stride)
    };
    ensure!(
        suits(0) && suits(1),
        "{window:?} needs sides and strides of 1 to {LONGEST}, and less padding than that side"
    );
    ensure!(sizes[3] * depth <= WIDEST, "a row has more than {WIDEST} elements");
    super::check_pixels(sizes)
}

/// The plan of one call.
struct Pool<'a> {
    x: &'a View<'a>,
    window: Window,
    planes: Planes,
    /// Output rows in a plane.
    height: usize,
    /// Output rows in a band.
    band: usize,
    /// Elements in an output row.
    width: usize,
    /// Staged pixels in a phase of a row.
    slots: usize,
    /// Phases in a staged row.
    phases: usize,
    /// Whether taps take the even lanes.
    halved: bool,
}

/// An integer as wide as the type that `F` computes in.
type Index<F> = <<F as Float>::Real as SimdElement>::Mask;

/// Vectors of windows that are scanned together, since each comparison waits for the last.
const TOGETHER: usize = 4;

/// A thread's memory, for elements `T` and indices `I`.
#[derive(Default)]
struct Buffers<T, I> {
    /// The staged rows.
    staged: Scratch<T>,
    /// The indices of a band's results.
    won: Vec<I>,
    /// For each element of an output row, the column at which its window starts. In the padding
    /// that is negative.
    columns: Vec<I>,
    /// For each element of an output row, how many of its window's columns lie before the image.
    firsts: Vec<I>,
}

/// One position in a window.
#[derive(Clone, Copy)]
struct Tap<I> {
    /// How far it is staged from the window's corner.
    offset: usize,
    /// How far it lies from that corner in the image, as the indices count.
    index: I,
}

/// Where a vector of results lies in a band.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    /// Its first element in that row.
    at: usize,
}

impl<'a> Pool<'a> {
    fn new(x: &'a View<'a>, window: Window, planes: Planes, out: &View) -> Self {
        let Window { size, stride, .. } = window;
        let [height, across] = [2, 3].map(|axis| out.sizes()[axis]);
        let halved = stride[1] == 2 && planes.depth == 1;
        let (slots, phases) = match halved {
            true => (2 * (across - 1) + size[1], 1),
            false => (across + (size[1] - 1) / stride[1], stride[1].min(size[1])),
        };
        let band = (BAND / (slots * phases * planes.depth * stride[0])).max(size[0]).min(height);
        Self {
            x,
            window,
            width: across * planes.depth,
            planes,
            height,
            band,
            slots,
            phases,
            halved,
        }
    }

    /// Pixels from one slot of a phase to the next.
    fn dealt(&self) -> usize {
        if self.halved { 1 } else { self.window.stride[1] }
    }

    /// Staged elements in a row.
    fn pitch(&self) -> usize {
        self.phases * self.slots * self.planes.depth
    }

    /// The input rows that some output rows look at.
    fn rows(&self, out: Range<usize>) -> Range<usize> {
        let Window { size: [size, _], stride: [stride, _], padding: [padding, _] } = self.window;
        let end = (out.end - 1) * stride + size - padding;
        (out.start * stride).saturating_sub(padding)..end.min(self.x.sizes()[2])
    }

    /// Copies some rows of a plane. The slots that stand for padding are never written.
    fn stage(&self, plane: usize, rows: Range<usize>, to: SpanMut<u8>) {
        let (&[_, channels, _, across], &[image_stride, channel_stride, row_stride, column_stride]) =
            (self.x.sizes(), self.x.strides())
        else {
            unreachable!()
        };
        let stride = self.dealt();
        let padding = self.window.padding[1];
        let depth = self.planes.depth;
        let first = plane * depth;
        let start = first / channels * image_stride
            + first % channels * channel_stride
            + rows.start * row_stride;
        for phase in 0..self.phases {
            // The slots of this phase that lie in the padding before the row.
            let skipped = padding.saturating_sub(phase).div_ceil(stride);
            let column = skipped * stride + phase - padding;
            let count = across
                .saturating_sub(column)
                .div_ceil(stride)
                .min(self.slots.saturating_sub(skipped));
            let from = start + column * column_stride;
            let at = (phase * self.slots + skipped) * depth;
            let copy = |source: Grid, target: Grid, size| {
                copy_grid(self.x.dtype().size(), self.x.span().at(source), to.at(target), size)
            };
            if depth == 1 || (stride == 1 && channel_stride == 1 && column_stride == depth) {
                let source = Grid {
                    start: from,
                    pitch: row_stride,
                    step: if depth == 1 { column_stride * stride } else { 1 },
                };
                copy(
                    source,
                    Grid { start: at, ..Grid::packed(self.pitch()) },
                    [rows.len(), count * depth],
                );
                continue;
            }
            for row in 0..rows.len() {
                let source = Grid {
                    start: from + row * row_stride,
                    pitch: column_stride * stride,
                    step: channel_stride,
                };
                copy(
                    source,
                    Grid { start: at + row * self.pitch(), ..Grid::packed(depth) },
                    [count, depth],
                );
            }
        }
    }
}

fn run<F: Float>(context: &Context, pool: Pool, outputs: &[&mut ViewMut]) {
    let Window { size, stride, padding } = pool.window;
    let depth = pool.planes.depth;
    let plane = pool.height * pool.width;
    let across = pool.x.sizes()[3];
    let pitch = pool.pitch();
    let room = ((pool.band - 1) * stride[0] + size[0]) * pitch + 4 * F::LANES;
    let lowest = Vector::<F, _>::splat(BASELINE, Real::from_f64(f64::NEG_INFINITY));
    let lowest = F::narrow(lowest)[0];
    let index = |at: usize| Index::<F>::wrap(at as i64);
    let tap = |row: usize, column: usize| {
        let slot = column % pool.dealt() * pool.slots + column / pool.dealt();
        Tap { offset: row * pitch + slot * depth, index: index(row * across + column) }
    };
    let taps: Vec<_> = (0..size[0] * size[1]).map(|i| tap(i / size[1], i % size[1])).collect();
    let reach = taps.iter().fold(0, |last, tap| tap.offset.max(last)) + 2 * F::LANES;
    let bands = Bands {
        order: &pool.planes.order,
        period: plane,
        len: pool.band * pool.width,
        cost: Cost::of_bytes(room * size_of::<F>() * size[1]),
    };
    bands.fill(context, outputs, &|buffers: &mut Buffers<F::Stored, Index<F>>, range, to| {
        let Buffers { staged, won, columns, firsts } = buffers;
        if columns.is_empty() {
            let starts = (0..pool.width + F::LANES).map(|at| at / depth * stride[1]);
            *columns = collect(starts.clone().map(|at| index(at.wrapping_sub(padding[1]))));
            *firsts = collect(starts.map(|at| index(padding[1].saturating_sub(at))));
            resize(won, pool.band * pool.width + F::LANES, index(0));
        }
        let first = range.start % plane / pool.width;
        let count = range.len() / pool.width;
        let rows = pool.rows(first..first + count);
        let staged = staged.reserve(room, lowest);
        // Fill the rows of padding above and below the image.
        let above = padding[0].saturating_sub(first * stride[0]);
        let image_end = above + rows.len();
        let band_end = (count - 1) * stride[0] + size[0];
        staged[..above * pitch].fill(lowest);
        staged[image_end * pitch..band_end * pitch].fill(lowest);
        let (staged, stage) = SpanMut::both(staged);
        pool.stage(range.start / plane, rows, stage.skip(above * pitch).cast());

        let values = to[0].cast::<F::Stored>();
        let (won, winning) = SpanMut::both(won);
        let columns = Span::of(columns);
        let firsts = Span::of(firsts);
        let mut row = 0;
        let mut at = 0;
        dispatch!(context.simd, |simd| while row < count {
            // The next few vectors of results. Those past the end of the band repeat its last one.
            let mut places = [Place { row: 0, at: 0 }; TOGETHER];
            for i in 0..TOGETHER {
                places[i] =
                    if row < count { Place { row, at } } else { places[i.saturating_sub(1)] };
                (row, at) =
                    if at + F::LANES < pool.width { (row, at + F::LANES) } else { (row + 1, 0) };
            }
            let mut spans = [Span::EMPTY; TOGETHER];
            let mut taken = [Indices::<F, _>::splat(simd, index(0)); TOGETHER];
            for ((span, taken), Place { row, at }) in spans.iter_mut().zip(&mut taken).zip(places) {
                *span =
                    staged.part(row * stride[0] * pitch + (at << usize::from(pool.halved)), reach);
                // If no element beats -infinity, a window's index is its first tap inside the
                // image.
                let outside = padding[0].saturating_sub((first + row) * stride[0]);
                *taken = firsts.load::<_, Indices<F, _>>(simd, at) + index(outside * across);
            }
            let best = scan::<_, F>(simd, spans, pool.halved, &taps, &mut taken);
            for ((best, taken), Place { row, at }) in best.into_iter().zip(taken).zip(places) {
                let top = ((first + row) * stride[0]).wrapping_sub(padding[0]).wrapping_mul(across);
                let corners = columns.load::<_, Indices<F, _>>(simd, at) + index(top);
                values.store_some(row * pool.width + at, F::narrow(best));
                winning.store(row * pool.width + at, taken + corners);
            }
        });
        dispatch!(context.simd, |_simd| to[1].cast::<i64>().set_each(
            1,
            won.part(0, range.len()),
            Into::into
        ));
    });
}

type Indices<F, S> = <Index<F> as Key>::Vector<S>;

/// The best element in each of some vectors of windows. Where there is one above -infinity, `taken`
/// is set to its tap's index.
#[inline(always)]
fn scan<S: Simd, F: Float>(
    simd: S,
    spans: [Span<F::Stored>; TOGETHER],
    halved: bool,
    taps: &[Tap<Index<F>>],
    taken: &mut [Indices<F, S>; TOGETHER],
) -> [Vector<F, S>; TOGETHER] {
    let mut best = [Vector::<F, S>::splat(simd, Real::from_f64(f64::NEG_INFINITY)); TOGETHER];
    for &Tap { offset, index } in taps {
        let tap = Indices::<F, S>::splat(simd, index);
        for ((best, taken), span) in best.iter_mut().zip(&mut *taken).zip(spans) {
            let span = span.part(offset, 2 * F::LANES);
            let x: F::Raw<S> = span.load(simd, 0);
            let x = F::widen::<S>(if halved {
                x.unzip_low(span.load::<S, F::Raw<S>>(simd, F::LANES))
            } else {
                x
            });
            let wins = x.simd_gt(*best) | x.is_nan();
            *best = wins.select(x, *best);
            // The same choice for the indices, made with the mask's bits.
            let lanes: Indices<F, S> = Span::of(wins.to_vector().as_slice()).cast().load(simd, 0);
            *taken ^= (*taken ^ tap) & lanes;
        }
    }
    best
}
