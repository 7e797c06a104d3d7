//! The gradients. A task owns some rows of an input's. It weighs each batch of the pairs that those
//! rows are in, and writes or adds up the slopes.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::plan::{CACHED, EACH, Nest, PAIR, Part, ROW, STREAMED, Sequence, Strip};
use super::traverse::{Buffers, Traversal};
use super::{Paired, kernel};
use symsum_base::driver::reduce::Number;
use symsum_base::driver::{Grid, Shared, Shares, Span, Stage, TASKS, Target};
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::{collect, resize};
use symsum_base::simd::{Float, Real, dispatch};

/// A row in fewer pairs than this may be too little work for a batch, and needs no 64-bit totals.
const FEW_SHARERS: usize = 32;
/// The fewest batches in a part of one row's pairs, so that adding up the parts costs little.
const PART_BATCHES: usize = 8;
/// The most totals that such parts may hold in all: 8 MiB.
const PART_TOTALS: usize = 1 << 20;
/// The widest shared row for which a thread keeps a total of every column.
const WIDE: usize = PART_TOTALS / 2;
/// Batches whose shares of gamma's gradient are held at a time, however many pairs there are.
const ROUND: usize = 1 << 16;

/// Where an input's gradient goes, if anywhere.
type Wanted<'a> = Option<Shared<'a, u8>>;
/// The rows that it owns, and its part of their work.
type Task = (Sequence, Part);

/// How a task gathers its rows' slopes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gather {
    /// Each row is in one pair, so its slopes are its gradient.
    Nothing,
    /// It owns many narrow rows that few pairs share. A batch is one pair of each.
    Rows,
    /// It owns one row. A batch is some of that row's pairs.
    Row,
}

/// How a backward pass is cut into tasks: a batch of `owners`, in one of `parts`.
struct Plan {
    gather: Gather,
    owners: Nest,
    /// The pairs that an owned row is in.
    sharers: Nest,
    parts: usize,
    /// Whether a part is some of the columns. Otherwise it is some of the sharers, and the parts
    /// must be added up.
    by_columns: bool,
}

/// A thread's buffers, beside those for the sums.
#[derive(Default)]
struct Gradients<R> {
    stages: [Stage; 2],
    /// Padded to whole vectors, as `totals` is.
    rows: Vec<R>,
    totals: Vec<f64>,
}

