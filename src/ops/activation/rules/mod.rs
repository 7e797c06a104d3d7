//! What each activation does to a pair of lanes. Nothing here knows of memory or threads.

mod maxmin;
mod soft_symsum;
mod softshrink_hardtanh;
mod symsum;

pub(super) use maxmin::MaxMin;
pub(super) use soft_symsum::SoftSymSum;
pub(super) use softshrink_hardtanh::SoftShrinkHardTanh;
pub(super) use symsum::SymSum;

use crate::simd::{Lanes, Simd};

/// Some elements, and those of their partner channels.
#[derive(Clone, Copy)]
pub(super) struct Pair<V> {
    pub own: V,
    pub partner: V,
}

/// An activation. In every method, `first` marks the lanes whose channel precedes its partner.
pub(super) trait Rule: Copy + Sync {
    /// The output at `x.own`'s place.
    fn value<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: V::Mask) -> V;

    /// `by.own` times the slope of this output, and `by.partner` times that of the partner's
    /// output, both with respect to `x.own`.
    fn slopes<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: V::Mask, by: Pair<V>) -> Pair<V>;
}

/// Two bits a lane that say which linear piece an input lies on.
pub(super) type Piece<M> = [M; 2];

/// A piecewise-linear activation, whose backward pass needs only each input's [`Piece`].
pub(super) trait Piecewise: Copy + Sync {
    /// As [`Rule::value`].
    fn value<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: V::Mask) -> V;

    fn piece<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: V::Mask) -> Piece<V::Mask>;

    /// As [`Rule::slopes`]. A slope of 0 must select, not multiply, or an infinity would leak.
    fn slopes<S: Simd, V: Lanes<S>>(self, piece: Piece<V::Mask>, by: Pair<V>) -> Pair<V>;

    /// Some input that lies on `piece`.
    fn example<S: Simd, V: Lanes<S>>(self, zero: V, piece: Piece<V::Mask>, first: V::Mask) -> V;
}

impl<P: Piecewise> Rule for P {
    #[inline(always)]
    fn value<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: V::Mask) -> V {
        Piecewise::value(self, x, first)
    }

    #[inline(always)]
    fn slopes<S: Simd, V: Lanes<S>>(self, x: Pair<V>, first: V::Mask, by: Pair<V>) -> Pair<V> {
        Piecewise::slopes(self, self.piece(x, first), by)
    }
}
