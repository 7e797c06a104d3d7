//! The SIMD loops over a batch of pairs of rows.

mod gradients;
mod sums;

pub(super) use gradients::weights;
pub(super) use sums::{Columns, add_columns, values};

use super::Paired;
use symsum_base::driver::Span;
use symsum_base::driver::reduce::SHORT_ROW;
use symsum_base::simd::{Float, Lanes, Simd, SimdLevel, Vector, exp, mask_of};

/// Terms added to a lane before its sum moves to an `f64`, which bounds the rounding error.
pub(super) const LANE_TERMS: usize = 64;

/// One input's rows in a batch, from the first on.
#[derive(Clone, Copy)]
pub(super) struct Side<'a, T: Float> {
    pub span: Span<'a, T::Stored>,
    /// Elements from one row to the next.
    pub pitch: usize,
}

/// Pairs of contiguous rows. Those no wider than [`SHORT_ROW`] lie end to end.
///
/// Each slice that its methods take has a number for each pair (`terms`, for each element of short
/// rows), and a vector to spare.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a, T: Float> {
    pub level: SimdLevel,
    pub paired: Paired,
    pub sides: [Side<'a, T>; 2],
    pub pairs: usize,
    pub width: usize,
}

impl<'a, T: Float> Batch<'a, T> {
    /// If the rows are short, the batch seen as one long pair.
    #[inline(always)]
    fn packed(self) -> Option<Self> {
        let line = Self { pairs: 1, width: self.pairs * self.width, ..self };
        (1..=SHORT_ROW).contains(&self.width).then_some(line)
    }

    /// A way to any pair.
    #[inline(always)]
    fn pairs(&self) -> impl Fn(usize) -> Pair<'a, T> + Copy + use<'a, T> {
        let rows = |it: Side<'a, T>| it.span.rows(0, [self.width; 2], [(self.pairs, it.pitch)]);
        let (a, b) = (rows(self.sides[0]), rows(self.sides[1]));
        move |pair| (pair, [a.get([pair]), b.get([pair])])
    }

    /// The vectors numbered `at` of a pair's rows. Unless `WHOLE`, they end in it, and zeros follow.
    #[inline(always)]
    fn read<S: Simd, const WHOLE: bool>(
        &self,
        simd: S,
        pair: Pair<T>,
        at: usize,
    ) -> [Vector<T, S>; 2] {
        let ((pair, [a, b]), [x, y], rest) = (pair, self.sides, self.width % T::LANES);
        let [a, b] = if WHOLE {
            [a.vector(simd, at), b.vector(simd, at)]
        } else {
            let [i, j] = [pair * x.pitch + at * T::LANES, pair * y.pitch + at * T::LANES];
            [x.span.load_some(simd, i, rest), y.span.load_some(simd, j, rest)]
        };
        let (a, b) = (T::widen(a), T::widen(b));
        let live = mask_of(a, (1 << rest) - 1);
        if WHOLE { [a, b] } else { [a.only(live), b.only(live)] }
    }

    /// The same, wherever the rows end.
    #[inline(always)]
    fn read_any<S: Simd>(&self, simd: S, pair: Pair<T>, at: usize) -> [Vector<T, S>; 2] {
        match at < self.width / T::LANES {
            true => self.read::<S, true>(simd, pair, at),
            false => self.read::<S, false>(simd, pair, at),
        }
    }
}

/// A pair's number and its rows. Loops fetch this first, and so check once.
type Pair<'a, T> = (usize, [Span<'a, <T as Float>::Stored>; 2]);

/// The kernel's value, from a vector of [`Batch::sums`].
#[inline(always)]
fn value<S: Simd, V: Lanes<S>>(paired: Paired, sums: V) -> V {
    match paired {
        Paired::Linear => sums,
        Paired::Rbf { gamma } => exp(sums * sums.constant(-gamma)),
    }
}
