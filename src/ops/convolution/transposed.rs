//! Transposed convolutions, as ordinary ones with reversed filters.
//!
//! ```text
//! for each pixel p of x, and each tap t:
//!     out[p * stride + t * dilation - padding] += weights[t] * x[p]
//! ```
//!
//! The outputs that are whole strides apart are reached by the same few taps. So each such *phase* of
//! the output is a convolution with those taps and no stride. A depthwise convolution has so little
//! arithmetic that it is quicker, with a short stride, to spread its input out with zeros, and take all the outputs at once.

use crate::Winograd;
use crate::geometry::{Forward, Slide};
use symsum_base::runtime::cost::Cost;
use symsum_product::{Buffer, copy};

/// Spreading multiplies the arithmetic by the product of the strides, which may be up to this.
const MOST_SPREAD: usize = 4;

/// `adjoint` has the slides of the convolution whose transpose is wanted.
pub(crate) fn run(adjoint: Forward, winograd: Winograd) {
    if adjoint.is_depthwise() && adjoint.slides[0].stride * adjoint.slides[1].stride <= MOST_SPREAD
    {
        let slides = adjoint.slides.map(|slide| Slide {
            stride: 1,
            padding: slide.reach() as isize - slide.padding,
            spread: slide.stride,
            ..slide
        });
        return Forward { slides, ..adjoint }.run(winograd);
    }
    let [rows, columns] =
        [0, 1].map(|axis| adjoint.slides[axis].stride.min(adjoint.out.sizes[2 + axis]));
    for row in 0..rows {
        for column in 0..columns {
            let phase = narrow_to_phase(narrow_to_phase(adjoint, 0, row), 1, column);
            if phase.slides.iter().any(|slide| slide.taps == 0) {
                fill_with_bias(&phase);
            } else {
                phase.run(winograd);
            }
        }
    }
}

/// The convolution that gives the outputs `phase`, `phase + stride` and so on, along one axis.
fn narrow_to_phase(mut call: Forward, axis: usize, phase: usize) -> Forward {
    let Slide { taps, stride, dilation, padding, .. } = call.slides[axis];
    // Tap `t` brings the first of those outputs the input `distance(t) / stride`, if that is whole.
    let distance = |tap: usize| phase as isize + padding - (tap * dilation) as isize;
    let mut reaching = (0..taps).filter(|&tap| distance(tap) % stride as isize == 0);
    let first = reaching.next().unwrap_or(taps);
    let step = reaching.next().map_or(taps, |second| second - first);
    call.weights = call.weights.every(3 + axis, first, step);
    call.out = call.out.every(2 + axis, phase, stride);
    let taps = call.weights.sizes[3 + axis];
    let last = first + taps.saturating_sub(1) * step;
    call.slides[axis] = Slide {
        taps,
        dilation: (step * dilation / stride).max(1),
        padding: -distance(last) / stride as isize,
        ..Slide::SAME
    };
    call
}

/// Writes the outputs that no tap reaches.
fn fill_with_bias(call: &Forward) {
    let level = call.context.simd;
    let cost = Cost::of_bytes(32 * call.pixels().iter().product::<usize>());
    call.context.run(call.out.sizes[1], cost, &|channels| {
        for channel in channels {
            let mut value = [0.0];
            let value = Buffer::new(&mut value, [1], [1]);
            if let Some(bias) = call.bias {
                copy(level, bias.at(0, channel), value);
            }
            let out = call.out.at(1, channel);
            copy(level, value.laid_out(out.sizes, [0; 4]), out);
        }
    });
}
