//! Rows by their numbers.

use super::moves::{Move, Pair};
use crate::driver::{Bands, Stage, Walk};
use crate::tensor::error::ensure;
use crate::tensor::layout::Axis;
use crate::{Context, DType, Result, View, ViewMut, min_max};

/// Elements of the output that a band aims for.
const BAND: usize = 2048;

/// Copies the rows of the matrix `x` that the `I64` vector `indices` names to those of `out`. A
/// negative index counts from the end. `x` and `out` have one dtype, which is not `Bool`.
pub fn take(context: &Context, x: &View, indices: &View, out: &mut ViewMut) -> Result<()> {
    let (&[rows, width], &[pitch, step], &[count]) = (x.sizes(), x.strides(), indices.sizes())
    else {
        let shapes = (x.sizes(), indices.sizes());
        return Err(crate::Error::Invalid(format!("{shapes:?} are not a matrix and a vector")));
    };
    x.expect_kind("x", x.dtype() != DType::Bool, "a number")?;
    indices.expect_dtype("indices", DType::I64)?;
    out.0.expect_dtype("out", x.dtype())?;
    out.0.expect_shape("out", &[count, width])?;
    if out.0.is_empty() {
        return Ok(());
    }
    let (mut low, mut high) = ([0i64], [0i64]);
    let bounds = (&mut ViewMut::new(&mut low, &[])?, &mut ViewMut::new(&mut high, &[])?);
    min_max(context, indices, &[], Some(bounds.0), Some(bounds.1))?;
    for index in [low[0], high[0]] {
        ensure!((-(rows as i64)..rows as i64).contains(&index), "no row {index} among {rows}");
    }

    let (walk, size) = (Walk::new(&[count], &[0], &[indices]), x.dtype().size());
    let row = if width > 1 { Axis::new(width, [step, 1]) } else { Axis::UNIT };
    let (each, band) =
        (Move { at: [0; 2], lines: Axis::UNIT, step: width, row }, BAND.div_ceil(width));
    // Each row may cost a cache line.
    let bytes = band * (width * size).max(64);
    let bands = Bands { order: &[0, 1], lens: [count * width, band * width], bytes };
    bands.fill(context, &[out], &|(stage, places): &mut (Stage, Vec<usize>), range, to| {
        let range = range.start / width..range.end / width;
        let indices = walk.read(0, [0, range.len()], range, stage).cast::<i64>();
        // Another thread may have changed an index since it was checked.
        let row = |index: i64| (index as usize).wrapping_add(if index < 0 { rows } else { 0 });
        places.clear();
        places.extend((0..indices.len()).map(|at| row(indices.get(at)).min(rows - 1) * pitch));
        Pair::<false> { from: x.tile(), to: to[0], width: size }.rows(places, each);
    });
    Ok(())
}
