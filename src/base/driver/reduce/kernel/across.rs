//! The loops that add rows to each other as vectors, so that each column has a state of its own.
//!
//! ```text
//! for pile:
//!     for column:
//!         for stream:
//!             states[pile][column] = add(states[pile][column], row(step, pile, stream)[column])
//! ```
//!
//! The loop over the streams is unrolled where their number is a usual one. Otherwise each turn of it
//! takes four vectors, unless the rows are strided or the state is bulky.

use std::ops::Range;

use super::{Batch, Index, Loops, Partial, Reducer, Row, States};
use crate::driver::{Span, SpanMut};
use crate::simd::Simd;

/// How many bytes ahead a bulky state's streams are prefetched: four cache lines.
const AHEAD: usize = 256;

/// The rows that one step adds up in one pile: one in each of its streams.
#[derive(Clone, Copy)]
struct StepRows {
    step: usize,
    pile: usize,
    streams: usize,
}

impl StepRows {
    #[inline(always)]
    fn in_stream(self, stream: usize) -> Index {
        Index { step: self.step, pile: self.pile, stream }
    }
}

impl<S: Simd, P: Partial, R: Reducer<Partial = P>> Loops<'_, S, R> {
    /// Adds contiguous rows in exactly `N` streams.
    #[inline(always)]
    pub(super) fn add_unrolled<const N: usize>(&self, step: usize, piles: Range<usize>) {
        let Batch { len, pitch, .. } = self.job.batch;
        let States { from, to } = self.job.states;
        for pile in piles {
            let rows = self.rows::<N>(Index { step, pile, stream: 0 }, 0, 1);
            let to = to.part(pile * pitch, len);
            match step == 0 && self.job.first {
                true => self.add_whole(rows, None, to),
                false => self.add_whole(rows, Some(from.part(pile * pitch, len)), to),
            }
            self.add_ends::<false>(StepRows { step, pile, streams: N });
        }
    }

    /// Adds up the whole vectors of `rows`, and of the earlier states `from` if there are any.
    #[inline(always)]
    fn add_whole<const N: usize>(
        &self,
        rows: [Row<R::Element>; N],
        from: Option<Span<P>>,
        to: SpanMut<P>,
    ) {
        for index in 0..to.len() / P::LANES {
            let mut lanes = P::start(self.simd);
            for row in rows {
                lanes = self.add::<false, true>(lanes, row, index);
            }
            if let Some(from) = from {
                lanes = P::merge(lanes, P::load(self.simd, from.chunk(index, P::LANES), 0));
            }
            P::store(lanes, to.chunk(index, P::LANES), 0);
        }
    }

    /// Adds rows in any number of streams.
    #[inline(always)]
    pub(super) fn add_rows<const STRIDED: bool>(&self, step: usize, piles: Range<usize>) {
        let Batch { len, streams, .. } = self.job.batch;
        let fours = if STRIDED || P::BULKY { 0 } else { len / P::LANES / 4 };
        for pile in piles {
            let rows = StepRows { step, pile, streams: streams.size };
            if const { !STRIDED && !P::BULKY } {
                for four in 0..fours {
                    self.add_four(rows, four);
                }
            }
            for index in 4 * fours..len / P::LANES {
                let lanes = self.across::<STRIDED, true>(rows, index);
                self.keep_lanes([lanes], rows, index);
            }
            self.add_ends::<STRIDED>(rows);
        }
    }

    /// Adds four neighbouring vectors of each row to the states. `index` counts such fours.
    #[inline(always)]
    fn add_four(&self, rows: StepRows, index: usize) {
        let mut four = [P::start(self.simd); 4];
        for stream in 0..rows.streams {
            let Row { elements, place, .. } = self.row(rows.in_stream(stream));
            let row = Row::of_whole_vectors(elements.chunk(index, 4 * P::LANES), place);
            for (i, lanes) in four.iter_mut().enumerate() {
                *lanes = self.add::<false, true>(*lanes, row, i);
            }
        }
        self.keep_lanes(four, rows, 4 * index);
    }

    /// Adds up the vector numbered `at` of each row.
    #[inline(always)]
    fn across<const STRIDED: bool, const WHOLE: bool>(
        &self,
        rows: StepRows,
        at: usize,
    ) -> P::Lanes<S> {
        let mut lanes = self.start::<STRIDED, WHOLE>(self.row(rows.in_stream(0)), at);
        for stream in 0..rows.streams {
            let row = self.row(rows.in_stream(stream));
            // A bulky state has more streams than the hardware's prefetcher follows.
            if P::BULKY && !STRIDED {
                row.elements.prefetch(at * P::LANES + AHEAD / size_of::<R::Element>(), 1);
            }
            lanes = self.add::<STRIDED, WHOLE>(lanes, row, at);
        }
        lanes
    }

    /// Adds the last, partial vector of each row to the states. Its spare lanes hold no terms, and
    /// fall on the next pile's states. So they add nothing to those, or start them before that pile does.
    #[inline(always)]
    fn add_ends<const STRIDED: bool>(&self, rows: StepRows) {
        let index = self.job.batch.len / P::LANES;
        let rest = self.job.batch.len % P::LANES;
        if rest > 0 {
            let lanes = self.across::<STRIDED, false>(rows, index);
            self.keep_lanes([self.trim(lanes, P::start(self.simd))], rows, index);
        }
    }

    /// Merges `N` vectors into the states of a pile, from its vector numbered `index` on. The first
    /// step of a first job sets the states instead.
    #[inline(always)]
    fn keep_lanes<const N: usize>(&self, each: [P::Lanes<S>; N], rows: StepRows, index: usize) {
        let at = rows.pile * self.job.batch.pitch + index * P::LANES;
        let States { from, to } = self.job.states;
        let from = (rows.step > 0 || !self.job.first).then(|| from.part(at, N * P::LANES));
        for (i, mut lanes) in each.into_iter().enumerate() {
            if let Some(from) = from {
                lanes = P::merge(lanes, P::load(self.simd, from, i * P::LANES));
            }
            P::store(lanes, to.part(at, N * P::LANES), i * P::LANES);
        }
    }
}

/// Where narrow rows were joined into a wide one, a pile has several states for each column. This
/// combines them into one in `folded`, by halving the pile again and again. The rows that were
/// joined are `apart` positions from each other.
#[inline(always)]
pub fn fold_joined<P: Partial>(mut pile: &mut [P], apart: usize, folded: &mut [P]) {
    let mut later = pile.len() / folded.len() * apart;
    while pile.len() > 2 * folded.len() {
        let (low, high) = pile.split_at_mut(pile.len() / 2);
        later /= 2;
        for (low, &high) in low.iter_mut().zip(&*high) {
            *low = low.combine(high.moved(later));
        }
        pile = low;
    }
    let (low, high) = pile.split_at(folded.len());
    for ((state, &low), &high) in folded.iter_mut().zip(low).zip(high) {
        *state = low.combine(high.moved(apart));
    }
}
