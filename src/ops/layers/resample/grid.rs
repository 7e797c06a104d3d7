//! Volumes read at a grid of points, with torch's arithmetic.

use std::ops::{Add, Div, Mul, Range, Sub};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use symsum_base::driver::{Shared, Span, Stage, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::{Real, dispatch};
use symsum_base::tensor::dtype::{DType, with_type};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Points that are placed at a time.
const BLOCK: usize = 256;
/// How far from a volume a point may lie, in voxels.
const FARTHEST: f64 = 1e6;

/// What lies outside a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outside {
    /// Nothing.
    Zeros,
    /// The nearest voxel.
    Border,
    /// Its mirror images.
    Reflection,
}

/// How a point is read.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// From the nearest voxel, and not from the eight around it.
    pub nearest: bool,
    /// What lies outside.
    pub outside: Outside,
    /// Whether -1 and 1 are the centres of the outermost voxels, and not their far faces.
    pub align_corners: bool,
}

/// Reads `x`, `[batch, channels, depth, height, width]`, at `grid`, `[batch, _, _, _, 3]`, whose
/// points go from -1 to 1 and have the width first. `out` is contiguous, and all are `F32` or `F64`.
///
/// Returns whether every point lay within a million voxels. If not, some of `out` is not written.
pub fn sample_volumes(
    context: &Context,
    x: &View,
    grid: &View,
    how: Sampling,
    out: &mut ViewMut,
) -> Result<bool> {
    x.expect_kind("x", matches!(x.dtype(), DType::F32 | DType::F64), "float32 or float64")?;
    ensure!(
        [x, grid].iter().all(|own| own.sizes().len() == 5 && !own.is_empty()),
        "they are not volumes"
    );
    let (batch, channels, points) = (x.sizes()[0], x.sizes()[1], &grid.sizes()[1..4]);
    grid.expect_shape("grid", &[&[batch], points, &[3]].concat())?;
    out.as_view().expect_shape("out", &[&[batch, channels], points].concat())?;
    [grid, out.as_view()]
        .into_iter()
        .try_for_each(|own| own.expect_dtype("a tensor", x.dtype()))?;
    ensure!(out.as_view().is_contiguous(), "out is not contiguous");

    let (count, walk) =
        (points.iter().product::<usize>(), Walk::new(grid.sizes(), &[0, 1, 2, 3, 4], &[grid]));
    // SAFETY: each task writes its own points, in every channel.
    let (to, blocks, near) =
        (unsafe { Shared::of(out) }, count.div_ceil(BLOCK), AtomicBool::new(true));
    context.run(batch * blocks, Cost::of_bytes(64 * BLOCK * channels), &|tasks| {
        let mut stage = Stage::default();
        for task in tasks {
            let (item, first) = (task / blocks, task % blocks * BLOCK);
            let (start, len) = (item * count + first, BLOCK.min(count - first));
            let points = walk.read(0, [0, 3 * len], 3 * start..3 * (start + len), &mut stage);
            let block = Block { x, how, item, to, count, points: first..first + len };
            let is_near = with_type!(x.dtype(), [DType::F32 => f32, DType::F64 => f64], |T| {
                dispatch!(context.simd, |_simd| block.sample::<T>(points.cast()))
            });
            if !is_near {
                near.store(false, Relaxed);
            }
        }
    });
    Ok(near.into_inner())
}

trait Coordinate:
    Real
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
}
impl Coordinate for f32 {}
impl Coordinate for f64 {}

/// Some of the `count` points of one item of the batch.
struct Block<'a> {
    x: &'a View<'a>,
    how: Sampling,
    item: usize,
    to: Shared<'a, u8>,
    count: usize,
    points: Range<usize>,
}

