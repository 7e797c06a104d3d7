//! The SIMD loops that read the input: adding rows as vectors, and folding along them.
//! Each reads several distant [`STREAMS`].
//!
//! A batch stands for this loop, in which a row's elements go to one state if they are reduced (the
//! `fold_` loops), and each to its column's if they are kept (the `add_` loops):
//!
//! ```text
//! for step, block, stream:
//!     for element in row(step, block, stream):
//!         state = add(state, element)
//! ```
//!
//! For a sum down the columns of 1000 × 512, the streams are the four quarters of the matrix. A step
//! adds one row of each in registers, and then adds that to the 512 states.

use std::ops::Range;

use super::plan::FEW_ROWS;
use super::plan::batches::{Batch, Loop, Place, along};
use super::{Partial, Reducer};
use crate::driver::{Rows, Span, SpanMut};
use crate::runtime::scratch::Scratch;
use crate::simd::{STREAMS, Simd, SimdLevel, dispatch};
use crate::tensor::layout::Axis;

/// Vectors of short rows that are converted and folded at a time, for each element of a row.
const SHORT_VECTORS: usize = 8;
/// Bytes that a bulky state's streams are fetched ahead.
const AHEAD: usize = 256;

/// A batch of an input, and the states of its patch. Where rows are added as vectors, those have
/// one to spare.
#[derive(Clone, Copy)]
pub(super) struct Job<'a, P> {
    pub level: SimdLevel,
    pub input: Span<'a, u8>,
    pub batch: Batch,
    pub states: (Span<'a, P>, SpanMut<'a, P>),
    /// Whether the states are to be set, not added to.
    pub first: bool,
}

/// [`accumulate`] with its reducer erased, so that the traversal is compiled once for each state.
pub(super) type Kernel<'a, P> = &'a (dyn Fn(&Job<P>) + Sync);

pub(super) fn accumulate<R: Reducer>(reducer: R, job: &Job<R::Partial>) {
    // Each loop is a function of its own, and so has the registers to itself.
    macro_rules! steps {
        ($method:ident $(::<$constant:tt>)?) => {
            dispatch!(job.level, |simd| {
                let (job @ Job { batch, .. }, input) = (*job, job.input.cast());
                let axis = |axis: Axis<2>| (axis.size, axis.strides[0]);
                let axes = [axis(batch.steps), axis(batch.blocks), axis(batch.streams)];
                let lens = [batch.len, batch.len.next_multiple_of(R::Partial::LANES)];
                let rows = input.rows(batch.start[0], lens, axes);
                let (this, all) = (Loops { simd, reducer, input, rows, job }, batch.blocks.size);
                for turn in 0..if batch.one_by_one { all } else { 1 } {
                    for step in 0..batch.steps.size {
                        let end = if batch.one_by_one { turn + 1 } else { all };
                        this.$method$(::<$constant>)?(step, turn..end);
                    }
                }
            })
        };
    }
    if R::Partial::BULKY {
        return match (job.batch.kind, job.batch.step[0]) {
            (Loop::Across, 1) => steps!(add_rows::<false>),
            (Loop::Across, _) => steps!(add_rows::<true>),
            (_, 1) => steps!(fold_rows::<false>),
            _ => steps!(fold_rows::<true>),
        };
    }
    match (job.batch.kind, job.batch.step[0], job.batch.streams.size) {
        // From main memory, unrolling the streams is a fifth faster than looping over them.
        (Loop::Across, 1, STREAMS) => steps!(add_unrolled::<STREAMS>),
        (Loop::Across, 1, FEW_ROWS) => steps!(add_unrolled::<FEW_ROWS>),
        (Loop::Across, 1, _) => steps!(add_rows::<false>),
        (Loop::Across, ..) => steps!(add_rows::<true>),
        (Loop::AlongStreams, ..) => steps!(fold_streams),
        (Loop::AlongBlocks, ..) => steps!(fold_blocks),
        (_, 1, _) => steps!(fold_packed),
        _ => steps!(fold_rows::<true>),
    }
}

/// Which row: its step, block and stream.
type Index = [usize; 3];
/// Its elements if they are contiguous, the same padded if there is room, and its place.
type Row<'a, R> = ([Span<'a, <R as Reducer>::Element>; 2], Place);

