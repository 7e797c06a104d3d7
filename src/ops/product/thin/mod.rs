//! A few rows times a large matrix of weights, which is read once, in the order of its memory.
//!
//! ```text
//! for each item of the batch, each row, and each column of the weights:
//!     sum = 0
//!     for k in 0..depth:  sum += x[row, k] * weights[k, column]
//!     out[row, column] = alpha * sum + beta * addend[row, column]
//! ```
//!
//! - `x` is first packed into float32, with each row at the start of a cache line.
//! - A task takes some columns of the result, for all the rows, so no two tasks read the same
//!   weights.
//! - If the weights' columns are contiguous, each sum is a dot product ([`Product::dots`]). If
//!   their rows are, each row is scaled and added to the sums ([`Product::scaled_rows`]).
//! - The depth is taken a block at a time, which all the rows use while it is in cache.

mod kernels;

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use half::{bf16, f16};

use crate::driver::{Addend, check_shapes};
use crate::pack::copy;
use crate::strided::{Buffer, Input, Output, even_share};
use kernels::{KR, LANES, MR, Matrix, NR, Sums, Weight, add_dots, add_scaled};
use symsum_base::driver::Span;
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::{SimdLevel, dispatch};
use symsum_base::tensor::dtype::{DType, with_type};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// The most rows.
pub const THIN: usize = 16;
/// Columns of the result in a task: a multiple of both `LANES` and `NR`.
const TASK_COLUMNS: usize = 48;
/// The depth of a block of dot products, for at most `MR` rows. In float32 its rows and columns
/// take (MR + NR) × KC × 4 bytes = 28 KiB of the first cache.
const KC: usize = 1024;
/// The same for more rows. The NR × 512 × 4 bytes = 6 KiB of weights should stay in the first cache
/// while the rows of `x`, of 2 KiB each, pass through it.
const KC_MANY_ROWS: usize = 512;
/// The most tasks of dot products that a thread joins, which makes its streams longer.
const JOINED_DOTS: usize = 16;
/// Tasks of scaled rows are joined until rows × tasks is this. Their sums are added to again and
/// again, so they should stay in the first cache: 128 × TASK_COLUMNS × 4 bytes = 24 KiB.
const JOINED_ROWS: usize = 128;
/// The bounds on how many tasks that joins.
const FEWEST_JOINED: usize = 12;
const MOST_JOINED: usize = 64;

/// The first of the last two axes along which weights are contiguous, and long enough for a step.
pub fn long_axis(weights: &View) -> Option<usize> {
    let first = weights.sizes().len() - 2;
    (0..2)
        .find(|axis| weights.strides()[first + axis] == 1 && weights.sizes()[first + axis] >= LANES)
}

/// The same as [`product`](crate::product) for floats, where each matrix of `x` has at most 16 rows,
/// and the weights are contiguous along an axis of at least 16.
pub fn thin_product(
    context: &Context,
    [x, weights]: [&View; 2],
    alpha: f32,
    addend: Option<Addend>,
    out: &mut ViewMut,
) -> Result<()> {
    check_shapes(x, weights, addend, out.as_view())?;
    let dtype = x.dtype();
    x.expect_kind("x", dtype == DType::F32 || dtype.is_half(), "float32 or a half")?;
    out.as_view().expect_dtype("out", dtype)?;
    let x = Input::<3>::of(x);
    let [batch, rows, depth] = x.sizes;
    ensure!(rows <= THIN && long_axis(weights).is_some(), "the product is not thin");
    let by_dots = long_axis(weights) == Some(0);
    let expanded = addend.map(|addend| addend.values.expand(out.as_view().sizes())).transpose()?;
    let beta = addend.map_or(0.0, |addend| addend.beta);
    let weights = Input::<3>::of(weights);
    // SAFETY: a task writes only the elements of its own columns, in its own item.
    let out = unsafe { Output::<3>::of(out) };

    let columns = weights.sizes[2];
    let count = columns.div_ceil(TASK_COLUMNS);
    let terms = TASK_COLUMNS.min(columns) * depth;
    let cost = Cost::of_bytes(terms * dtype.size())
        + Cost::of_multiply_adds(terms * rows, size_of::<f32>());
    let most =
        if by_dots { JOINED_DOTS } else { (JOINED_ROWS / rows).clamp(FEWEST_JOINED, MOST_JOINED) };
    // Each packed row of `x` starts a cache line.
    let packed_pitch = depth.next_multiple_of(LANES);
    context.run(batch * count, cost, &|tasks| {
        let most = even_share(tasks.len().min(count), most, 1);
        let mut workspace = Workspace::default();
        let memory: &mut [f32] = workspace.reserve(rows * (packed_pitch + 2 * most * TASK_COLUMNS));
        let (packed, memory) = memory.split_at_mut(rows * packed_pitch);
        let mut packed_item = None;
        for (item, tasks) in joined(tasks, count, most) {
            if packed_item.replace(item) != Some(item) {
                let to = Buffer::new(packed, [rows, depth], [packed_pitch, 1]);
                copy(context.simd, x.at(0, item).axes([1, 2]), to);
            }
            let product = Product {
                packed,
                packed_pitch,
                rows,
                depth,
                weights: weights.at(0, item).axes([1, 2]),
                alpha,
                addend: expanded.as_ref().map(|all| Input::<3>::of(all).at(0, item).axes([1, 2])),
                beta,
                out: out.at(0, item).axes([1, 2]),
            };
            let assigned = tasks.start * TASK_COLUMNS..columns.min(tasks.end * TASK_COLUMNS);
            with_type!(dtype, [DType::F32 => f32, DType::F16 => f16, DType::Bf16 => bf16], |T| {
                product.run::<T>(context.simd, by_dots, assigned, memory)
            });
        }
    });
    Ok(())
}

