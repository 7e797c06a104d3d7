//! A few rows times a large matrix of weights, which is read once, in the order of its memory.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use half::{bf16, f16};

use symsum_base::driver::{Shared, Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::scratch::filled_buffer;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::{Float, MOST_REGISTERS, Native, dispatch, register_of, registers};
use symsum_base::tensor::dtype::{DType, with_type};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// The most rows.
pub const THIN: usize = 16;
/// Weights that a step reads along a line. They are one register with AVX-512, and two with AVX2.
const LANES: usize = 16;
/// Columns of the result in a task.
const TASK: usize = 48;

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
    let [rows, depth, columns] = [x.sizes()[0], x.sizes()[1], weights.sizes()[1]];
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

    // Each row starts a cache line.
    let apart = depth.next_multiple_of(LANES);
    let mut packed = filled_buffer(rows * apart + LANES, 0f32, || "hold a product's rows".into())?;
    let skip = packed.as_ptr().addr().wrapping_neg() % 64 / 4;
    let packed = &mut packed[skip..][..rows * apart];
    with_type!(dtype, [DType::F32 => f32, DType::F16 => f16, DType::Bf16 => bf16], |T| {
        dispatch!(context.simd, |simd| for (row, packed) in packed.chunks_mut(apart).enumerate() {
            let from = x.span().cast().rows(row * x.strides()[0], [1; 2], [(depth, x.strides()[1])]);
            for (at, value) in packed[..depth].iter_mut().enumerate() {
                *value = T::to_real(simd, from.get([at]).get(0));
            }
        });
        // SAFETY: a task writes only the elements of its own columns.
        let to = unsafe { Shared::of(out) };
        let (x, strides) = ((&*packed, apart), out.as_view().strides());
        let product = Product { x, rows, depth, weights, alpha, addend, to, strides };
        product.run::<T>(context, long_axis(weights) == Some(0))
    });
    Ok(())
}

/// A type that weights are stored in. Once inlined, only the lanes that are used are converted.
trait Weight: Float<Real = f32> {
    #[inline(always)]
    fn to_real<S: Simd>(simd: S, value: Self::Stored) -> f32 {
        Self::widen(Self::Raw::splat(simd, value))[0]
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, from: Span<Self::Stored>, register: usize) -> Native<S> {
        register_of(Self::widen(from.load(simd, 0)), register)
    }
}

impl<T: Float<Real = f32>> Weight for T {}

struct Product<'a> {
    /// With its pitch.
    x: (&'a [f32], usize),
    rows: usize,
    depth: usize,
    weights: &'a View<'a>,
    alpha: f32,
    addend: Option<Addend<'a>>,
    to: Shared<'a, u8>,
    strides: &'a [usize],
}

