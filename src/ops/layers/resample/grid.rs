//! Volumes read at given points, with torch's arithmetic. This is `grid_sample`, and `grid` here is
//! torch's name for the tensor of points.
//!
//! ```text
//! for each item, channel and point:
//!     place = the point's three coordinates in voxels, reflected or clamped as `Outside` says
//!     out = sum over the 8 voxels around the place that lie in the volume:
//!               voxel * (weight along x * weight along y * weight along z)
//! ```
//!
//! - The places and weights of a chunk of points are found first, an axis at a time, in loops that
//!   vectorise. Every channel then uses them.
//! - A *cell* is the eight voxels around a place. If two opposite corners of it lie in the volume,
//!   the others are not tested.

use std::ops::{Add, Div, Mul, Range, Sub};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use symsum_base::driver::{Room, Shared, Span, Stage, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::simd::{Real, dispatch};
use symsum_base::tensor::dtype::{DType, with_type};
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Points that are placed at a time.
const CHUNK: usize = 256;
/// How far from a volume a point may lie, in voxels. Within this, a cell fits an `i32` and
/// reflection is exact.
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
/// points go from -1 to 1 and have the width first. `out` is contiguous, and all are `F32` or
/// `F64`.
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
        [x, grid].iter().all(|view| view.sizes().len() == 5 && !view.is_empty()),
        "they are not volumes"
    );
    let batch = x.sizes()[0];
    let channels = x.sizes()[1];
    let points = &grid.sizes()[1..4];
    grid.expect_shape("grid", &[&[batch], points, &[3]].concat())?;
    out.as_view().expect_shape("out", &[&[batch, channels], points].concat())?;
    [grid, out.as_view()]
        .into_iter()
        .try_for_each(|view| view.expect_dtype("a tensor", x.dtype()))?;
    ensure!(out.as_view().is_contiguous(), "out is not contiguous");

    let count = points.iter().product::<usize>();
    let walk = Walk::new(grid.sizes(), &[0, 1, 2, 3, 4], &[grid]);
    // SAFETY: each task writes its own points, in every channel.
    let to = unsafe { Shared::of(out) };
    let chunks = count.div_ceil(CHUNK);
    let near = AtomicBool::new(true);
    context.run(batch * chunks, Cost::of_bytes(64 * CHUNK * channels), &|tasks| {
        let mut stage = Stage::default();
        for task in tasks {
            let item = task / chunks;
            let first = task % chunks * CHUNK;
            let start = item * count + first;
            let len = CHUNK.min(count - first);
            let points = walk.read(0, Room::of(3 * len), 3 * start..3 * (start + len), &mut stage);
            let chunk = Chunk { x, how, item, to, count, points: first..first + len };
            let is_near = with_type!(x.dtype(), [DType::F32 => f32, DType::F64 => f64], |T| {
                dispatch!(context.simd, |_simd| chunk.sample::<T>(points.cast()))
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
struct Chunk<'a> {
    x: &'a View<'a>,
    how: Sampling,
    item: usize,
    to: Shared<'a, u8>,
    count: usize,
    points: Range<usize>,
}

impl Chunk<'_> {
    /// Writes every channel at these `points`. If one is far away or NaN, it writes nothing and
    /// returns false.
    #[inline(always)]
    fn sample<T: Coordinate>(&self, points: Span<T>) -> bool {
        let len = self.points.len();
        let channels = self.x.sizes()[1];
        let [sizes, strides] =
            [self.x.sizes(), self.x.strides()].map(|axes| [axes[4], axes[3], axes[2]]);
        // Along each axis: the voxel at or before each point, and the weights of it and the next.
        let mut cells = [[0i32; CHUNK]; 3];
        let mut weights = [[[T::default(); CHUNK]; 2]; 3];
        for axis in 0..3 {
            // The first array of weights holds the places until they have been turned into weights.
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
                // Adding 1.5 × 2^52 leaves a small whole number in the low bits of the mantissa,
                // which converts it to an integer in a way that vectorises.
                *cell = (whole + (3u64 << 51) as f64).to_bits() as i32;
                (*place, *after) = (T::from_f64(whole + 1.0) - *place, *place - T::from_f64(whole));
            }
        }

        let x = self.x;
        let nearest = self.how.nearest;
        for channel in 0..channels {
            let from = x.span().cast().skip(self.item * x.strides()[0] + channel * x.strides()[1]);
            let start = (self.item * channels + channel) * self.count + self.points.start;
            let volume = Volume { from, sizes, strides };
            let to = self.to.span().cast().part(start, len);
            for at in 0..len.min(CHUNK) {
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

    /// Turns coordinates along an axis of `size` into voxels, in place. Returns false if one is
    /// far away or NaN.
    #[inline(always)]
    fn place<T: Coordinate>(&self, places: &mut [T], size: usize) -> bool {
        let [zero, one, two, size] = [0.0, 1.0, 2.0, size as f64].map(T::from_f64);
        let last = size - one;
        let mut near = true;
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
                // The point is within `FARTHEST`, so the product and the remainder are exact.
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

/// One channel of one item, with its axes in the order width, height, depth.
///
/// A cell is named by its first voxel, and its corners are numbered 0 to 7: bit `axis` is set if
/// the corner lies one voxel further along that axis. A negative coordinate has wrapped round to a
/// huge one, so a single comparison tests both ends of an axis.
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
