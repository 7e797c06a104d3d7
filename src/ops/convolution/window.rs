//! A patch of 16 channels, laid out with a vector for each pixel.
//!
//! Winograd's transforms and depthwise filters treat every channel alike. With vectors across the
//! channels they need no shuffles, and waste nothing on a small image.

use std::ops::Range;

use crate::geometry::{Slide, inside};
use crate::patches::Patch;
use symsum_base::simd::SimdLevel;
use symsum_product::{Buffer, Input, copy};

/// The channels in a window, and so the float32 in one of its pixels.
pub(crate) const CHANNELS: usize = 16;

/// All the places that the taps of a patch's outputs fall on, padding included.
pub(crate) struct Window {
    slides: [Slide; 2],
    items: Range<usize>,
    /// Its first place down the image, and across it.
    corner: [isize; 2],
    /// Its items, rows and columns.
    sizes: [usize; 3],
}

impl Window {
    pub fn new(slides: [Slide; 2], Patch([items, rows, columns]): &Patch) -> Self {
        let corner = [slides[0].first_place(rows.start), slides[1].first_place(columns.start)];
        let sizes = [items.len(), slides[0].places(rows.len()), slides[1].places(columns.len())];
        Self { slides, items: items.clone(), corner, sizes }
    }

    /// The length of a buffer for the window of a patch with these sizes.
    pub fn buffer_len(slides: [Slide; 2], [items, rows, columns]: [usize; 3]) -> usize {
        items * slides[0].places(rows) * slides[1].places(columns) * CHANNELS
    }

    /// The steps along its items, rows and columns.
    pub fn strides(&self) -> [usize; 3] {
        [self.sizes[1] * self.sizes[2], self.sizes[2], 1].map(|pixels| pixels * CHANNELS)
    }

    /// Zeroes what [`Self::load`] may not write.
    pub fn clear(&self, buffer: &mut [f32]) {
        buffer[..self.sizes[0] * self.strides()[0]].fill(0.0);
    }

    /// Copies up to 16 `channels` of `x` to a buffer that has been cleared.
    pub fn load(&self, level: SimdLevel, x: Input<4>, channels: Range<usize>, buffer: &mut [f32]) {
        let ([items, rows, columns], [item, row, column]) = (self.sizes, self.strides());
        let mut to =
            Buffer::new(buffer, [items, channels.len(), rows, columns], [item, 1, row, column]);
        let mut from = x.narrow(0, self.items.clone()).narrow(1, channels);
        for axis in 2..4 {
            let spread = self.slides[axis - 2].spread;
            let (pixels, first) =
                inside(-self.corner[axis - 2], spread, x.sizes[axis], to.sizes[axis]);
            to = to.every(axis, first, spread).narrow(axis, 0..pixels.len());
            from = from.narrow(axis, pixels);
        }
        copy(level, from, to);
    }
}

/// Some pixels with no padding, as `[items, channels, rows, columns]`.
pub(crate) fn pixels(
    buffer: &mut [f32],
    sizes @ [_, _, rows, columns]: [usize; 4],
) -> Buffer<'_, 4> {
    Buffer::new(buffer, sizes, [rows * columns * CHANNELS, 1, columns * CHANNELS, CHANNELS])
}

/// The `bias` of up to 16 `channels`, and zeros after it.
pub(crate) fn bias_of(
    level: SimdLevel,
    bias: Option<Input<1>>,
    channels: Range<usize>,
) -> [f32; CHANNELS] {
    let mut values = [0.0; CHANNELS];
    if let Some(bias) = bias {
        let to = Buffer::new(&mut values, [channels.len()], [1]);
        copy(level, bias.narrow(0, channels), to);
    }
    values
}