/// The operands of one item of the batch.
struct Product<'a> {
    /// The packed copy of `x`.
    packed: &'a [f32],
    packed_pitch: usize,
    rows: usize,
    /// The length of a row of `x`, which is the number of terms in each sum.
    depth: usize,
    weights: Input<'a, 2>,
    alpha: f32,
    addend: Option<Input<'a, 2>>,
    beta: f32,
    out: Output<'a, 2>,
}

/// Columns that [`Product::scaled_rows`] takes with whole vectors.
#[derive(Clone, Copy)]
struct Columns {
    /// The first of them among the weights.
    first: usize,
    /// The first of them among the sums.
    slot: usize,
    len: usize,
}

impl Product<'_> {
    #[inline(always)]
    fn x(&self) -> Matrix<'_, f32> {
        Matrix { values: Span::of(self.packed), pitch: self.packed_pitch }
    }

    /// Works out the `assigned` columns, with `memory` for twice their sums.
    fn run<T: Weight>(
        &self,
        level: SimdLevel,
        by_dots: bool,
        assigned: Range<usize>,
        memory: &mut [f32],
    ) {
        let pitch = assigned.len().next_multiple_of(TASK_COLUMNS);
        let (sums, spare) = memory[..2 * self.rows * pitch].split_at_mut(self.rows * pitch);
        sums.fill(0.0);
        dispatch!(level, |simd| {
            if by_dots {
                self.dots::<T, _>(simd, assigned.clone(), sums, pitch);
            } else {
                self.scaled_rows::<T, _>(simd, assigned.clone(), sums, spare, pitch);
            }
            self.finish::<T, _>(simd, assigned, sums, pitch);
        });
    }

    /// For weights whose columns are contiguous, as in `linear`: a dot product for each sum.
    ///
    /// The `assigned` columns are cut into `NR` equal shares, and each turn takes the next column
    /// of every share. So the weights are read as `NR` long streams.
    #[inline(always)]
    fn dots<T: Weight, S: Simd>(
        &self,
        simd: S,
        assigned: Range<usize>,
        sums: &mut [f32],
        pitch: usize,
    ) {
        let kc = if self.rows > MR { KC_MANY_ROWS } else { KC };
        let weights = self.weights.to_read().cast::<T::Stored>();
        let column_stride = self.weights.strides[1];
        let x = self.x();
        let share = assigned.len().div_ceil(NR);
        let whole = self.depth / LANES * LANES;
        for turn in 0..share {
            // A slot may lie past the end. Then it repeats the last column, and its sums are not
            // used.
            let slots = [turn, share + turn, 2 * share + turn];
            let columns = slots.map(|slot| {
                weights.skip((assigned.start + slot).min(assigned.end - 1) * column_stride)
            });
            for start in (0..whole).step_by(kc) {
                let len = kc.min(whole - start);
                let columns = columns.map(|column| column.part(start, len));
                for row in (0..self.rows).step_by(MR) {
                    let x = x.starting_at(row, start);
                    let sums = Sums { values: &mut sums[row * pitch..], pitch };
                    match self.rows - row {
                        1 => add_dots::<T, S, 1>(simd, x, columns, sums, slots),
                        2 => add_dots::<T, S, 2>(simd, x, columns, sums, slots),
                        3 => add_dots::<T, S, 3>(simd, x, columns, sums, slots),
                        _ => add_dots::<T, S, MR>(simd, x, columns, sums, slots),
                    }
                }
            }
            for (slot, column) in slots.into_iter().zip(columns).filter(|_| whole < self.depth) {
                // The terms left over are read as a vector that ends where the column does. Its
                // first lanes have been counted already, so they are zeroed.
                let last = self.depth - LANES;
                let lanes = f32x16::from_fn(simd, |lane| lane as f32);
                let weights = T::widen(column.load(simd, last));
                let counted = lanes.simd_lt((whole - last) as f32);
                for row in 0..self.rows {
                    let products =
                        weights * x.values.load::<S, f32x16<S>>(simd, row * x.pitch + last);
                    sums[row * pitch + slot] += counted.select(lanes * 0.0, products).reduce_sum();
                }
            }
        }
    }

    /// For weights whose rows are contiguous: each is scaled and added to the sums, `KR` at a time.
    /// `recent` is as large as `sums`, and holds the sums of the current stretch.
    #[inline(always)]
    fn scaled_rows<T: Weight, S: Simd>(
        &self,
        simd: S,
        assigned: Range<usize>,
        sums: &mut [f32],
        recent: &mut [f32],
        pitch: usize,
    ) {
        /// Rows of weights that are summed on their own first, since a long running sum loses
        /// digits. It is a multiple of `KR`.
        const STRETCH: usize = 96;
        let weights = Matrix {
            values: self.weights.to_read().cast::<T::Stored>(),
            pitch: self.weights.strides[0],
        };
        // Columns that do not fill a last vector are read as one that ends with them. The sums of
        // its first lanes are not used: at the end, the others are moved down over them.
        let whole = assigned.len() / LANES * LANES;
        let rest = assigned.len() % LANES;
        let body = Columns { first: assigned.start, slot: 0, len: whole };
        let tail =
            Columns { first: assigned.end - LANES, slot: whole, len: rest.next_multiple_of(LANES) };
        let pieces = [body, tail];
        for start in (0..self.depth).step_by(STRETCH) {
            recent.fill(0.0);
            let mut at = start;
            let end = self.depth.min(start + STRETCH);
            while at < end {
                let step = if end - at >= KR { KR } else { 1 };
                for Columns { first, slot, len } in pieces.into_iter().filter(|piece| piece.len > 0)
                {
                    let x = self.x().starting_at(0, at);
                    let weights = weights.starting_at(at, first);
                    let sums = Sums { values: &mut recent[slot..], pitch };
                    match step {
                        KR => add_scaled::<T, S, KR>(simd, x, weights, sums, self.rows, len),
                        _ => add_scaled::<T, S, 1>(simd, x, weights, sums, self.rows, len),
                    }
                }
                at += step;
            }
            sums.iter_mut().zip(&*recent).for_each(|(sum, recent)| *sum += recent);
        }
        for row in sums.chunks_mut(pitch).filter(|_| rest > 0) {
            row.copy_within(whole + LANES - rest..whole + LANES, whole);
        }
    }

    /// Writes `alpha * sums + beta * addend` to the `assigned` columns of the output.
    #[inline(always)]
    fn finish<T: Weight, S: Simd>(
        &self,
        simd: S,
        assigned: Range<usize>,
        sums: &[f32],
        pitch: usize,
    ) {
        for (row, sums) in sums.chunks(pitch).enumerate() {
            let to = self.out.to_write().cast::<T::Stored>().skip(row * self.out.strides[0]);
            for column in assigned.clone().step_by(LANES) {
                let count = LANES.min(assigned.end - column);
                let mut values =
                    Span::of(sums).load::<S, f32x16<S>>(simd, column - assigned.start) * self.alpha;
                if let Some(addend) = &self.addend {
                    let [down, across] = addend.strides;
                    let from = addend.to_read().cast();
                    let at = row * down + column * across;
                    let raw = if across == 1 {
                        from.load_some(simd, at, count)
                    } else {
                        from.gather(simd, at, across, count)
                    };
                    values = T::widen(raw).mul_add(self.beta, values);
                }
                let values = T::narrow(values);
                if self.out.strides[1] == 1 {
                    to.store_first(column, count, values);
                } else {
                    (0..count).for_each(|lane| {
                        to.set((column + lane) * self.out.strides[1], values[lane])
                    });
                }
            }
        }
    }
}
