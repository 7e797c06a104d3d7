//! The two passes of batch normalisation, which give each element its channel's coefficients.
//!
//! ```text
//! affine:  for each element, with its channel c:
//!              out = (x - centre[c]) * scale[c] + shift[c]
//!              if there is a second input y:  out = (out + y) * gain[c]
//! sums:    for each element, with its channel c:
//!              products[c] += (x - mean[c]) * y;  plain[c] += y
//! ```
//!
//! - Elements are taken in memory order. Where a channel's lie in long runs, each of its
//!   coefficients fills a vector. A row-major (32, 64, 56, 56) has runs of 3,136.
//! - Otherwise the coefficients are loaded from tables that repeat as the channels do. With 3
//!   channels last the runs have length 1, and each table holds the three channels' coefficients 86
//!   times over. A *row* is then as many consecutive elements as a table has, whichever axes they
//!   cross.
//! - The centre is rounded to the type that the kernel computes in, and the error that this makes
//!   is corrected for in float64.

use std::ops::Range;

use fearless_simd::prelude::*;

use symsum_base::driver::{Bands, Room, Shares, Span, SpanMut, Stage, TASKS, Walk};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::scratch::{filled_buffer, repeat};
use symsum_base::simd::{Float, Lanes, Real, Vector, dispatch, mask_of};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::layout::{self, Dims};
use symsum_base::tensor::view::{View, ViewMut};

/// The shortest run that is taken without tables. It fills a vector of float32.
const LONG: usize = 16;
/// Tables repeat until they are this long.
const TABLE: usize = 256;
/// Elements in a chunk, unless the tables call for more.
const CHUNK: usize = 8192;
/// The fewest rows in a chunk of the sums. A chunk's rows are summed in registers, and only then
/// added to the 64-bit totals.
const ROWS: usize = 16;
/// Spare entries after each table, so that a whole vector can be loaded at its last entry.
const SPARE: usize = 16;
/// A part of the sums takes at least this many chunks' worth of elements, and this many for each of
/// its channel totals. So it reads far more than it leaves to be added up.
const PART_CHUNKS: usize = 3;
const PART_ELEMENTS_PER_TOTAL: usize = 32;

/// The coefficients of `((x - centre) * scale + shift + y) * gain`. Each is a number, a vector or a
/// table. With no second input `y`, the gain is not used.
#[derive(Clone, Copy)]
pub(super) struct Coefficients<T> {
    pub centre: T,
    pub scale: T,
    pub shift: T,
    pub gain: T,
}

/// The memory that [`affine`] reads and writes.
#[derive(Clone, Copy)]
struct Operands<'a, T> {
    x: Span<'a, T>,
    y: Option<Span<'a, T>>,
    to: SpanMut<'a, T>,
}

/// Where the vectors lie that [`add_up`] takes.
#[derive(Clone, Copy)]
struct Spacing {
    /// The distance from one to the next.
    stride: usize,
    /// The most lanes that each has.
    lanes: usize,
}

/// What [`add_up`] finds, lane by lane.
#[derive(Clone, Copy)]
struct Sums<V> {
    /// Of `(x - centre) * y`.
    products: V,
    /// Of `y`.
    plain: V,
}

