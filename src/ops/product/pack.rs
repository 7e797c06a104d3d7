//! Packing: copying between any two layouts, of which at least one holds float32.
//!
//! ```text
//! for each index:
//!     to[index] = convert(from[index])
//! ```
//!
//! - The axes are sorted by their strides in `to`, and merged where they can be.
//! - If one axis is contiguous in `from` and another in `to`, squares are transposed in registers.
//!   Otherwise the copy goes along the rows of `to`.
//! - Float32 is only moved, so any 32 bits come through unchanged.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i16x16, i32x16};
use half::{bf16, f16};

use crate::strided::{Buffer, Input, Readable, Strided, Writable, chunks};
use symsum_base::driver::{Span, SpanMut, transpose};
use symsum_base::simd::{Float, SimdLevel, dispatch, has_avx512};
use symsum_base::tensor::dtype::DType;

/// The elements of a vector.
const LANES: usize = 16;
/// A transposition takes this many columns of `from` at a time, so that the rows of `to` that it
/// is filling stay in the first cache.
const COLUMNS_AT_ONCE: usize = 64;
/// Elements that are converted and transposed too pass through a square of this side.
const STAGE: usize = 48;

/// An axis of a copy, with its stride on each side.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: usize,
    to: usize,
}

/// An axis that changes nothing.
const SINGLE: Axis = Axis { size: 1, from: 1, to: 1 };

/// The memory on both sides of a copy.
#[derive(Clone, Copy)]
struct Sides<'a> {
    from: Span<'a, u8>,
    to: SpanMut<'a, u8>,
    /// What `from` and `to` hold.
    dtypes: [DType; 2],
}

/// Copies between two views of one shape, with up to four axes. One is `F32`, and the other `F32`,
/// `F16` or `Bf16`.
#[inline]
pub fn copy<const N: usize>(
    level: SimdLevel,
    from: Strided<impl Readable, N>,
    to: Strided<impl Writable, N>,
) {
    assert!(from.sizes == to.sizes);
    let mut axes = [SINGLE; 4];
    let mut rank = 0;
    for axis in 0..N {
        let size = to.sizes[axis];
        match size {
            0 => return,
            1 => continue,
            _ => axes[rank] = Axis { size, from: from.strides[axis], to: to.strides[axis] },
        }
        rank += 1;
    }
    let sides = Sides { from: from.to_read(), to: to.to_write(), dtypes: [from.dtype, to.dtype] };
    copy_along(level, sides, &mut axes[..rank]);
}

/// Packs a matrix of `I8` so that each 32 bits of `to` hold two neighbours in a row, as 16-bit
/// integers. An odd row ends with a zero.
pub(crate) fn copy_pairs(level: SimdLevel, from: Input<2>, to: Buffer<2>) {
    let ([rows, columns], [pitch, step]) = (from.sizes, from.strides);
    if step == 1 && pitch % 2 == 0 && columns % 2 == 0 {
        // A pair is one element of 16 bits, which is widened as a 16-bit float would be.
        let sides =
            Sides { from: from.to_read(), to: to.to_write(), dtypes: [DType::I16, DType::F32] };
        let across = Axis { size: columns / 2, from: 1, to: to.strides[1] };
        let down = Axis { size: rows, from: pitch / 2, to: to.strides[0] };
        return copy_along(level, sides, &mut [across, down]);
    }
    let bytes = from.to_read().cast::<i8>();
    let pairs = to.to_write().cast::<i16>();
    for column in 0..columns.next_multiple_of(2) {
        let first = column / 2 * 2 * to.strides[1] + column % 2;
        for row in 0..rows {
            let value = if column < columns { bytes.get(row * pitch + column * step) } else { 0 };
            pairs.set(first + 2 * row * to.strides[0], value.into());
        }
    }
}

/// Whether none of `values` is a NaN or an infinity.
pub fn are_finite(level: SimdLevel, values: Span<f32>) -> bool {
    // With the sign shifted out, those two have the greatest bits.
    let greatest = dispatch!(level, |_simd| {
        (0..values.len()).fold(0, |greatest, at| greatest.max(values.get(at).to_bits() << 1))
    });
    greatest < f32::INFINITY.to_bits() << 1
}