/// Each loop takes one step in some blocks.
struct Loops<'a, S, R: Reducer> {
    simd: S,
    reducer: R,
    input: Span<'a, R::Element>,
    rows: Rows<'a, R::Element, 3>,
    job: Job<'a, R::Partial>,
}

impl<'a, S: Simd, P: Partial, R: Reducer<Partial = P>> Loops<'a, S, R> {
    #[inline(always)]
    fn row(&self, index @ [step, block, stream]: Index) -> Row<'a, R> {
        let Batch { start, steps, blocks, streams, .. } = self.job.batch;
        let place = along(along(start, step, steps.strides), block, blocks.strides);
        let padded = self.rows.get(index);
        ([padded.part(0, self.job.batch.len), padded], along(place, stream, streams.strides))
    }

    /// `N` rows from one on, so many blocks and streams `apart`.
    #[inline(always)]
    fn rows<const N: usize>(&self, first: Index, apart: [usize; 2]) -> [Row<'a, R>; N] {
        let ([step, block, stream], mut rows) = (first, [([Span::EMPTY; 2], [0; 2]); N]);
        for (i, row) in rows.iter_mut().enumerate() {
            *row = self.row([step, block + i * apart[0], stream + i * apart[1]]);
        }
        rows
    }

    /// The vector numbered `at` of a row. Unless `WHOLE`, the row ends inside it.
    #[inline(always)]
    fn read<const STRIDED: bool, const WHOLE: bool>(
        &self,
        (spans, place): Row<R>,
        at: usize,
    ) -> R::Raw<S> {
        let Batch { step, len, .. } = self.job.batch;
        let (first, count) = (at * P::LANES, if WHOLE { P::LANES } else { len % P::LANES });
        if STRIDED {
            self.input.gather(self.simd, place[0] + first * step[0], step[0], count)
        } else if WHOLE || at < spans[1].len() / P::LANES {
            spans[usize::from(!WHOLE)].vector(self.simd, at)
        } else {
            self.input.load_some(self.simd, place[0] + first, count)
        }
    }

    /// Adds that vector to `lanes`.
    #[inline(always)]
    fn add<const STRIDED: bool, const WHOLE: bool>(
        &self,
        lanes: P::Lanes<S>,
        row: Row<R>,
        at: usize,
    ) -> P::Lanes<S> {
        let Batch { kind, step, .. } = self.job.batch;
        // Where rows are added as vectors, each state stays with one column.
        let later = if kind == Loop::Across { 0 } else { at * P::LANES * step[1] };
        self.reducer.add(lanes, self.read::<STRIDED, WHOLE>(row, at), row.1[1].wrapping_add(later))
    }

    /// The lanes to which that vector is the first to be added.
    #[inline(always)]
    fn start<const STRIDED: bool, const WHOLE: bool>(&self, row: Row<R>, at: usize) -> P::Lanes<S> {
        if P::BULKY {
            self.reducer.start(self.read::<STRIDED, WHOLE>(row, at))
        } else {
            P::start(self.simd)
        }
    }

    /// Those of `added` that lie in a row's last, partial vector, and the rest of `before`.
    #[inline(always)]
    fn trim(&self, added: P::Lanes<S>, before: P::Lanes<S>) -> P::Lanes<S> {
        P::choose((1 << (self.job.batch.len % P::LANES)) - 1, added, before)
    }

    #[inline(always)]
    fn add_unrolled<const N: usize>(&self, step: usize, blocks: Range<usize>) {
        let (Batch { len, pitch, .. }, (from, to)) = (self.job.batch, self.job.states);
        for block in blocks {
            let (rows, to) =
                (self.rows::<N>([step, block, 0], [0, 1]), to.part(block * pitch, len));
            match step == 0 && self.job.first {
                true => self.add_whole(rows, None, to),
                false => self.add_whole(rows, Some(from.part(block * pitch, len)), to),
            }
            self.add_ends::<false>([step, block, N]);
        }
    }

    #[inline(always)]
    fn add_whole<const N: usize>(&self, rows: [Row<R>; N], from: Option<Span<P>>, to: SpanMut<P>) {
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

    #[inline(always)]
    fn add_rows<const STRIDED: bool>(&self, step: usize, blocks: Range<usize>) {
        let Batch { len, streams, .. } = self.job.batch;
        let fours = if STRIDED || P::BULKY { 0 } else { len / P::LANES / 4 };
        for block in blocks {
            if const { !STRIDED && !P::BULKY } {
                for four in 0..fours {
                    self.add_four([step, block, streams.size], four);
                }
            }
            for index in 4 * fours..len / P::LANES {
                let lanes = self.across::<STRIDED, true>([step, block, streams.size], index);
                self.keep_lanes([lanes], [step, block, index]);
            }
            self.add_ends::<STRIDED>([step, block, streams.size]);
        }
    }

    #[inline(always)]
    fn add_four(&self, [step, block, streams]: Index, index: usize) {
        let mut four = [P::start(self.simd); 4];
        for stream in 0..streams {
            let ([row, _], place) = self.row([step, block, stream]);
            let row = ([row.chunk(index, 4 * P::LANES); 2], place);
            for (i, lanes) in four.iter_mut().enumerate() {
                *lanes = self.add::<false, true>(*lanes, row, i);
            }
        }
        self.keep_lanes(four, [step, block, 4 * index]);
    }

    /// Adds up one vector of the rows of a block, in the streams before `end`.
    #[inline(always)]
    fn across<const STRIDED: bool, const WHOLE: bool>(&self, end: Index, at: usize) -> P::Lanes<S> {
        let mut lanes = self.start::<STRIDED, WHOLE>(self.row([end[0], end[1], 0]), at);
        for stream in 0..end[2] {
            let row = self.row([end[0], end[1], stream]);
            // The hardware does not follow so many streams.
            if P::BULKY && !STRIDED {
                row.0[0].prefetch(at * P::LANES + AHEAD / size_of::<R::Element>(), 1);
            }
            lanes = self.add::<STRIDED, WHOLE>(lanes, row, at);
        }
        lanes
    }

    /// The same for the last, partial vector. That adds nothing to the next block's states, or
    /// starts them before that block does.
    #[inline(always)]
    fn add_ends<const STRIDED: bool>(&self, end: Index) {
        let (index, rest) = (self.job.batch.len / P::LANES, self.job.batch.len % P::LANES);
        if rest > 0 {
            let lanes = self.across::<STRIDED, false>(end, index);
            self.keep_lanes([self.trim(lanes, P::start(self.simd))], [end[0], end[1], index]);
        }
    }

    #[inline(always)]
    fn keep_lanes<const N: usize>(&self, each: [P::Lanes<S>; N], [step, block, index]: [usize; 3]) {
        let (at, (from, to)) = (block * self.job.batch.pitch + index * P::LANES, self.job.states);
        let from = (step > 0 || !self.job.first).then(|| from.part(at, N * P::LANES));
        for (i, mut lanes) in each.into_iter().enumerate() {
            if let Some(from) = from {
                lanes = P::merge(lanes, P::load(self.simd, from, i * P::LANES));
            }
            P::store(lanes, to.part(at, N * P::LANES), i * P::LANES);
        }
    }

    /// Folds `lanes` into the state of a row's block.
    #[inline(always)]
    fn keep(&self, lanes: P::Lanes<S>, [step, block, stream]: Index) {
        let (state, (from, to)) = (P::fold(lanes, self.job.batch.step[1]), self.job.states);
        let first = self.job.first && step + stream == 0;
        to.set(block, if first { state } else { state.combine(from.get(block)) });
    }

    /// For each of some rows, lanes that fold to its state.
    #[inline(always)]
    fn along<const STRIDED: bool, const N: usize>(&self, rows: [Row<R>; N]) -> [P::Lanes<S>; N] {
        let (whole, rest) = (self.job.batch.len / P::LANES, self.job.batch.len % P::LANES);
        let mut each = [P::start(self.simd); N];
        if P::BULKY {
            for (lanes, row) in each.iter_mut().zip(rows) {
                *lanes = match whole {
                    0 => self.trim(self.start::<STRIDED, false>(row, 0), *lanes),
                    _ => self.start::<STRIDED, true>(row, 0),
                };
            }
        }
        let fours = if P::INDEXED && !STRIDED && whole >= 8 { whole / 4 } else { 0 };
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

    /// Adds the first vectors of a row. In one chain, each comparison would wait for the last.
    #[inline(always)]
    fn in_four_chains(&self, start: P::Lanes<S>, row: Row<R>, fours: usize) -> P::Lanes<S> {
        let mut four = [start; 4];
        for index in 0..fours {
            let later = index * 4 * P::LANES * self.job.batch.step[1];
            let part =
                ([row.0[0].chunk(index, 4 * P::LANES); 2], [0, row.1[1].wrapping_add(later)]);
            for (i, lanes) in four.iter_mut().enumerate() {
                *lanes = self.add::<false, true>(*lanes, part, i);
            }
        }
        P::merge(P::merge(four[0], four[1]), P::merge(four[2], four[3]))
    }

    #[inline(always)]
    fn fold_streams(&self, step: usize, blocks: Range<usize>) {
        for block in blocks {
            let [a, b, c, d] = self.along::<false, _>(self.rows([step, block, 0], [0, 1]));
            self.keep(P::merge(P::merge(a, b), P::merge(c, d)), [step, block, 0]);
        }
    }

    #[inline(always)]
    fn fold_blocks(&self, step: usize, blocks: Range<usize>) {
        let share = blocks.len() / STREAMS;
        for stream in 0..self.job.batch.streams.size {
            for block in blocks.start..blocks.start + share {
                let rows = self.rows::<STREAMS>([step, block, stream], [share, 0]);
                for (i, lanes) in self.along::<false, _>(rows).into_iter().enumerate() {
                    self.keep(lanes, [step, block + i * share, stream]);
                }
            }
        }
        self.fold_rows::<false>(step, blocks.start + share * STREAMS..blocks.end);
    }

    #[inline(always)]
    fn fold_rows<const STRIDED: bool>(&self, step: usize, blocks: Range<usize>) {
        for block in blocks {
            let mut lanes = P::start(self.simd);
            for stream in 0..self.job.batch.streams.size {
                let [row] = self.along::<STRIDED, 1>([self.row([step, block, stream])]);
                lanes = if P::BULKY && stream == 0 { row } else { P::merge(lanes, row) };
            }
            self.keep(lanes, [step, block, 0]);
        }
    }

    /// Short rows: many at a time if they are packed, as far as that goes.
    #[inline(always)]
    fn fold_packed(&self, step: usize, blocks: Range<usize>) {
        let Job { level, batch: Batch { kind, start, len, step: [_, later], .. }, .. } = self.job;
        let packed = if kind == Loop::Packed { blocks.end } else { 0 };
        let (rows, to) = (self.input.part(start[0], packed * len), self.job.states.1);
        if let Some(rows) = R::as_states(rows) {
            P::fold_rows(level, rows, [len, later], to.part(0, packed));
            return self.fold_rows::<false>(step, packed..blocks.end);
        }
        let (mut buffer, none) = (Scratch::default(), P::start(self.simd));
        let chunk = SHORT_VECTORS * P::LANES;
        let (from, fill) =
            SpanMut::both(buffer.reserve(if packed > 0 { chunk * len } else { 0 }, P::START));
        let done = packed - packed % P::LANES;
        for first in (0..done).step_by(chunk) {
            let count = chunk.min(done - first);
            let rows = rows.part(first * len, count * len);
            for index in 0..rows.len() / P::LANES {
                let lanes = self.reducer.add(none, rows.vector(self.simd, index), start[1]);
                P::store(lanes, fill, index * P::LANES);
            }
            P::fold_rows(level, from, [len, later], to.part(first, count));
        }
        self.fold_rows::<false>(step, done..blocks.end);
    }
}

/// Combines the copies of a block's columns, which are `apart` positions from each other, pairwise
/// into `folded`.
#[inline(always)]
pub(super) fn fold_joined<P: Partial>(mut block: &mut [P], apart: usize, folded: &mut [P]) {
    let mut later = block.len() / folded.len() * apart;
    while block.len() > 2 * folded.len() {
        let (low, high) = block.split_at_mut(block.len() / 2);
        later /= 2;
        for (low, &high) in low.iter_mut().zip(&*high) {
            *low = low.combine(high.moved(later));
        }
        block = low;
    }
    let (low, high) = block.split_at(folded.len());
    for ((state, &low), &high) in folded.iter_mut().zip(low).zip(high) {
        *state = low.combine(high.moved(apart));
    }
}
