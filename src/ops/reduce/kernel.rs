//! The SIMD loops that read the input: adding rows as vectors, and summing along them.
//! Each reads several distant [`STREAMS`].

use super::term::{Sums, Term};
use crate::SimdLevel;
use crate::simd::{Partial, Reader, SHORT_ROW, STREAMS, Simd, SimdBase};
use crate::simd::{dispatch, fold_short_rows, load, store};

/// Under this many elements, the unrolled loop's four vectors, a row is too little work for a step.
pub(super) const NARROW_ROW: usize = 64;
/// Short rows converted and folded at a time.
const SHORT_ROWS: usize = 64;

/// `count` things, `bytes` apart.
#[derive(Clone, Copy)]
pub(super) struct Repeat {
    pub count: usize,
    pub bytes: usize,
}

/// Rows of a tile: in each block, `steps` along each of `streams`.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub reader: Reader,
    pub start: *const u8,
    /// Elements a row.
    pub len: usize,
    pub blocks: Repeat,
    pub streams: Repeat,
    pub steps: Repeat,
    /// Partial sums from one block to the next; or `None` if each row is summed to one.
    pub pitch: Option<usize>,
    /// Whether the sums are to be set, not added to.
    pub first: bool,
}

/// Adds a batch to the partial sums of a tile.
pub(super) type Kernel<P> = unsafe fn(SimdLevel, &Batch, *mut P);

/// # Safety
/// The rows are elements of the reader's tensor, whose dtype `T` reads. `sums` holds each block's
/// partial sums, aligned; and where rows are added as vectors, room to round up to a whole one.
pub(super) unsafe fn accumulate<T: Term>(level: SimdLevel, batch: &Batch, sums: *mut T::Partial) {
    // Wide blocks that hold their own steps are finished one by one, in the order of memory.
    // Rows that are summed along need streams of their own for that.
    let wide = batch.len >= NARROW_ROW && (batch.pitch.is_some() || batch.streams.count == STREAMS);
    let one_by_one = wide && batch.steps.count > 1 && batch.blocks.bytes > batch.steps.bytes;
    let (turns, blocks) =
        if one_by_one { (batch.blocks.count, 1) } else { (1, batch.blocks.count) };
    // SAFETY: passed on from the caller.
    dispatch!(level, simd => unsafe {
        for turn in 0..turns {
            let start = batch.start.wrapping_add(turn * batch.blocks.bytes);
            let blocks = Repeat { count: blocks, ..batch.blocks };
            let mut batch = Batch { start, blocks, ..*batch };
            let sums = sums.add(turn * batch.pitch.unwrap_or(1));
            for _ in 0..batch.steps.count {
                match (batch.pitch, batch.reader.step) {
                    (Some(pitch), 1) => batch.add_rows::<_, T, false>(simd, pitch, sums),
                    (Some(pitch), _) => batch.add_rows::<_, T, true>(simd, pitch, sums),
                    (None, 1) => batch.sum_rows::<_, T, false>(simd, level, sums),
                    (None, _) => batch.sum_rows::<_, T, true>(simd, level, sums),
                }
                (batch.start, batch.first) = (batch.start.wrapping_add(batch.steps.bytes), false);
            }
        }
    });
}

#[inline(always)]
fn zero<S: Simd, T: Term>(simd: S) -> Sums<T, S> {
    SimdBase::splat(simd, Default::default())
}

