//! The SIMD loops that read the input of a reduction.
//!
//! A batch stands for this loop. [`plan`](super::plan) says which axes make a row and a pile.
//!
//! ```text
//! for step, pile, stream:
//!     for column, element in row(step, pile, stream):
//!         if the row's axis is reduced: states[pile] = add(states[pile], element)
//!         else: states[pile][column] = add(states[pile][column], element)
//! ```
//!
//! The loops in [`along`] serve the first case, and those in [`across`] the second. Some very short
//! reduced rows count as the second, and the traversal folds their states afterwards. The tricks:
//!
//! - They read several distant [`STREAMS`] side by side, which keeps more cache misses in flight.
//! - The rows of one step are added up in registers, so the states are updated once for each step.
//! - The bounds of all the rows are checked once, before the loop.
//! - A row's last, partial vector is read whole where the input has room, and the lanes past the
//!   row's end are thrown away.
//!
//! For a sum down the columns of 1000 × 512, the streams are the four quarters of the matrix. A step
//! adds one row of each in registers, and then adds that to the 512 states.

mod across;
mod along;

pub(super) use self::across::fold_joined;
use super::plan::batches::{Batch, Loop, Place};
use super::plan::{FEW_ROWS, INPUT};
use super::{Partial, Reducer};
use crate::driver::{Rows, Span, SpanMut};
use crate::simd::{STREAMS, Simd, SimdLevel, dispatch};
use crate::tensor::layout::Axis;

/// The states of a patch, as one span to read them and another to write them. Where rows are added
/// as vectors, a spare vector follows the last state.
#[derive(Clone, Copy)]
pub(super) struct States<'a, P> {
    /// It may be empty if the batch only sets states, and never adds to one.
    pub from: Span<'a, P>,
    pub to: SpanMut<'a, P>,
}

/// A batch of an input, and the states that it is added to.
#[derive(Clone, Copy)]
pub(super) struct Job<'a, P> {
    pub level: SimdLevel,
    pub input: Span<'a, u8>,
    pub batch: Batch,
    pub states: States<'a, P>,
    /// Whether the states are to be set, not added to.
    pub first: bool,
}

/// [`accumulate`] with its reducer erased, so that the traversal is compiled once for each state.
pub(super) type Kernel<'a, P> = &'a (dyn Fn(&Job<P>) + Sync);

/// Adds the rows of a job's batch to its states, in the loop that suits them.
pub(super) fn accumulate<R: Reducer>(reducer: R, job: &Job<R::Partial>) {
    // Calls a method of `Loops` for every step. Each use is compiled as a function of its own, and
    // so has the registers to itself.
    macro_rules! steps {
        ($method:ident $(::<$constant:tt>)?) => {
            dispatch!(job.level, |simd| {
                let job @ Job { batch, .. } = *job;
                let input = job.input.cast();
                let axis = |axis: Axis<2>| (axis.size, axis.strides[INPUT]);
                let axes = [axis(batch.steps), axis(batch.piles), axis(batch.streams)];
                let whole = batch.len.next_multiple_of(R::Partial::LANES);
                let rows = input.rows_with_spare(batch.start.offset, batch.len, whole, axes);
                let loops = Loops { simd, reducer, input, rows, job };
                let piles = batch.piles.size;
                for turn in 0..if batch.one_by_one { piles } else { 1 } {
                    for step in 0..batch.steps.size {
                        let end = if batch.one_by_one { turn + 1 } else { piles };
                        loops.$method$(::<$constant>)?(step, turn..end);
                    }
                }
            })
        };
    }
    if R::Partial::BULKY {
        return match (job.batch.kind, job.batch.stride.offset) {
            (Loop::Across, 1) => steps!(add_rows::<false>),
            (Loop::Across, _) => steps!(add_rows::<true>),
            (_, 1) => steps!(fold_rows::<false>),
            _ => steps!(fold_rows::<true>),
        };
    }
    match (job.batch.kind, job.batch.stride.offset, job.batch.streams.size) {
        // From main memory, unrolling the streams is a fifth faster than looping over them.
        (Loop::Across, 1, STREAMS) => steps!(add_unrolled::<STREAMS>),
        (Loop::Across, 1, FEW_ROWS) => steps!(add_unrolled::<FEW_ROWS>),
        (Loop::Across, 1, _) => steps!(add_rows::<false>),
        (Loop::Across, ..) => steps!(add_rows::<true>),
        (Loop::AlongStreams, ..) => steps!(fold_streams),
        (Loop::AlongPiles, ..) => steps!(fold_piles),
        (_, 1, _) => steps!(fold_packed),
        _ => steps!(fold_rows::<true>),
    }
}

