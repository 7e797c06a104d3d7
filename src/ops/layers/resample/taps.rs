//! A linear map from the pixels along one axis to those of another length.

use std::ops::Range;

/// One term of an output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tap {
    /// The pixel that it reads.
    pub input: usize,
    /// What that is multiplied by.
    pub weight: f32,
}

/// For each output, the inputs that it is a weighted sum of.
#[derive(Clone, Debug)]
pub struct Taps {
    /// The number of pixels that it maps from.
    pub(super) inputs: usize,
    /// Where each output's taps start in `taps`, and where the last one's end.
    starts: Vec<usize>,
    taps: Vec<Tap>,
    /// Whether it maps a gradient, whose terms may be added in any order.
    pub(super) is_transposed: bool,
}

impl Taps {
    fn new<I: IntoIterator<Item = Tap>>(inputs: usize, outputs: impl Iterator<Item = I>) -> Self {
        let mut all = Self { inputs, starts: vec![0], taps: Vec::new(), is_transposed: false };
        for taps in outputs {
            all.taps.extend(taps);
            all.starts.push(all.taps.len());
        }
        all
    }

    /// Linear interpolation, at torch's positions. A `scale` replaces `outputs / inputs`, unless
    /// the corners are aligned.
    pub fn linear(inputs: usize, outputs: usize, align_corners: bool, scale: Option<f64>) -> Self {
        let last = inputs.saturating_sub(1);
        let step = match scale.filter(|&scale| scale > 0.0) {
            _ if align_corners => last as f32 / (outputs.max(2) - 1) as f32,
            Some(scale) => scale.recip() as f32,
            None => inputs as f32 / outputs as f32,
        };
        Self::new(
            inputs,
            (0..outputs).map(|at| {
                let place = if align_corners {
                    step * at as f32
                } else {
                    (step * (at as f32 + 0.5) - 0.5).max(0.0)
                };
                let before = (place as usize).min(last);
                let weight = (place - before as f32).clamp(0.0, 1.0);
                // Torch rounds the second pixel's term, and fuses the first one's with the
                // addition. The second pixel comes first here, so that our sum does the same.
                [
                    Tap { input: last.min(before + 1), weight },
                    Tap { input: before, weight: 1.0 - weight },
                ]
            }),
        )
    }

    /// The map that takes the outputs' gradient to the inputs'.
    pub fn transposed(&self) -> Self {
        let mut lists = vec![Vec::new(); self.inputs];
        for output in 0..self.outputs() {
            for &Tap { input, weight } in self.of(output) {
                lists[input].push(Tap { input: output, weight });
            }
        }
        Self { is_transposed: true, ..Self::new(self.outputs(), lists.into_iter()) }
    }

    pub(super) fn outputs(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub(super) fn of(&self, output: usize) -> &[Tap] {
        &self.taps[self.starts[output]..self.starts[output + 1]]
    }

    /// The smallest range of inputs that has all that some `outputs` read. If they read none,
    /// `0..1`.
    pub(super) fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let inputs = self.taps[self.starts[outputs.start]..self.starts[outputs.end]]
            .iter()
            .map(|tap| tap.input);
        inputs.clone().min().unwrap_or(0)..inputs.max().unwrap_or(0) + 1
    }
}
