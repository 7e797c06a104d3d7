//! The passes over a tensor that a rule gives rise to, each as one step on a vector.

use super::rules::{Pair, Piece, Piecewise, Rule};
use crate::simd::{Lanes, Simd};

/// What a pass does with the packed mask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MaskUse {
    None,
    Write,
    Read,
}

/// The operands of one step. Those that a pass does not use are never loaded.
pub(super) struct Step<S: Simd, V: Lanes<S>> {
    pub inputs: [Pair<V>; 2],
    pub first: V::Mask,
    pub piece: Piece<V::Mask>,
}

pub(super) trait Pass: Copy + Sync {
    const INPUTS: usize = 1;
    const MASK: MaskUse = MaskUse::None;
    /// Whether an element's partner is the one it sends to, not the one it receives from.
    /// The two differ only for an odd channel count.
    const REVERSE: bool = false;

    fn step<S: Simd, V: Lanes<S>>(self, step: &mut Step<S, V>) -> V;
}

/// The output, from the input.
#[derive(Clone, Copy)]
pub(super) struct Forward<R>(pub R);

impl<R: Rule> Pass for Forward<R> {
    #[inline(always)]
    fn step<S: Simd, V: Lanes<S>>(self, step: &mut Step<S, V>) -> V {
        self.0.value(step.inputs[0], step.first)
    }
}

/// The output and the mask, from the input.
#[derive(Clone, Copy)]
pub(super) struct Record<R>(pub R);

impl<R: Piecewise> Pass for Record<R> {
    const MASK: MaskUse = MaskUse::Write;

    #[inline(always)]
    fn step<S: Simd, V: Lanes<S>>(self, step: &mut Step<S, V>) -> V {
        step.piece = self.0.piece(step.inputs[0], step.first);
        self.0.value(step.inputs[0], step.first)
    }
}

/// The input's gradient, from the output's and the mask.
#[derive(Clone, Copy)]
pub(super) struct Backward<R>(pub R);

impl<R: Piecewise> Pass for Backward<R> {
    const MASK: MaskUse = MaskUse::Read;
    const REVERSE: bool = true;

    #[inline(always)]
    fn step<S: Simd, V: Lanes<S>>(self, step: &mut Step<S, V>) -> V {
        let parts = self.0.slopes(step.piece, step.inputs[0]);
        parts.own + parts.partner
    }
}

/// An input with the same derivatives as the recorded one, from the mask.
#[derive(Clone, Copy)]
pub(super) struct Unpack<R>(pub R);

impl<R: Piecewise> Pass for Unpack<R> {
    const INPUTS: usize = 0;
    const MASK: MaskUse = MaskUse::Read;

    #[inline(always)]
    fn step<S: Simd, V: Lanes<S>>(self, step: &mut Step<S, V>) -> V {
        self.0.example(step.inputs[0].own.constant(0.0), step.piece, step.first)
    }
}

/// The input's gradient, from the output's and the input.
#[derive(Clone, Copy)]
pub(super) struct Vjp<R>(pub R);

impl<R: Rule> Pass for Vjp<R> {
    const INPUTS: usize = 2;
    const REVERSE: bool = true;

    #[inline(always)]
    fn step<S: Simd, V: Lanes<S>>(self, step: &mut Step<S, V>) -> V {
        let [grad, x] = step.inputs;
        let parts = self.0.slopes(x, step.first, grad);
        parts.own + parts.partner
    }
}

/// The output's tangent, from the input's and the input.
#[derive(Clone, Copy)]
pub(super) struct Jvp<R>(pub R);

impl<R: Rule> Pass for Jvp<R> {
    const INPUTS: usize = 2;

    #[inline(always)]
    fn step<S: Simd, V: Lanes<S>>(self, step: &mut Step<S, V>) -> V {
        let [tangent, x] = step.inputs;
        let from_partner = Pair { own: x.partner, partner: x.own };
        self.0.slopes(x, step.first, tangent).own
            + self.0.slopes(from_partner, !step.first, tangent).partner
    }
}
