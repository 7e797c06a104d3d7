//! Moving tiles and filters to and from their values at Winograd's points.
//!
//! A *tile* is a square of `M` × `M` outputs. At each of its `(M + 2)²` points there is a matrix, whose
//! rows are tiles or input channels, and whose columns are channels.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::transforms::{final_scale, kind, square};
use crate::geometry::{Slide, Verdict};
use crate::patches::Patch;
use crate::window::{CHANNELS, Window, pixels};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::simd::{Native, SimdLevel, dispatch};
use symsum_product::{Buffer, Input, Output, chunks, copy};

/// The sizes of the matrices at all the points.
#[derive(Clone, Copy)]
pub(super) struct Points<const M: usize> {
    pub rows: usize,
    pub columns: usize,
}

impl<const M: usize> Points<M> {
    pub const COUNT: usize = (M + 2) * (M + 2);

    /// From one row of a matrix to the next.
    fn pitch(self) -> usize {
        self.columns.next_multiple_of(CHANNELS)
    }

    /// From one matrix to the next. An odd number of lines spreads them over the cache's sets.
    fn stride(self) -> usize {
        (self.rows * self.pitch()) | CHANNELS
    }

    /// The length of a buffer for them all.
    pub fn len(self) -> usize {
        Self::COUNT * self.stride()
    }

    /// They are `[point, row, column]`.
    pub fn over(self, buffer: &mut [f32]) -> Buffer<'_, 3> {
        Buffer::new(
            buffer,
            [Self::COUNT, self.rows, self.columns],
            [self.stride(), self.pitch(), 1],
        )
    }
}

/// The matrix at one point.
#[inline(always)]
pub(super) fn at_point(all: Buffer<3>, point: usize) -> Buffer<2> {
    all.at(0, point).axes([1, 2])
}

/// Whole tiles of `M` outputs each, as the outputs of a wider filter with a stride of `M`.
pub(super) fn tile_slides<const M: usize>(slides: [Slide; 2]) -> [Slide; 2] {
    slides.map(|slide| Slide { taps: slide.taps + M - 1, stride: M, ..slide })
}

/// Transforms a square of 16 channels. Each side is where it starts, and its steps down and across.
#[inline(always)]
fn transform<S: Simd, const M: usize, const KIND: u8, const TAKEN: usize, const GIVEN: usize>(
    simd: S,
    (from, from_steps): (Span<f32>, [usize; 2]),
    (to, to_steps): (SpanMut<f32>, [usize; 2]),
) {
    // A side of 0 stands for that of the points.
    let [taken, given] = [TAKEN, GIVEN].map(|side| if side == 0 { M + 2 } else { side });
    let from = from.rows(0, CHANNELS, [(taken, from_steps[0]), (taken, from_steps[1])]);
    let to = to.rows(0, CHANNELS, [(given, to_steps[0]), (given, to_steps[1])]);
    for lane in (0..CHANNELS).step_by(Native::<S>::LEN) {
        square::<S, M, KIND>(
            simd,
            #[inline(always)]
            |row, column| from.get([row, column]).load(simd, lane),
            #[inline(always)]
            |row, column, value| to.get([row, column]).store(lane, value),
        );
    }
}

/// The steps down and across the points.
fn point_steps<const M: usize>(all: Buffer<3>) -> [usize; 2] {
    [(M + 2) * all.strides[0], all.strides[0]]
}

/// Transforms the `tiles` of some `channels` of `x`, by way of a `buffer` for their window. They are
/// the inputs of the tiles, or with `SIDE` = `M` the gradients of their outputs.
pub(super) fn from_images<const M: usize, const KIND: u8, const SIDE: usize>(
    level: SimdLevel,
    (x, channels): (Input<4>, Range<usize>),
    slides: [Slide; 2],
    tiles: &Patch,
    buffer: &mut [f32],
    to: Buffer<3>,
) {
    let window = Window::new(tile_slides::<M>(slides), tiles);
    let ([items, rows, columns], [item, row, column]) = (tiles.sizes(), window.strides());
    window.clear(buffer);
    for some in chunks(channels.clone(), CHANNELS) {
        let mut points = to.spans().1.skip(some.start - channels.start);
        window.load(level, x, some, buffer);
        let from = Span::of(buffer);
        dispatch!(level, |simd| for i in 0..items {
            for j in 0..rows {
                for k in 0..columns {
                    let from = from.skip(i * item + M * (j * row + k * column));
                    transform::<_, M, KIND, SIDE, 0>(
                        simd,
                        (from, [row, CHANNELS]),
                        (points, point_steps::<M>(to)),
                    );
                    points = points.skip(to.strides[1]);
                }
            }
        });
    }
}

