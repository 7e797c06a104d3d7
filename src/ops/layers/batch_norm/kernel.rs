//! Sweeps that give each element its channel's coefficients.
//!
//! Where a channel's elements lie in long runs, its coefficients fill a vector. Otherwise they are
//! read from tables that repeat as the channels do.
//!
//! They stand for this loop, and for the sums over each channel that the backward pass needs:
//!
//! ```text
//! for each element, with its channel c:
//!     out = (x - centre[c]) * scale[c] + shift[c]
//! ```
//!
//! A row-major (32, 64, 56, 56) has runs of 3,136. With 3 channels last the runs have length 1, and
//! each table holds the three channels' coefficients 86 times over.

use std::ops::Range;

use fearless_simd::prelude::*;

use symsum_base::driver::{Bands, Shares, Span, SpanMut, Stage, TASKS, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::{filled_buffer, repeat};
use symsum_base::simd::{Float, Lanes, Real, Vector, dispatch, mask_of};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::layout::{self, Dims};
use symsum_base::tensor::view::{View, ViewMut};

/// The shortest run that has vectors of its own.
const LONG: usize = 16;
/// Tables repeat until they are this long.
const TABLE: usize = 256;
/// Elements a span, unless a table is longer.
const CHUNK: usize = 8192;
/// Rows of a table's length that are summed in registers, before those sums move to 64 bits.
const ROWS: usize = 16;

/// How a tensor is walked, and where its channels then lie.
pub(super) struct Channels {
    order: Dims,
    count: usize,
    /// Neighbours in one channel.
    run: usize,
    /// The length of a table, or 0 if there are none.
    period: usize,
}

impl Channels {
    /// In the memory order of `x`, which is not empty.
    pub fn like(x: &View) -> Self {
        let sizes = x.sizes();
        let ones = (0..sizes.len()).filter(|&axis| sizes[axis] == 1);
        let order: Dims = ones.chain(layout::memory_order(sizes, x.strides())).collect();
        let run: usize =
            order.iter().rev().take_while(|&&axis| axis != 1).map(|&a| sizes[a]).product();
        let period = if run < LONG { TABLE.next_multiple_of(sizes[1] * run) } else { 0 };
        Self { order, count: sizes[1], run, period }
    }

    fn span(&self, rows: usize) -> usize {
        if self.period == 0 { CHUNK } else { self.period * rows.max(CHUNK / self.period) }
    }

    /// `N` tables, end to end, with an entry for each channel or for each element of a period.
    fn tables<R: Real, const N: usize>(&self, of: impl Fn(usize) -> [f64; N]) -> Result<Vec<R>> {
        let (len, run) = if self.period == 0 { (self.count, 1) } else { (self.period, self.run) };
        let pitch = len + 16;
        let mut tables =
            filled_buffer(N * pitch, R::default(), || "hold each channel's coefficients".into())?;
        for channel in 0..self.count {
            for (table, value) in of(channel).into_iter().enumerate() {
                tables[table * pitch + channel * run..][..run].fill(R::from_f64(value));
            }
        }
        for table in tables.chunks_exact_mut(pitch) {
            for at in (0..len).step_by(self.count * run).skip(1) {
                table.copy_within(..self.count * run, at);
            }
        }
        Ok(tables)
    }

    /// Cuts `range` where its coefficients start anew, and visits each piece, counted from the
    /// range's start, with its channel if it has only one.
    #[inline(always)]
    fn pieces(&self, range: Range<usize>, mut visit: impl FnMut(Range<usize>, usize)) {
        let len = if self.period == 0 { self.run } else { self.period };
        let (mut start, mut end, mut channel) =
            (0, len - range.start % len, range.start / len % self.count);
        while start < range.len() {
            visit(start..end.min(range.len()), channel);
            (start, end, channel) =
                (end, end + len, if channel + 1 == self.count { 0 } else { channel + 1 });
        }
    }

    /// Writes `(x - centre) * scale + shift`; or with a second input `y`, `(that + y) * gain`.
    /// `coefficients` gives a channel's four in that order.
    pub fn affine<F: Float>(
        &self,
        context: &Context,
        inputs: &[&View],
        out: &mut ViewMut,
        coefficients: &dyn Fn(usize) -> [f64; 4],
    ) -> Result<()> {
        let tables = self.tables::<F::Real, 4>(|channel| {
            // What rounding takes from the centre goes to the shift.
            let [centre, scale, shift, gain] = coefficients(channel);
            let lost: f64 = F::Real::from_f64(centre).into() - centre;
            [centre, scale, if lost.abs() > 0.0 { shift + lost * scale } else { shift }, gain]
        })?;
        let (walk, span) = (Walk::new(inputs[0].sizes(), &self.order, inputs), self.span(1));
        let bands = Bands {
            order: &self.order,
            lens: [out.as_view().len(), span],
            cost: Cost::of_bytes(span * size_of::<F>() * inputs.len()),
        };
        bands.fill(context, &[out], &|[a, b]: &mut [Stage; 2], range, to| {
            let (room, to) = ([0, range.len()], to[0].cast::<F::Stored>());
            let x = walk.read(0, room, range.clone(), a).cast::<F::Stored>();
            let y = (inputs.len() > 1).then(|| walk.read(1, room, range.clone(), b).cast());
            let tables = Span::of(&tables);
            let tables = [0, 1, 2, 3].map(|i| tables.chunk(i, tables.len() / 4));
            dispatch!(context.simd, |simd| self.pieces(
                range,
                #[inline(always)]
                |piece, channel| {
                    let (x, y, to) =
                        (x.skip(piece.start), y.map(|y| y.skip(piece.start)), to.skip(piece.start));
                    let [a, b, c, d] = tables;
                    if self.period == 0 {
                        let splat = Vector::<F, _>::splat;
                        let all = [
                            splat(simd, a.get(channel)),
                            splat(simd, b.get(channel)),
                            splat(simd, c.get(channel)),
                            splat(simd, d.get(channel)),
                        ];
                        affine::<_, F>(
                            simd,
                            (x, y, to),
                            piece.len(),
                            #[inline(always)]
                            move |_| all,
                        );
                    } else {
                        let len = piece.len().next_multiple_of(F::LANES);
                        let [a, b, c, d] =
                            [a.part(0, len), b.part(0, len), c.part(0, len), d.part(0, len)];
                        affine::<_, F>(
                            simd,
                            (x, y, to),
                            piece.len(),
                            #[inline(always)]
                            move |i| {
                                [
                                    a.vector(simd, i),
                                    b.vector(simd, i),
                                    c.vector(simd, i),
                                    d.vector(simd, i),
                                ]
                            },
                        );
                    }
                }
            ));
        });
        Ok(())
    }

    /// Sets each channel's sums of `(x - mean) * y` and of `y`.
    pub fn sums<F: Float>(
        &self,
        context: &Context,
        inputs: [&View; 2],
        mean: &dyn Fn(usize) -> f64,
        sums: &mut [[f64; 2]],
    ) -> Result<()> {
        let centres = self.tables::<F::Real, 1>(|channel| [mean(channel)])?;
        let (walk, len, span) =
            (Walk::new(inputs[0].sizes(), &self.order, &inputs), inputs[0].len(), self.span(ROWS));
        // A part reads far more than it leaves to be added up.
        let pitch = centres.len();
        let share = len.div_ceil(TASKS).max(3 * CHUNK).max(32 * pitch).next_multiple_of(span);
        let shares = Shares::<f64>::new(1, len.div_ceil(share).max(2));
        context.run(len.div_ceil(share), Cost::of_bytes(2 * share * size_of::<F>()), &|parts| {
            let (mut a, mut b, centres) = (Stage::default(), Stage::default(), Span::of(&centres));
            for part in parts {
                let mut totals = repeat(0.0, 2 * pitch);
                let (products, plain) = totals.split_at_mut(pitch);
                for start in (part * share..len.min((part + 1) * share)).step_by(span) {
                    let range = start..len.min(start + span);
                    let x = walk.read(0, [0, range.len()], range.clone(), &mut a).cast();
                    let y = walk.read(1, [0, range.len()], range.clone(), &mut b).cast();
                    dispatch!(context.simd, |simd| if self.period == 0 {
                        self.pieces(
                            range,
                            #[inline(always)]
                            |piece, channel| {
                                let centre = Vector::<F, _>::splat(simd, centres.get(channel));
                                let [p, s] =
                                    add_up::<_, F>(simd, [x, y], centre, piece, [F::LANES; 2]);
                                products[channel] += p.reduce_sum().into();
                                plain[channel] += s.reduce_sum().into();
                            },
                        );
                    } else {
                        for at in (0..self.period.min(range.len())).step_by(F::LANES) {
                            let steps = [self.period, F::LANES.min(self.period - at)];
                            let lanes = add_up::<_, F>(
                                simd,
                                [x, y],
                                centres.load(simd, at),
                                at..range.len(),
                                steps,
                            );
                            for (totals, lanes) in
                                [&mut *products, &mut *plain].into_iter().zip(lanes)
                            {
                                totals[at..at + F::LANES]
                                    .iter_mut()
                                    .zip(lanes.as_slice())
                                    .for_each(|(total, &lane)| *total += lane.into());
                            }
                        }
                    });
                }
                shares.put(part, &totals);
            }
        });
        let (entries, run) =
            if self.period == 0 { (self.count, 1) } else { (self.period, self.run) };
        let mut totals = Vec::new();
        shares.total(0, &mut totals);
        let (products, plain) = totals.split_at(pitch);
        for (channel, sums) in sums.iter_mut().enumerate() {
            let [product, plain] = [products, plain].map(|totals| {
                let runs = totals[channel * run..entries].chunks(self.count * run);
                runs.flat_map(|rest| &rest[..run]).sum::<f64>()
            });
            let lost = centres[channel * run].into() - mean(channel);
            *sums = [product + lost * plain, plain];
        }
        Ok(())
    }
}

/// Fills `len` elements, and may overrun them. `coefficients` gives the four for a vector.
#[inline(always)]
#[expect(clippy::type_complexity, reason = "two inputs and an output")]
fn affine<S: Simd, F: Float>(
    simd: S,
    (x, y, to): (Span<F::Stored>, Option<Span<F::Stored>>, SpanMut<F::Stored>),
    len: usize,
    coefficients: impl Fn(usize) -> [Vector<F, S>; 4],
) {
    let (both, y, rest) = (y.is_some(), y.unwrap_or(x), len % F::LANES);
    let (a, b, cut) = (x.part(0, len), y.part(0, len), to.part(0, len));
    for i in 0..len / F::LANES {
        let result = line::<S, F>([a.vector(simd, i), b.vector(simd, i)], both, coefficients(i));
        cut.chunk(i, F::LANES).store(0, result);
    }
    if rest > 0 {
        let inputs = [x.load_some(simd, len - rest, rest), y.load_some(simd, len - rest, rest)];
        to.store_some(len - rest, line::<S, F>(inputs, both, coefficients(len / F::LANES)));
    }
}

#[inline(always)]
fn line<S: Simd, F: Float>([x, y]: [F::Raw<S>; 2], both: bool, by: [Vector<F, S>; 4]) -> F::Raw<S> {
    let [centre, scale, shift, gain] = by;
    let result = (F::widen(x) - centre).mul_add(scale, shift);
    F::narrow(if both { (result + F::widen(y)) * gain } else { result })
}

/// The sums of `(x - centre) * y` and of `y`, over vectors that lie `step` apart in `range`, and
/// have at most `most` elements each.
#[inline(always)]
fn add_up<S: Simd, F: Float>(
    simd: S,
    [x, y]: [Span<F::Stored>; 2],
    centre: Vector<F, S>,
    range: Range<usize>,
    [step, most]: [usize; 2],
) -> [Vector<F, S>; 2] {
    let (mut sums, mut at) = ([centre.constant(0.0); 2], range.start);
    while at < range.end {
        let count = most.min(range.end - at);
        // The hardware does not follow a sweep down the columns of a table.
        if step > F::LANES {
            [x, y].iter().for_each(|input| input.prefetch(at + x.len(), 1));
        }
        let mut x = F::widen::<S>(x.load_some(simd, at, count)) - centre;
        let mut y = F::widen::<S>(y.load_some(simd, at, count));
        if count < F::LANES {
            let inside = mask_of(x, (1 << count) - 1);
            (x, y) = (x.only(inside), y.only(inside));
        }
        (sums, at) = ([sums[0] + x * y, sums[1] + y], at + step);
    }
    sums
}
