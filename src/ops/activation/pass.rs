//! The passes over a tensor that a rule gives rise to, each as one step on a vector.

use super::rules::{First, Pair, Piece, Piecewise, Raws, Rule, widen};
use symsum_base::simd::{Float, Lanes, Select, Simd, mask_of};

/// What a pass does with the packed mask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MaskUse {
    None,
    Write,
    Read,
}

/// The operands of one step. Those that a pass does not use are never loaded.
pub(super) struct Step<S: Simd, T: Float> {
    /// A vector of each input, with its partners.
    pub inputs: [Raws<T, S>; 2],
    pub first: First,
    /// This step's bits of the mask: given to a pass that reads it, and set by one that writes it.
    pub piece: Piece,
}

/// What one sweep over the tensors does to each vector.
pub(super) trait Pass: Copy + Sync {
    /// How many tensors it reads.
    const INPUTS: usize = 1;
    const MASK: MaskUse = MaskUse::None;
    /// Whether an element's partner is the one it sends to, not the one it receives from.
    /// The two differ only for an odd channel count.
    const REVERSE: bool = false;

    fn step<S: Simd, T: Float>(self, step: &mut Step<S, T>) -> T::Raw<S>;
}

/// The output, from the input.
#[derive(Clone, Copy)]
pub(super) struct Forward<R>(pub R);

impl<R: Rule> Pass for Forward<R> {
    #[inline(always)]
    fn step<S: Simd, T: Float>(self, step: &mut Step<S, T>) -> T::Raw<S> {
        self.0.value::<S, T>(step.inputs[0], step.first)
    }
}

/// The output and the mask, from the input.
#[derive(Clone, Copy)]
pub(super) struct Record<R>(pub R);

impl<R: Piecewise> Pass for Record<R> {
    const MASK: MaskUse = MaskUse::Write;

    #[inline(always)]
    fn step<S: Simd, T: Float>(self, step: &mut Step<S, T>) -> T::Raw<S> {
        step.piece = self.0.piece::<S, T>(step.inputs[0], step.first);
        self.0.value::<S, T>(step.inputs[0], step.first)
    }
}

/// The input's gradient, from the output's and the mask.
#[derive(Clone, Copy)]
pub(super) struct Backward<R>(pub R);

impl<R: Piecewise> Pass for Backward<R> {
    const MASK: MaskUse = MaskUse::Read;
    const REVERSE: bool = true;

    #[inline(always)]
    fn step<S: Simd, T: Float>(self, step: &mut Step<S, T>) -> T::Raw<S> {
        let grad = step.inputs[0];
        let all = (1 << T::LANES) - 1;
        if self.0.routed(step.piece) & all == all {
            return mask_of(grad.here, step.piece[0]).select(grad.partner, grad.here);
        }
        let terms = self.0.slopes(step.piece, widen::<S, T>(grad));
        T::narrow(terms.here + terms.partner)
    }
}

/// An input with the same derivatives as the recorded one, from the mask.
#[derive(Clone, Copy)]
pub(super) struct Unpack<R>(pub R);

impl<R: Piecewise> Pass for Unpack<R> {
    const INPUTS: usize = 0;
    const MASK: MaskUse = MaskUse::Read;

    #[inline(always)]
    fn step<S: Simd, T: Float>(self, step: &mut Step<S, T>) -> T::Raw<S> {
        T::narrow(self.0.example(
            T::widen(step.inputs[0].here).constant(0.0),
            step.piece,
            step.first,
        ))
    }
}

/// The input's gradient, from the output's and the input.
#[derive(Clone, Copy)]
pub(super) struct Vjp<R>(pub R);

impl<R: Rule> Pass for Vjp<R> {
    const INPUTS: usize = 2;
    const REVERSE: bool = true;

    #[inline(always)]
    fn step<S: Simd, T: Float>(self, step: &mut Step<S, T>) -> T::Raw<S> {
        let [grad, x] = step.inputs;
        let terms = self.0.slopes::<S, T>(x, step.first, widen::<S, T>(grad));
        T::narrow(terms.here + terms.partner)
    }
}

/// The output's tangent, from the input's and the input.
#[derive(Clone, Copy)]
pub(super) struct Jvp<R>(pub R);

impl<R: Rule> Pass for Jvp<R> {
    const INPUTS: usize = 2;

    #[inline(always)]
    fn step<S: Simd, T: Float>(self, step: &mut Step<S, T>) -> T::Raw<S> {
        let tangent = widen::<S, T>(step.inputs[0]);
        let x = step.inputs[1];
        let from_partner = Pair { here: x.partner, partner: x.here };
        let stays = self.0.slopes::<S, T>(x, step.first, tangent).here;
        T::narrow(stays + self.0.slopes::<S, T>(from_partner, !step.first, tangent).partner)
    }
}
