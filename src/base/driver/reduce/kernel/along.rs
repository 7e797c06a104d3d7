//! The loops that fold along rows, so that each pile has one state.
//!
//! ```text
//! for pile:
//!     for stream:
//!         for element in row(step, pile, stream):
//!             states[pile] = add(states[pile], element)
//! ```
//!
//! A row is added up a vector at a time, and the lanes are folded into one state only at its end.
//! Several rows are read side by side where there are enough, from one pile or from several. Rows
//! that are too short for that are folded many at a time.

use std::ops::Range;

use super::{Batch, Index, Job, Loop, Loops, Partial, Place, Reducer, Row, States};
use crate::driver::SpanMut;
use crate::runtime::scratch::Scratch;
use crate::simd::{STREAMS, Simd};

/// Short rows are converted to states and folded a chunk at a time. A chunk has as many rows as this
/// many vectors have lanes.
const SHORT_VECTORS: usize = 8;
/// The fewest vectors of a row that are added in four chains: two for each chain.
const CHAINED_VECTORS: usize = 8;

impl<S: Simd, P: Partial, R: Reducer<Partial = P>> Loops<'_, S, R> {
    /// Folds `lanes` into the state of a row's pile.
    #[inline(always)]
    fn keep(&self, lanes: P::Lanes<S>, Index { step, pile, stream }: Index) {
        let state = P::fold(lanes, self.job.batch.stride.position);
        let States { from, to } = self.job.states;
        let first = self.job.first && step + stream == 0;
        to.set(pile, if first { state } else { state.combine(from.get(pile)) });
    }

    /// Adds up each of `N` rows, side by side, into lanes that are still to be folded.
    #[inline(always)]
    fn along<const STRIDED: bool, const N: usize>(
        &self,
        rows: [Row<R::Element>; N],
    ) -> [P::Lanes<S>; N] {
        let whole = self.job.batch.len / P::LANES;
        let rest = self.job.batch.len % P::LANES;
        let mut each = [P::start(self.simd); N];
        if P::BULKY {
            for (lanes, row) in each.iter_mut().zip(rows) {
                *lanes = match whole {
                    0 => self.trim(self.start::<STRIDED, false>(row, 0), *lanes),
                    _ => self.start::<STRIDED, true>(row, 0),
                };
            }
        }
        let fours = if P::INDEXED && !STRIDED && whole >= CHAINED_VECTORS { whole / 4 } else { 0 };
        if const { P::INDEXED && !STRIDED } && fours > 0 {
            for (lanes, row) in each.iter_mut().zip(rows) {
                *lanes = self.in_four_chains(*lanes, row, fours);
            }
        }
        for index in 4 * fours..whole {
            for (lanes, row) in each.iter_mut().zip(rows) {
                *lanes = self.add::<STRIDED, true>(*lanes, row, index);
            }
        }
        if rest > 0 {
            for (lanes, row) in each.iter_mut().zip(rows) {
                *lanes = self.trim(self.add::<STRIDED, false>(*lanes, row, whole), *lanes);
            }
        }
        each
    }

    /// Adds the first `4 * fours` vectors of a row to four sets of lanes in turn, and merges those.
    /// With one set, each comparison would wait for the one before.
    #[inline(always)]
    fn in_four_chains(
        &self,
        start: P::Lanes<S>,
        row: Row<R::Element>,
        fours: usize,
    ) -> P::Lanes<S> {
        let mut four = [start; 4];
        for index in 0..fours {
            let later = index * 4 * P::LANES * self.job.batch.stride.position;
            let place = Place { offset: 0, position: row.place.position.wrapping_add(later) };
            let vectors = Row::of_whole_vectors(row.elements.chunk(index, 4 * P::LANES), place);
            for (i, lanes) in four.iter_mut().enumerate() {
                *lanes = self.add::<false, true>(*lanes, vectors, i);
            }
        }
        Self::merge_four(four)
    }

    #[inline(always)]
    fn merge_four(four: [P::Lanes<S>; 4]) -> P::Lanes<S> {
        P::merge(P::merge(four[0], four[1]), P::merge(four[2], four[3]))
    }

    /// Reads the four streams of each pile side by side.
    #[inline(always)]
    pub(super) fn fold_streams(&self, step: usize, piles: Range<usize>) {
        for pile in piles {
            let first = Index { step, pile, stream: 0 };
            let four = self.along::<false, _>(self.rows(first, 0, 1));
            self.keep(Self::merge_four(four), first);
        }
    }

    /// Reads a row from each quarter of the piles side by side, and then the piles that are left over.
    #[inline(always)]
    pub(super) fn fold_piles(&self, step: usize, piles: Range<usize>) {
        let quarter = piles.len() / STREAMS;
        for stream in 0..self.job.batch.streams.size {
            for pile in piles.start..piles.start + quarter {
                let rows = self.rows::<STREAMS>(Index { step, pile, stream }, quarter, 0);
                for (i, lanes) in self.along::<false, _>(rows).into_iter().enumerate() {
                    self.keep(lanes, Index { step, pile: pile + i * quarter, stream });
                }
            }
        }
        self.fold_rows::<false>(step, piles.start + quarter * STREAMS..piles.end);
    }

    /// Reads one row at a time.
    #[inline(always)]
    pub(super) fn fold_rows<const STRIDED: bool>(&self, step: usize, piles: Range<usize>) {
        for pile in piles {
            let mut lanes = P::start(self.simd);
            for stream in 0..self.job.batch.streams.size {
                let [row] = self.along::<STRIDED, 1>([self.row(Index { step, pile, stream })]);
                lanes = if P::BULKY && stream == 0 { row } else { P::merge(lanes, row) };
            }
            self.keep(lanes, Index { step, pile, stream: 0 });
        }
    }

    /// Folds short rows many at a time if they lie end to end. Any others, and those that are left
    /// over, are read one at a time.
    #[inline(always)]
    pub(super) fn fold_packed(&self, step: usize, piles: Range<usize>) {
        let Job { level, batch: Batch { kind, start, len, stride, .. }, .. } = self.job;
        let packed = if kind == Loop::Packed { piles.end } else { 0 };
        let rows = self.input.part(start.offset, packed * len);
        let to = self.job.states.to;
        if let Some(rows) = R::as_states(rows) {
            P::fold_rows(level, rows, [len, stride.position], to.part(0, packed));
            return self.fold_rows::<false>(step, packed..piles.end);
        }
        // Each element is first made a state of its own, in a buffer.
        let mut buffer = Scratch::default();
        let none = P::start(self.simd);
        let chunk = SHORT_VECTORS * P::LANES;
        let (from, fill) =
            SpanMut::both(buffer.reserve(if packed > 0 { chunk * len } else { 0 }, P::START));
        let done = packed - packed % P::LANES;
        for first in (0..done).step_by(chunk) {
            let count = chunk.min(done - first);
            let rows = rows.part(first * len, count * len);
            for index in 0..rows.len() / P::LANES {
                let lanes = self.reducer.add(none, rows.vector(self.simd, index), start.position);
                P::store(lanes, fill, index * P::LANES);
            }
            P::fold_rows(level, from, [len, stride.position], to.part(first, count));
        }
        self.fold_rows::<false>(step, done..piles.end);
    }
}
