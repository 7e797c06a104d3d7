//! A linear map from the pixels along one axis to those of another length.

use std::ops::Range;

/// For each output, the inputs that it is a weighted sum of.
#[derive(Clone, Debug)]
pub struct Taps {
    pub(super) inputs: usize,
    /// Where each output's taps start in `taps`, and where the last one's end.
    starts: Vec<usize>,
    taps: Vec<(usize, f32)>,
    /// What each sum is divided by, if anything. A weight of a third would not give 1 for ones.
    pub(super) divisors: Option<Vec<f32>>,
}

impl Taps {
    fn new<I: IntoIterator<Item = (usize, f32)>>(
        inputs: usize,
        outputs: impl Iterator<Item = I>,
    ) -> Self {
        let mut all = Self { inputs, starts: vec![0], taps: Vec::new(), divisors: None };
        for taps in outputs {
            all.taps.extend(taps);
            all.starts.push(all.taps.len());
        }
        all
    }

    /// Linear interpolation, at torch's positions. A `scale` replaces `outputs / inputs`, unless the
    /// corners are aligned.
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
                    step.mul_add(at as f32 + 0.5, -0.5).max(0.0)
                };
                let before = (place as usize).min(last);
                let weight = (place - before as f32).clamp(0.0, 1.0);
                [(before, 1.0 - weight), (last.min(before + 1), weight)]
            }),
        )
    }

    /// The means of windows that have a size, a stride and some padding. The divisor `counts_padding`
    /// or not, but never what lies beyond that.
    pub fn mean(
        inputs: usize,
        outputs: usize,
        [size, stride, padding]: [usize; 3],
        counts_padding: bool,
    ) -> Self {
        let padded = |at: usize| at * stride..(at * stride + size).min(inputs + 2 * padding);
        let inside = |at: usize| {
            padded(at).start.saturating_sub(padding)
                ..padded(at).end.saturating_sub(padding).min(inputs)
        };
        let count = |at| if counts_padding { padded(at) } else { inside(at) }.len() as f32;
        let divisors = Some((0..outputs).map(count).collect());
        Self {
            divisors,
            ..Self::new(inputs, (0..outputs).map(|at| inside(at).map(|input| (input, 1.0))))
        }
    }

    /// The map that takes the outputs' gradient to the inputs'.
    pub fn transposed(&self) -> Self {
        let mut lists = vec![Vec::new(); self.inputs];
        for output in 0..self.outputs() {
            let divisor = self.divisors.as_ref().map_or(1.0, |all| all[output]);
            self.of(output)
                .iter()
                .for_each(|&(input, weight)| lists[input].push((output, weight / divisor)));
        }
        Self::new(self.outputs(), lists.into_iter())
    }

    pub(super) fn outputs(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub(super) fn of(&self, output: usize) -> &[(usize, f32)] {
        &self.taps[self.starts[output]..self.starts[output + 1]]
    }

    /// The inputs from the first that some `outputs` read to the last; or if none, just one.
    pub(super) fn reach(&self, outputs: Range<usize>) -> Range<usize> {
        let inputs =
            self.taps[self.starts[outputs.start]..self.starts[outputs.end]].iter().map(|tap| tap.0);
        inputs.clone().min().unwrap_or(0)..inputs.max().unwrap_or(0) + 1
    }
}
