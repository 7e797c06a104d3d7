//! Cutting a product of matrices into blocks, packing their factors, and writing their results.
//!
//! It stands for this loop:
//!
//! ```text
//! for each matrix of the stack, and each row and column of it:
//!     out[row, column] = value(sum over k of term(scalars[row, k], vectors[k, column]))
//! ```
//!
//! - Most plain products go to [`symsum_product::product`]. The rest of this file is for the others.
//! - The factors are packed a block at a time, so the kernel sees no strides and no 16-bit floats.
//! - Sums of more than [`KC`] terms are carried in 64 bits.
//! - Small products get smaller blocks, and threads share a block by slices of its rows.
//!
//! The Gram matrix of 512 rows of width 300 has 3 × 3 blocks of up to 192 × 192 results. Each packs
//! its factors for two ranges of `k` in turn, and is shared among threads in slices of 12 rows.

use std::sync::atomic::{AtomicU64, Ordering};

use super::TENSORS;
use super::kernel::{self, Blocks, KC, MAX_MR, SIDE, Sizes, Term};
use crate::Paired;
use crate::kernel::{Side, values, weights};
use symsum_base::driver::{Grid, Shared, Span, SpanMut, Stage, TASKS, copy_grid};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::scratch::Scratch;
use symsum_base::simd::{Float, Real, dispatch};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::layout::{Axes, Axis};
use symsum_base::tensor::view::{View, ViewMut};

/// Blocks shrink, by halves, until there are this many for the threads to share.
const FEWEST_BLOCKS: usize = 8;
/// The side of the smallest block, which is still whole tiles both ways.
const LEAST_SIDE: usize = SIDE / 4;
/// The core adds up in float32, which is accurate enough for this many terms.
const MOST_TERMS_ON_CORE: usize = 4096;
/// Rows ahead at which the output is prefetched.
const AHEAD: usize = 3;
/// Blocks whose shares of gamma's gradient are held at a time, which bounds their memory.
const ROUND: usize = 1 << 16;

/// The numbers of a product's axes: those of the result, and `k`, which is summed over.
const ROWS: usize = 0;
const COLUMNS: usize = 1;
const DEPTH: usize = 2;

/// A tensor that a product reads.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub view: &'a View<'a>,
    /// Which of an axis's strides is this tensor's.
    pub tensor: usize,
}

/// For each row and column of each matrix in the stack: the sum over `k` of a term made of
/// `scalars[row, k]`, `vectors[k, column]` and perhaps `minuends[row, column]`.
pub(super) struct Product<'a> {
    pub context: &'a Context<'a>,
    pub term: Term,
    /// The rows, the columns, and `k`.
    pub axes: [Axis<TENSORS>; 3],
    /// The axes along which whole matrices are stacked.
    pub stack: &'a Axes<TENSORS>,
    pub scalars: Matrix<'a>,
    pub vectors: Matrix<'a>,
    /// Read only for [`Term::Slope`].
    pub minuends: Matrix<'a>,
}

/// A range of each of a product's axes.
#[derive(Clone, Copy)]
struct Block {
    /// Where it starts in each tensor.
    start: [usize; TENSORS],
    /// The product's axes, with the block's sizes.
    axes: [Axis<TENSORS>; 3],
}

impl Block {
    /// At most `len` of one axis, from `first`.
    fn narrow(mut self, axis: usize, first: usize, len: usize) -> Self {
        let Axis { size, strides } = self.axes[axis];
        self.start = std::array::from_fn(|n| self.start[n] + first * strides[n]);
        self.axes[axis].size = len.min(size - first);
        self
    }

    /// Where it lies in `tensor`, as a matrix with one axis `down` and one `across`.
    fn grid(self, tensor: usize, [down, across]: [usize; 2]) -> Grid {
        Grid {
            start: self.start[tensor],
            pitch: self.axes[down].strides[tensor],
            step: self.axes[across].strides[tensor],
        }
    }

    /// Its sizes along two axes.
    fn size(self, [down, across]: [usize; 2]) -> [usize; 2] {
        [self.axes[down].size, self.axes[across].size]
    }
}

/// The buffer for a packed block of one matrix.
#[derive(Default)]
struct Packed<R> {
    /// Rows with a pitch of [`SIDE`]. What lies beyond those last packed is stale.
    numbers: Scratch<R>,
    /// Where 16-bit floats are gathered before they are widened.
    halves: Stage,
}

