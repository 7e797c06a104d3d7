//! Writing finished sums in the output's dtype and strides.

use super::plan::{Plan, Tile};
use crate::copy::copy_run;
use crate::dtype::{with_float, with_width};
use crate::scratch::Scratch;
use crate::simd::{Float, MOST_LANES, Partial, Real, dispatch, load};
use crate::{DType, Element, SimdLevel, View};

/// What turns a sum into a result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    /// How often each term is repeated along broadcast axes, which are read only once.
    Times(usize),
    /// The number of terms, for a mean.
    Over(usize),
}

impl Scale {
    #[inline(always)]
    fn apply<T: Partial, R: Real>(self, sums: &[T], results: &mut [R]) {
        let single = T::DTYPE == DType::F32 && R::DTYPE == DType::F32;
        match self {
            Self::Times(n) => map(sums, results, |sum| sum * n as f64),
            // Dividing in float32 is twice as fast, and rounds the same while `n` is exact.
            Self::Over(n) if single && n <= 1 << f32::MANTISSA_DIGITS => {
                map(sums, results, |sum| (sum as f32 / n as f32).into());
            }
            Self::Over(n) => map(sums, results, |sum| sum / n as f64),
        }
    }
}

#[inline(always)]
fn map<T: Partial, R: Real>(sums: &[T], results: &mut [R], scale: impl Fn(f64) -> f64) {
    for (result, sum) in results.iter_mut().zip(sums) {
        *result = R::from_f64(scale(sum.to_f64()));
    }
}

pub(super) struct Output<'a> {
    pub view: &'a View<'a>,
    pub plan: &'a Plan,
    pub level: SimdLevel,
    pub scale: Scale,
}

impl Output<'_> {
    /// Whether sums of type `T` are already what the output holds.
    fn takes<T: Element>(&self) -> bool {
        T::DTYPE == self.view.dtype() && matches!(self.scale, Scale::Times(1) | Scale::Over(1))
    }

    /// Where a tile's results go, if sums of type `T` can be written there as one aligned run.
    pub fn direct<T: Element>(&self, tile: &Tile) -> Option<*mut T> {
        let to = self.view.data.cast::<T>().wrapping_add(tile.offsets[1]);
        (self.takes::<T>() && matches!(self.runs(tile), (1, _, 1)) && to.is_aligned()).then_some(to)
    }

    /// A tile's results as runs in the output: how many, how long, and with what step.
    fn runs(&self, tile: &Tile) -> (usize, usize, usize) {
        let (across, down) = (self.plan.columns.axis.strides[1], self.plan.blocks.axis.strides[1]);
        match tile.columns {
            1 => (1, tile.blocks, down),
            columns if down == columns * across => (1, tile.blocks * columns, across),
            columns => (tile.blocks, columns, across),
        }
    }

    /// Scales and converts a tile's sums, and writes them.
    ///
    /// # Safety
    /// There is a sum for each of the tile's outputs, which this thread owns.
    pub unsafe fn write<T: Partial>(&self, tile: &Tile, totals: &[T], scratch: &mut Scratch) {
        if self.takes::<T>() {
            // SAFETY: passed on from the caller; these are the results already.
            return unsafe { self.place(tile, totals.as_ptr().cast()) };
        }
        let dtype = self.view.dtype();
        let buffer = scratch.reserve(totals.len().next_multiple_of(MOST_LANES) * size_of::<f64>());
        // SAFETY: the buffer has room for the totals, rounded up to whole vectors.
        unsafe {
            if dtype.is_float() {
                with_float!(dtype, F => self.round::<T, F>(totals, buffer.cast()));
            } else {
                let Scale::Times(times) = self.scale else { unreachable!("a mean is a float") };
                with_width!(dtype.size(), I => for (i, total) in totals.iter().enumerate() {
                    buffer.cast::<I>().add(i).write(total.to_i64().wrapping_mul(times as i64) as I);
                });
            }
            self.place(tile, buffer);
        }
    }

    /// # Safety
    /// `to` is aligned, with room for the totals in `F::Real`, rounded up to whole vectors.
    unsafe fn round<T: Partial, F: Float>(&self, totals: &[T], to: *mut F) {
        // Narrowing in place is safe: each vector is written no later than where it was read.
        let wide = to.cast::<F::Real>();
        // SAFETY: passed on from the caller.
        dispatch!(self.level, simd => unsafe {
            self.scale.apply(totals, std::slice::from_raw_parts_mut(wide, totals.len()));
            if F::IS_HALF {
                for at in (0..totals.len()).step_by(F::LANES) {
                    F::store_raw(F::narrow(load(simd, wide.add(at))), to.add(at));
                }
            }
        });
    }

    /// Copies a tile's results, block after block, to their places.
    ///
    /// # Safety
    /// `results` has an element of the output's dtype for each of the tile's, which this thread
    /// owns.
    unsafe fn place(&self, tile: &Tile, results: *const u8) {
        let ((runs, len, step), down) = (self.runs(tile), self.plan.blocks.axis.strides[1]);
        with_width!(self.view.dtype().size(), T => for run in 0..runs {
            // SAFETY: these are the tile's elements on both sides.
            unsafe {
                let to = self.view.data.cast::<T>().add(tile.offsets[1] + run * down);
                copy_run(results.cast::<T>().add(run * len), 1, to, step, len);
            }
        });
    }
}
