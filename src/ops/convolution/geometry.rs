//! The operands of a convolution, and where its taps fall.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Winograd;
use crate::depthwise::MOST_PIXELS;
use symsum_base::driver::Span;
use symsum_base::runtime::context::Context;
use symsum_base::simd::SimdLevel;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::View;
use symsum_product::{Input, Output, are_finite};

/// The most taps of a filter. With [`FARTHEST`], it bounds the working memory.
const MOST_TAPS: usize = 4096;
/// The most that a stride, a dilation or a padding may be.
const FARTHEST: usize = 1 << 16;

/// A convolution's arguments, as torch names them. Each pair is for the height and the width.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The step from one output's taps to the next one's.
    pub stride: [usize; 2],
    /// The zeros before the image.
    pub padding: [usize; 2],
    /// The step from one tap to the next.
    pub dilation: [usize; 2],
    /// The channels are cut into this many groups, and no filter joins two of them.
    pub groups: usize,
    /// When Winograd's method is used.
    pub winograd: Winograd,
}

impl Settings {
    /// Checks that `weights` can make something like `out` from `x`.
    pub fn check(&self, x: &View, weights: &View, out: &View) -> Result<()> {
        let dtype = x.dtype();
        x.expect_kind("x", dtype == DType::F32 || dtype.is_half(), "float32 or a half")?;
        for view in [x, weights, out] {
            view.expect_dtype("an operand", dtype)?;
            ensure!(view.sizes().len() == 4 && !view.is_empty(), "they are not batches of images");
        }
        let [outputs, inputs, height, width] = Input::<4>::of(weights).sizes;
        let fits = outputs.is_multiple_of(self.groups)
            && inputs.checked_mul(self.groups) == Some(x.sizes()[1])
            && out.sizes()[..2] == [x.sizes()[0], outputs];
        ensure!(fits, "the weights do not fit the channels");
        let steps = [self.stride, self.dilation].into_iter().flatten();
        let is_near = steps
            .chain(self.padding.map(|zeros| zeros.max(1)))
            .all(|step| (1..=FARTHEST).contains(&step));
        ensure!(
            is_near && self.can_take([outputs, inputs, height, width]),
            "the filters are too large"
        );
        Ok(())
    }

    /// Whether the filters of `weights` with these sizes are small enough.
    pub fn can_take(&self, weights @ [_, _, height, width]: [usize; 4]) -> bool {
        let covered =
            || self.slides(weights).iter().map(|slide| slide.places(1)).product::<usize>();
        height * width <= MOST_TAPS
            && (weights[..2] != [self.groups, 1] || covered() <= MOST_PIXELS)
    }

    pub(crate) fn slides(&self, weights: [usize; 4]) -> [Slide; 2] {
        [0, 1].map(|axis| Slide {
            taps: weights[2 + axis],
            stride: self.stride[axis],
            dilation: self.dilation[axis],
            padding: self.padding[axis] as isize,
            spread: 1,
        })
    }
}

pub(crate) fn checked_bias<'a>(bias: Option<&'a View>, out: &View) -> Result<Option<Input<'a, 1>>> {
    if let Some(bias) = bias {
        bias.expect_dtype("bias", out.dtype())?;
        bias.expect_shape("bias", &out.sizes()[1..2])?;
    }
    Ok(bias.map(Input::of))
}

/// How a filter slides along one axis. Tap `t` of output `p` falls on the place
/// `p * stride + t * dilation - padding`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slide {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: isize,
    /// Input `i` lies at the place `i * spread`, and there are zeros between. Only a transposed
    /// depthwise convolution has more than 1.
    pub spread: usize,
}

impl Slide {
    /// One tap, on each output's own place.
    pub const SAME: Self = Self { taps: 1, stride: 1, dilation: 1, padding: 0, spread: 1 };

    /// The place of an output's first tap.
    pub fn first_place(self, output: usize) -> isize {
        (output * self.stride) as isize - self.padding
    }

    /// From an output's first tap to its last.
    pub fn reach(self) -> usize {
        (self.taps - 1) * self.dilation
    }

    /// The places from the first tap of some `outputs` to their last.
    pub fn places(self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + self.reach() + 1
    }
}

/// Of `count` places that are `step` apart from `first`, those that lie in `0..len`. Gives their
/// numbers, and the first such place.
pub(crate) fn inside(first: isize, step: usize, count: usize, len: usize) -> (Range<usize>, usize) {
    let before = |place: isize| {
        let distance = (place - first).max(0) as usize;
        count.min(if step == 1 { distance } else { distance.div_ceil(step) })
    };
    let numbers = before(0)..before(len as isize);
    let place = (first + (numbers.start * step) as isize).max(0) as usize;
    (numbers, place)
}

/// Whether any task has found results that may be wrong, as a NaN or an infinity may.
#[derive(Default)]
pub(crate) struct Verdict(AtomicBool);

impl Verdict {
    pub fn check(&self, level: SimdLevel, results: &[f32]) {
        if !are_finite(level, Span::of(results)) {
            self.reject();
        }
    }

    pub fn reject(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_right(&self) -> bool {
        !self.0.load(Ordering::Relaxed)
    }
}

/// The operands of a convolution.
#[derive(Clone, Copy)]
pub(crate) struct Forward<'a> {
    pub context: &'a Context<'a>,
    pub x: Input<'a, 4>,
    /// `[groups, outputs, inputs, height, width]`, where the channels are those of one group.
    pub weights: Input<'a, 5>,
    /// Whether the last weight of a filter goes with the first tap.
    pub is_reversed: bool,
    pub bias: Option<Input<'a, 1>>,
    pub slides: [Slide; 2],
    pub out: Output<'a, 4>,
    pub verdict: &'a Verdict,
}

impl Forward<'_> {
    pub fn is_depthwise(&self) -> bool {
        self.weights.sizes[1..3] == [1, 1]
    }

    /// The items, rows and columns of the output.
    pub fn pixels(&self) -> [usize; 3] {
        self.out.axes([0, 2, 3]).sizes
    }
}

/// The operands of the gradient of a convolution's weights.
pub(crate) struct Gradient<'a> {
    pub context: &'a Context<'a>,
    pub x: Input<'a, 4>,
    /// The gradient of the output.
    pub grad: Input<'a, 4>,
    pub slides: [Slide; 2],
    pub groups: usize,
    pub verdict: &'a Verdict,
}

impl Gradient<'_> {
    /// The items, rows and columns of the output.
    pub fn pixels(&self) -> [usize; 3] {
        self.grad.axes([0, 2, 3]).sizes
    }
}