impl<R: Real> Packed<R> {
    /// Copies a block of `matrix`, which holds `T` or `R`. `axes` go down and across the copy.
    fn pack<T: Float<Real = R>>(
        &mut self,
        context: &Context,
        matrix: Matrix,
        block: Block,
        axes: [usize; 2],
    ) -> Span<'_, R> {
        let grid = block.grid(matrix.tensor, axes);
        let size @ [rows, columns] = block.size(axes);
        let room = self.numbers.reserve(rows.next_multiple_of(MAX_MR) * SIDE, R::default());
        let (packed, to) = SpanMut::both(room);
        if !T::IS_HALF || matrix.view.dtype() == R::DTYPE {
            let from = matrix.view.span().at(grid);
            copy_grid(size_of::<R>(), from, to.cast().at(Grid::packed(SIDE)), size);
            return packed;
        }
        let halves = self.halves.rows(matrix.view, grid, size).cast::<T::Stored>();
        dispatch!(context.simd, |simd| for row in 0..rows {
            for at in (0..columns).step_by(T::LANES) {
                to.store(row * SIDE + at, T::widen(halves.load(simd, row * columns + at)));
            }
        });
        packed
    }
}

/// A thread's buffers.
#[derive(Default)]
struct Buffers<R> {
    /// Once a block is summed, this holds its values' gradients instead.
    scalars: Packed<R>,
    vectors: Packed<R>,
    minuends: Packed<R>,
    /// A block's sums, with a pitch of [`SIDE`].
    sums: Scratch<R>,
    /// The same in 64 bits, with no gaps, if there are more than [`KC`] terms.
    totals: Vec<f64>,
    out: Stage,
}