// These methods take one step, and are safe to call on the terms of `accumulate`.
impl Batch {
    #[inline(always)]
    unsafe fn add_rows<S: Simd, T: Term, const STRIDED: bool>(
        self,
        simd: S,
        pitch: usize,
        sums: *mut T::Partial,
    ) {
        let lanes = Sums::<T, S>::LEN;
        for block in 0..self.blocks.count {
            let (row, mut at) = (self.start.wrapping_add(block * self.blocks.bytes), 0);
            // SAFETY: reads stop at the row's length. A last, partial vector adds zeros to the
            // next block's sums, or sets them before that block does.
            unsafe {
                let to = sums.add(block * pitch);
                // From main memory, unrolling the streams is a fifth faster than looping over them.
                if !STRIDED && self.streams.count == STREAMS {
                    at = self.add_unrolled::<S, T, STREAMS>(simd, row, to);
                } else if !STRIDED && self.streams.count == 2 * STREAMS {
                    at = self.add_unrolled::<S, T, { 2 * STREAMS }>(simd, row, to);
                }
                while !STRIDED && at + 4 * lanes <= self.len {
                    self.add_columns::<S, T, STRIDED, 4, true>(simd, row, at, to);
                    at += 4 * lanes;
                }
                while at + lanes <= self.len {
                    self.add_columns::<S, T, STRIDED, 1, true>(simd, row, at, to);
                    at += lanes;
                }
                if at < self.len {
                    self.add_columns::<S, T, STRIDED, 1, false>(simd, row, at, to);
                }
            }
        }
    }

    /// Adds up the whole vectors of `COUNT` streams' rows, and returns the column after them.
    #[inline(always)]
    unsafe fn add_unrolled<S: Simd, T: Term, const COUNT: usize>(
        mut self,
        simd: S,
        row: *const u8,
        to: *mut T::Partial,
    ) -> usize {
        let (lanes, mut at) = (Sums::<T, S>::LEN, 0);
        self.streams.count = COUNT;
        while at + lanes <= self.len {
            // SAFETY: the vector lies inside the rows, and so inside the partial sums.
            unsafe { self.add_columns::<S, T, false, 1, true>(simd, row, at, to) };
            at += lanes;
        }
        at
    }