/// Writes the outputs of some tiles, with a `bias`, for the 16 channels that `from` starts with.
/// `buffer` has room for `out`, in the layout of [`pixels`].
pub(super) fn to_images<const M: usize>(
    level: SimdLevel,
    from: Buffer<3>,
    bias: &[f32; CHANNELS],
    buffer: &mut [f32],
    out: Output<4>,
) {
    let [items, _, height, width] = out.sizes;
    let all = pixels(buffer, out.sizes);
    let (mut points, to) = (from.spans().0, all.spans().1);
    let [down, across] = point_steps::<M>(from);
    dispatch!(level, |simd| for item in 0..items {
        for top in (0..height).step_by(M) {
            for left in (0..width).step_by(M) {
                let (rows, columns) = (M.min(height - top), M.min(width - left));
                let first = ((item * height + top) * width + left) * CHANNELS;
                let to = to.rows(first, CHANNELS, [(rows, width * CHANNELS), (columns, CHANNELS)]);
                let tile = points.rows(0, CHANNELS, [(M + 2, down), (M + 2, across)]);
                for lane in (0..CHANNELS).step_by(lanes(simd)) {
                    let bias = load_register(simd, Span::of(bias), lane);
                    square::<_, M, { kind::OUTPUT }>(
                        simd,
                        #[inline(always)]
                        |row, column| load_register(simd, tile.get([row, column]), lane),
                        #[inline(always)]
                        |row, column, value| {
                            if row < rows && column < columns {
                                to.get([row, column])
                                    .store(lane, value.mul_add(final_scale(M), bias));
                            }
                        },
                    );
                }
                points = points.skip(from.strides[1]);
            }
        }
    });
    copy(level, all, out);
}

#[inline(always)]
fn lanes<S: Simd>(_simd: S) -> usize {
    Native::<S>::LEN
}

#[inline(always)]
fn load_register<S: Simd>(simd: S, from: Span<f32>, at: usize) -> Native<S> {
    from.load(simd, at)
}

/// The elements of the stage through which 16 × 16 filters pass.
pub(super) const FILTER_STAGE: usize = CHANNELS * 9 * CHANNELS;

/// That stage as `[outputs, inputs, 3, 3]`.
fn filter_stage(stage: &mut [f32], [outputs, inputs]: [usize; 2]) -> Buffer<'_, 4> {
    Buffer::new(stage, [outputs, inputs, 3, 3], [1, 9 * CHANNELS, 3 * CHANNELS, CHANNELS])
}

/// Transforms `weights` of `[outputs, inputs, 3, 3]`, to matrices with a row for each input.
pub(super) fn from_filters<const M: usize>(
    level: SimdLevel,
    weights: Input<4>,
    is_reversed: bool,
    stage: &mut [f32],
    to: Buffer<3>,
) {
    let [down, across] = point_steps::<M>(to);
    for outputs in chunks(0..weights.sizes[0], CHANNELS) {
        if outputs.len() < CHANNELS {
            stage.fill(0.0);
        }
        for inputs in chunks(0..weights.sizes[1], CHANNELS) {
            let some = weights.narrow(0, outputs.clone()).narrow(1, inputs.clone());
            copy(level, some, filter_stage(stage, [outputs.len(), inputs.len()]));
            let (from, points) = (Span::of(stage), to.spans().1);
            dispatch!(level, |simd| for input in inputs.clone() {
                let filter = from.part((input - inputs.start) * 9 * CHANNELS, 9 * CHANNELS);
                let first = input * to.strides[1] + outputs.start;
                let points = points.rows(first, CHANNELS, [(M + 2, down), (M + 2, across)]);
                for lane in (0..CHANNELS).step_by(lanes(simd)) {
                    square::<_, M, { kind::FILTER }>(
                        simd,
                        #[inline(always)]
                        |row, column| {
                            let tap =
                                if is_reversed { 8 - 3 * row - column } else { 3 * row + column };
                            load_register(simd, filter.chunk(tap, CHANNELS), lane)
                        },
                        #[inline(always)]
                        |row, column, value| points.get([row, column]).store(lane, value),
                    );
                }
            });
        }
    }
}

/// The transpose of [`from_filters`] for F(4, 3), which gives the weights' gradient.
pub(super) fn to_filters(
    level: SimdLevel,
    from: Buffer<3>,
    stage: &mut [f32],
    out: Output<4>,
    verdict: &Verdict,
) {
    for outputs in chunks(0..out.sizes[0], CHANNELS) {
        for inputs in chunks(0..out.sizes[1], CHANNELS) {
            let staged = filter_stage(stage, [outputs.len(), inputs.len()]);
            dispatch!(level, |simd| for input in inputs.clone() {
                let points = from.spans().0.skip(input * from.strides[1] + outputs.start);
                let filter = staged.spans().1.skip((input - inputs.start) * 9 * CHANNELS);
                transform::<_, 4, { kind::FILTER_GRADIENT }, 0, 3>(
                    simd,
                    (points, point_steps::<4>(from)),
                    (filter, [3 * CHANNELS, CHANNELS]),
                );
            });
            let found = &mut stage[..inputs.len() * 9 * CHANNELS];
            dispatch!(level, |_simd| found.iter_mut().for_each(|weight| *weight *= final_scale(4)));
            verdict.check(level, found);
            let staged = filter_stage(stage, [outputs.len(), inputs.len()]);
            copy(level, staged, out.narrow(0, outputs.clone()).narrow(1, inputs));
        }
    }
}
