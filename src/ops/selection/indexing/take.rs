//! Copying rows, or single elements, by their numbers.
//!
//! ```text
//! for k, index in indices:
//!     out[k, :] = x[index, :]
//! ```
//!
//! `x` is a matrix, and a row is its second axis.
//!
//! - The indices are checked beforehand, by their least and their greatest, which vectors find
//!   quickly.
//! - Each band of the output first turns its indices into offsets, in a loop with no branch. The
//!   loops of [`super::moves`] then copy from those.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::moves::{Move, Pair};
use symsum_base::driver::{Bands, Room, Span, Stage, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::dispatch;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Error, Result, ensure};
use symsum_base::tensor::layout::Axis;
use symsum_base::tensor::view::{View, ViewMut};

/// Elements of the output that a band aims for.
const BAND: usize = 2048;

/// What a thread keeps from one band to the next.
#[derive(Default)]
struct Buffers {
    /// For indices that are strided.
    stage: Stage,
    /// The offset in `x` that each of them names.
    places: Vec<usize>,
}

/// Copies the rows of the matrix `x` that the `I64` vector `indices` names to those of `out`. A
/// negative index counts from the end. `x` and `out` have one dtype, which is not `Bool`.
pub fn take(context: &Context, x: &View, indices: &View, out: &mut ViewMut) -> Result<()> {
    let (&[rows, width], &[count]) = (x.sizes(), indices.sizes()) else {
        let shapes = (x.sizes(), indices.sizes());
        return Err(Error::Invalid(format!("{shapes:?} are not a matrix and a vector")));
    };
    x.expect_kind("x", x.dtype() != DType::Bool, "a number")?;
    indices.expect_dtype("indices", DType::I64)?;
    out.as_view().expect_dtype("out", x.dtype())?;
    out.as_view().expect_shape("out", &[count, width])?;
    if out.as_view().is_empty() {
        return Ok(());
    }
    check_rows(context, indices, rows)?;
    take_checked(context, x, indices, out);
    Ok(())
}

/// Copies the elements of the matrix `x` that two `I64` vectors name by row and by column to the
/// vector `out`. Otherwise it is as [`take`], but an index that names nothing reads the last row or
/// column.
pub fn take_elements(
    context: &Context,
    x: &View,
    indices: [&View; 2],
    out: &mut ViewMut,
) -> Result<()> {
    let count = out.as_view().len();
    ensure!(x.sizes().len() == 2 && !x.is_empty() && count > 0, "x is no matrix, or one is empty");
    x.expect_kind("x", x.dtype() != DType::Bool, "a number")?;
    out.as_view().expect_dtype("out", x.dtype())?;
    [indices[0], indices[1], out.as_view()]
        .into_iter()
        .try_for_each(|vector| vector.expect_shape("a vector", &[count]))?;
    indices.into_iter().try_for_each(|vector| vector.expect_dtype("indices", DType::I64))?;
    let each = Move { at: [0; 2], repeats: Axis::UNIT, match_stride: 1, row: Axis::UNIT };
    let walk = Walk::new(&[count], &[0], &indices);
    let width = x.dtype().size();
    let bands = Bands { order: &[0], period: count, len: BAND, cost: Cost::of_bytes(64 * BAND) };
    bands.fill(context, &[out], &|Buffers { stage, places }: &mut Buffers, range, to| {
        places.clear();
        places.resize(range.len(), 0);
        for (axis, (&size, stride)) in x.sizes().iter().zip(x.strides()).enumerate() {
            let indices =
                walk.read(axis, Room::of(range.len()), range.clone(), stage).cast::<i64>();
            dispatch!(context.simd, |_simd| add_places(places, indices, size, *stride));
        }
        Pair::<false> { from: x.span(), to: to[0], width }.rows(places, each);
    });
    Ok(())
}

/// Adds the offset that each index names along an axis of `len`. The offset is in bounds even if
/// another thread
/// has changed the index since it was checked.
#[inline(always)]
fn add_places(places: &mut [usize], indices: Span<i64>, len: usize, stride: usize) {
    let indices = indices.part(0, places.len());
    for (at, place) in places.iter_mut().enumerate() {
        let index = indices.get(at);
        *place +=
            (index as usize).wrapping_add(if index < 0 { len } else { 0 }).min(len - 1) * stride;
    }
}

/// Fails unless each of the `indices`, a vector that is not empty, names one of so many `rows`.
/// Returns whether any is negative.
pub fn check_rows(context: &Context, indices: &View, rows: usize) -> Result<bool> {
    let count = indices.len();
    let walk = Walk::new(indices.sizes(), &[0], &[indices]);
    let lowest = AtomicI64::new(i64::MAX);
    let highest = AtomicI64::new(i64::MIN);
    context.run(count.div_ceil(BAND), Cost::of_bytes(8 * BAND), &|bands| {
        let mut stage = Stage::default();
        let mut bounds = (i64::MAX, i64::MIN);
        for range in bands.map(|band| band * BAND..count.min((band + 1) * BAND)) {
            let some = walk.read(0, Room::of(range.len()), range, &mut stage).cast::<i64>();
            let widen =
                move |(low, high): (i64, i64), at| (low.min(some.get(at)), high.max(some.get(at)));
            bounds = dispatch!(context.simd, |_simd| (0..some.len()).fold(bounds, widen));
        }
        lowest.fetch_min(bounds.0, Relaxed);
        highest.fetch_max(bounds.1, Relaxed);
    });
    let lowest = lowest.into_inner();
    let highest = highest.into_inner();
    for index in [lowest, highest] {
        ensure!((-(rows as i64)..rows as i64).contains(&index), "no row {index} among {rows}");
    }
    Ok(lowest < 0)
}

/// [`take`], once its arguments have been checked. It moves bools as they are.
pub fn take_checked(context: &Context, x: &View, indices: &View, out: &mut ViewMut) {
    let (&[rows, width], &[pitch, stride], count) = (x.sizes(), x.strides(), indices.len()) else {
        unreachable!("x is a matrix")
    };
    let out = &mut out.bools_as_bytes();
    let walk = Walk::new(&[count], &[0], &[indices]);
    let size = x.dtype().size();
    let row = if width > 1 { Axis::new(width, [stride, 1]) } else { Axis::UNIT };
    let each = Move { at: [0; 2], repeats: Axis::UNIT, match_stride: width, row };
    let band = BAND.div_ceil(width);
    // Each row may cost a cache line.
    let bytes = band * (width * size).max(64);
    let bands = Bands {
        order: &[0, 1],
        period: count * width,
        len: band * width,
        cost: Cost::of_bytes(bytes),
    };
    bands.fill(context, &[out], &|Buffers { stage, places }: &mut Buffers, range, to| {
        let range = range.start / width..range.end / width;
        let indices = walk.read(0, Room::of(range.len()), range, stage).cast::<i64>();
        places.clear();
        places.resize(indices.len(), 0);
        dispatch!(context.simd, |_simd| add_places(places, indices, rows, pitch));
        Pair::<false> { from: x.span(), to: to[0], width: size }.rows(places, each);
    });
}