fn copy_along(level: SimdLevel, sides: Sides, unsorted: &mut [Axis]) {
    unsorted.sort_unstable_by_key(|axis| axis.to);
    // They are listed from the innermost out.
    let mut axes = [SINGLE; 4];
    let mut rank = 0;
    for &axis in &*unsorted {
        match axes[..rank].last_mut() {
            Some(last) if axis.from == last.from * last.size && axis.to == last.to * last.size => {
                last.size *= axis.size;
            }
            _ => (axes[rank], rank) = (axis, rank + 1),
        }
    }
    let is_turned = axes[0].to == 1 && axes[0].from > 1 && axes[0].size >= 4;
    let across = (1..rank).find(|&at| is_turned && axes[at].from == 1 && axes[at].size >= 4);
    if let Some(across) = across {
        axes.swap(1, across);
        return match sides.dtypes {
            [DType::F32, DType::F32] => transposing(level, sides, axes),
            _ => transposing_by_stage(level, sides, axes),
        };
    }
    // A loop along a very short row costs more to start than to run.
    let longer = (1..rank).find(|&at| axes[0].size < 4 && axes[at].size >= LANES);
    axes.swap(0, longer.unwrap_or(0));
    macro_rules! along_rows {
        ($from:ty, $to:ty) => {
            dispatch!(level, |simd| along_rows::<_, $from, $to>(simd, sides, axes))
        };
    }
    match sides.dtypes {
        [DType::F32, DType::F32] => along_rows!(f32, f32),
        [DType::F16, DType::F32] => along_rows!(f16, f32),
        [DType::Bf16, DType::F32] => along_rows!(bf16, f32),
        [DType::I16, DType::F32] => along_rows!(PairOfBytes, f32),
        [DType::F32, DType::F16] => along_rows!(f32, f16),
        [DType::F32, DType::Bf16] => along_rows!(f32, bf16),
        other => unreachable!("nothing is packed between {other:?}"),
    }
}

/// What a copy can read.
trait Source {
    type Stored: SimdElement;
    type Raw<S: Simd>: SimdBase<S, Element = Self::Stored>;

    fn widen<S: Simd>(raw: Self::Raw<S>) -> f32x16<S>;
}

impl<T: Float<Real = f32>> Source for T {
    type Stored = T::Stored;
    type Raw<S: Simd> = T::Raw<S>;

    #[inline(always)]
    fn widen<S: Simd>(raw: T::Raw<S>) -> f32x16<S> {
        T::widen(raw)
    }
}

struct PairOfBytes;

impl Source for PairOfBytes {
    type Stored = i16;
    type Raw<S: Simd> = i16x16<S>;

    #[inline(always)]
    fn widen<S: Simd>(raw: i16x16<S>) -> f32x16<S> {
        let (low, high) = raw.widen();
        let pairs: i32x16<S> = low.combine(high);
        ((pairs << 24 >> 24) & 0xffff | pairs >> 8 << 16).bitcast()
    }
}

/// Calls `visit` with the offset in `from` and in `to` of each index along three axes.
#[inline(always)]
fn each_offset([inner, middle, outer]: [Axis; 3], mut visit: impl FnMut(usize, usize)) {
    for i in 0..outer.size {
        for j in 0..middle.size {
            let mut from = i * outer.from + j * middle.from;
            let mut to = i * outer.to + j * middle.to;
            for _ in 0..inner.size {
                visit(from, to);
                (from, to) = (from + inner.from, to + inner.to);
            }
        }
    }
}

