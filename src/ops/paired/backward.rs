//! The gradients. Each batch is weighed, and then its rows' slopes are written or added up.

use std::ops::Range;

use super::plan::{CACHED, EACH, PAIR, Part, ROW, STREAMED, Span, Strip};
use super::traverse::{Buffers, Traversal};
use super::{Paired, kernel};
use crate::copy::{Grid, copy_grid, copy_run};
use crate::dtype::with_width;
use crate::parallel::{Shared, Shares, TASKS};
use crate::scratch::Scratch;
use crate::simd::{Float, Partial, Real, dispatch, load, store_before};

/// A row in fewer pairs than this may be too little work for a batch, and needs no 64-bit totals.
const FEW_SHARERS: usize = 32;
/// The fewest batches in a part of one row's pairs, so that adding up the parts costs little.
const PART_BATCHES: usize = 32;
/// The most totals that such parts may hold in all: 8 MiB.
const PART_TOTALS: usize = 1 << 20;
/// The widest shared row for which a thread keeps a total of every column.
const WIDE: usize = PART_TOTALS / 2;
/// Batches whose shares of gamma's gradient are held at a time, however many pairs there are.
const ROUND: usize = 1 << 16;

impl<T: Float<Real: Partial>> Traversal<'_, T> {
    /// Fills `buffers.sums` with what multiplies each pair's slopes, and returns the batch's share
    /// of gamma's gradient. The value is computed again, so nothing rounded is reused.
    ///
    /// # Safety
    /// As for [`Self::batch`].
    #[inline(never)]
    unsafe fn weigh(&self, span: Span, buffers: &mut Buffers<T>) -> f64 {
        // SAFETY: the batch's gradients are elements of `each`; the buffers have a vector to spare.
        unsafe {
            if self.paired != Paired::Linear {
                self.sums(span, buffers);
            }
            let Buffers { sums, raw, .. } = buffers;
            let Strip { first, step, count } = span.along(EACH);
            copy_run(self.each.data.cast::<T>().add(first), step, raw.as_mut_ptr(), 1, count);
            dispatch!(self.context.simd, simd => {
                kernel::weights::<_, T>(simd, self.paired, raw, span.pairs, sums)
            })
        }
    }

    /// Writes the gradient of each input whose `to` is not null, and returns gamma's.
    ///
    /// # Safety
    /// A non-null `to` has room, row-major, for an input whose rows are each in one pair.
    pub unsafe fn backward_unshared(mut self, to: [*mut T; 2]) -> f64 {
        if self.paired != Paired::Linear {
            self.share_sums();
        }
        let nest = self.nest(self.axes(|_| true), CACHED);
        let (mut for_gamma, mut round) = (0.0, vec![0.0; nest.batches().min(ROUND)]);
        let to = to.map(Shared);
        for first in (0..nest.batches()).step_by(ROUND) {
            let batches = first..nest.batches().min(first + ROUND);
            let shares = Shared(round.as_mut_ptr());
            // SAFETY: the spans come from the tensors' own axes. Each task writes its own columns
            // of its own rows, and the first of a batch writes that batch's share.
            self.for_each_part(&nest, batches.clone(), |index, span, part, buffers| unsafe {
                let share = self.weigh(span, buffers);
                if part.index == 0 {
                    shares.at(index - first).write(share);
                }
                for columns in self.segments(part) {
                    let batch = self.batch(span, &columns, buffers);
                    let Buffers { sums, terms, gradients, .. } = buffers;
                    let targets = [0, 1].map(|side| {
                        self.target(to[side].0, span.along(PAIR), &columns, &mut gradients[side])
                    });
                    let packed = targets.each_ref().map(|target| target.packed);
                    dispatch!(self.context.simd, simd => {
                        batch.write_gradients::<_, T>(simd, sums, terms, packed);
                    });
                    targets.iter().for_each(|target| target.finish());
                }
            });
            for_gamma = round[..batches.len()].iter().fold(for_gamma, |sum, share| sum + share);
        }
        for_gamma
    }

    /// Writes the first input's gradient, summing over the pairs that share each of its rows.
    ///
    /// # Safety
    /// `to` has room for that input, row-major, and its rows are not empty.
    pub unsafe fn backward_shared(mut self, to: *mut T) {
        if self.width > WIDE {
            self.parts = self.parts.max(2);
        }
        if self.paired != Paired::Linear {
            self.share_sums();
        }
        let sharing = self.axes(|own| !own).len();
        // SAFETY: passed on from the caller.
        unsafe {
            if self.parts > 1 {
                self.segment_by_segment(Shared(to));
            } else if sharing < FEW_SHARERS
                && sharing * self.width < CACHED
                && self.segments(Part::WHOLE).nth(1).is_none()
            {
                self.many_rows_at_once(Shared(to));
            } else {
                self.row_by_row(Shared(to));
            }
        }
    }

    /// For long rows, whose sums are known: a task is some of one row's columns, over all its pairs.
    ///
    /// # Safety
    /// As for [`Self::backward_shared`].
    unsafe fn segment_by_segment(&self, to: Shared<T>) {
        let (rows, nest) = (self.axes(|own| own), self.nest(self.axes(|own| !own), STREAMED));
        let (batches, parts) = (nest.batches(), self.width / STREAMED);
        self.context.run(rows.len() * parts, batches * self.batch_bytes(&nest) / parts, &|tasks| {
            let (mut buffers, mut totals) = (self.buffers(&nest), Vec::new());
            for task in tasks {
                let row = rows.offsets(task / parts).step();
                for columns in self.segments(Part { index: task % parts, of: parts }) {
                    totals.clear();
                    totals.resize(columns.len().next_multiple_of(T::LANES), 0.0);
                    // SAFETY: the spans come from the tensors' own axes, and each task writes its
                    // own columns of its own row.
                    unsafe {
                        for span in (0..batches).map(|index| nest.batch(index).moved(row)) {
                            self.weigh(span, &mut buffers);
                            self.sum_gradients(span, &columns, &mut buffers, &mut totals);
                        }
                        let start = row[ROW] * self.width + columns.start;
                        self.write_row(&totals, columns.len(), to.at(start));
                    }
                }
            }
        });
    }

    /// For rows that many pairs share: a batch is some of one row's pairs.
    ///
    /// # Safety
    /// As for [`Self::backward_shared`].
    unsafe fn row_by_row(&self, to: Shared<T>) {
        // With one side a single row, the other can have both sides' share of the cache.
        let (rows, nest) = (self.axes(|own| own), self.nest(self.axes(|own| !own), 2 * CACHED));
        let (batches, padded) = (nest.batches(), self.width.next_multiple_of(T::LANES));
        let parts =
            (TASKS.min(PART_TOTALS / padded) / rows.len()).min(batches / PART_BATCHES).max(1);
        let mut shares = Shares::new(rows.len(), parts, padded);
        self.context.run(rows.len() * parts, batches / parts * self.batch_bytes(&nest), &|tasks| {
            let (mut buffers, mut totals) = (self.buffers(&nest), vec![0.0; padded]);
            for task in tasks {
                let row = rows.offsets(task / parts).step();
                totals.fill(0.0);
                // SAFETY: the spans come from the tensors' own axes, and each task writes its own
                // share, or without shares its own row.
                unsafe {
                    for index in (Part { index: task % parts, of: parts }).share(batches) {
                        let span = nest.batch(index).moved(row);
                        self.weigh(span, &mut buffers);
                        for columns in self.segments(Part::WHOLE) {
                            let totals = &mut totals[columns.start..];
                            self.sum_gradients(span, &columns, &mut buffers, totals);
                        }
                    }
                    if parts > 1 {
                        shares.put(task, &totals);
                    } else {
                        self.write_row(&totals, self.width, to.at(row[ROW] * self.width));
                    }
                }
            }
        });
        for (totals, row) in shares.totals().zip(rows.offsets(0)) {
            // SAFETY: the other threads have finished.
            unsafe { self.write_row(totals, self.width, to.at(row[ROW] * self.width)) };
        }
    }

    /// Adds the slopes of some `columns` of a batch that has been weighed to their `totals`.
    ///
    /// # Safety
    /// As for [`Self::batch`].
    #[inline(never)]
    unsafe fn sum_gradients(
        &self,
        span: Span,
        columns: &Range<usize>,
        buffers: &mut Buffers<T>,
        totals: &mut [f64],
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            let batch = self.batch(span, columns, buffers);
            dispatch!(self.context.simd, simd => {
                batch.sum_gradients::<_, T>(simd, &buffers.sums, totals);
            });
        }
    }

    /// For narrow rows that few pairs share: a batch is one pair each of many rows.
    ///
    /// # Safety
    /// As for [`Self::backward_shared`].
    unsafe fn many_rows_at_once(&self, to: Shared<T>) {
        let (sharers, nest) = (self.axes(|own| !own), self.nest(self.axes(|own| own), CACHED));
        let (columns, padded) = (0..self.width, self.width.next_multiple_of(T::LANES));
        self.context.run(nest.batches(), sharers.len() * self.batch_bytes(&nest), &|indices| {
            let mut buffers = self.buffers(&nest);
            let mut rows = vec![T::Real::default(); nest.chunk * padded];
            for span in indices.map(|index| nest.batch(index)) {
                rows.fill(Default::default());
                // SAFETY: the spans come from the tensors' own axes, and each writes its own rows.
                unsafe {
                    for span in sharers.offsets(0).take(sharers.len()).map(|by| span.moved(by)) {
                        self.weigh(span, &mut buffers);
                        let batch = self.batch(span, &columns, &mut buffers);
                        dispatch!(self.context.simd, simd => {
                            batch.add_gradients::<_, T>(simd, &buffers.sums, &mut rows);
                        });
                    }
                    let scratch = &mut buffers.gradients[0];
                    let target = self.target(to.at(0), span.along(ROW), &columns, scratch);
                    self.round_rows(&rows[..span.pairs * padded], self.width, target.packed);
                    target.finish();
                }
            }
        });
    }

    /// # Safety
    /// `to` has room for `width` elements, which `totals` pads to whole vectors.
    unsafe fn write_row(&self, totals: &[f64], width: usize, to: *mut T) {
        let row: Vec<T::Real> = totals.iter().map(|&total| Real::from_f64(total)).collect();
        // SAFETY: passed on from the caller.
        unsafe { self.round_rows(&row, width, to) };
    }

    /// Writes `rows` of `width`, which are padded to whole vectors, end to end from `to`.
    ///
    /// # Safety
    /// `to` has room for them.
    unsafe fn round_rows(&self, rows: &[T::Real], width: usize, to: *mut T) {
        let padded = width.next_multiple_of(T::LANES);
        let end = to.wrapping_add(rows.len() / padded * width);
        dispatch!(self.context.simd, simd => for (i, row) in rows.chunks_exact(padded).enumerate() {
            for at in (0..padded).step_by(T::LANES) {
                // SAFETY: the caller provides the rows' room, where writing stops.
                unsafe {
                    let vector = T::narrow(load(simd, row.as_ptr().add(at)));
                    store_before(vector, to.add(i * width + at).cast(), end.cast());
                }
            }
        });
    }

    /// Some `columns` of a strip of rows of the gradient at `to`, which may be null.
    fn target(
        &self,
        to: *mut T,
        Strip { first, step, count }: Strip,
        columns: &Range<usize>,
        scratch: &mut Scratch,
    ) -> Target<T> {
        let (pitch, size) = (step * self.width, [count, columns.len()]);
        let start =
            if to.is_null() { to } else { to.wrapping_add(first * self.width + columns.start) };
        let direct = to.is_null() || count == 1 || pitch == columns.len();
        let packed = if direct {
            start
        } else {
            scratch.reserve(count * columns.len() * size_of::<T>()).cast()
        };
        Target { packed, start, pitch, size }
    }
}

/// Rows of a gradient, which kernels write end to end: in their places, or else in a buffer.
struct Target<T> {
    packed: *mut T,
    start: *mut T,
    pitch: usize,
    size: [usize; 2],
}

impl<T> Target<T> {
    /// Copies the rows from the buffer, if they are in one.
    ///
    /// # Safety
    /// These rows of the gradient are this thread's, and it has filled the buffer.
    unsafe fn finish(&self) {
        let [rows, columns] = self.size;
        if self.packed != self.start {
            // SAFETY: passed on from the caller.
            with_width!(size_of::<T>(), W => unsafe {
                let from = Grid { start: self.packed.cast::<W>(), pitch: columns, step: 1 };
                let to = Grid { start: self.start.cast(), pitch: self.pitch, step: 1 };
                copy_grid(from, to, rows, columns);
            });
        }
    }
}
