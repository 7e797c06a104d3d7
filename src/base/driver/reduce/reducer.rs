//! What a reduction must say about itself: how to start, add a vector, combine and finish.

use fearless_simd::ExtractToken;

use crate::driver::{Span, SpanMut};
use crate::simd::{Simd, SimdBase, SimdElement, SimdLevel, VECTOR_BYTES};

/// What a reduction knows after some of the terms of one result.
pub trait State: Copy + Send + Sync {
    /// The state before any term.
    const START: Self;

    /// The state after the terms of both. They may have come in any order.
    fn combine(self, other: Self) -> Self;
}

/// A state that vectors are added to, for one stretch of a result's terms.
pub trait Partial: State {
    /// What it is carried into at the end of a stretch, which may be wider.
    type Total: State + From<Self>;
    /// A state in each of `LANES` lanes: a vector for each accumulator.
    type Lanes<S: Simd>: Copy;
    const LANES: usize;
    /// Whether it holds an index, so that the positions of terms must be kept track of.
    const INDEXED: bool = false;
    /// Whether it is worth asking [`Self::is_settled`].
    const SETTLES: bool = false;
    /// The steps in a stretch, after which the state moves to the total. A step adds up to four rows
    /// of 1024 terms, or more if the state is bulky. This bounds the rounding error of floats, and
    /// keeps narrow integers from overflowing.
    const STEPS: usize = 32;
    /// Whether it fills several vectors, or is slow to merge. Then only one row is being added to it
    /// at a time, it takes many rows before it is stored, and short rows are gathered across the lanes.
    const BULKY: bool = false;

    /// Reads `LANES` neighbouring states, from `at` on.
    fn load<S: Simd>(simd: S, from: Span<Self>, at: usize) -> Self::Lanes<S>;
    fn store<S: Simd>(lanes: Self::Lanes<S>, to: SpanMut<Self>, at: usize);
    /// [`State::combine`] in each lane.
    fn merge<S: Simd>(a: Self::Lanes<S>, b: Self::Lanes<S>) -> Self::Lanes<S>;
    /// The lanes of `a` that have a bit set, and the others of `b`.
    fn choose<S: Simd>(bits: u64, a: Self::Lanes<S>, b: Self::Lanes<S>) -> Self::Lanes<S>;

    /// The state that this would be if each of its terms had come `by` positions later.
    #[inline(always)]
    fn moved(self, _by: usize) -> Self {
        self
    }

    /// Whether no further term could change the result.
    #[inline(always)]
    fn is_settled(self) -> bool {
        false
    }

    #[inline(always)]
    fn start<S: Simd>(simd: S) -> Self::Lanes<S> {
        Self::load(simd, Span::of(&[Self::START; VECTOR_BYTES]), 0)
    }

    /// Combines all the lanes into one state. The terms of each lane lie `apart` positions after those
    /// of the lane before.
    #[inline(always)]
    fn fold<S: Simd>(lanes: Self::Lanes<S>, apart: usize) -> Self {
        let mut states = [Self::START; VECTOR_BYTES];
        Self::store(lanes, SpanMut::of_mut(&mut states), 0);
        fold_row(Span::of(&states[..Self::LANES]), apart)
    }

    /// Folds rows of `len` states, which lie end to end, into one state each, until `folded` is full.
    /// `len` is at most [`SHORT_ROW`], and `apart` is as in [`Self::fold`].
    fn fold_rows(_: SimdLevel, rows: Span<Self>, [len, apart]: [usize; 2], folded: SpanMut<Self>) {
        (0..folded.len())
            .for_each(|row| folded.set(row, fold_row(rows.part(row * len, len), apart)));
    }
}

/// Up to this length a row fills too little of a vector to be folded across it, and rows are
/// folded many at a time instead.
pub const SHORT_ROW: usize = 8;

#[inline(always)]
fn fold_row<P: Partial>(row: Span<P>, apart: usize) -> P {
    (0..row.len()).fold(P::START, |state, at| state.combine(row.get(at).moved(at * apart)))
}

pub type Lanes<R, S> = <<R as Reducer>::Partial as Partial>::Lanes<S>;

/// How the elements of one dtype are added to a state.
pub trait Reducer: Copy + Sync {
    type Element: SimdElement;
    /// As many elements as the state has lanes.
    type Raw<S: Simd>: SimdBase<S, Element = Self::Element>;
    type Partial: Partial;

    /// Adds an element to each lane. If the state is indexed, they all count as lying at `position`
    /// among their result's terms, in row-major order: [`Partial::moved`] tells them apart later.
    /// At a row's end some lanes are given anything, and then thrown away.
    fn add<S: Simd>(
        self,
        lanes: Lanes<Self, S>,
        raw: Self::Raw<S>,
        position: usize,
    ) -> Lanes<Self, S>;

    /// For a bulky state: lanes that hold no terms yet, and to which `first` is about to be added.
    /// Until they are merged with others, they get their terms in rising order of position.
    #[inline(always)]
    fn start<S: Simd>(self, first: Self::Raw<S>) -> Lanes<Self, S> {
        Self::Partial::start(first.token())
    }

    /// The elements themselves, if each is already the state that adding it to the start gives.
    #[inline(always)]
    fn as_states(_: Span<Self::Element>) -> Option<Span<Self::Partial>> {
        None
    }
}

/// How states become results.
pub trait Finish<P: Partial>: Sync {
    /// Writes each total's result for the output numbered `output`, in its dtype.
    fn finish(&self, output: usize, totals: &[P::Total], results: SpanMut<u8>);

    /// A short cut for states that were never carried. Returns whether it took it.
    fn finish_partial(&self, _output: usize, _states: &[P], _results: SpanMut<u8>) -> bool {
        false
    }

    /// `results` as states, if those need no finishing, and there is one output.
    fn as_states<'a>(&self, _results: SpanMut<'a, u8>) -> Option<SpanMut<'a, P>> {
        None
    }

    /// Is shown the states that were written [straight to the output](Self::as_states).
    fn inspect(&self, _states: Span<P>) {}
}