#[inline(always)]
fn along_rows<S: Simd, F: Source, T: Float<Real = f32>>(
    simd: S,
    sides: Sides,
    [row, outer @ ..]: [Axis; 4],
) {
    let from = sides.from.cast::<F::Stored>();
    let to = sides.to.cast::<T::Stored>();
    let len = row.size;
    if row.from == 1 && row.to == 1 && len >= LANES {
        return each_offset(
            outer,
            #[inline(always)]
            |source, target| {
                let (from, to) = (from.part(source, len), to.part(target, len));
                for at in 0..len / LANES {
                    let vector = T::narrow(F::widen(from.vector(simd, at)));
                    to.chunk(at, LANES).store(0, vector);
                }
                if len % LANES > 0 {
                    // The last vector overlaps the one before.
                    to.store(len - LANES, T::narrow(F::widen(from.load(simd, len - LANES))));
                }
            },
        );
    }
    // Each of these loops has its own constant step, or its own way to store.
    macro_rules! each_vector {
        (|$at:ident, $count:ident| $load:expr, |$place:ident, $vector:ident| $store:expr) => {
            each_offset(
                outer,
                #[inline(always)]
                |source, target| {
                    for first in (0..len).step_by(LANES) {
                        let ($at, $count) = (source + first * row.from, LANES.min(len - first));
                        let ($place, $vector) =
                            (target + first * row.to, T::narrow(F::widen::<S>($load)));
                        $store;
                    }
                },
            )
        };
    }
    match (row.from, row.to) {
        (0, 1) => each_vector!(|at, count| F::Raw::splat(simd, from.get(at)), |place, vector| to
            .store_first(place, count, vector)),
        (1, 1) => each_vector!(|at, count| from.load_some(simd, at, count), |place, vector| to
            .store_first(place, count, vector)),
        (2, 1) => each_vector!(
            |at, count| match at + 2 * LANES <= from.len() {
                true => from
                    .load::<S, F::Raw<S>>(simd, at)
                    .unzip_low(from.load::<S, F::Raw<S>>(simd, at + LANES)),
                false => from.gather(simd, at, 2, count),
            },
            |place, vector| to.store_first(place, count, vector)
        ),
        (0 | 1, _) => each_vector!(
            |at, count| if row.from == 0 {
                F::Raw::splat(simd, from.get(at))
            } else {
                from.load_some(simd, at, count)
            },
            |place, vector| scatter(to.skip(place), row.to, count, vector)
        ),
        _ if sides.dtypes == [DType::F32; 2] => each_offset(outer, |source, target| {
            let from = sides.from.cast::<f32>().rows(source, 1, [(len, row.from)]);
            let to = sides.to.cast::<f32>().rows(target, 1, [(len, row.to)]);
            (0..len).for_each(|at| to.get([at]).set(0, from.get([at]).get(0)));
        }),
        _ => each_vector!(|at, count| from.gather(simd, at, row.from, count), |place, vector| {
            scatter(to.skip(place), row.to, count, vector)
        }),
    }
}

/// Writes the first `count` lanes of a vector to places that are `step` apart.
#[inline(always)]
fn scatter<S: Simd, V: SimdBase<S>>(to: SpanMut<V::Element>, step: usize, count: usize, vector: V) {
    if step == 2
        && has_avx512(vector.token())
        && size_of::<V::Element>() == 4
        && to.len() >= 2 * LANES
    {
        let (halves, bits) = (vector.interleave(vector), 0x5555_5555 >> (2 * (LANES - count)));
        to.store_where(0, bits & 0xffff, halves.0);
        to.store_where(LANES, bits >> LANES, halves.1);
    } else {
        to.set_each(step, Span::of(vector.as_slice()).part(0, count), |lane| lane);
    }
}

