//! The SIMD loops over a batch of pairs of rows. A row is an input's last axis, or a chunk of it.

mod gradients;
mod sums;

pub(super) use gradients::weights;
pub(super) use sums::{Columns, add_columns, values};

use super::Paired;
use symsum_base::driver::Span;
use symsum_base::driver::reduce::SHORT_ROW;
use symsum_base::simd::{Float, Lanes, Simd, SimdLevel, Vector, exp, mask_of};

/// The length of a stretch: the terms added to a lane before its sum moves to an `f64`, which
/// bounds the rounding error.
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
/// The slices `sums` and `weights` that its methods take have a number for each pair. `terms` has
/// one for each element of a batch of short rows. All have a vector to spare.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a, T: Float> {
    pub level: SimdLevel,
    pub paired: Paired,
    pub sides: [Side<'a, T>; 2],
    pub pairs: usize,
    /// Elements in a row.
    pub width: usize,
}

impl<'a, T: Float> Batch<'a, T> {
    /// If the rows are short, the batch seen as one long pair.
    #[inline(always)]
    fn packed(self) -> Option<Self> {
        let joined = Self { pairs: 1, width: self.pairs * self.width, ..self };
        (1..=SHORT_ROW).contains(&self.width).then_some(joined)
    }

    /// A function from a pair's number to its rows. All their bounds are checked here, at once.
    #[inline(always)]
    fn pairs(&self) -> impl Fn(usize) -> Pair<'a, T> + Copy + use<'a, T> {
        let rows = |it: Side<'a, T>| it.span.rows(0, self.width, [(self.pairs, it.pitch)]);
        let (x1, x2) = (rows(self.sides[0]), rows(self.sides[1]));
        move |index| Pair { index, rows: [x1.get([index]), x2.get([index])] }
    }

    /// The vectors numbered `at` of a pair's rows. Unless `WHOLE`, the rows end within those
    /// vectors, and the remaining lanes are zero.
    #[inline(always)]
    fn read<S: Simd, const WHOLE: bool>(
        &self,
        simd: S,
        pair: Pair<T>,
        at: usize,
    ) -> [Vector<T, S>; 2] {
        let Pair { index, rows } = pair;
        let [x1, x2] = self.sides;
        let rest = self.width % T::LANES;
        let [a, b] = if WHOLE {
            [rows[0].vector(simd, at), rows[1].vector(simd, at)]
        } else {
            let x1_at = index * x1.pitch + at * T::LANES;
            let x2_at = index * x2.pitch + at * T::LANES;
            [x1.span.load_some(simd, x1_at, rest), x2.span.load_some(simd, x2_at, rest)]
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

/// One pair of a batch. A loop fetches this first, so that its bounds are checked only once.
#[derive(Clone, Copy)]
struct Pair<'a, T: Float> {
    /// Its number in the batch.
    index: usize,
    /// Its row of each input.
    rows: [Span<'a, T::Stored>; 2],
}

/// The kernel's value, from a vector of [`Batch::sums`].
#[inline(always)]
fn value<S: Simd, V: Lanes<S>>(paired: Paired, sums: V) -> V {
    match paired {
        Paired::Linear => sums,
        Paired::Rbf { gamma } => exp(sums * sums.constant(-gamma)),
    }
}