impl<T: Float<Real: Number>> Traversal<'_, T> {
    /// Writes the gradient of each input that has a place in `to`, row-major, and returns gamma's.
    /// If `shared`, only the first has one, its rows are each in several pairs, and what is
    /// returned means nothing.
    pub fn backward(mut self, to: [Wanted; 2], shared: bool) -> f64 {
        if shared && self.width > WIDE {
            self.parts = self.parts.max(2);
        }
        if self.paired != Paired::Linear {
            self.share_sums();
        }
        let plan @ &Plan { ref owners, ref sharers, parts, by_columns, .. } = &self.plan(shared);
        let (all, pairs, mut for_gamma) = (owners.batches(), owners.chunk * sharers.chunk, 0.0);
        let shares = Shares::new(all, if by_columns { 1 } else { parts });
        for round in (0..all).step_by(ROUND).map(|first| first..all.min(first + ROUND)) {
            let gammas: Vec<_> = round.clone().map(|_| AtomicU64::new(0)).collect();
            let bytes = sharers.batches() * self.bytes(pairs) / parts;
            self.context.run(round.len() * parts, Cost::of_bytes(bytes), &|tasks| {
                let (mut buffers, mut own) = (self.buffers(pairs), Gradients::default());
                for index in tasks {
                    let task = (owners.batch(round.start + index / parts), Part::new(index, parts));
                    let share = self.gather(plan, task, &to, &mut buffers, &mut own);
                    if task.1.index == 0 {
                        gammas[index / parts].store(share.to_bits(), Ordering::Relaxed);
                    }
                    if shared && (by_columns || parts == 1) {
                        self.write(plan, task, to[0], &mut own);
                    } else if shared {
                        shares.put(index, &own.totals);
                    }
                }
            });
            gammas.into_iter().for_each(|share| for_gamma += f64::from_bits(share.into_inner()));
        }
        for (index, totals) in shares.totals().enumerate() {
            let mut own = Gradients { totals, ..Gradients::default() };
            self.write(plan, (owners.batch(index), Part::WHOLE), to[0], &mut own);
        }
        for_gamma
    }

    fn plan(&self, shared: bool) -> Plan {
        let (own, others) = (self.axes(|own| own || !shared), self.axes(|own| !own && shared));
        let few = others.len() < FEW_SHARERS && others.len() * self.width < CACHED;
        if !shared || (self.parts == 1 && few && self.segments(Part::WHOLE).nth(1).is_none()) {
            let gather = if shared { Gather::Rows } else { Gather::Nothing };
            let (owners, sharers) = (self.nest(own, CACHED), Nest::singly(others));
            return Plan { gather, owners, sharers, parts: self.parts, by_columns: true };
        }
        // Long rows have their sums already. Otherwise, with one side a single row, the other can
        // have both sides' share of the cache.
        let by_columns = self.parts > 1;
        let sharers = self.nest(others, if by_columns { STREAMED } else { 2 * CACHED });
        let wanted = TASKS.min(PART_TOTALS / self.width.next_multiple_of(T::LANES)) / own.len();
        let parts = if by_columns {
            self.width / STREAMED
        } else {
            wanted.min(sharers.batches() / PART_BATCHES).max(1)
        };
        Plan { gather: Gather::Row, owners: Nest::singly(own), sharers, parts, by_columns }
    }

    /// The columns that a task gathers.
    fn columns(&self, plan: &Plan, part: Part) -> Range<usize> {
        let segments = self.segments(if plan.by_columns { part } else { Part::WHOLE });
        segments.reduce(|all, next| all.start..next.end).unwrap_or_default()
    }

    /// Runs a task, and returns its share of gamma's gradient.
    fn gather(
        &self,
        plan: &Plan,
        (owner, part): Task,
        to: &[Wanted; 2],
        buffers: &mut Buffers<T>,
        Gradients { stages, rows, totals }: &mut Gradients<T::Real>,
    ) -> f64 {
        let (all, mut for_gamma) = (self.columns(plan, part), 0.0);
        let padded = all.len().next_multiple_of(T::LANES);
        rows.clear();
        totals.clear();
        match plan.gather {
            Gather::Nothing => {}
            Gather::Rows => resize(rows, owner.pairs * padded, Default::default()),
            Gather::Row => resize(totals, padded, 0.0),
        }
        let [columns, sharers] =
            if plan.by_columns { [part, Part::WHOLE] } else { [Part::WHOLE, part] };
        for index in sharers.share(plan.sharers.batches()) {
            let sequence = owner.across(plan.sharers.batch(index));
            for_gamma += self.weigh(sequence, buffers);
            for columns in self.segments(columns) {
                let Buffers { inputs, sums, terms, .. } = buffers;
                let (batch, level) = (self.batch(sequence, &columns, inputs), self.context.simd);
                match plan.gather {
                    Gather::Nothing => {
                        let [a, b] = stages.each_mut();
                        let targets = [(to[0], a), (to[1], b)].map(|(to, stage)| {
                            self.target(to, sequence.along(PAIR), &columns, stage)
                        });
                        let spans = targets.each_ref().map(|target| target.span.cast());
                        dispatch!(level, |simd| batch.write_gradients(simd, sums, terms, spans));
                        targets.into_iter().for_each(Target::finish);
                    }
                    Gather::Rows => dispatch!(level, |simd| batch.add_gradients(simd, sums, rows)),
                    Gather::Row => {
                        let totals = &mut totals[columns.start - all.start..];
                        dispatch!(level, |simd| batch.sum_gradients(simd, sums, terms, totals));
                    }
                }
            }
        }
        for_gamma
    }

    /// Fills `buffers.sums` with what multiplies each pair's slopes, and returns the batch's share
    /// of gamma's gradient. The value is computed again, so nothing rounded is reused.
    #[inline(never)]
    fn weigh(&self, sequence: Sequence, buffers: &mut Buffers<T>) -> f64 {
        if self.paired != Paired::Linear {
            self.sums(sequence, buffers);
        }
        let Strip { first: start, step, count } = sequence.along(EACH);
        let grads = buffers.each.rows(self.each, Grid { start, pitch: 0, step }, [1, count]).cast();
        dispatch!(self.context.simd, |simd| {
            kernel::weights::<_, T>(simd, self.paired, grads, count, &mut buffers.sums)
        })
    }

    /// Rounds what a task has gathered, and writes it.
    fn write(&self, plan: &Plan, (owner, part): Task, to: Wanted, own: &mut Gradients<T::Real>) {
        if !own.totals.is_empty() {
            own.rows = collect(own.totals.iter().map(|&total| T::Real::from_f64(total)));
        }
        let columns = self.columns(plan, part);
        let target = self.target(to, owner.along(ROW), &columns, &mut own.stages[0]);
        let (width, padded) = (columns.len(), columns.len().next_multiple_of(T::LANES));
        let rows = own.rows.chunks_exact(padded).map(Span::of).enumerate();
        dispatch!(self.context.simd, |simd| for (i, row) in rows {
            for at in (0..padded).step_by(T::LANES) {
                target.span.cast().store_some(i * width + at, T::narrow(row.load(simd, at)));
            }
        });
        target.finish();
    }

    /// Some `columns` of a strip of rows of a gradient, end to end; empty if it is not wanted.
    fn target<'s>(
        &self,
        to: Wanted<'s>,
        rows: Strip,
        columns: &Range<usize>,
        stage: &'s mut Stage,
    ) -> Target<'s> {
        let Some(to) = to else { return Target::direct(Span::EMPTY) };
        let (start, pitch) = (rows.first * self.width + columns.start, rows.step * self.width);
        let size = [rows.count, columns.len()];
        stage.rows_to(to.span(), size_of::<T>(), Grid { start, pitch, step: 1 }, size)
    }
}