    /// Adds up `N` neighbouring vectors of every stream's row, from column `at`.
    #[inline(always)]
    unsafe fn add_columns<
        S: Simd,
        T: Term,
        const STRIDED: bool,
        const N: usize,
        const WHOLE: bool,
    >(
        self,
        simd: S,
        mut row: *const u8,
        at: usize,
        to: *mut T::Partial,
    ) {
        let (mut sums, lanes) = ([zero::<S, T>(simd); N], Sums::<T, S>::LEN);
        // SAFETY: the caller keeps the vectors inside the rows and the partial sums.
        unsafe {
            for _ in 0..self.streams.count {
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum += self.terms::<S, T, STRIDED, WHOLE>(simd, row, at + i * lanes);
                }
                row = row.wrapping_add(self.streams.bytes);
            }
            for (i, sum) in sums.into_iter().enumerate() {
                let to = to.add(at + i * lanes);
                store(if self.first { sum } else { sum + load::<S, Sums<T, S>>(simd, to) }, to);
            }
        }
    }

    /// The vector at column `at`. Unless `WHOLE`, the row ends inside it.
    #[inline(always)]
    unsafe fn terms<S: Simd, T: Term, const STRIDED: bool, const WHOLE: bool>(
        self,
        simd: S,
        row: *const u8,
        at: usize,
    ) -> Sums<T, S> {
        // SAFETY: the caller keeps `at` inside the row.
        T::terms(unsafe { self.reader.read::<S, _, STRIDED, WHOLE>(simd, row, at, self.len) })
    }

    #[inline(always)]
    unsafe fn sum_rows<S: Simd, T: Term, const STRIDED: bool>(
        self,
        simd: S,
        level: SimdLevel,
        sums: *mut T::Partial,
    ) {
        let Self { blocks, streams, .. } = self;
        let row = |block: usize, stream: usize| {
            self.start.wrapping_add(block * blocks.bytes + stream * streams.bytes)
        };
        // SAFETY: every row and every sum belongs to one of the blocks.
        unsafe {
            let short = !STRIDED && self.len <= SHORT_ROW;
            let mut done = if short { self.sum_short_rows::<S, T>(simd, level, sums) } else { 0 };
            if self.first {
                sums.add(done).write_bytes(0, blocks.count - done);
            }
            let keep =
                |block: usize, sum: T::Partial| *sums.add(block) = sum.plus(*sums.add(block));
            if !STRIDED && streams.count == STREAMS {
                for block in 0..blocks.count {
                    let [a, b, c, d] =
                        self.sum_along::<S, T, false, STREAMS>(simd, row(block, 0), streams.bytes);
                    keep(block, ((a + b) + (c + d)).reduce_sum());
                }
                return;
            } else if !STRIDED && !short {
                // Too few rows add up, so the streams are quarters of the blocks.
                let share = blocks.count / STREAMS;
                for stream in 0..streams.count {
                    for block in 0..share {
                        let vectors = self.sum_along::<S, T, false, STREAMS>(
                            simd,
                            row(block, stream),
                            share * blocks.bytes,
                        );
                        for (i, vector) in vectors.into_iter().enumerate() {
                            keep(block + i * share, vector.reduce_sum());
                        }
                    }
                }
                done = share * STREAMS;
            }
            for block in done..blocks.count {
                let mut sum = zero::<S, T>(simd);
                for stream in 0..streams.count {
                    sum += self.sum_along::<S, T, STRIDED, 1>(simd, row(block, stream), 0)[0];
                }
                keep(block, sum.reduce_sum());
            }
        }
    }

    /// For each of `N` rows, `apart` bytes from each other, a vector whose lanes add up to it.
    #[inline(always)]
    unsafe fn sum_along<S: Simd, T: Term, const STRIDED: bool, const N: usize>(
        self,
        simd: S,
        row: *const u8,
        apart: usize,
    ) -> [Sums<T, S>; N] {
        let (mut sums, lanes, mut at) = ([zero::<S, T>(simd); N], Sums::<T, S>::LEN, 0);
        // SAFETY: reads stop at the row's length.
        unsafe {
            while at + lanes <= self.len {
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum += self.terms::<S, T, STRIDED, true>(simd, row.add(i * apart), at);
                }
                at += lanes;
            }
            if at < self.len {
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum += self.terms::<S, T, STRIDED, false>(simd, row.add(i * apart), at);
                }
            }
        }
        sums
    }

    /// If the rows lie end to end and each is a whole sum, sets most sums and returns how many.
    #[inline(always)]
    unsafe fn sum_short_rows<S: Simd, T: Term>(
        self,
        simd: S,
        level: SimdLevel,
        sums: *mut T::Partial,
    ) -> usize {
        let width = size_of::<<T::Raw<S> as SimdBase<S>>::Element>();
        if !self.first || self.streams.count > 1 || self.blocks.bytes != self.len * width {
            return 0;
        }
        // SAFETY: the blocks' rows are one stretch, and `terms` holds a whole number of vectors of
        // it.
        unsafe {
            let blocks = self.blocks.count;
            if T::AS_STORED {
                fold_short_rows(level, self.start.cast(), self.len, sums, blocks);
                return blocks;
            }
            let (mut terms, whole) =
                ([T::Partial::default(); SHORT_ROWS * SHORT_ROW], blocks - blocks % SHORT_ROWS);
            for block in (0..whole).step_by(SHORT_ROWS) {
                let rows = self.start.add(block * self.blocks.bytes);
                for at in (0..SHORT_ROWS * self.len).step_by(Sums::<T, S>::LEN) {
                    store(
                        self.terms::<S, T, false, true>(simd, rows, at),
                        terms.as_mut_ptr().add(at),
                    );
                }
                fold_short_rows(level, terms.as_ptr(), self.len, sums.add(block), SHORT_ROWS);
            }
            whole
        }
    }
}

/// Sums the `joined` copies of each block's `columns`, pairwise, from `terms` into `sums`.
#[inline(always)]
pub(super) fn fold_joined<P: Partial>(
    terms: &mut [P],
    joined: usize,
    columns: usize,
    sums: &mut [P],
) {
    for (mut block, sums) in
        terms.chunks_exact_mut(joined * columns).zip(sums.chunks_exact_mut(columns))
    {
        while block.len() > 2 * columns {
            let (low, high) = block.split_at_mut(block.len() / 2);
            for (low, &high) in low.iter_mut().zip(&*high) {
                *low = low.plus(high);
            }
            block = low;
        }
        let (low, high) = block.split_at(columns);
        for ((sum, &low), &high) in sums.iter_mut().zip(low).zip(high) {
            *sum = low.plus(high);
        }
    }
}
