//! Noticing results that a huge neighbour has spoilt.
//!
//! The method mixes all the pixels of a tile, so each result's error is about a millionth of the
//! largest in its tile. Next to a pixel of 1e9, such as one that marks missing data, an ordinary
//! result has no digit left. One result is often tiny by chance. So a pixel counts as spoilt only if
//! most of its channels are tiny at once, each beside the largest of that channel in the patch.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};

use crate::window::CHANNELS;
use symsum_base::simd::{SimdLevel, dispatch};

/// A result is tiny if it is under this share of the largest. Any other keeps about 3 digits.
const TINY: f32 = 1.0 / 1024.0;
/// The tiny channels of a spoilt pixel. Up to a quarter may be constant, and so never tiny.
const MOST_CHANNELS: u32 = 12;

/// Whether the first `channels` of these `pixels` are finite, and no pixel is spoilt.
pub(super) fn are_even(level: SimdLevel, pixels: &[f32], channels: usize) -> bool {
    let (pixels, in_use) = (pixels.as_chunks::<CHANNELS>().0, (1 << channels) - 1);
    dispatch!(level, |simd| {
        let zero = i32x16::splat(simd, 0);
        let mut largest = zero;
        for pixel in pixels {
            largest = largest.max(magnitudes(simd, pixel));
        }
        let infinity = i32x16::splat(simd, f32::INFINITY.to_bits() as i32);
        if largest.simd_ge(infinity).to_bitmask() & in_use != 0 {
            return false;
        }
        let limits: i32x16<_> = (largest.bitcast::<f32x16<_>>() * TINY).bitcast();
        for pixel in pixels {
            let sizes = magnitudes(simd, pixel);
            let tiny = sizes.simd_lt(limits).to_bitmask() & in_use;
            // Exact zeros alone are empty background, which no error has reached.
            if tiny.count_ones() >= MOST_CHANNELS && sizes.simd_gt(zero).to_bitmask() & tiny != 0 {
                return false;
            }
        }
        true
    })
}

/// The bits of the absolute values. They are in the same order, with infinity and NaN at the top.
#[inline(always)]
fn magnitudes<S: Simd>(simd: S, pixel: &[f32; CHANNELS]) -> i32x16<S> {
    f32x16::from_slice(simd, pixel).abs().bitcast()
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
