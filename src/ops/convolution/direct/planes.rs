//! A patch of the input, laid out so that each tap reads it at a fixed offset.
//!
//! Each channel is copied, with its padding, into flat planes. The outputs of a patch are numbered
//! with the planes' own pitches, so vectors run straight across the ends of rows and images. What they
//! compute in those margins is thrown away.
//!
//! With a stride, a tap reads only every so many places. Such places are gathered into a plane of
//! their own, a *phase*, which the taps that are whole strides apart share.

use std::ops::Range;

use crate::geometry::{Slide, inside};
use crate::patches::Patch;
use symsum_base::simd::SimdLevel;
use symsum_product::{Buffer, Input, copy};

/// The float32 in a cache line.
pub(super) const LINE: usize = 16;
/// Where margins would waste more than one output in this many, each tap gets a phase of its own.
const MOST_WASTE: usize = 5;

/// The phases along one axis. Tap `t` reads phase `t % count`.
#[derive(Clone, Copy)]
struct Phases {
    slide: Slide,
    count: usize,
    /// The places in a phase.
    len: usize,
}

impl Phases {
    /// For so many `outputs`. If the axis `is_outermost`, no vector runs through its margin.
    fn new(slide: Slide, outputs: usize, is_outermost: bool) -> Self {
        let shares = |count: &usize| (count * slide.dilation).is_multiple_of(slide.stride);
        let count = (1..slide.taps).find(shares).unwrap_or(slide.taps);
        let shared = Self { slide, count, len: outputs };
        let margin = shared.shift(slide.taps - 1);
        let is_wasteful = margin * MOST_WASTE > outputs && !is_outermost;
        if is_wasteful || count * (outputs + margin) > slide.taps * outputs {
            return Self { count: slide.taps, ..shared };
        }
        Self { len: outputs + margin, ..shared }
    }

    /// How far into its phase a tap starts to read.
    fn shift(self, tap: usize) -> usize {
        tap / self.count * self.count * self.slide.dilation / self.slide.stride
    }
}

pub(super) struct Planes<'a> {
    patch: &'a Patch,
    phases: [Phases; 2],
    /// The steps along the items, rows and columns of a plane.
    pub strides: [usize; 3],
    /// From one plane to the next.
    pitch: usize,
    /// From the first output to the end of the last.
    pub len: usize,
}

impl<'a> Planes<'a> {
    pub fn new(slides: [Slide; 2], patch: &'a Patch) -> Self {
        let [items, rows, columns] = patch.sizes();
        let down = Phases::new(slides[0], rows, items == 1);
        let across = Phases::new(slides[1], columns, items * rows == 1);
        let strides = [down.len * across.len, across.len, 1];
        // An odd number of lines spreads the planes over the cache's sets.
        let pitch = ((items * strides[0]).div_ceil(LINE) | 1) * LINE;
        let len = (items - 1) * strides[0] + (rows - 1) * strides[1] + columns;
        Self { patch, phases: [down, across], strides, pitch, len }
    }

    /// From one channel's planes to the next one's.
    pub fn channel_pitch(&self) -> usize {
        self.phases[0].count * self.phases[1].count * self.pitch
    }

    /// The length of a buffer for some `channels`, with room for the last vector to overrun.
    pub fn buffer_len(&self, channels: usize) -> usize {
        channels * self.channel_pitch() + LINE
    }

    /// Sets `starts` to where each tap of some `channels` reads, in the order of the weights.
    pub fn list_starts(&self, channels: usize, is_reversed: bool, starts: &mut Vec<usize>) {
        let [down, across] = self.phases;
        starts.clear();
        for row in 0..down.slide.taps {
            starts.extend((0..across.slide.taps).map(|column| {
                let phase = row % down.count * across.count + column % across.count;
                phase * self.pitch + down.shift(row) * across.len + across.shift(column)
            }));
        }
        if is_reversed {
            starts.reverse();
        }
        let (taps, pitch) = (starts.len(), self.channel_pitch());
        for at in taps..channels * taps {
            starts.push(starts[at - taps] + pitch);
        }
    }

    /// Whether any place of the planes lies outside the images.
    pub fn has_padding(&self, x: Input<4>) -> bool {
        (0..2).any(|axis| {
            let Phases { count, len, .. } = self.phases[axis];
            [0, count - 1].iter().any(|&phase| self.inside(x, axis, phase).0.len() < len)
        })
    }

    /// Zeroes what [`Self::load`] does not write. That is the same for all channels.
    pub fn clear(&self, x: Input<4>, buffer: &mut [f32]) {
        if self.has_padding(x) {
            return buffer.fill(0.0);
        }
        let (planes, end) = buffer.split_at_mut(buffer.len() - LINE);
        end.fill(0.0);
        for plane in planes.chunks_exact_mut(self.pitch) {
            plane[self.pitch - LINE..][..LINE].fill(0.0);
            plane[self.pitch.saturating_sub(2 * LINE)..][..LINE].fill(0.0);
        }
    }

    /// The places of a phase that lie in the image, and the first of those pixels.
    fn inside(&self, x: Input<4>, axis: usize, phase: usize) -> (Range<usize>, usize) {
        let Phases { slide, len, .. } = self.phases[axis];
        let first =
            slide.first_place(self.patch.0[1 + axis].start) + (phase * slide.dilation) as isize;
        inside(first, slide.stride, len, x.sizes[2 + axis])
    }

    /// Copies some `channels` of `x` to a buffer that has been cleared.
    pub fn load(&self, level: SimdLevel, x: Input<4>, channels: Range<usize>, buffer: &mut [f32]) {
        let [down, across] = self.phases;
        let x = x.narrow(0, self.patch.0[0].clone()).narrow(1, channels);
        let sizes = [x.sizes[0], x.sizes[1], down.len, across.len];
        let strides = [self.strides[0], self.channel_pitch(), across.len, 1];
        for i in 0..down.count {
            let (rows, top) = self.inside(x, 0, i);
            let from = x.every(2, top, down.slide.stride).narrow(2, 0..rows.len());
            for j in 0..across.count {
                let (columns, left) = self.inside(x, 1, j);
                let from = from.every(3, left, across.slide.stride).narrow(3, 0..columns.len());
                let phase = &mut buffer[(i * across.count + j) * self.pitch..];
                let to = Buffer::new(phase, sizes, strides);
                copy(level, from, to.narrow(2, rows.clone()).narrow(3, columns));
            }
        }
    }
}
