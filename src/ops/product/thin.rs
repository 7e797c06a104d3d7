//! A few rows times a large matrix of weights, which is read once, in the order of its memory.
//!
//! ```text
//! for each row, and each column of the weights:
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

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use half::{bf16, f16};

use crate::microkernels::{KR, LANES, MR, Matrix, NR, Sums, Weight, add_dots, add_scaled};
use symsum_base::driver::{Shared, Span};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::scratch::filled_buffer;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::dispatch;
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

/// What is added to a product, once that has been multiplied by `alpha`.
pub struct Addend<'a> {
    /// It broadcasts to the result.
    pub values: &'a View<'a>,
    /// What it is multiplied by.
    pub beta: f32,
}

/// The first axis along which a matrix of weights is contiguous, and long enough for a step.
pub fn long_axis(weights: &View) -> Option<usize> {
    (0..2).find(|&axis| weights.strides()[axis] == 1 && weights.sizes()[axis] >= LANES)
}

/// `out = alpha * x @ weights + addend`, summed in float32. All are `F32`, `F16` or `Bf16`.
///
/// `x` has at most 16 rows. The weights are contiguous along an axis of at least 16.
pub fn thin_product(
    context: &Context,
    [x, weights]: [&View; 2],
    alpha: f32,
    addend: Option<Addend>,
    out: &mut ViewMut,
) -> Result<()> {
    let dtype = x.dtype();
    x.expect_kind("x", dtype == DType::F32 || dtype.is_half(), "float32 or a half")?;
    ensure!(x.sizes().len() == 2 && weights.sizes().len() == 2, "they are not two matrices");
    let rows = x.sizes()[0];
    let depth = x.sizes()[1];
    let columns = weights.sizes()[1];
    ensure!((1..=THIN).contains(&rows) && !weights.is_empty(), "x is not thin, or one is empty");
    weights.expect_dtype("weights", dtype)?;
    weights.expect_shape("weights", &[depth, columns])?;
    out.as_view().expect_dtype("out", dtype)?;
    out.as_view().expect_shape("out", &[rows, columns])?;
    if let Some(addend) = &addend {
        addend.values.expect_dtype("addend", dtype)?;
        addend.values.expect_broadcast("addend", &[rows, columns])?;
    }
    ensure!(long_axis(weights).is_some(), "the weights have no long contiguous axis");

    // Pack `x` as float32, so that each row starts a cache line of 64 bytes.
    let pitch = depth.next_multiple_of(LANES);
    let mut packed = filled_buffer(rows * pitch + LANES, 0f32, || "hold a product's rows".into())?;
    let skip = packed.as_ptr().addr().wrapping_neg() % 64 / 4;
    let packed = &mut packed[skip..][..rows * pitch];
    with_type!(dtype, [DType::F32 => f32, DType::F16 => f16, DType::Bf16 => bf16], |T| {
        dispatch!(context.simd, |simd| for (row, packed) in packed.chunks_mut(pitch).enumerate() {
            let from = x.span().cast().rows(row * x.strides()[0], 1, [(depth, x.strides()[1])]);
            for (at, value) in packed[..depth].iter_mut().enumerate() {
                *value = T::to_real(simd, from.get([at]).get(0));
            }
        });
        // SAFETY: a task writes only the elements of its own columns.
        let to = unsafe { Shared::of(out) };
        let strides = out.as_view().strides();
        let product =
            Product { packed, packed_pitch: pitch, rows, depth, weights, alpha, addend, to, strides };
        product.run::<T>(context, long_axis(weights) == Some(0))
    });
    Ok(())
}

/// The operands of one call, as every task sees them.
struct Product<'a> {
    /// The packed copy of `x`.
    packed: &'a [f32],
    packed_pitch: usize,
    rows: usize,
    /// The length of a row of `x`, which is the number of terms in each sum.
    depth: usize,
    weights: &'a View<'a>,
    alpha: f32,
    addend: Option<Addend<'a>>,
    /// The output's memory.
    to: Shared<'a, u8>,
    /// The output's strides.
    strides: &'a [usize],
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
    /// The packed `x`. It is not a field, since threads cannot share a span.
    #[inline(always)]
    fn x(&self) -> Matrix<'_, f32> {
        Matrix { values: Span::of(self.packed), pitch: self.packed_pitch }
    }

    fn run<T: Weight>(&self, context: &Context, by_dots: bool) {
        let columns = self.weights.sizes()[1];
        let count = columns.div_ceil(TASK_COLUMNS);
        let cost = Cost::of_bytes(TASK_COLUMNS * self.depth * size_of::<T>())
            + Cost::of_multiply_adds(TASK_COLUMNS * self.depth * self.rows, size_of::<f32>());
        let most = if by_dots {
            JOINED_DOTS
        } else {
            (JOINED_ROWS / self.rows).clamp(FEWEST_JOINED, MOST_JOINED)
        };
        context.run(count, cost, &|tasks| {
            let mut workspace = Workspace::default();
            let most = tasks.len().div_ceil(tasks.len().div_ceil(most));
            for (_, tasks) in joined(tasks, count, most) {
                let assigned = tasks.start * TASK_COLUMNS..columns.min(tasks.end * TASK_COLUMNS);
                let pitch = tasks.len() * TASK_COLUMNS;
                let (sums, spare) =
                    workspace.reserve(2 * self.rows * pitch).split_at_mut(self.rows * pitch);
                sums.fill(0.0);
                dispatch!(context.simd, |simd| {
                    if by_dots {
                        self.dots::<T, _>(simd, assigned.clone(), sums, pitch);
                    } else {
                        self.scaled_rows::<T, _>(simd, assigned.clone(), sums, spare, pitch);
                    }
                    self.finish::<T, _>(simd, assigned, sums, pitch);
                });
            }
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
        let weights = self.weights.span().cast::<T::Stored>();
        let column_stride = self.weights.strides()[1];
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
            values: self.weights.span().cast::<T::Stored>(),
            pitch: self.weights.strides()[0],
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
            let to = self.to.span().cast::<T::Stored>().skip(row * self.strides[0]);
            for column in assigned.clone().step_by(LANES) {
                let count = LANES.min(assigned.end - column);
                let mut values =
                    Span::of(sums).load::<S, f32x16<S>>(simd, column - assigned.start) * self.alpha;
                if let Some(Addend { values: addend, beta }) = self.addend {
                    let [down, across] = [0, 1].map(|axis| addend.broadcast_stride(axis, 2));
                    let from = addend.span().cast();
                    let at = row * down + column * across;
                    let raw = if across == 1 {
                        from.load_some(simd, at, count)
                    } else {
                        from.gather(simd, at, across, count)
                    };
                    values = T::widen(raw).mul_add(beta, values);
                }
                let values = T::narrow(values);
                if count == LANES && self.strides[1] == 1 {
                    to.store(column, values);
                } else {
                    (0..count)
                        .for_each(|lane| to.set((column + lane) * self.strides[1], values[lane]));
                }
            }
        }
    }
}
