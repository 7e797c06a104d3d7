//! Depthwise convolution, in which each channel has one filter of its own.
//!
//! ```text
//! for each channel, pixel and tap:
//!     out[pixel] += weights[tap] * window[the pixel's start + the tap's offset]          # forward
//!     grad_weights[tap] += grad[pixel] * window[the pixel's start + the tap's offset]    # backward
//! ```
//!
//! - A task takes 16 channels of a patch, as a [`Window`] with a vector for each pixel.
//! - The two lines differ only in which of the pixel and the tap is summed over, so one loop serves
//!   both.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use crate::geometry::{Forward, Gradient, Slide};
use crate::patches::{Patch, Patches};
use crate::window::{CHANNELS, Window, bias_of, pixels};
use symsum_base::driver::{Span, SpanMut};
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::{SimdLevel, dispatch, has_avx512};
use symsum_base::tensor::error::Result;
use symsum_base::tensor::view::ViewMut;
use symsum_product::{Parts, copy, sum_of_parts};

/// The pixels of the input that a patch aims for. They take 48 KiB.
const PATCH: usize = 784;
/// The most pixels in a window, margins included. No filter covers more.
pub(crate) const MOST_PIXELS: usize = 4096;
/// The most columns of a patch that has several rows.
const WIDEST: usize = 128;
/// The sums that are held at once with AVX-512, and where each takes two registers or more.
const HELD_WITH_AVX512: usize = 9;
const HELD: usize = 5;

/// How the pixels of the output are cut up, and the cost of each patch of 16 channels.
fn plan(sizes: [usize; 3], slides @ [down, across]: [Slide; 2]) -> (Patches, Cost) {
    let cut = |area: usize| Patches::new(sizes, area, WIDEST.min(area / 2), 1);
    let mut area = (PATCH / (down.stride * across.stride)).max(1);
    while area > 1 && Window::buffer_len(slides, cut(area).largest()) > MOST_PIXELS * CHANNELS {
        area /= 2;
    }
    let patches = cut(area);
    let terms = patches.area() * CHANNELS * down.taps * across.taps;
    let bytes = Window::buffer_len(slides, patches.largest()) * size_of::<f32>();
    (patches, Cost::of_multiply_adds(terms, size_of::<f32>()) + Cost::of_bytes(4 * bytes))
}

/// A patch's window, and where its pixels and taps lie in that.
struct Places {
    patch: Patch,
    window: Window,
    pixels: Vec<usize>,
    taps: Vec<usize>,
}

impl Places {
    fn new(slides @ [down, across]: [Slide; 2], patch: Patch, is_reversed: bool) -> Self {
        let window = Window::new(slides, &patch);
        let [item, row, column] = window.strides();
        let list = |[items, rows, columns]: [usize; 3], row: usize, column: usize| {
            let mut list = Vec::with_capacity(items * rows * columns);
            for first in (0..items).flat_map(|i| (0..rows).map(move |j| i * item + j * row)) {
                list.extend((0..columns).map(|at| first + at * column));
            }
            list
        };
        let pixels = list(patch.sizes(), row * down.stride, column * across.stride);
        let mut taps =
            list([1, down.taps, across.taps], row * down.dilation, column * across.dilation);
        if is_reversed {
            taps.reverse();
        }
        Self { patch, window, pixels, taps }
    }
}

/// The channels with this `number`, of so many in all.
fn channels(number: usize, count: usize) -> Range<usize> {
    number * CHANNELS..count.min((number + 1) * CHANNELS)
}

pub(crate) fn convolve(call: &Forward) {
    let level = call.context.simd;
    let [count, _, _, height, width] = call.weights.sizes;
    let (patches, cost) = plan(call.pixels(), call.slides);
    let lens = [
        Window::buffer_len(call.slides, patches.largest()),
        patches.largest().iter().product::<usize>() * CHANNELS,
        height * width * CHANNELS,
    ];
    let sets = count.div_ceil(CHANNELS);
    call.context.run(patches.count() * sets, cost, &|tasks| {
        let mut workspace = Workspace::default();
        let (window, memory) = workspace.reserve::<f32>(lens.iter().sum()).split_at_mut(lens[0]);
        let (sums, filters) = memory.split_at_mut(lens[1]);
        let mut last: Option<(usize, Places)> = None;
        for task in tasks {
            let (number, channels) = (task / sets, channels(task % sets, count));
            // Tasks of the same patch share its lists and its padding.
            let (_, places) = match last.take().filter(|(patch, _)| *patch == number) {
                Some(same) => last.insert(same),
                None => {
                    let places = Places::new(call.slides, patches.get(number), call.is_reversed);
                    places.window.clear(window);
                    filters.fill(0.0);
                    last.insert((number, places))
                }
            };
            let weights = call.weights.narrow(0, channels.clone()).axes([1, 0, 3, 4]);
            copy(level, weights, pixels(filters, weights.sizes));
            places.window.load(level, call.x, channels.clone(), window);
            let bias = bias_of(level, call.bias, channels.clone());
            let sums = &mut sums[..places.pixels.len() * CHANNELS];
            add_up(
                level,
                window,
                &places.pixels,
                Terms { offsets: &places.taps, factors: filters },
                Some(&bias),
                sums,
            );
            call.verdict.check(level, sums);
            let out = places.patch.of(call.out, channels);
            copy(level, pixels(sums, out.sizes), out);
        }
    });
}

