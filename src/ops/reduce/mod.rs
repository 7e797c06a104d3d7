//! Sums over any axes, in one pass over the input.
//!
//! A [`plan`] cuts the work into tiles, [`traverse`] feeds their rows to a [`kernel`] that adds up
//! [`term`]s, and [`output`] writes the results.

mod kernel;
mod output;
mod plan;
mod term;
mod traverse;

use output::{Output, Scale};
use plan::Plan;
use term::{Floats, Term};
use traverse::Traversal;

use crate::error::ensure;
use crate::flat::copy_tensor;
use crate::layout::{self, Dims};
use crate::scratch::large_buffer;
use crate::{Context, DType, Error, Result, View, ViewMut, bf16, f16};

/// Sums `x` over `dims`, or over everything if there are none.
///
/// `out` has the shape of `x`, with each reduced dim either dropped or of length 1. Its dtype is
/// that of a float `x` or a wider float. For integers and bool it is any integer type, in which
/// the sum wraps, or `F32` or `F64`. Halves are summed in `f32`, or in `f64` for that output, and
/// rounded once. Long sums are carried in 64 bits, so the error does not grow with the number of terms.
///
/// ```
/// use symsum::{Context, View, ViewMut};
///
/// let (x, mut rows) = ([1u8, 2, 3, 200, 200, 200], [0i64; 2]);
/// let mut out = ViewMut::new(&mut rows, &[2])?;
/// symsum::sum(&Context::new()?, &View::new(&x, &[2, 3])?, &[-1], &mut out)?;
/// assert_eq!(rows, [6, 600]);
/// # Ok::<(), symsum::Error>(())
/// ```
pub fn sum(context: &Context, x: &View, dims: &[isize], out: &mut ViewMut) -> Result<()> {
    reduce(context, x, dims, out, summing(x.dtype(), out.0.dtype())?, false)
}

/// As [`sum`], divided by the number of terms. `out` holds floats. The mean of nothing is NaN.
pub fn mean(context: &Context, x: &View, dims: &[isize], out: &mut ViewMut) -> Result<()> {
    out.0.expect_float("out")?;
    reduce(context, x, dims, out, summing(x.dtype(), out.0.dtype())?, true)
}

/// Counts the elements that are not zero, over `dims` as [`sum`] does, into an `I64` output.
/// NaN is not zero, and -0 is; so is a subnormal, if the calling thread flushes them.
pub fn count_nonzero(context: &Context, x: &View, dims: &[isize], out: &mut ViewMut) -> Result<()> {
    out.0.expect_dtype("out", DType::I64)?;
    let flushed = x.dtype().subnormals_are_zero();
    let run: Run = match x.dtype() {
        DType::Bool | DType::U8 | DType::I8 => run::<term::NonZero8>,
        DType::I16 => run::<term::NonZero16>,
        DType::I32 => run::<term::NonZero32>,
        DType::I64 => run::<term::NonZero64>,
        DType::Bf16 if flushed => run::<term::NormalBf16>,
        DType::F32 if flushed => run::<term::NormalF32>,
        DType::F64 if flushed => run::<term::NormalF64>,
        DType::F16 | DType::Bf16 => run::<term::NonZeroHalf>,
        DType::F32 => run::<term::NonZeroF32>,
        DType::F64 => run::<term::NonZeroF64>,
    };
    reduce(context, x, dims, out, run, false)
}

/// Up to this many results are written where they belong, in whatever order.
const FEW_RESULTS: usize = 64;

type Run = unsafe fn(&Context, &View, &Output);

/// # Safety
/// As for [`Traversal::run`], and `T` reads the input's dtype.
unsafe fn run<T: Term>(context: &Context, input: &View, output: &Output) {
    // SAFETY: passed on from the caller.
    unsafe { Traversal { input, output, kernel: kernel::accumulate::<T> }.run(context) }
}