impl Product<'_> {
    fn run<T: Weight>(&self, context: &Context, by_dots: bool) {
        let columns = self.weights.sizes()[1];
        let count = columns.div_ceil(TASK);
        let cost = Cost::of_bytes(TASK * self.depth * size_of::<T>())
            + Cost::of_multiply_adds(TASK * self.depth * self.rows, size_of::<f32>());
        // The sums that are added to again and again should stay in the first cache.
        let most = if by_dots { 16 } else { (128 / self.rows).clamp(12, 64) };
        context.run(count, cost, &|tasks| {
            let mut workspace = Workspace::default();
            let most = tasks.len().div_ceil(tasks.len().div_ceil(most));
            for (_, tasks) in joined(tasks, count, most) {
                let (own, pitch) =
                    (tasks.start * TASK..columns.min(tasks.end * TASK), tasks.len() * TASK);
                let (sums, spare) =
                    workspace.reserve(2 * self.rows * pitch).split_at_mut(self.rows * pitch);
                sums.fill(0.0);
                dispatch!(context.simd, |simd| {
                    if by_dots {
                        self.dots::<T, _>(simd, own.clone(), sums, pitch);
                    } else {
                        self.scaled_rows::<T, _>(simd, own.clone(), [sums, spare], pitch);
                    }
                    self.finish::<T, _>(simd, own, sums, pitch);
                });
            }
        });
    }

    /// For weights whose columns are contiguous, as in `linear`: a dot product for each sum. Three
    /// distant columns are read side by side, so that each is part of a long stream.
    #[inline(always)]
    fn dots<T: Weight, S: Simd>(&self, simd: S, own: Range<usize>, sums: &mut [f32], pitch: usize) {
        // A stretch of the weights stays in the first cache for all the rows.
        let stretch = if self.rows > 4 { 512 } else { 1024 };
        let (weights, apart) = (self.weights.span().cast::<T::Stored>(), self.weights.strides()[1]);
        let (x, share, whole) =
            (Span::of(self.x.0), own.len().div_ceil(3), self.depth / LANES * LANES);
        for turn in 0..share {
            // The last may lie past the end. Then it repeats a column, and its sums are not used.
            let slots = [turn, share + turn, 2 * share + turn];
            let columns =
                slots.map(|slot| weights.skip((own.start + slot).min(own.end - 1) * apart));
            for start in (0..whole).step_by(stretch) {
                let len = stretch.min(whole - start);
                let columns = columns.map(|column| column.part(start, len));
                for row in (0..self.rows).step_by(4) {
                    let (x, sums) = (
                        (x.skip(row * self.x.1 + start), self.x.1),
                        (&mut sums[row * pitch..], pitch),
                    );
                    match self.rows - row {
                        1 => dot_block::<T, S, 1>(simd, x, columns, sums, slots),
                        2 => dot_block::<T, S, 2>(simd, x, columns, sums, slots),
                        3 => dot_block::<T, S, 3>(simd, x, columns, sums, slots),
                        _ => dot_block::<T, S, 4>(simd, x, columns, sums, slots),
                    }
                }
            }
            for (slot, column) in slots.into_iter().zip(columns).filter(|_| whole < self.depth) {
                // The last vector ends with the column, and so starts with lanes already counted.
                let (last, lanes) = (self.depth - LANES, f32x16::from_fn(simd, |lane| lane as f32));
                let (weights, counted) =
                    (T::widen(column.load(simd, last)), lanes.simd_lt((whole - last) as f32));
                for row in 0..self.rows {
                    let products = weights * x.load::<S, f32x16<S>>(simd, row * self.x.1 + last);
                    sums[row * pitch + slot] += counted.select(lanes * 0.0, products).reduce_sum();
                }
            }
        }
    }

    /// For weights whose rows are contiguous: each is scaled and added to the sums, six at a time.
    #[inline(always)]
    fn scaled_rows<T: Weight, S: Simd>(
        &self,
        simd: S,
        own: Range<usize>,
        [sums, recent]: [&mut [f32]; 2],
        pitch: usize,
    ) {
        /// Rows that are summed apart first, since a long running sum loses digits.
        const STRETCH: usize = 96;
        let (weights, apart) = (self.weights.span().cast::<T::Stored>(), self.weights.strides()[0]);
        // A last vector that would not be whole starts earlier, with columns that are not used.
        let (whole, rest) = (own.len() / LANES * LANES, own.len() % LANES);
        let parts = [(own.start, 0, whole), (own.end - LANES, whole, rest.next_multiple_of(LANES))];
        for start in (0..self.depth).step_by(STRETCH) {
            recent.fill(0.0);
            let (mut at, end) = (start, self.depth.min(start + STRETCH));
            while at < end {
                let step = if end - at >= 6 { 6 } else { 1 };
                for (column, slot, len) in parts.into_iter().filter(|part| part.2 > 0) {
                    let (x, weights) = (
                        (Span::of(self.x.0).skip(at), self.x.1),
                        (weights.skip(at * apart + column), apart),
                    );
                    let (sums, size) = ((&mut recent[slot..], pitch), [self.rows, len]);
                    match step {
                        6 => add_scaled::<T, S, 6>(simd, x, weights, sums, size),
                        _ => add_scaled::<T, S, 1>(simd, x, weights, sums, size),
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

    #[inline(always)]
    fn finish<T: Weight, S: Simd>(&self, simd: S, own: Range<usize>, sums: &[f32], pitch: usize) {
        for (row, sums) in sums.chunks(pitch).enumerate() {
            let to = self.to.span().cast::<T::Stored>().skip(row * self.strides[0]);
            for column in own.clone().step_by(LANES) {
                let count = LANES.min(own.end - column);
                let mut values =
                    Span::of(sums).load::<S, f32x16<S>>(simd, column - own.start) * self.alpha;
                if let Some(Addend { values: addend, beta }) = self.addend {
                    let [down, across] = [0, 1].map(|axis| addend.broadcast_stride(axis, 2));
                    let (from, at) = (addend.span().cast(), row * down + column * across);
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

/// Adds the dot products of `R` rows and three columns to those columns' `slots` among the sums.
/// The rows and the sums each come with their pitch.
#[inline(always)]
fn dot_block<T: Weight, S: Simd, const R: usize>(
    simd: S,
    (x, depth): (Span<f32>, usize),
    columns: [Span<T::Stored>; 3],
    (sums, pitch): (&mut [f32], usize),
    slots: [usize; 3],
) {
    let len = columns[0].len();
    let (rows, columns) = (
        std::array::from_fn::<_, R, _>(|row| x.part(row * depth, len)),
        columns.map(|own| own.part(0, len)),
    );
    let mut block = [[Native::<S>::splat(simd, 0.0); 3]; R];
    for step in 0..len / LANES {
        for column in columns {
            column.prefetch(step * LANES + len, LANES);
        }
        for register in 0..registers::<S>() {
            let mut weights = [Native::<S>::splat(simd, 0.0); 3];
            for (weights, column) in weights.iter_mut().zip(columns) {
                *weights = T::load(simd, column.chunk(step, LANES), register);
            }
            for (sums, row) in block.iter_mut().zip(rows) {
                let x: Native<S> = row.chunk(step, LANES).vector(simd, register);
                for (sum, weights) in sums.iter_mut().zip(weights) {
                    *sum = x.mul_add(weights, *sum);
                }
            }
        }
    }
    for (row, vectors) in block.into_iter().enumerate() {
        for (slot, vector) in slots.into_iter().zip(vectors) {
            sums[row * pitch + slot] += vector.reduce_sum();
        }
    }
}

/// Adds `K` rows of weights, each times its element of a row of `x`, to that row's sums. All three
/// come with their pitch.
#[inline(always)]
fn add_scaled<T: Weight, S: Simd, const K: usize>(
    simd: S,
    (x, depth): (Span<f32>, usize),
    (weights, apart): (Span<T::Stored>, usize),
    (sums, pitch): (&mut [f32], usize),
    [rows, len]: [usize; 2],
) {
    let (steps, (before, after)) = (len / LANES, SpanMut::both(sums));
    let (x, weights) = (
        x.rows(0, [K; 2], [(rows, depth)]),
        weights.rows(0, [LANES; 2], [(steps, LANES), (K, apart)]),
    );
    let axes = [(steps, LANES), (rows, pitch)];
    let (before, after) = (before.rows(0, [LANES; 2], axes), after.rows(0, [LANES; 2], axes));
    for step in 0..steps {
        let mut held = [[Native::<S>::splat(simd, 0.0); MOST_REGISTERS]; K];
        for (k, held) in held.iter_mut().enumerate() {
            // Along a long row the hardware needs less help, and the next rows would crowd the cache.
            weights.get([step, k]).prefetch(if len < 1024 { K * apart } else { 24 * LANES }, LANES);
            for (register, held) in held.iter_mut().enumerate().take(registers::<S>()) {
                *held = T::load(simd, weights.get([step, k]), register);
            }
        }
        for row in 0..rows {
            let (x, before) = (x.get([row]), before.get([step, row]));
            let mut sums = [Native::<S>::splat(simd, 0.0); MOST_REGISTERS];
            let sums = &mut sums[..registers::<S>()];
            for (register, sum) in sums.iter_mut().enumerate() {
                *sum = before.vector(simd, register);
            }
            for (k, held) in held.into_iter().enumerate() {
                for (sum, weights) in sums.iter_mut().zip(held) {
                    *sum = weights.mul_add(x.get(k), *sum);
                }
            }
            for (register, &sum) in sums.iter().enumerate() {
                after.get([step, row]).store(register * Native::<S>::LEN, sum);
            }
        }
    }
}
