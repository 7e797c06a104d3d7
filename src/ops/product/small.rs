//! Products with a matrix of at most 4 × 4, such as a rotation of many points.
//!
//! ```text
//! for each item of the batch, each row and each column:
//!     out[item, row, column] = sum over k of a[item, row, k] * b[item, k, column]
//! ```
//!
//! - A row of the result fits in four lanes, so it is one sum of the rows of `b`, each times a
//!   number.
//! - The depth is a compile-time constant, so `b` stays in registers for all the rows of its item.
//! - Rows are counted over the whole batch, so a band may take many small items or a piece of one.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f64x4};

use symsum_base::driver::{Bands, Span, SpanMut};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::dispatch;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// The most rows and columns of the right factor.
pub const SMALL: usize = 4;
/// Rows of the result that a task aims for.
const BAND: usize = 2048;

/// `out[i] = a[i] @ b[i]` for each of a batch of `F32` or `F64` matrices.
pub fn small_products(context: &Context, a: &View, b: &View, out: &mut ViewMut) -> Result<()> {
    ensure!(a.sizes().len() == 3 && b.sizes().len() == 3, "they are not two batches of matrices");
    let batch = a.sizes()[0];
    let rows = a.sizes()[1];
    let depth = a.sizes()[2];
    let columns = b.sizes()[2];
    ensure!(!a.is_empty() && !b.is_empty() && depth.max(columns) <= SMALL, "b is not small");
    b.expect_shape("b", &[batch, depth, columns])?;
    out.as_view().expect_shape("out", &[batch, rows, columns])?;
    a.expect_kind("a", matches!(a.dtype(), DType::F32 | DType::F64), "float32 or float64")?;
    [b, out.as_view()].into_iter().try_for_each(|view| view.expect_dtype("a factor", a.dtype()))?;

    let bands = Bands {
        order: &[0, 1, 2],
        period: out.as_view().len(),
        len: BAND * columns,
        cost: Cost::of_bytes(32 * BAND),
    };
    bands.fill(context, &[out], &|(): &mut (), range, to| {
        dispatch!(context.simd, |simd| match a.dtype() {
            DType::F32 => by_depth::<_, f32x4<_>>(simd, a, b, range.start / columns, to[0].cast()),
            _ => by_depth::<_, f64x4<_>>(simd, a, b, range.start / columns, to[0].cast()),
        })
    });
    Ok(())
}

/// Calls [`multiply`] with the depth as a constant.
#[inline(always)]
fn by_depth<S: Simd, V: SimdFloat<S>>(
    simd: S,
    a: &View,
    b: &View,
    first: usize,
    to: SpanMut<V::Element>,
) {
    match a.sizes()[2] {
        1 => multiply::<S, V, 1>(simd, a, b, first, to),
        2 => multiply::<S, V, 2>(simd, a, b, first, to),
        3 => multiply::<S, V, 3>(simd, a, b, first, to),
        _ => multiply::<S, V, 4>(simd, a, b, first, to),
    }
}

/// Fills rows of the result, counted over the whole batch from `first`.
#[inline(always)]
fn multiply<S: Simd, V: SimdFloat<S>, const K: usize>(
    simd: S,
    a: &View,
    b: &View,
    first: usize,
    to: SpanMut<V::Element>,
) {
    let left: Span<V::Element> = a.span().cast();
    let right: Span<V::Element> = b.span().cast();
    let zeros = V::splat(simd, Default::default());
    let rows = a.sizes()[1];
    let columns = b.sizes()[2];
    let [[a_item_stride, a_pitch, a_column_stride], [b_item_stride, b_pitch, b_column_stride]] =
        [a, b].map(|factor| [0, 1, 2].map(|axis| factor.strides()[axis]));
    let mut item = first / rows;
    let mut row = first % rows;
    let mut done = 0;
    let total = to.len() / columns;
    while done < total {
        let mut matrix = [zeros; K];
        for (k, vector) in matrix.iter_mut().enumerate() {
            let at = item * b_item_stride + k * b_pitch;
            *vector = if b_column_stride == 1 {
                right.load_some(simd, at, columns)
            } else {
                right.gather(simd, at, b_column_stride, columns)
            };
        }
        for row in row..rows.min(row + total - done) {
            let at = item * a_item_stride + row * a_pitch;
            let mut sum = zeros;
            for (k, vector) in matrix.into_iter().enumerate() {
                sum = vector.mul_add(V::splat(simd, left.get(at + k * a_column_stride)), sum);
            }
            to.store_some(done * columns, sum);
            done += 1;
        }
        (item, row) = (item + 1, 0);
    }
}
