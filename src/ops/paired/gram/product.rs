//! Cutting a product of matrices into patches, staging their factors, and writing their results.
//!
//! It stands for this loop:
//!
//! ```text
//! for each batch, row and column:
//!     out[row, column] = value(sum over k of term(scalars[row, k], vectors[k, column]))
//! ```
//!
//! The Gram matrix of 512 rows of width 300 has 3 × 3 patches of up to 192 × 192. Each stages two
//! panels of `k` in turn, and is shared among threads in slices of 12 rows.

use std::sync::atomic::{AtomicU64, Ordering};

use super::TENSORS;
use super::kernel::{self, ROWS, SIDE, Term};
use crate::Paired;
use crate::kernel::{Side, values, weights};
use symsum_base::driver::{Grid, Shared, Span, SpanMut, Stage, TASKS, copy_grid};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::scratch::Scratch;
use symsum_base::simd::{Float, Real, dispatch};
use symsum_base::tensor::layout::{Axes, Axis};
use symsum_base::tensor::view::{View, ViewMut};

/// Patches shrink, by halves, until there are this many.
const PATCHES: usize = 8;
/// The side of the smallest: whole blocks of registers both ways.
const LEAST_SIDE: usize = SIDE / 4;
/// Rows ahead at which the output is prefetched.
const AHEAD: usize = 3;
/// Patches whose shares of gamma's gradient are held at a time.
const ROUND: usize = 1 << 16;

/// A tensor, and its number among the strides of an axis.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub view: &'a View<'a>,
    pub tensor: usize,
}

/// For each batch, row and column: the sum over `k` of a term made of `scalars[row, k]`,
/// `vectors[k, column]` and perhaps `own[row, column]`.
pub(super) struct Product<'a> {
    pub context: &'a Context<'a>,
    pub term: Term,
    /// The rows, the columns, and `k`.
    pub axes: [Axis<TENSORS>; 3],
    pub batches: &'a Axes<TENSORS>,
    pub scalars: Matrix<'a>,
    pub vectors: Matrix<'a>,
    pub own: Matrix<'a>,
}

/// Where a patch starts in each tensor, and its length along each axis.
#[derive(Clone, Copy)]
struct Patch {
    start: [usize; TENSORS],
    axes: [Axis<TENSORS>; 3],
}

impl Patch {
    /// At most `len` of one axis, from `first`.
    fn part(mut self, axis: usize, first: usize, len: usize) -> Self {
        let Axis { size, strides } = self.axes[axis];
        self.start = std::array::from_fn(|n| self.start[n] + first * strides[n]);
        self.axes[axis].size = len.min(size - first);
        self
    }

    fn grid(self, tensor: usize, [down, across]: [usize; 2]) -> (Grid, [usize; 2]) {
        let (start, [down, across]) = (self.start[tensor], [self.axes[down], self.axes[across]]);
        let grid = Grid { start, pitch: down.strides[tensor], step: across.strides[tensor] };
        (grid, [down.size, across.size])
    }
}

/// Rows of numbers, [`SIDE`] apart. What lies beyond those last staged is stale.
#[derive(Default)]
struct Panel<R>(Scratch<R>, Stage);

impl<R: Real> Panel<R> {
    /// `matrix` holds `T` or `R`, and `axes` are those down and across the panel.
    fn stage<T: Float<Real = R>>(
        &mut self,
        context: &Context,
        matrix: Matrix,
        (patch, axes): (Patch, [usize; 2]),
    ) -> Span<'_, R> {
        let (grid, size @ [rows, columns]) = patch.grid(matrix.tensor, axes);
        let room = self.0.reserve(rows.next_multiple_of(ROWS) * SIDE, R::default());
        let (panel, to) = SpanMut::both(room);
        if !T::IS_HALF || matrix.view.dtype() == R::DTYPE {
            let from = (matrix.view.span(), grid);
            copy_grid(size_of::<R>(), from, (to.cast(), Grid::packed(SIDE)), size);
            return panel;
        }
        let halves = self.1.rows(matrix.view, grid, size).cast::<T::Stored>();
        dispatch!(context.simd, |simd| for row in 0..rows {
            for at in (0..columns).step_by(T::LANES) {
                to.store(row * SIDE + at, T::widen(halves.load(simd, row * columns + at)));
            }
        });
        panel
    }
}

