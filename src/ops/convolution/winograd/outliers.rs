//! Noticing results that a huge neighbour has spoilt.
//!
//! The method mixes all the pixels of a tile, so each result's error is about a millionth of the
//! largest in its tile. Next to a pixel of 1e9, such as one that marks missing data, an ordinary
//! result has no digit left. One result is often tiny by chance. So a pixel counts as spoilt only if
//! most of its channels are tiny at once, each beside the largest of that channel in the patch.

use crate::window::CHANNELS;
use symsum_base::simd::{SimdLevel, dispatch};

/// A result is tiny if it is under this share of the largest. Any other keeps about 3 digits.
const TINY: f32 = 1.0 / 1024.0;
/// The tiny channels of a spoilt pixel. Up to a quarter may be constant, and so never tiny.
const MOST_CHANNELS: u32 = 12;

/// Whether the first `channels` of these `pixels` are finite, and no pixel is spoilt.
pub(super) fn are_even(level: SimdLevel, pixels: &[f32], channels: usize) -> bool {
    // Magnitudes are ordered as their bits are, with infinity and NaN at the top.
    let size = |value: f32| value.abs().to_bits() as i32;
    let pixels = pixels.as_chunks::<CHANNELS>().0;
    dispatch!(level, |_simd| {
        let mut largest = [0; CHANNELS];
        for pixel in pixels {
            for lane in 0..CHANNELS {
                largest[lane] = largest[lane].max(size(pixel[lane]));
            }
        }
        let mut limits = [0; CHANNELS];
        for lane in 0..channels {
            if largest[lane] >= size(f32::INFINITY) {
                return false;
            }
            limits[lane] = size(f32::from_bits(largest[lane] as u32) * TINY);
        }
        for pixel in pixels {
            let mut tiny = 0u16;
            for lane in 0..CHANNELS {
                tiny |= u16::from(size(pixel[lane]) < limits[lane]) << lane;
            }
            // A pixel of exact zeros is empty background, which no error has reached.
            if tiny.count_ones() >= MOST_CHANNELS && pixel[..channels].iter().any(|&x| x != 0.0) {
                return false;
            }
        }
        true
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last channel is not in use.
    fn check(expected: bool, value: impl Fn(usize, usize) -> f32) {
        let pixels: Vec<f32> =
            (0..100 * CHANNELS).map(|at| value(at / CHANNELS, at % CHANNELS)).collect();
        for level in SimdLevel::available() {
            assert_eq!(are_even(level, &pixels, CHANNELS - 1), expected);
        }
    }

    #[test]
    fn only_a_pixel_that_is_tiny_in_most_channels_counts() {
        check(true, |pixel, lane| (pixel as f32 + 1.0) * 100f32.powi(-(lane as i32)));
        check(true, |pixel, _| if pixel == 7 { 1e9 } else { 0.0 });
        check(true, |pixel, _| if pixel == 7 { -500.0 } else { 1.0 });
        check(false, |pixel, _| if pixel == 7 { -5000.0 } else { 1.0 });
        check(false, |pixel, lane| if pixel == 7 && lane < 12 { 1.0 } else { 1e9 });
        check(true, |pixel, lane| if pixel == 7 && lane < 11 { 1.0 } else { 1e9 });
    }

    #[test]
    fn a_nan_counts_in_the_channels_that_are_in_use() {
        for (spoilt, expected) in [(3, false), (CHANNELS - 1, true)] {
            check(
                expected,
                |pixel, lane| if (pixel, lane) == (7, spoilt) { f32::NAN } else { 1.0 },
            );
        }
    }
}