impl Block<'_> {
    #[inline(always)]
    fn sample<T: Coordinate>(&self, points: Span<T>) -> bool {
        let (len, channels) = (self.points.len(), self.x.sizes()[1]);
        let [sizes, strides] =
            [self.x.sizes(), self.x.strides()].map(|own| [own[4], own[3], own[2]]);
        // Along each axis: the voxel at or before each point, and the weights of it and the next.
        let (mut cells, mut weights) = ([[0i32; BLOCK]; 3], [[[T::default(); BLOCK]; 2]; 3]);
        for axis in 0..3 {
            let [places, after] = &mut weights[axis];
            let places = &mut places[..len];
            places
                .iter_mut()
                .enumerate()
                .for_each(|(at, place)| *place = points.get(3 * at + axis));
            if !self.place(places, sizes[axis]) {
                return false;
            }
            for ((place, after), cell) in places.iter_mut().zip(after).zip(&mut cells[axis]) {
                let exact: f64 = (*place).into();
                let whole = if self.how.nearest { exact.round_ties_even() } else { exact.floor() };
                // Adding this leaves a small whole number in the low bits.
                *cell = (whole + (3u64 << 51) as f64).to_bits() as i32;
                (*place, *after) = (T::from_f64(whole + 1.0) - *place, *place - T::from_f64(whole));
            }
        }

        let (x, nearest) = (self.x, self.how.nearest);
        for channel in 0..channels {
            let from = x.span().cast().skip(self.item * x.strides()[0] + channel * x.strides()[1]);
            let start = (self.item * channels + channel) * self.count + self.points.start;
            let (volume, to) =
                (Volume { from, sizes, strides }, self.to.span().cast().part(start, len));
            for at in 0..len.min(BLOCK) {
                let cell = [cells[0][at] as usize, cells[1][at] as usize, cells[2][at] as usize];
                let pair = |axis: usize| [weights[axis][0][at], weights[axis][1][at]];
                let pairs = [pair(0), pair(1), pair(2)];
                let is_inside = volume.has(cell, 0) && volume.has(cell, 7);
                let value = match nearest {
                    true if volume.has(cell, 0) => volume.get(cell, 0),
                    true => T::default(),
                    false if is_inside => volume.interpolate::<true>(cell, pairs),
                    false => volume.interpolate::<false>(cell, pairs),
                };
                to.set(at, value);
            }
        }
        true
    }

    /// Turns coordinates along an axis of `size` into voxels, unless one is far away or NaN.
    #[inline(always)]
    fn place<T: Coordinate>(&self, places: &mut [T], size: usize) -> bool {
        let [zero, one, two, size] = [0.0, 1.0, 2.0, size as f64].map(T::from_f64);
        let (last, mut near) = (size - one, true);
        for place in places.iter_mut() {
            *place = if self.how.align_corners {
                (*place + one) / two * last
            } else {
                ((*place + one) * size - one) / two
            };
            near &= f64::abs((*place).into()) < FARTHEST;
        }
        if near && self.how.outside == Outside::Reflection {
            let (edge, extent) =
                if self.how.align_corners { (zero, last) } else { (zero - one / two, size) };
            for place in places.iter_mut() {
                let (beyond, width): (f64, f64) = (f64::abs((*place - edge).into()), extent.into());
                // So near, the product and the remainder are exact.
                let flips = if width > 0.0 { (beyond / width).floor() } else { 0.0 };
                let rest = T::from_f64(beyond - flips * width);
                *place =
                    edge + if (flips * 0.5).floor() == flips * 0.5 { rest } else { extent - rest };
            }
        }
        for place in places.iter_mut().filter(|_| self.how.outside != Outside::Zeros) {
            *place = if *place < zero {
                zero
            } else if *place > last {
                last
            } else {
                *place
            };
        }
        near
    }
}

/// One channel, with the width first. The bits of a corner of a cell say along which axes it lies
/// one voxel further. A cell before the first has wrapped round.
#[derive(Clone, Copy)]
struct Volume<'a, T> {
    from: Span<'a, T>,
    sizes: [usize; 3],
    strides: [usize; 3],
}

impl<T: Coordinate> Volume<'_, T> {
    #[inline(always)]
    fn has(self, cell: [usize; 3], corner: usize) -> bool {
        let inside = |axis: usize| cell[axis].wrapping_add(corner >> axis & 1) < self.sizes[axis];
        inside(0) & inside(1) & inside(2)
    }

    #[inline(always)]
    fn get(self, cell: [usize; 3], corner: usize) -> T {
        let along = |axis: usize| cell[axis].wrapping_add(corner >> axis & 1) * self.strides[axis];
        self.from.get(along(0) + along(1) + along(2))
    }

    /// Unless the whole cell is `INSIDE`, each corner is checked.
    #[inline(always)]
    fn interpolate<const INSIDE: bool>(self, cell: [usize; 3], [x, y, z]: [[T; 2]; 3]) -> T {
        let mut sum = T::default();
        for corner in 0..8 {
            if INSIDE || self.has(cell, corner) {
                sum +=
                    self.get(cell, corner) * (x[corner & 1] * y[corner >> 1 & 1] * z[corner >> 2]);
            }
        }
        sum
    }
}
