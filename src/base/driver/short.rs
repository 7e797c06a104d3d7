//! A short cut for an elementwise operator on a few thousand contiguous elements, where setting up a
//! [`map`](super::map::map) would take as long as the arithmetic.

use super::map::{MAP_LANES, Map};
use super::{Span, SpanMut};
use crate::simd::{SimdLevel, dispatch};

/// The bytes in a step of the widest input.
const STEP_BYTES: usize = MAP_LANES * size_of::<f32>();

/// The operands of a short call, on the calling thread. Each input is `F32`.
#[derive(Clone, Copy)]
pub struct Short<'a> {
    pub level: SimdLevel,
    /// Each has an element for each of `out`, or just one for them all. The first may be `out` itself.
    pub inputs: [Span<'a, u8>; 2],
    pub out: SpanMut<'a, u8>,
}

impl Short<'_> {
    /// Writes `kernel` of the first `N` inputs, with the bits that a map would give.
    pub fn run<const N: usize, M: Map<N>>(self, kernel: M) {
        assert_eq!(M::WIDTHS.0, [size_of::<f32>(); N]);
        let out_step = MAP_LANES * M::WIDTHS.1;
        let (len, whole) = (self.out.len() / M::WIDTHS.1, self.out.len() / out_step);
        dispatch!(self.level, |simd| {
            // For each input, a stage with its one element in every place, or else with its tail.
            let mut stages = [[0f32; MAP_LANES]; N];
            let mut is_repeated = [false; N];
            for at in 0..N {
                let input = self.inputs[at].cast::<f32>();
                is_repeated[at] = input.len() < len;
                if is_repeated[at] {
                    stages[at].fill(input.get(0));
                } else if len > whole * MAP_LANES {
                    SpanMut::of_mut(&mut stages[at]).copy_from(input.skip(whole * MAP_LANES));
                }
            }
            let mut last = [0u8; STEP_BYTES];
            let (tail, to_tail) = SpanMut::both(&mut last);
            for step in 0..len.div_ceil(MAP_LANES) {
                let mut operands = [Span::EMPTY; N];
                for at in 0..N {
                    operands[at] = match is_repeated[at] || step == whole {
                        true => Span::of(&stages[at]).cast(),
                        false => self.inputs[at].chunk(step, STEP_BYTES),
                    };
                }
                let to = if step == whole {
                    to_tail.part(0, out_step)
                } else {
                    self.out.chunk(step, out_step)
                };
                kernel.step(simd, operands, to);
            }
            let rest = self.out.skip(whole * out_step);
            if rest.len() > 0 {
                rest.copy_from(tail.part(0, rest.len()));
            }
        });
    }
}