fn summing(from: DType, to: DType) -> Result<Run> {
    let (allowed, expected) = if from.is_float() {
        (to == from || (to.is_float() && to.size() > from.size()), "the input's or a wider float")
    } else {
        (!matches!(to, DType::Bool | DType::F16 | DType::Bf16), "an integer, F32 or F64")
    };
    if !allowed {
        return Err(Error::DType { operand: "out", found: to, expected: expected.into() });
    }
    Ok(match from {
        DType::F32 if to == DType::F64 => run::<term::Doubled>,
        DType::F16 if to == DType::F64 => run::<term::DoubledF16>,
        DType::Bf16 if to == DType::F64 => run::<term::DoubledBf16>,
        DType::F32 => run::<Floats<f32>>,
        DType::F64 => run::<Floats<f64>>,
        DType::F16 => run::<Floats<f16>>,
        DType::Bf16 => run::<Floats<bf16>>,
        DType::Bool => run::<term::NonZero8>,
        DType::U8 => run::<term::U8>,
        DType::I8 => run::<term::I8>,
        DType::I16 => run::<term::I16>,
        DType::I32 => run::<term::I32>,
        DType::I64 => run::<term::I64>,
    })
}

fn named_axes(x: &View, dims: &[isize]) -> Result<Dims> {
    let mut named = Dims::new();
    for &dim in dims {
        let axis = x.axis(dim)?;
        ensure!(!named.contains(&axis), "dim {axis} appears multiple times in the list of dims");
        named.push(axis);
    }
    Ok(named)
}

fn reduce(
    context: &Context,
    x: &View,
    dims: &[isize],
    out: &mut ViewMut,
    run: Run,
    mean: bool,
) -> Result<()> {
    let (out, sizes) = (&out.0, x.sizes());
    let named = named_axes(x, dims)?;
    let reduced = |axis: &usize| dims.is_empty() || named.contains(axis);
    let axes = 0..sizes.len();

    // The shape with the reduced dims kept, and those of its axes that the output has.
    let kept: Dims =
        axes.clone().map(|axis| if reduced(&axis) { 1 } else { sizes[axis] }).collect();
    let keepdim = out.sizes().len() == sizes.len();
    let present: Dims = axes.clone().filter(|axis| keepdim || !reduced(axis)).collect();
    out.expect_shape("out", &present.iter().map(|&axis| kept[axis]).collect::<Dims>())?;
    if out.is_empty() {
        return Ok(());
    }

    // Broadcast axes are read once. A sum of nothing is the sum of one zero.
    static ZERO: [u8; 8] = [0; 8];
    let input = if x.is_empty() {
        // SAFETY: with all strides 0, the view reads only this constant, as wide as any element.
        unsafe { View::from_raw(ZERO.as_ptr(), x.dtype(), &kept, &vec![0; kept.len()]) }?.distinct()
    } else {
        x.distinct()
    };
    let read = input.sizes();
    let terms = |sizes: &[usize]| axes.clone().filter(reduced).map(|axis| sizes[axis]).product();
    let (all, distinct): (usize, usize) = (terms(sizes), terms(read));
    let scale = if mean { Scale::Over(distinct.min(all)) } else { Scale::Times(all / distinct) };

    let sum_into = |view: &View| {
        let mut to = Dims::from_elem(0, sizes.len());
        for (&axis, &stride) in present.iter().zip(view.strides()) {
            to[axis] = if reduced(&axis) { 0 } else { stride };
        }
        let plan = &Plan::new(read, input.strides(), &to);
        // SAFETY: the plan is for these tensors, the output is borrowed exclusively, and `run` was
        // chosen by dtype.
        unsafe { run(context, &input, &Output { view, plan, level: context.simd, scale }) };
    };
    // Unless the results come out in the output's order, they are buffered in the input's and then
    // transposed. Along a kept axis that is broadcast, all are the same, and one is buffered.
    let shape: Dims = present.iter().map(|&axis| kept[axis].min(read[axis])).collect();
    let along: Dims = present.iter().map(|&axis| input.strides()[axis]).collect();
    let (order, results) = (layout::memory_order(&shape, &along), input.len() / distinct);
    let in_order = || order == layout::memory_order(&shape, out.strides());
    if results == out.len() && (results <= FEW_RESULTS || in_order()) {
        sum_into(out);
        return Ok(());
    }
    let words = (results * out.dtype().size()).div_ceil(size_of::<u64>());
    let mut room = large_buffer::<u64>(words, || format!("reorder {results} sums"))?;
    let (data, strides) = (room.as_mut_ptr().cast(), layout::packed(&shape, order.into_iter()));
    // SAFETY: the buffer has room for that many results, all written before any is copied, and
    // `out` is borrowed exclusively.
    unsafe {
        let buffer = ViewMut::from_raw(data, out.dtype(), &shape, &strides)?;
        sum_into(&buffer.0);
        copy_tensor(context, &buffer.0.expanded(out), out);
    }
    Ok(())
}
