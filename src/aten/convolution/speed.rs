//! On which of a network's convolutions our kernels beat torch's.
//!
//! Torch reorders the input, the weights and the output at every call, unless their channels are last,
//! and has no Winograd's method. Where neither costs it much, its arithmetic is as fast as ours or
//! faster. Every threshold here was set on an Ice Lake, with AVX-512 and with AVX2.

use crate::support::{Call, lacks_product_in, profile, torch_has_wider_vectors};
use symsum_base::tensor::dtype::DType;
use symsum_convolution::{Settings, Winograd};

/// Depthwise filters and the weights' gradient have vectors across the channels, and need this many.
const FEWEST_CHANNELS: usize = 12;
/// With so many channels in and out, and so many pixels, Winograd's method wins in any layout.
const CHANNELS_FOR_WINOGRAD: usize = 16;
const PIXELS_FOR_WINOGRAD: usize = 196;
/// The other kernels have vectors across the pixels. Weights beyond the first number of these need the
/// second number of pixels to repay reading them; or if they must be packed or written, the third.
const MANY_WEIGHTS: [(usize, usize, usize); 3] =
    [(8 << 10, 4, 32), (32 << 10, 16, 64), (1200 << 10, 32, 128)];
/// In a batch, rows shorter than this are slow to copy.
const SHORTEST_ROW: usize = 6;
/// Each strided input is gathered, which takes this many filters to repay: with a stride of 2, and more.
const FILTERS_FOR_STRIDE_2: usize = 32;
const FILTERS_FOR_LONGER_STRIDE: usize = 64;
/// The multiply-adds for each element of the three tensors, beyond which torch's reordering is too
/// small a part of its time: with AVX-512, and with AVX2.
const MOST_INTENSITY_WITH_AVX512: usize = 400;
const MOST_INTENSITY: usize = 150;

/// The three kernels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pass {
    /// From the large images to the small ones.
    Plain,
    /// From the small images to the large ones.
    Transposed,
    /// From both to the weights' gradient.
    Weights,
}

pub(super) struct Shape {
    pub settings: Settings,
    pub dtype: DType,
    /// The sizes of a plain convolution's input, and of its output.
    pub large: [usize; 4],
    pub small: [usize; 4],
    pub weights: [usize; 4],
    /// The layout of the results.
    pub is_channels_last: bool,
    pub has_row_major_weights: bool,
}

impl Shape {
    pub fn wins(&self, call: &Call, pass: Pass) -> bool {
        let [filters, inputs, ..] = self.weights;
        if self.dtype.is_half() && !lacks_product_in(self.dtype) {
            return false;
        }
        if [filters, inputs] == [self.settings.groups, 1] {
            return self.wins_depthwise();
        }
        let is_like_torch = self.dtype == DType::F32
            && (self.spares_torch_reordering() || self.is_torchs_best(call));
        self.suits_winograd() || (self.suits_direct(call, pass) && !is_like_torch)
    }

    fn pixels(&self) -> usize {
        self.small[0].saturating_mul(self.small[2] * self.small[3])
    }

    fn taps(&self) -> usize {
        self.weights[2] * self.weights[3]
    }

    fn stride(&self) -> usize {
        self.settings.stride[0].max(self.settings.stride[1])
    }

    fn wins_depthwise(&self) -> bool {
        // Otherwise most of a window is padding.
        let reach = (self.weights[3] - 1) * self.settings.dilation[1];
        let fits = reach <= self.large[3] && self.stride() <= 2;
        fits && self.settings.groups >= FEWEST_CHANNELS && !self.is_channels_last
    }

    fn suits_winograd(&self) -> bool {
        let Settings { stride, dilation, groups, winograd, .. } = self.settings;
        let [filters, inputs, height, width] = self.weights;
        ([height, width], stride, dilation, groups) == ([3; 2], [1; 2], [1; 2], 1)
            && winograd != Winograd::Never
            && filters.min(inputs) >= CHANNELS_FOR_WINOGRAD
            && self.pixels() >= PIXELS_FOR_WINOGRAD
            && self.small[2].min(self.small[3]) >= 3
    }

    fn suits_direct(&self, call: &Call, pass: Pass) -> bool {
        let (filters, inputs) = (self.weights[0] / self.settings.groups, self.weights[1]);
        let (weights, taps, stride) =
            (self.weights.iter().product::<usize>(), self.taps(), self.stride());
        let has_pixels = MANY_WEIGHTS.iter().all(|&(many, to_read, to_pack)| {
            weights <= many
                || self.pixels()
                    >= if pass == Pass::Plain { to_read } else { to_pack * stride.min(2) }
        });
        let has_rows = self.small[3] >= SHORTEST_ROW || self.small[0] == 1 || taps == 1;
        let has_channels = match pass {
            Pass::Plain if stride > 2 => filters >= FILTERS_FOR_LONGER_STRIDE,
            Pass::Plain if stride == 2 && inputs <= 4 => {
                filters >= FILTERS_FOR_STRIDE_2 && call.has_avx512()
            }
            Pass::Plain => {
                filters >= FEWEST_CHANNELS
                    || (taps > 1 && inputs >= FEWEST_CHANNELS && self.settings.groups == 1)
            }
            // The gradient of a network's first layer has few channels, each of which gathers all the filters.
            Pass::Transposed if inputs < FEWEST_CHANNELS => {
                filters <= 64 && taps <= 49 && stride <= 2 && filters >= FEWEST_CHANNELS
            }
            Pass::Transposed => filters >= FEWEST_CHANNELS,
            Pass::Weights => filters >= FEWEST_CHANNELS,
        };
        has_pixels && has_rows && has_channels
    }

    /// With channels last, torch copies nothing large, unless the weights lie otherwise.
    fn spares_torch_reordering(&self) -> bool {
        let [large, weights] =
            [self.large, self.weights].map(|sizes| sizes.iter().product::<usize>());
        self.is_channels_last
            && !(self.has_row_major_weights && weights > 2 * large && self.taps() > 1)
    }

    /// Whether torch's time goes to arithmetic at the processor's peak.
    fn is_torchs_best(&self, call: &Call) -> bool {
        let [large, small, weights] = [self.large, self.small, self.weights]
            .map(|sizes| sizes.iter().map(|&size| size as f64).product::<f64>());
        let intensity = weights * self.pixels() as f64 / (large + small + weights);
        let most = if call.has_avx512() { MOST_INTENSITY_WITH_AVX512 } else { MOST_INTENSITY };
        // On one thread, it gives a small batch with 1 × 1 filters straight to MKL.
        let is_a_product =
            self.taps() == 1 && self.stride() == 1 && self.small[0] < 16 && !call.has_threads();
        intensity > most as f64
            || torch_has_wider_vectors()
            || (is_a_product && !profile().has_slow_products)
    }
}