/// For float32 that is contiguous along `rows` in `to`, and along `columns` in `from`.
fn transposing(level: SimdLevel, sides: Sides, [rows, columns, middle, outer]: [Axis; 4]) {
    let (from, to) = (sides.from.cast::<f32>(), sides.to.cast::<f32>());
    let columns_at_once =
        if columns.size < 2 * COLUMNS_AT_ONCE { columns.size } else { COLUMNS_AT_ONCE };
    dispatch!(level, |simd| each_offset(
        [middle, outer, SINGLE],
        #[inline(always)]
        |source, target| {
            for piece in chunks(0..columns.size, columns_at_once) {
                // A short last piece overlaps the one before.
                let first = piece.start.min(columns.size.saturating_sub(LANES));
                let from = from.skip(source + first);
                let to = to.skip(target + first * columns.to);
                let columns = Axis { size: piece.end - first, ..columns };
                if has_avx512(simd)
                    && rows.size >= LANES
                    && (columns.size >= LANES || is_roomy(from, rows, columns))
                {
                    transpose_squares(simd, from, to, rows, columns);
                } else {
                    let size = [rows.size, columns.size];
                    transpose(level, from.with_pitch(rows.from), to.with_pitch(columns.to), size);
                }
            }
        }
    ));
}

/// Whether a few `columns` are better turned as a whole square, and there is memory to read one from.
#[inline(always)]
fn is_roomy(from: Span<f32>, rows: Axis, columns: Axis) -> bool {
    columns.size > 4 && (rows.size - 1) * rows.from + LANES <= from.len()
}

/// Turns squares of whole cache lines, so no pitch makes them evict each other while half used.
/// Those at a ragged edge overlap the ones before.
#[inline(always)]
fn transpose_squares<S: Simd>(
    simd: S,
    from: Span<f32>,
    to: SpanMut<f32>,
    rows: Axis,
    columns: Axis,
) {
    let width = columns.size.min(LANES);
    for row in (0..rows.size).step_by(LANES).map(|row| row.min(rows.size - LANES)) {
        for column in (0..columns.size).step_by(LANES).map(|at| at.min(columns.size - width)) {
            let from = from.rows(row * rows.from + column, LANES, [(LANES, rows.from)]);
            let to = to.rows(column * columns.to + row, LANES, [(width, columns.to)]);
            let mut square = [f32x16::splat(simd, 0.0); LANES];
            for (at, vector) in square.iter_mut().enumerate() {
                *vector = from.get([at]).load(simd, 0);
            }
            let square = shuffled(shuffled(shuffled(shuffled(square))));
            for (at, vector) in square.into_iter().enumerate() {
                if at < width {
                    to.get([at]).store(0, vector);
                }
            }
        }
    }
}

/// A perfect shuffle, which moves one bit of each element's row number to its column's.
#[inline(always)]
fn shuffled<S: Simd>(old: [f32x16<S>; LANES]) -> [f32x16<S>; LANES] {
    let mut new = old;
    for at in 0..LANES / 2 {
        (new[2 * at], new[2 * at + 1]) = old[at].interleave(old[at + LANES / 2]);
    }
    new
}

/// The same as [`transposing`], where one side is not float32. It is converted along its own rows.
fn transposing_by_stage(level: SimdLevel, sides: Sides, [rows, columns, middle, outer]: [Axis; 4]) {
    let mut stage = [0f32; STAGE * STAGE];
    let (read, write) = SpanMut::both(&mut stage);
    let [source, target] = sides.dtypes;
    let (row_stride, column_stride) = if source == DType::F32 { (1, STAGE) } else { (STAGE, 1) };
    each_offset([middle, outer, SINGLE], |from, to| {
        for down in chunks(0..rows.size, STAGE) {
            for across in chunks(0..columns.size, STAGE) {
                let from = (from + down.start * rows.from + across.start) * source.size();
                let to = (to + across.start * columns.to + down.start) * target.size();
                let rows = Axis { size: down.len(), ..rows };
                let columns = Axis { size: across.len(), ..columns };
                let dtypes = [source, DType::F32];
                copy_along(
                    level,
                    Sides { from: sides.from.skip(from), to: write.cast(), dtypes },
                    &mut [Axis { to: row_stride, ..rows }, Axis { to: column_stride, ..columns }],
                );
                copy_along(
                    level,
                    Sides {
                        from: read.cast(),
                        to: sides.to.skip(to),
                        dtypes: [DType::F32, target],
                    },
                    &mut [
                        Axis { from: row_stride, ..rows },
                        Axis { from: column_stride, ..columns },
                    ],
                );
            }
        }
    });
}