impl Product<'_> {
    /// Writes the value of `paired` for each sum to `out`, whose strides are numbered `tensor`.
    /// Given the values' `grads`, it writes their weights instead, and returns gamma's gradient.
    pub fn run<T: Float>(
        &self,
        paired: Paired,
        grads: Option<Matrix>,
        out: &mut ViewMut,
        tensor: usize,
    ) -> f64 {
        if self.run_on_core(out, tensor).is_some() {
            return 0.0;
        }
        let context = self.context;
        let [rows, columns, depth] = self.axes.map(|axis| axis.size);
        let count = |side: usize| self.stack.len() * rows.div_ceil(side) * columns.div_ceil(side);
        let side = [SIDE, SIDE / 2].into_iter().find(|&side| count(side) >= FEWEST_BLOCKS);
        let side = side.unwrap_or(LEAST_SIDE);
        let width = out.as_view().dtype().size();
        // Blocks down and across each matrix.
        let (down, across) = (rows.div_ceil(side), columns.div_ceil(side));
        // With few blocks, a task is a slice of the rows of one, and a thread joins its slices.
        let height = if count(side) < TASKS { MAX_MR } else { side };
        let slices = side.min(rows).div_ceil(height);
        let results = height.min(rows) * side.min(columns).next_multiple_of(T::LANES);
        let cost = Cost::of_multiply_adds(results, size_of::<T::Real>()) * depth;
        // SAFETY: `out` is borrowed exclusively, and each task writes its own elements.
        let out = unsafe { Shared::of(out) };
        let mut for_gamma = 0.0;

        for round in (0..count(side)).step_by(ROUND).map(|at| at..count(side).min(at + ROUND)) {
            let shares: Vec<_> = (0..round.len() * slices).map(|_| AtomicU64::new(0)).collect();
            context.run(shares.len(), cost, &|tasks| {
                let mut buffers = Buffers::<T::Real>::default();
                for (number, joined_slices) in joined(tasks, slices, slices) {
                    let index = round.start + number;
                    let start = self.stack.offsets(index / (down * across)).step();
                    let block = Block { start, axes: self.axes };
                    let block = block.narrow(ROWS, index / across % down * side, side);
                    let block = block.narrow(COLUMNS, index % across * side, side);
                    if joined_slices.start * height >= block.axes[ROWS].size {
                        continue;
                    }
                    let block = block.narrow(
                        ROWS,
                        joined_slices.start * height,
                        joined_slices.len() * height,
                    );
                    let shares = &shares[number * slices..][joined_slices];
                    self.add_up::<T>(block, &mut buffers);

                    let Buffers { scalars: spare, sums, out: stage, .. } = &mut buffers;
                    let grid = block.grid(tensor, [ROWS, COLUMNS]);
                    let [rows, columns] = block.size([ROWS, COLUMNS]);
                    let grads =
                        grads.map(|grads| spare.pack::<T>(context, grads, block, [ROWS, COLUMNS]));
                    let sums = sums.reserve(rows * SIDE, Default::default());
                    for (row, sums) in sums.chunks_exact_mut(SIDE).enumerate() {
                        let out_row = Grid { start: grid.start + row * grid.pitch, ..grid };
                        // The hardware's prefetcher does not follow so many short rows.
                        out.span().prefetch(
                            (out_row.start + AHEAD * grid.pitch) * width,
                            columns * width,
                        );
                        let target = stage.rows_to(out.span(), width, out_row, [1, columns]);
                        if let Some(grads) = grads {
                            let of_row =
                                weigh(context, paired, grads.chunk(row, SIDE), columns, sums);
                            let share = &shares[row / height];
                            let sum = f64::from_bits(share.load(Ordering::Relaxed)) + of_row;
                            share.store(sum.to_bits(), Ordering::Relaxed);
                            target.span.cast().copy_from(Span::of(&sums[..columns]));
                        } else {
                            let none = [Side::<T> { span: Span::EMPTY, pitch: 0 }; 2];
                            dispatch!(context.simd, |simd| {
                                values(simd, paired, sums, target.span.cast(), none);
                            });
                        }
                        target.finish();
                    }
                }
            });
            shares.into_iter().for_each(|share| for_gamma += f64::from_bits(share.into_inner()));
        }
        for_gamma
    }

    /// Hands a plain product to the core, unless it is in float64, its sums need to be carried in 64
    /// bits, or its matrices are stacked along several axes.
    fn run_on_core(&self, out: &mut ViewMut, tensor: usize) -> Option<()> {
        let suits = self.term == Term::Product
            && out.as_view().dtype() != DType::F64
            && self.axes[DEPTH].size <= MOST_TERMS_ON_CORE
            && self.stack.0.len() <= 1;
        suits.then_some(())?;
        let stack = self.stack.0.first().copied().unwrap_or(Axis::new(1, [0; TENSORS]));
        let layout = |tensor: usize, [down, across]: [usize; 2]| {
            let axes = [stack, self.axes[down], self.axes[across]];
            (axes.map(|axis| axis.size), axes.map(|axis| axis.strides[tensor]))
        };
        let [a, b] = [(self.scalars, [ROWS, DEPTH]), (self.vectors, [DEPTH, COLUMNS])].map(
            |(matrix, axes)| {
                let (sizes, strides) = layout(matrix.tensor, axes);
                // SAFETY: these are the view's own elements, along axes that merge and reorder its own.
                unsafe {
                    View::from_raw(matrix.view.as_ptr(), matrix.view.dtype(), &sizes, &strides)
                }
            },
        );
        let ((sizes, strides), whole) = (layout(tensor, [ROWS, COLUMNS]), out.as_view());
        // SAFETY: as above, and `out` is borrowed exclusively.
        let out = unsafe {
            ViewMut::from_raw(whole.as_ptr().cast_mut(), whole.dtype(), &sizes, &strides)
        };
        symsum_product::product(self.context, [&a.ok()?, &b.ok()?], 1.0, None, &mut out.ok()?).ok()
    }

    /// Fills `buffers.sums`. Sums of more than [`KC`] terms are carried in 64 bits.
    fn add_up<T: Float>(&self, block: Block, buffers: &mut Buffers<T::Real>) {
        let Buffers { scalars, vectors, minuends, sums, totals, .. } = buffers;
        let context = self.context;
        let [rows, columns, depth] = block.axes.map(|axis| axis.size);
        let sums = sums.reserve(rows.next_multiple_of(MAX_MR) * SIDE, Default::default());
        let minuends = match self.term {
            Term::Slope => minuends.pack::<T>(context, self.minuends, block, [ROWS, COLUMNS]),
            _ => Span::EMPTY,
        };
        // The scalars are read one by one, and so are packed whichever way round they lie.
        let strides = block.axes.map(|axis| axis.strides[self.scalars.tensor]);
        let transposed = strides[ROWS] < strides[DEPTH];
        let scalar_axes = if transposed { [DEPTH, ROWS] } else { [ROWS, DEPTH] };
        totals.clear();
        for block in (0..depth).step_by(KC).map(|first| block.narrow(DEPTH, first, KC)) {
            let blocks = Blocks {
                scalars: scalars.pack::<T>(context, self.scalars, block, scalar_axes),
                vectors: vectors.pack::<T>(context, self.vectors, block, [DEPTH, COLUMNS]),
                minuends,
            };
            let sizes = Sizes { rows, columns, depth: block.axes[DEPTH].size };
            kernel::sums(context.simd, self.term, transposed, blocks, sizes, sums);
            if depth > KC {
                totals.resize(rows * columns, 0.0);
                carry(context, sums, totals, columns);
            }
        }
        for (sums, totals) in sums.chunks_exact_mut(SIDE).zip(totals.chunks_exact(columns)) {
            sums.iter_mut().zip(totals).for_each(|(sum, &total)| *sum = Real::from_f64(total));
        }
    }
}

/// Adds a block's sums to its totals.
fn carry<R: Real>(context: &Context, sums: &[R], totals: &mut [f64], columns: usize) {
    dispatch!(context.simd, |_simd| {
        for (sums, totals) in sums.chunks_exact(SIDE).zip(totals.chunks_exact_mut(columns)) {
            totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum.into());
        }
    })
}

/// Runs [`weights`] on one row of a block.
fn weigh<R: Real>(
    context: &Context,
    paired: Paired,
    grads: Span<R>,
    len: usize,
    sums: &mut [R],
) -> f64 {
    dispatch!(context.simd, |simd| weights::<_, R>(simd, paired, grads, len, sums))
}