/// How a tensor is walked, and where its channels then lie.
pub(super) struct Channels {
    /// The axes, outermost first.
    order: Dims,
    /// The number of channels.
    count: usize,
    /// How many consecutive elements belong to one channel.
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
            order.iter().rev().take_while(|&&axis| axis != 1).map(|&axis| sizes[axis]).product();
        let period = if run < LONG { TABLE.next_multiple_of(sizes[1] * run) } else { 0 };
        Self { order, count: sizes[1], run, period }
    }

    /// The length of a chunk. With tables it is a whole number of rows, and at least `rows`.
    fn chunk_len(&self, rows: usize) -> usize {
        if self.period == 0 { CHUNK } else { self.period * rows.max(CHUNK / self.period) }
    }

    /// `N` tables, end to end, with an entry for each channel or for each element of a period.
    fn tables<R: Real, const N: usize>(&self, of: impl Fn(usize) -> [f64; N]) -> Result<Vec<R>> {
        let (len, run) = if self.period == 0 { (self.count, 1) } else { (self.period, self.run) };
        let pitch = len + SPARE;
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

    /// Cuts `range` at the end of each run, or with tables at the end of each row. It visits each
    /// piece, counted from the range's start, with its channel, which means nothing with tables.
    #[inline(always)]
    fn pieces(&self, range: Range<usize>, mut visit: impl FnMut(Range<usize>, usize)) {
        let len = if self.period == 0 { self.run } else { self.period };
        let mut start = 0;
        let mut end = len - range.start % len;
        let mut channel = range.start / len % self.count;
        while start < range.len() {
            visit(start..end.min(range.len()), channel);
            (start, end, channel) =
                (end, end + len, if channel + 1 == self.count { 0 } else { channel + 1 });
        }
    }

    /// Writes `(x - centre) * scale + shift`; or with a second input `y`, `(that + y) * gain`.
    /// `coefficients` gives those of a channel.
    pub fn affine<F: Float>(
        &self,
        context: &Context,
        inputs: &[&View],
        out: &mut ViewMut,
        coefficients: &dyn Fn(usize) -> Coefficients<f64>,
    ) -> Result<()> {
        let tables = self.tables::<F::Real, 4>(|channel| {
            // The table holds a rounded centre, so the shift makes up for the difference.
            let Coefficients { centre, scale, shift, gain } = coefficients(channel);
            let lost: f64 = F::Real::from_f64(centre).into() - centre;
            [centre, scale, if lost.abs() > 0.0 { shift + lost * scale } else { shift }, gain]
        })?;
        let walk = Walk::new(inputs[0].sizes(), &self.order, inputs);
        let chunk_len = self.chunk_len(1);
        let bands = Bands {
            order: &self.order,
            period: out.as_view().len(),
            len: chunk_len,
            cost: Cost::of_bytes(chunk_len * size_of::<F>() * inputs.len()),
        };
        bands.fill(context, &[out], &|[x_stage, y_stage]: &mut [Stage; 2], range, to| {
            let room = Room::of(range.len());
            let to = to[0].cast::<F::Stored>();
            let x = walk.read(0, room, range.clone(), x_stage).cast::<F::Stored>();
            let y = (inputs.len() > 1).then(|| walk.read(1, room, range.clone(), y_stage).cast());
            let tables = Span::of(&tables);
            let tables = [0, 1, 2, 3].map(|i| tables.chunk(i, tables.len() / 4));
            dispatch!(context.simd, |simd| self.pieces(
                range,
                #[inline(always)]
                |piece, channel| {
                    let operands = Operands {
                        x: x.skip(piece.start),
                        y: y.map(|y| y.skip(piece.start)),
                        to: to.skip(piece.start),
                    };
                    let [centres, scales, shifts, gains] = tables;
                    if self.period == 0 {
                        let splat = Vector::<F, _>::splat;
                        let all = Coefficients {
                            centre: splat(simd, centres.get(channel)),
                            scale: splat(simd, scales.get(channel)),
                            shift: splat(simd, shifts.get(channel)),
                            gain: splat(simd, gains.get(channel)),
                        };
                        affine::<_, F>(
                            simd,
                            operands,
                            piece.len(),
                            #[inline(always)]
                            move |_| all,
                        );
                    } else {
                        let len = piece.len().next_multiple_of(F::LANES);
                        let centres = centres.part(0, len);
                        let scales = scales.part(0, len);
                        let shifts = shifts.part(0, len);
                        let gains = gains.part(0, len);
                        affine::<_, F>(
                            simd,
                            operands,
                            piece.len(),
                            #[inline(always)]
                            move |i| Coefficients {
                                centre: centres.vector(simd, i),
                                scale: scales.vector(simd, i),
                                shift: shifts.vector(simd, i),
                                gain: gains.vector(simd, i),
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
        let walk = Walk::new(inputs[0].sizes(), &self.order, &inputs);
        let len = inputs[0].len();
        let chunk_len = self.chunk_len(ROWS);
        let pitch = centres.len();
        let share = len
            .div_ceil(TASKS)
            .max(PART_CHUNKS * CHUNK)
            .max(PART_ELEMENTS_PER_TOTAL * pitch)
            .next_multiple_of(chunk_len);
        let shares = Shares::<f64>::new(1, len.div_ceil(share).max(2));
        context.run(len.div_ceil(share), Cost::of_bytes(2 * share * size_of::<F>()), &|parts| {
            let mut x_stage = Stage::default();
            let mut y_stage = Stage::default();
            let centres = Span::of(&centres);
            for part in parts {
                let mut totals = repeat(0.0, 2 * pitch);
                let (products, plain) = totals.split_at_mut(pitch);
                for start in (part * share..len.min((part + 1) * share)).step_by(chunk_len) {
                    let range = start..len.min(start + chunk_len);
                    let x = walk.read(0, Room::of(range.len()), range.clone(), &mut x_stage).cast();
                    let y = walk.read(1, Room::of(range.len()), range.clone(), &mut y_stage).cast();
                    dispatch!(context.simd, |simd| if self.period == 0 {
                        self.pieces(
                            range,
                            #[inline(always)]
                            |piece, channel| {
                                let centre = Vector::<F, _>::splat(simd, centres.get(channel));
                                let spacing = Spacing { stride: F::LANES, lanes: F::LANES };
                                let sums = add_up::<_, F>(simd, [x, y], centre, piece, spacing);
                                products[channel] += sums.products.reduce_sum().into();
                                plain[channel] += sums.plain.reduce_sum().into();
                            },
                        );
                    } else {
                        for at in (0..self.period.min(range.len())).step_by(F::LANES) {
                            let lanes = F::LANES.min(self.period - at);
                            let spacing = Spacing { stride: self.period, lanes };
                            let sums = add_up::<_, F>(
                                simd,
                                [x, y],
                                centres.load(simd, at),
                                at..range.len(),
                                spacing,
                            );
                            for (totals, lanes) in [&mut *products, &mut *plain]
                                .into_iter()
                                .zip([sums.products, sums.plain])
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
            // The products were taken about the rounded centre, and not the mean.
            let lost = centres[channel * run].into() - mean(channel);
            *sums = [product + lost * plain, plain];
        }
        Ok(())
    }
}

/// Fills `len` elements, and may overrun them. `coefficients` gives those of each vector, by
/// number.
#[inline(always)]
fn affine<S: Simd, F: Float>(
    simd: S,
    Operands { x, y, to }: Operands<F::Stored>,
    len: usize,
    coefficients: impl Fn(usize) -> Coefficients<Vector<F, S>>,
) {
    let both = y.is_some();
    let y = y.unwrap_or(x);
    let rest = len % F::LANES;
    // Cut to one length, so that the compiler drops the bounds checks in the loop.
    let x_cut = x.part(0, len);
    let y_cut = y.part(0, len);
    let to_cut = to.part(0, len);
    for i in 0..len / F::LANES {
        let result =
            apply::<S, F>([x_cut.vector(simd, i), y_cut.vector(simd, i)], both, coefficients(i));
        to_cut.chunk(i, F::LANES).store(0, result);
    }
    if rest > 0 {
        let inputs = [x.load_some(simd, len - rest, rest), y.load_some(simd, len - rest, rest)];
        to.store_some(len - rest, apply::<S, F>(inputs, both, coefficients(len / F::LANES)));
    }
}

/// One vector of results. `y` is used only if there are `both` inputs.
#[inline(always)]
fn apply<S: Simd, F: Float>(
    [x, y]: [F::Raw<S>; 2],
    both: bool,
    by: Coefficients<Vector<F, S>>,
) -> F::Raw<S> {
    let Coefficients { centre, scale, shift, gain } = by;
    let result = (F::widen(x) - centre).mul_add(scale, shift);
    F::narrow(if both { (result + F::widen(y)) * gain } else { result })
}

/// The sums of `(x - centre) * y` and of `y`, over evenly spaced vectors in `range`.
#[inline(always)]
fn add_up<S: Simd, F: Float>(
    simd: S,
    [x, y]: [Span<F::Stored>; 2],
    centre: Vector<F, S>,
    range: Range<usize>,
    Spacing { stride, lanes }: Spacing,
) -> Sums<Vector<F, S>> {
    let zeros = centre.constant(0.0);
    let mut sums = Sums { products: zeros, plain: zeros };
    let mut at = range.start;
    while at < range.end {
        let count = lanes.min(range.end - at);
        // The hardware's prefetcher does not follow loads that are a row apart, so fetch the same
        // place in the next chunk.
        if stride > F::LANES {
            [x, y].iter().for_each(|input| input.prefetch(at + x.len(), 1));
        }
        let mut x = F::widen::<S>(x.load_some(simd, at, count)) - centre;
        let mut y = F::widen::<S>(y.load_some(simd, at, count));
        if count < F::LANES {
            let inside = mask_of(x, (1 << count) - 1);
            (x, y) = (x.only(inside), y.only(inside));
        }
        sums = Sums { products: sums.products + x * y, plain: sums.plain + y };
        at += stride;
    }
    sums
}
