//! The activations there are: each one's name in Rust, its id in every language, and its rule.

use symsum_base::tensor::error::{Error, Result};

/// Which channels [`Activation::MaxMin`] compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pairs {
    /// Channel `c` with `c + C / 2`.
    Halves,
    /// Channel `2k` with `2k + 1`.
    Adjacent,
}

/// An activation over the `C` channels of one dim, for any of the four float types.
/// Below, `R` rolls the channels forward by `C / 2`, rounded down.
///
/// All but `SoftSymSum` are piecewise linear, and can record a mask of two bits an element in
/// place of their input. A mask is opaque, and is for the build of this library that wrote it.
///
/// ```
/// use symsum::{Activation, Context, View, ViewMut};
///
/// let (context, shape) = (Context::new()?, [1, 4]);
/// let mut x = [1.0f32, -2.0, -3.0, 4.0];
/// let mut view = ViewMut::new(&mut x, &shape)?;
/// let mut mask = vec![0; Activation::SymSum.mask_len(view.as_view(), 1)?];
/// Activation::SymSum.forward_in_place(&context, &mut view, 1, Some(&mut mask))?;
/// assert_eq!(x, [-2.0, 0.0, 0.0, 2.0]);
///
/// let mut grad_x = [0.0f32; 4];
/// let grad = View::new(&[10.0f32, 20.0, 30.0, 40.0], &shape)?;
/// let mut view = ViewMut::new(&mut grad_x, &shape)?;
/// Activation::SymSum.backward(&context, &grad, &mask, 1, &mut view)?;
/// assert_eq!(grad_x, [10.0, 40.0, 10.0, 40.0]);
/// # Ok::<(), symsum::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0) + R(min(x, 0))`.
    SymSum,
    /// `softplus(x) - R(softplus(-x))`.
    SoftSymSum {
        /// The sharpness of softplus: positive, and within the range of `f32`.
        beta: f64,
        /// Where `beta * x` exceeds this, softplus is the identity.
        threshold: f64,
    },
    /// `hardtanh(x) + scale * R(softshrink(x, 1))`.
    SoftShrinkHardTanh {
        /// The weight of the part that crosses over: finite.
        scale: f64,
    },
    /// Sorts each pair of channels. `C` must be even. Ties stay in place, and NaN is largest.
    MaxMin {
        /// Which channels are paired.
        pairs: Pairs,
        /// Whether the first of a pair takes the larger value.
        descending: bool,
    },
}

/// The ids of the activations. `R` rolls the `C` channels of `dim` forward by `C / 2`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum SymsumRule {
    /// `max(x, 0) + R(min(x, 0))`. No parameters.
    Symsum = 0,
    /// `softplus(x) - R(softplus(-x))`. Parameters: beta, threshold. It has no mask.
    SoftSymsum = 1,
    /// `hardtanh(x) + scale * R(softshrink(x, 1))`. Parameter: scale.
    SoftshrinkHardtanh = 2,
    /// Sorts each pair of channels. Parameters, each 0 or 1: adjacent (else halves), descending.
    Maxmin = 3,
}

impl Activation {
    /// From a [`SymsumRule`] and its parameters.
    #[doc(hidden)]
    pub fn from_id(id: u32, params: [f64; 2]) -> Result<Self> {
        let pairs = if params[0] == 0.0 { Pairs::Halves } else { Pairs::Adjacent };
        let all = [
            (SymsumRule::Symsum, Self::SymSum),
            (SymsumRule::SoftSymsum, Self::SoftSymSum { beta: params[0], threshold: params[1] }),
            (SymsumRule::SoftshrinkHardtanh, Self::SoftShrinkHardTanh { scale: params[0] }),
            (SymsumRule::Maxmin, Self::MaxMin { pairs, descending: params[1] != 0.0 }),
        ];
        let found = all
            .into_iter()
            .find_map(|(rule, activation)| (rule as u32 == id).then_some(activation));
        found.ok_or_else(|| Error::Invalid(format!("unknown activation rule {id}")))
    }
}

/// Evaluates `$body` with `$rule` bound to the activation's rule; for a smooth one, `$smooth`.
macro_rules! with_rule {
    ($activation:expr, $rule:ident => $body:expr) => {
        with_rule!($activation, $rule => $body, $rule => $body)
    };
    ($activation:expr, $rule:ident => $body:expr, $smooth_rule:pat => $smooth:expr) => {
        match $activation {
            Activation::SymSum => { let $rule = rules::SymSum; $body }
            Activation::SoftShrinkHardTanh { scale } => {
                let $rule = rules::SoftShrinkHardTanh { scale };
                $body
            }
            Activation::MaxMin { pairs, descending } => {
                let $rule = rules::MaxMin { pairs, descending };
                $body
            }
            Activation::SoftSymSum { beta, threshold } => {
                let $smooth_rule = rules::SoftSymSum { beta, threshold };
                $smooth
            }
        }
    };
}
pub(super) use with_rule;