pub(crate) fn weight_gradient(call: &Gradient, out: &mut ViewMut) -> Result<()> {
    let level = call.context.simd;
    let (patches, cost) = plan(call.pixels(), call.slides);
    let lens = [
        Window::buffer_len(call.slides, patches.largest()),
        patches.largest().iter().product::<usize>() * CHANNELS,
        call.slides[0].taps * call.slides[1].taps * CHANNELS,
    ];
    let sets = call.groups.div_ceil(CHANNELS);
    let parts = patches.parts(sets, out.as_view().len());
    let run = |outs: Parts<4>| {
        call.context.run(parts * sets, cost * (patches.count() / parts), &|tasks| {
            let mut workspace = Workspace::default();
            let (window, memory) =
                workspace.reserve::<f32>(lens.iter().sum()).split_at_mut(lens[0]);
            let (grads, sums) = memory.split_at_mut(lens[1]);
            grads.fill(0.0);
            for task in tasks {
                let (part, channels) = (task / sets, channels(task % sets, call.groups));
                sums.fill(0.0);
                for patch in patches.of_part(part, parts) {
                    let places = Places::new(call.slides, patch, false);
                    places.window.clear(window);
                    places.window.load(level, call.x, channels.clone(), window);
                    let grad = places.patch.of(call.grad, channels.clone());
                    copy(level, grad, pixels(grads, grad.sizes));
                    add_up(
                        level,
                        window,
                        &places.taps,
                        Terms { offsets: &places.pixels, factors: grads },
                        None,
                        sums,
                    );
                }
                call.verdict.check(level, sums);
                let out = outs.get(part).narrow(0, channels).axes([1, 0, 2, 3]);
                copy(level, pixels(sums, out.sizes), out);
            }
        });
    };
    // SAFETY: each task writes its own channels of its own part.
    unsafe { sum_of_parts(call.context, parts, out, run) }
}

/// The terms of each sum: where in the window each is read, and the vector that it is multiplied by.
#[derive(Clone, Copy)]
struct Terms<'a> {
    offsets: &'a [usize],
    factors: &'a [f32],
}

/// `sums[i] = first + sum over j of factors[j] * window[starts[i] + offsets[j]]`, for vectors. With no
/// `first`, it adds to the sums.
fn add_up(
    level: SimdLevel,
    window: &[f32],
    starts: &[usize],
    terms: Terms,
    first: Option<&[f32; CHANNELS]>,
    sums: &mut [f32],
) {
    dispatch!(level, |simd| match has_avx512(simd) {
        true => add_up_holding::<_, HELD_WITH_AVX512>(
            simd,
            Span::of(window),
            starts,
            terms,
            first,
            sums
        ),
        false => add_up_holding::<_, HELD>(simd, Span::of(window), starts, terms, first, sums),
    });
}

#[inline(always)]
fn add_up_holding<S: Simd, const N: usize>(
    simd: S,
    window: Span<f32>,
    starts: &[usize],
    Terms { offsets, factors }: Terms,
    first: Option<&[f32; CHANNELS]>,
    sums: &mut [f32],
) {
    let reach = offsets[0].max(offsets[offsets.len() - 1]) + CHANNELS;
    let factors = Span::of(factors).rows(0, CHANNELS, [(offsets.len(), CHANNELS)]);
    let (before, after) = SpanMut::both(sums);
    for (turn, starts) in starts.chunks(N).enumerate() {
        // In a last turn with fewer sums, the others repeat one, and are not stored.
        let mut from = [Span::EMPTY; N];
        for (at, from) in from.iter_mut().enumerate() {
            *from = window.part(*starts.get(at).unwrap_or(&starts[0]), reach);
        }
        let mut held = [f32x16::splat(simd, 0.0); N];
        for (term, &offset) in offsets.iter().enumerate() {
            let factor: f32x16<S> = factors.get([term]).load(simd, 0);
            for (sum, from) in held.iter_mut().zip(from) {
                *sum = from.load::<S, f32x16<S>>(simd, offset).mul_add(factor, *sum);
            }
        }
        for (at, sum) in held.into_iter().enumerate() {
            if at < starts.len() {
                let place = (turn * N + at) * CHANNELS;
                let old = match first {
                    Some(first) => f32x16::load_array_ref(simd, first),
                    None => before.load(simd, place),
                };
                after.store(place, old + sum);
            }
        }
    }
}
