//! Noticing results that a huge neighbour has spoilt.
//!
//! The method mixes all the pixels of a tile, so each result's error is about a millionth of the
//! largest in its tile. Next to a pixel of 1e9, such as one that marks missing data, an ordinary
//! result has no digit left. A channel is taken to have such an *outlier* if its largest result in a
//! patch is far above the geometric mean of those that are not zero.

use crate::window::CHANNELS;
use symsum_base::simd::{SimdLevel, dispatch};

/// The most powers of two between them, which leaves a typical result 3 digits. Normal random
/// numbers have 3 or 4.
const MOST_OCTAVES: u32 = 10;
/// The exponent of a NaN or an infinity.
const NOT_FINITE: u32 = 255;

/// Whether the first `channels` of these `pixels` have no outlier, no NaN and no infinity.
pub(super) fn are_even(level: SimdLevel, pixels: &[f32], channels: usize) -> bool {
    let [largest, sums, counts] = dispatch!(level, |_simd| {
        let [mut largest, mut sums, mut counts] = [[0; CHANNELS]; 3];
        for pixel in pixels.as_chunks::<CHANNELS>().0 {
            for lane in 0..CHANNELS {
                let exponent = pixel[lane].to_bits() << 1 >> 24;
                largest[lane] = exponent.max(largest[lane]);
                sums[lane] = exponent.wrapping_add(sums[lane]);
                counts[lane] = exponent.min(1).wrapping_add(counts[lane]);
            }
        }
        [largest, sums, counts]
    });
    (0..channels).all(|lane| {
        let least_mean = largest[lane].saturating_sub(MOST_OCTAVES);
        largest[lane] < NOT_FINITE && sums[lane] >= least_mean * counts[lane]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(value: impl Fn(usize, usize) -> f32) -> bool {
        let pixels: Vec<f32> =
            (0..100 * CHANNELS).map(|at| value(at / CHANNELS, at % CHANNELS)).collect();
        are_even(SimdLevel::selected().unwrap(), &pixels, CHANNELS - 1)
    }

    #[test]
    fn only_a_wide_range_within_one_channel_counts() {
        assert!(check(|pixel, lane| (pixel as f32 - 50.0) * 100f32.powi(-(lane as i32))));
        assert!(check(|pixel, _| if pixel == 7 { 1e9 } else { 0.0 }));
        for (odd, is_even) in [(-500.0, true), (-5000.0, false), (f32::NAN, false)] {
            assert_eq!(
                check(|pixel, lane| if (pixel, lane) == (7, 3) { odd } else { 1.0 }),
                is_even
            );
            assert!(check(|pixel, lane| if (pixel, lane) == (7, 15) { odd } else { 1.0 }));
        }
    }
}
