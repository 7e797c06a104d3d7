//! The gradients. A row is an input's last axis.
//!
//! ```text
//! for each pair (a, b) of rows:
//!     weight = grad[pair]                     # for RBF, times -2 * gamma * out[pair]
//!     for each k:
//!         grad_a[k] += weight * slope         # b[k] if linear, and a[k] - b[k] for RBF
//!         grad_b[k] += weight * the same with a and b exchanged
//! ```
//!
//! - A task owns some rows of a gradient, and visits all the pairs that they are in, which are
//!   their *sharers*. So no two tasks add to the same element.
//! - It works a batch at a time: first the weights, and then the slopes, in a way that [`Gather`]
//!   names.
//! - If the rows are too few for the threads, their columns or their sharers are cut into parts.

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

/// What a thread is handed.
#[derive(Clone, Copy)]
struct Task {
    /// The first pair of each row that it owns.
    owner: Sequence,
    /// Its part of those rows' work.
    part: Part,
}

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
    /// The rows of the gradient.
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
    /// The gradients of a task's rows, each padded to whole vectors.
    rows: Vec<R>,
    /// For [`Gather::Row`], the one row's gradient in 64 bits, padded likewise.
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
        let all = owners.batches();
        let pairs = owners.batch_len * sharers.batch_len;
        let mut for_gamma = 0.0;
        let shares = Shares::new(all, if by_columns { 1 } else { parts });
        for round in (0..all).step_by(ROUND).map(|first| first..all.min(first + ROUND)) {
            let gammas: Vec<_> = round.clone().map(|_| AtomicU64::new(0)).collect();
            let bytes = sharers.batches() * self.bytes(pairs) / parts;
            self.context.run(round.len() * parts, Cost::of_bytes(bytes), &|tasks| {
                let mut buffers = self.buffers(pairs);
                let mut gathered = Gradients::default();
                for index in tasks {
                    let task = Task {
                        owner: owners.batch(round.start + index / parts),
                        part: Part::new(index, parts),
                    };
                    let share = self.gather(plan, task, &to, &mut buffers, &mut gathered);
                    if task.part.index == 0 {
                        gammas[index / parts].store(share.to_bits(), Ordering::Relaxed);
                    }
                    if shared && (by_columns || parts == 1) {
                        self.write(plan, task, to[0], &mut gathered);
                    } else if shared {
                        shares.put(index, &gathered.totals);
                    }
                }
            });
            gammas.into_iter().for_each(|share| for_gamma += f64::from_bits(share.into_inner()));
        }
        for (index, totals) in shares.totals().enumerate() {
            let mut gathered = Gradients { totals, ..Gradients::default() };
            let task = Task { owner: owners.batch(index), part: Part::WHOLE };
            self.write(plan, task, to[0], &mut gathered);
        }
        for_gamma
    }

    fn plan(&self, shared: bool) -> Plan {
        // The axes that number the gradient's rows, and those that number each row's sharers.
        let rows = self.axes(|x1_has| x1_has || !shared);
        let others = self.axes(|x1_has| !x1_has && shared);
        let few = others.len() < FEW_SHARERS && others.len() * self.width < CACHED;
        if !shared || (self.parts == 1 && few && self.chunks(Part::WHOLE).nth(1).is_none()) {
            let gather = if shared { Gather::Rows } else { Gather::Nothing };
            let owners = self.nest(rows, CACHED);
            let sharers = Nest::singly(others);
            return Plan { gather, owners, sharers, parts: self.parts, by_columns: true };
        }
        // Long rows have their sums already. Otherwise, with one side a single row, the other can
        // have both sides' share of the cache.
        let by_columns = self.parts > 1;
        let sharers = self.nest(others, if by_columns { STREAMED } else { 2 * CACHED });
        let wanted = TASKS.min(PART_TOTALS / self.width.next_multiple_of(T::LANES)) / rows.len();
        let parts = if by_columns {
            self.width / STREAMED
        } else {
            wanted.min(sharers.batches() / PART_BATCHES).max(1)
        };
        Plan { gather: Gather::Row, owners: Nest::singly(rows), sharers, parts, by_columns }
    }

    /// The columns that a task gathers.
    fn columns(&self, plan: &Plan, part: Part) -> Range<usize> {
        let chunks = self.chunks(if plan.by_columns { part } else { Part::WHOLE });
        chunks.reduce(|all, next| all.start..next.end).unwrap_or_default()
    }

    /// Runs a task, and returns its share of gamma's gradient.
    fn gather(
        &self,
        plan: &Plan,
        Task { owner, part }: Task,
        to: &[Wanted; 2],
        buffers: &mut Buffers<T>,
        Gradients { stages, rows, totals }: &mut Gradients<T::Real>,
    ) -> f64 {
        let all = self.columns(plan, part);
        let mut for_gamma = 0.0;
        let padded = all.len().next_multiple_of(T::LANES);
        rows.clear();
        totals.clear();
        match plan.gather {
            Gather::Nothing => {}
            Gather::Rows => resize(rows, owner.pairs * padded, Default::default()),
            Gather::Row => resize(totals, padded, 0.0),
        }
        let of_columns = if plan.by_columns { part } else { Part::WHOLE };
        let of_sharers = if plan.by_columns { Part::WHOLE } else { part };
        for index in of_sharers.share(plan.sharers.batches()) {
            let sequence = owner.across(plan.sharers.batch(index));
            for_gamma += self.weigh(sequence, buffers);
            for columns in self.chunks(of_columns) {
                let Buffers { inputs, sums, terms, .. } = buffers;
                let batch = self.batch(sequence, &columns, inputs);
                let level = self.context.simd;
                match plan.gather {
                    Gather::Nothing => {
                        let [x1_stage, x2_stage] = stages.each_mut();
                        let targets = [(to[0], x1_stage), (to[1], x2_stage)].map(|(to, stage)| {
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
        let Strip { first: start, stride, count } = sequence.along(EACH);
        let grads =
            buffers.each.rows(self.each, Grid { start, pitch: 0, step: stride }, [1, count]).cast();
        dispatch!(self.context.simd, |simd| {
            kernel::weights::<_, T>(simd, self.paired, grads, count, &mut buffers.sums)
        })
    }

    /// Rounds what a task has gathered, and writes it.
    fn write(
        &self,
        plan: &Plan,
        Task { owner, part }: Task,
        to: Wanted,
        gathered: &mut Gradients<T::Real>,
    ) {
        if !gathered.totals.is_empty() {
            gathered.rows = collect(gathered.totals.iter().map(|&total| T::Real::from_f64(total)));
        }
        let columns = self.columns(plan, part);
        let target = self.target(to, owner.along(ROW), &columns, &mut gathered.stages[0]);
        let width = columns.len();
        let padded = width.next_multiple_of(T::LANES);
        let rows = gathered.rows.chunks_exact(padded).map(Span::of).enumerate();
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
        let start = rows.first * self.width + columns.start;
        let pitch = rows.stride * self.width;
        let size = [rows.count, columns.len()];
        stage.rows_to(to.span(), size_of::<T>(), Grid { start, pitch, step: 1 }, size)
    }
}
