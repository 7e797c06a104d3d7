//! What each activation does to a pair of lanes. Nothing here knows of memory or threads.

mod maxmin;
mod soft_symsum;
mod softshrink_hardtanh;
mod symsum;

pub(super) use maxmin::MaxMin;
pub(super) use soft_symsum::SoftSymSum;
pub(super) use softshrink_hardtanh::SoftShrinkHardTanh;
pub(super) use symsum::SymSum;

use super::plan::Needs;
use symsum_base::simd::{Float, Lanes, Simd, Vector};
use symsum_base::tensor::error::Result;

/// Some elements, and those of their partner channels.
#[derive(Clone, Copy)]
pub(super) struct Pair<V> {
    /// The elements at the place whose result is being computed.
    pub here: V,
    /// The elements that they are paired with, lane for lane.
    pub partner: V,
}

/// A pair as it lies in memory.
pub(super) type Raws<T, S> = Pair<<T as Float>::Raw<S>>;
/// A pair in the type that it computes in.
pub(super) type Wide<T, S> = Pair<Vector<T, S>>;

/// The lanes whose channel precedes its partner, a bit each.
pub(super) type First = u64;

/// Which linear piece of the activation each input lies on. That takes two bits a lane, which are
/// kept in two *planes*: words with one bit for each lane. Each rule says what its planes mean.
pub(super) type Piece = [u64; 2];

#[inline(always)]
pub(super) fn widen<S: Simd, T: Float>(raw: Raws<T, S>) -> Wide<T, S> {
    Pair { here: T::widen(raw.here), partner: T::widen(raw.partner) }
}

/// An activation's forward pass.
pub(super) trait Value: Copy + Sync {
    /// The output at `x.here`'s place.
    fn value<S: Simd, T: Float>(self, x: Raws<T, S>, first: First) -> T::Raw<S>;

    /// Checks the parameters, and says what the plan must allow for.
    fn needs(self) -> Result<Needs> {
        Ok(Needs::default())
    }
}

/// An activation with its derivatives.
pub(super) trait Rule: Value {
    /// `by.here` times the slope of this output, and `by.partner` times that of the partner's
    /// output, both with respect to `x.here`.
    fn slopes<S: Simd, T: Float>(self, x: Raws<T, S>, first: First, by: Wide<T, S>) -> Wide<T, S>;
}

/// A piecewise-linear activation, whose backward pass needs only each input's [`Piece`].
pub(super) trait Piecewise: Value {
    /// The piece that `x.here` lies on.
    fn piece<S: Simd, T: Float>(self, x: Raws<T, S>, first: First) -> Piece;

    /// As [`Rule::slopes`]. A slope of 0 must be applied by selecting, not by multiplying, since
    /// an infinite gradient times 0 would be NaN.
    fn slopes<S: Simd, V: Lanes<S>>(self, piece: Piece, by: Pair<V>) -> Pair<V>;

    /// The lanes whose gradient is simply the partner's where the first plane is set, and their
    /// own where it is not. A vector of only such lanes needs no arithmetic.
    fn routed(self, piece: Piece) -> u64;

    /// Some input that lies on `piece`.
    fn example<S: Simd, V: Lanes<S>>(self, zero: V, piece: Piece, first: First) -> V;
}

impl<P: Piecewise> Rule for P {
    #[inline(always)]
    fn slopes<S: Simd, T: Float>(self, x: Raws<T, S>, first: First, by: Wide<T, S>) -> Wide<T, S> {
        Piecewise::slopes(self, self.piece::<S, T>(x, first), by)
    }
}
