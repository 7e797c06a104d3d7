//! Writing finished sums in the output's dtype and strides.

use super::plan::{Plan, Tile};
use crate::dtype::{with_float, with_width};
use crate::flat::{Scratch, copy_run};
use crate::simd::{Float, Real, dispatch, load};
use crate::{Element, SimdLevel, View};

/// A type that whole sums are kept in.
pub(crate) trait Total: Element {
    fn add_wrapping(self, other: Self) -> Self;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;
}

impl Total for f64 {
    #[inline(always)]
    fn add_wrapping(self, other: Self) -> Self {
        self + other
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self
    }

    #[inline(always)]
    fn to_i64(self) -> i64 {
        self as i64
    }
}

impl Total for i64 {
    #[inline(always)]
    fn add_wrapping(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn to_f64(self) -> f64 {
        self as f64
    }

    #[inline(always)]
    fn to_i64(self) -> i64 {
        self
    }
}

pub(super) struct Output<'a> {
    pub view: &'a View<'a>,
    pub plan: &'a Plan,
    pub level: SimdLevel,
    /// The number of terms, for a mean.
    pub divisor: Option<f64>,
}

impl Output<'_> {
    /// Whether sums of type `T` are already what the output holds.
    pub fn takes<T: Element>(&self) -> bool {
        T::DTYPE == self.view.dtype() && self.divisor.is_none()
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

    /// Converts a tile's totals and writes them.
    ///
    /// # Safety
    /// As for [`Self::place`].
    pub unsafe fn write<T: Total>(&self, tile: &Tile, totals: &[T], scratch: &mut Scratch) {
        let dtype = self.view.dtype();
        let buffer = scratch.reserve(totals.len().next_multiple_of(16) * size_of::<T>());
        // SAFETY: the buffer has room for the totals, rounded up to whole vectors.
        unsafe {
            if dtype.is_float() {
                with_float!(dtype, F => self.round::<T, F>(totals, buffer.cast()));
            } else {
                with_width!(dtype.size(), I => for (i, total) in totals.iter().enumerate() {
                    buffer.cast::<I>().add(i).write(total.to_i64() as I);
                });
            }
            self.place(tile, buffer);
        }
    }

    unsafe fn round<T: Total, F: Float>(&self, totals: &[T], to: *mut F) {
        // Narrowing in place is safe: each vector is written no later than where it was read.
        let wide = to.cast::<F::Real>();
        // SAFETY: the caller provides room for whole vectors of the wide type.
        dispatch!(self.level, simd => unsafe {
            let slots = std::slice::from_raw_parts_mut(wide, totals.len()).iter_mut().zip(totals);
            match self.divisor {
                None => slots.for_each(|(slot, total)| *slot = Real::from_f64(total.to_f64())),
                Some(divisor) => slots.for_each(|(slot, total)| *slot = Real::from_f64(total.to_f64() / divisor)),
            }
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
    /// `results` has an element of the output's dtype for each of the tile's, which this thread owns.
    pub unsafe fn place(&self, tile: &Tile, results: *const u8) {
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