/// Which row of a batch.
#[derive(Clone, Copy)]
struct Index {
    step: usize,
    pile: usize,
    stream: usize,
}

/// A row of the input. Its spans serve only if it is contiguous; otherwise it is gathered from its
/// place.
#[derive(Clone, Copy)]
struct Row<'a, T> {
    elements: Span<'a, T>,
    /// The same, up to the end of their last vector if the input has room for that.
    padded: Span<'a, T>,
    /// That of its first element.
    place: Place,
}

impl<'a, T: Copy> Row<'a, T> {
    /// A row that needs no padding.
    #[inline(always)]
    fn of_whole_vectors(elements: Span<'a, T>, place: Place) -> Self {
        Self { elements, padded: elements, place }
    }
}

/// What the loops share. Each loop is a method that takes one step in a range of the piles.
///
/// `STRIDED` says that a row's elements are not contiguous. `WHOLE` says that a vector lies wholly
/// inside its row, and so is not the partial one at the row's end.
struct Loops<'a, S, R: Reducer> {
    simd: S,
    reducer: R,
    input: Span<'a, R::Element>,
    /// By step, pile and stream.
    rows: Rows<'a, R::Element, 3>,
    job: Job<'a, R::Partial>,
}

impl<'a, S: Simd, P: Partial, R: Reducer<Partial = P>> Loops<'a, S, R> {
    #[inline(always)]
    fn row(&self, Index { step, pile, stream }: Index) -> Row<'a, R::Element> {
        let Batch { start, steps, piles, streams, .. } = self.job.batch;
        let place = start.along(step, steps.strides).along(pile, piles.strides);
        let padded = self.rows.get([step, pile, stream]);
        let elements = padded.part(0, self.job.batch.len);
        Row { elements, padded, place: place.along(stream, streams.strides) }
    }

    /// `N` rows of one step, starting at `first`, at even distances among the piles and the streams.
    #[inline(always)]
    fn rows<const N: usize>(
        &self,
        first: Index,
        piles_apart: usize,
        streams_apart: usize,
    ) -> [Row<'a, R::Element>; N] {
        let mut rows = [Row::of_whole_vectors(Span::EMPTY, Place::ZERO); N];
        for (i, row) in rows.iter_mut().enumerate() {
            let pile = first.pile + i * piles_apart;
            let stream = first.stream + i * streams_apart;
            *row = self.row(Index { step: first.step, pile, stream });
        }
        rows
    }

    /// The vector numbered `at` of a row.
    #[inline(always)]
    fn read<const STRIDED: bool, const WHOLE: bool>(
        &self,
        Row { elements, padded, place }: Row<R::Element>,
        at: usize,
    ) -> R::Raw<S> {
        let Batch { stride, len, .. } = self.job.batch;
        let first = at * P::LANES;
        let count = if WHOLE { P::LANES } else { len % P::LANES };
        if STRIDED {
            self.input.gather(self.simd, place.offset + first * stride.offset, stride.offset, count)
        } else if WHOLE || at < padded.len() / P::LANES {
            if WHOLE { elements } else { padded }.vector(self.simd, at)
        } else {
            self.input.load_some(self.simd, place.offset + first, count)
        }
    }

    /// Adds the vector numbered `at` of a row to `lanes`.
    #[inline(always)]
    fn add<const STRIDED: bool, const WHOLE: bool>(
        &self,
        lanes: P::Lanes<S>,
        row: Row<R::Element>,
        at: usize,
    ) -> P::Lanes<S> {
        let Batch { kind, stride, .. } = self.job.batch;
        // Where rows are added as vectors, each state stays with one column, so all the vectors of a
        // row have the row's position.
        let later = if kind == Loop::Across { 0 } else { at * P::LANES * stride.position };
        let raw = self.read::<STRIDED, WHOLE>(row, at);
        self.reducer.add(lanes, raw, row.place.position.wrapping_add(later))
    }

    /// Lanes that hold no terms yet, to which the vector numbered `at` of a row will be added first.
    #[inline(always)]
    fn start<const STRIDED: bool, const WHOLE: bool>(
        &self,
        row: Row<R::Element>,
        at: usize,
    ) -> P::Lanes<S> {
        if P::BULKY {
            self.reducer.start(self.read::<STRIDED, WHOLE>(row, at))
        } else {
            P::start(self.simd)
        }
    }

    /// For a row's last, partial vector: `added` in the lanes that lie inside the row, and `before`
    /// in those past its end.
    #[inline(always)]
    fn trim(&self, added: P::Lanes<S>, before: P::Lanes<S>) -> P::Lanes<S> {
        P::choose((1 << (self.job.batch.len % P::LANES)) - 1, added, before)
    }
}
