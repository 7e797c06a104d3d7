//! Sums, means and counts over any axes.
//!
//! ```text
//! for each term:
//!     sum += term                 (for a count: term != 0)
//! result = sum                    (for a mean: sum / the number of terms)
//! ```
//!
//! - A stretch of terms is added in a narrow type, which [`terms`] chooses, and then carried into a
//!   64-bit total.
//! - A sum that is not finite is taken again with more range, in case it only overflowed on the way.

use std::sync::atomic::AtomicBool;

use half::{bf16, f16};

use super::overflow::{Watched, redo_non_finite};
use super::results::{Results, Scale};
use super::terms::{self, Floats};
use symsum_base::driver::reduce::{Number, Reducer, Reduction};
use symsum_base::runtime::context::Context;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::{View, ViewMut};

/// Sums `x` over `dims`, or over everything if there are none.
///
/// `out` has the shape of `x`, with each reduced dim either dropped or of length 1. Its dtype is
/// that of a float `x` or a wider float. For integers and bool it is any integer type, in which
/// the sum wraps, or `F32` or `F64`. Halves are summed in `f32`, or in `f64` for that output, and
/// rounded once. Long sums are carried in 64 bits, so the error does not grow with the number of
/// terms. Where a result is not finite, the input is read a second time with more range, so that no
/// sum which fits is lost to an overflow on the way.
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
    add_up(context, x, dims, out, false)
}

/// As [`sum`], divided by the number of terms. `out` holds floats. The mean of nothing is NaN.
pub fn mean(context: &Context, x: &View, dims: &[isize], out: &mut ViewMut) -> Result<()> {
    out.as_view().expect_float("out")?;
    add_up(context, x, dims, out, true)
}

/// Counts the elements that are not zero, over `dims` as [`sum`] does, into an `I64` output.
/// NaN is not zero, and -0 is; so is a subnormal, if the calling thread flushes them.
pub fn count_nonzero(context: &Context, x: &View, dims: &[isize], out: &mut ViewMut) -> Result<()> {
    out.as_view().expect_dtype("out", DType::I64)?;
    let flushed = x.dtype().subnormals_are_zero();
    let run: Summing = match x.dtype() {
        DType::Bool | DType::U8 | DType::I8 => run::<terms::NonZero8>,
        DType::I16 => run::<terms::NonZero16>,
        DType::I32 => run::<terms::NonZero32>,
        DType::I64 => run::<terms::NonZero64>,
        DType::Bf16 if flushed => run::<terms::NormalBf16>,
        DType::F32 if flushed => run::<terms::NormalF32>,
        DType::F64 if flushed => run::<terms::NormalF64>,
        DType::F16 | DType::Bf16 => run::<terms::NonZeroHalf>,
        DType::F32 => run::<terms::NonZeroF32>,
        DType::F64 => run::<terms::NonZeroF64>,
        other => unreachable!("no kernel takes {other:?}"),
    };
    run(context, x, dims, out, false).map(drop)
}

fn add_up(
    context: &Context,
    x: &View,
    dims: &[isize],
    out: &mut ViewMut,
    mean: bool,
) -> Result<()> {
    let all_finite = summing(x.dtype(), out.as_view())?(context, x, dims, out, mean)?;
    let (again, factor): (Summing, f64) = match (x.dtype(), out.as_view().dtype()) {
        _ if all_finite => return Ok(()),
        (DType::F64, _) => (run::<terms::Shrunk>, 1.0 / terms::SHRINK),
        // These were added in a type that they cannot overflow.
        (DType::F16, _) | (_, DType::F64) => return Ok(()),
        (DType::Bf16, _) => (run::<terms::DoubledBf16>, 1.0),
        _ => (run::<terms::Doubled>, 1.0),
    };
    redo_non_finite(context, out, factor, |wide| again(context, x, dims, wide, mean).map(drop))
}

/// Writes the sums, or with `true` the means, and returns whether all were finite.
type Summing = fn(&Context, &View, &[isize], &mut ViewMut, bool) -> Result<bool>;

fn run<R: Reducer<Partial: Number> + Default>(
    context: &Context,
    x: &View,
    dims: &[isize],
    out: &mut ViewMut,
    mean: bool,
) -> Result<bool> {
    let reduction = Reduction::new(x, dims)?;
    let scale = if mean { Scale::Over(reduction.terms) } else { Scale::Times(reduction.repeats) };
    let results = Results { dtype: out.as_view().dtype(), scale, level: context.simd };
    let finish = Watched { results, saw_non_finite: AtomicBool::new(false) };
    reduction.run(context, R::default(), &finish, &mut [out])?;
    Ok(!finish.saw_non_finite.into_inner())
}

/// The kernel that sums the dtype `from` into `out`, if that pair is allowed.
fn summing(from: DType, out: &View) -> Result<Summing> {
    let to = out.dtype();
    let (allowed, expected) = if from.is_float() {
        (to == from || (to.is_float() && to.size() > from.size()), "the input's or a wider float")
    } else {
        (!matches!(to, DType::Bool | DType::F16 | DType::Bf16), "an integer, F32 or F64")
    };
    out.expect_kind("out", allowed, expected)?;
    Ok(match from {
        DType::F32 if to == DType::F64 => run::<terms::Doubled>,
        DType::F16 if to == DType::F64 => run::<terms::DoubledF16>,
        DType::Bf16 if to == DType::F64 => run::<terms::DoubledBf16>,
        DType::F32 => run::<Floats<f32>>,
        DType::F64 => run::<Floats<f64>>,
        DType::F16 => run::<Floats<f16>>,
        DType::Bf16 => run::<Floats<bf16>>,
        DType::Bool => run::<terms::NonZero8>,
        DType::U8 => run::<terms::U8>,
        DType::I8 => run::<terms::I8>,
        DType::I16 => run::<terms::I16>,
        DType::I32 => run::<terms::I32>,
        DType::I64 => run::<terms::I64>,
        other => unreachable!("no kernel takes {other:?}"),
    })
}