/// A thread's buffers.
#[derive(Default)]
struct Buffers<R> {
    panels: [Panel<R>; 3],
    sums: Scratch<R>,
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
        let (context, [rows, columns, depth]) = (self.context, self.axes.map(|axis| axis.size));
        let count = |side: usize| self.batches.len() * rows.div_ceil(side) * columns.div_ceil(side);
        let side = [SIDE, SIDE / 2].into_iter().find(|&side| count(side) >= PATCHES);
        let (side, width) = (side.unwrap_or(LEAST_SIDE), out.as_view().dtype().size());
        let (down, across) = (rows.div_ceil(side), columns.div_ceil(side));
        // With few patches, a task is a slice of the rows of one, and a thread joins its slices.
        let height = if count(side) < TASKS { ROWS } else { side };
        let slices = side.min(rows).div_ceil(height);
        let results = height.min(rows) * side.min(columns).next_multiple_of(T::LANES);
        let cost = Cost::of_multiply_adds(results, size_of::<T::Real>()) * depth;
        // SAFETY: `out` is borrowed exclusively, and each task writes its own elements.
        let (out, mut for_gamma) = (unsafe { Shared::of(out) }, 0.0);

        for round in (0..count(side)).step_by(ROUND).map(|at| at..count(side).min(at + ROUND)) {
            let shares: Vec<_> = (0..round.len() * slices).map(|_| AtomicU64::new(0)).collect();
            context.run(shares.len(), cost, &|tasks| {
                let mut buffers = Buffers::<T::Real>::default();
                for (number, own_slices) in joined(tasks, slices, slices) {
                    let index = round.start + number;
                    let start = self.batches.offsets(index / (down * across)).step();
                    let patch = Patch { start, axes: self.axes };
                    let patch = patch.part(0, index / across % down * side, side);
                    let patch = patch.part(1, index % across * side, side);
                    if own_slices.start * height >= patch.axes[0].size {
                        continue;
                    }
                    let patch = patch.part(0, own_slices.start * height, own_slices.len() * height);
                    let shares = &shares[number * slices..][own_slices];
                    self.add_up::<T>(patch, &mut buffers);

                    let Buffers { panels: [panel, ..], sums, out: stage, .. } = &mut buffers;
                    let (grid, [rows, columns]) = patch.grid(tensor, [0, 1]);
                    let grads =
                        grads.map(|grads| panel.stage::<T>(context, grads, (patch, [0, 1])));
                    let sums = sums.reserve(rows * SIDE, Default::default());
                    for (row, sums) in sums.chunks_exact_mut(SIDE).enumerate() {
                        let line = Grid { start: grid.start + row * grid.pitch, ..grid };
                        // The hardware does not follow so many short rows.
                        out.span()
                            .prefetch((line.start + AHEAD * grid.pitch) * width, columns * width);
                        let target = stage.rows_to(out.span(), width, line, [1, columns]);
                        if let Some(grads) = grads {
                            let own = weigh(context, paired, grads.chunk(row, SIDE), columns, sums);
                            let share = &shares[row / height];
                            let sum = f64::from_bits(share.load(Ordering::Relaxed)) + own;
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

    /// Fills `buffers.sums`. Those of more than one panel are carried in 64 bits.
    fn add_up<T: Float>(&self, patch: Patch, buffers: &mut Buffers<T::Real>) {
        let (Buffers { panels: [a, b, c], sums, totals, .. }, context) = (buffers, self.context);
        let [rows, columns, depth] = patch.axes.map(|axis| axis.size);
        let sums = sums.reserve(rows.next_multiple_of(ROWS) * SIDE, Default::default());
        let own = match self.term {
            Term::Slope => c.stage::<T>(context, self.own, (patch, [0, 1])),
            _ => Span::EMPTY,
        };
        // The scalars are read one by one, and so are staged whichever way round they lie.
        let strides = patch.axes.map(|axis| axis.strides[self.scalars.tensor]);
        let turned = strides[0] < strides[2];
        totals.clear();
        for part in (0..depth).step_by(SIDE).map(|first| patch.part(2, first, SIDE)) {
            let scalars =
                a.stage::<T>(context, self.scalars, (part, if turned { [2, 0] } else { [0, 2] }));
            let panels = [scalars, b.stage::<T>(context, self.vectors, (part, [2, 1])), own];
            let sizes = [rows, columns, part.axes[2].size];
            kernel::sums(context.simd, (self.term, turned), panels, sizes, sums);
            if depth > SIDE {
                totals.resize(rows * columns, 0.0);
                carry(context, sums, totals, columns);
            }
        }
        for (sums, totals) in sums.chunks_exact_mut(SIDE).zip(totals.chunks_exact(columns)) {
            sums.iter_mut().zip(totals).for_each(|(sum, &total)| *sum = Real::from_f64(total));
        }
    }
}

fn carry<R: Real>(context: &Context, sums: &[R], totals: &mut [f64], columns: usize) {
    dispatch!(context.simd, |_simd| {
        for (sums, totals) in sums.chunks_exact(SIDE).zip(totals.chunks_exact_mut(columns)) {
            totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum.into());
        }
    })
}

fn weigh<R: Real>(
    context: &Context,
    paired: Paired,
    grads: Span<R>,
    len: usize,
    sums: &mut [R],
) -> f64 {
    dispatch!(context.simd, |simd| weights::<_, R>(simd, paired, grads, len, sums))
}
