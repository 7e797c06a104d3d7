//! Activations that mix each channel with a partner.
//!
//! A [rule](rules) says what happens to a pair of lanes, a [`pass`] applies it forward or
//! backward, a [`kernel`] loops over a tile, and [`traverse`] visits the tiles of a [`plan`],
//! whose rows are made of [`runs`].

mod cycle;
mod integers;
mod kernel;
mod pass;
mod plan;
mod rules;
mod runs;
mod traverse;

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use integers::Integers;
use kernel::Kernel;
use pass::{Backward, Forward, Jvp, Record, Unpack, Vjp};
use plan::{Needs, Plan};
use traverse::Traversal;

use crate::error::ensure;
use crate::{Context, Error, Result, View, ViewMut};

/// Bytes at the head of a mask that say what it was made for.
const HEADER: usize = 8;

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
            Activation::MaxMin { descending, .. } => {
                let $rule = rules::MaxMin { descending };
                $body
            }
            Activation::SoftSymSum { beta, threshold } => {
                let $smooth_rule = rules::SoftSymSum { beta, threshold };
                $smooth
            }
        }
    };
}

impl Activation {
    /// The bytes of mask that go with the output `y`. They depend on the order of its strides.
    pub fn mask_len(self, y: &View, dim: isize) -> Result<usize> {
        with_rule!(self, _rule => Ok(HEADER + self.plan(y, dim)?.mask_bytes()), _ => Err(no_mask()))
    }

    /// Writes the activation of `x` to `y`, and fills `mask` if one is given.
    pub fn forward(
        self,
        context: &Context,
        x: &View,
        dim: isize,
        y: &mut ViewMut,
        mask: Option<&mut [u8]>,
    ) -> Result<()> {
        // SAFETY: only initialised bytes are written to a mask.
        self.apply(context, x, dim, y, mask.map(|mask| unsafe { as_room(mask) }))
    }

    /// [`Self::forward`], with a mask that need not be initialised.
    pub(crate) fn apply(
        self,
        context: &Context,
        x: &View,
        dim: isize,
        y: &mut ViewMut,
        mask: Option<&mut [MaybeUninit<u8>]>,
    ) -> Result<()> {
        let Some(mask) = mask else {
            return with_rule!(self, rule => self.map(context, &Forward(rule), &[("x", x)], dim, y));
        };
        let plan = self.plan(&y.0, dim)?;
        x.expect_like("x", &y.0)?;
        // SAFETY: the two tensors are alike, and `y` is borrowed exclusively.
        unsafe { self.record(context, &plan, x, Some(&y.0), mask) }
    }

    /// Replaces `x` with its activation, and fills `mask` if one is given.
    pub fn forward_in_place(
        self,
        context: &Context,
        x: &mut ViewMut,
        dim: isize,
        mask: Option<&mut [u8]>,
    ) -> Result<()> {
        // SAFETY: only initialised bytes are written to a mask.
        self.apply_in_place(context, x, dim, mask.map(|mask| unsafe { as_room(mask) }))
    }

    /// [`Self::forward_in_place`], with a mask that need not be initialised.
    pub(crate) fn apply_in_place(
        self,
        context: &Context,
        x: &mut ViewMut,
        dim: isize,
        mask: Option<&mut [MaybeUninit<u8>]>,
    ) -> Result<()> {
        let plan = self.plan(&x.0, dim)?;
        if let Some(mask) = mask {
            let closed = plan.tiles_are_closed();
            // SAFETY: `x` is borrowed exclusively, and is written only if tiles are closed.
            unsafe { self.record(context, &plan, &x.0, closed.then_some(&x.0), mask) }?;
            if closed {
                return Ok(());
            }
        }
        // SAFETY: the plan is for `x`, and the pass reads one input and no mask.
        with_rule!(self, rule => unsafe { overwrite(context, &plan, &Forward(rule), x) });
        Ok(())
    }

    /// `SymSum` or `MaxMin` of signed integers: writes that of `x` to `y`, or with no `x` replaces
    /// `y` with its own.
    pub fn integers(
        self,
        context: &Context,
        x: Option<&View>,
        dim: isize,
        y: &mut ViewMut,
    ) -> Result<()> {
        let (kernel, plan) = (Integers::new(self, &y.0)?, self.plan_for_any_dtype(&y.0, dim)?);
        x.map_or(Ok(()), |x| x.expect_like("x", &y.0))?;
        // SAFETY: the tensors are alike, `y` is borrowed exclusively, and the kernel reads one
        // input and no mask.
        unsafe {
            match x {
                Some(x) => Traversal::run(context, &plan, &kernel, &[x], Some(&y.0), null_mut()),
                None => overwrite(context, &plan, &kernel, y),
            }
        }
        Ok(())
    }

    /// Writes the input's gradient to `grad_x`, from the output's and the forward pass's mask.
    /// `grad` may have any strides; those of `grad_x` must be in the same order as the output's.
    pub fn backward(
        self,
        context: &Context,
        grad: &View,
        mask: &[u8],
        dim: isize,
        grad_x: &mut ViewMut,
    ) -> Result<()> {
        grad.expect_like("grad", &grad_x.0)?;
        with_rule!(
            self,
            rule => self.replay(context, &Backward(rule), &[grad], mask, dim, grad_x),
            _ => Err(no_mask())
        )
    }

    /// Writes to `x` an input with the same derivatives as the one that `mask` was recorded from,
    /// for [`Self::vjp`] and [`Self::jvp`]. Its strides must be in the same order as the output's.
    pub fn unpack(self, context: &Context, mask: &[u8], dim: isize, x: &mut ViewMut) -> Result<()> {
        with_rule!(
            self,
            rule => self.replay(context, &Unpack(rule), &[], mask, dim, x),
            _ => Err(no_mask())
        )
    }

    /// Writes the input's gradient to `grad_x`, from the output's and the input.
    pub fn vjp(
        self,
        context: &Context,
        grad: &View,
        x: &View,
        dim: isize,
        grad_x: &mut ViewMut,
    ) -> Result<()> {
        let inputs = [("grad", grad), ("x", x)];
        with_rule!(self, rule => self.map(context, &Vjp(rule), &inputs, dim, grad_x))
    }

    /// Writes the output's tangent to `tangent_y`, from the input's and the input.
    pub fn jvp(
        self,
        context: &Context,
        tangent: &View,
        x: &View,
        dim: isize,
        tangent_y: &mut ViewMut,
    ) -> Result<()> {
        let inputs = [("tangent", tangent), ("x", x)];
        with_rule!(self, rule => self.map(context, &Jvp(rule), &inputs, dim, tangent_y))
    }

    /// Checks the parameters, and plans for `result`, which holds floats.
    fn plan(self, result: &View, dim: isize) -> Result<Plan> {
        result.expect_float("the tensor")?;
        self.plan_for_any_dtype(result, dim)
    }

    fn plan_for_any_dtype(self, result: &View, dim: isize) -> Result<Plan> {
        let mut needs = Needs::default();
        match self {
            Self::SymSum => {}
            Self::SoftSymSum { beta, threshold } => {
                ensure!(
                    beta > 0.0 && (beta as f32).is_normal(),
                    "beta must be positive and within the range of f32, got {beta}"
                );
                ensure!(!threshold.is_nan(), "threshold must not be NaN");
                needs.costly = true;
            }
            Self::SoftShrinkHardTanh { scale } => {
                ensure!(scale.is_finite(), "scale must be finite, got {scale}");
            }
            Self::MaxMin { pairs, .. } => {
                (needs.even, needs.adjacent) = (true, pairs == Pairs::Adjacent);
            }
        }
        Plan::new(result, dim, needs)
    }

    /// Runs a pass that uses no mask, and reads as many tensors as `inputs` has.
    fn map(
        self,
        context: &Context,
        kernel: &dyn Kernel,
        inputs: &[(&'static str, &View)],
        dim: isize,
        result: &mut ViewMut,
    ) -> Result<()> {
        let plan = self.plan(&result.0, dim)?;
        let mut views = [&result.0; 2];
        for (view, &(name, input)) in views.iter_mut().zip(inputs) {
            input.expect_like(name, &result.0)?;
            *view = input;
        }
        let views = &views[..inputs.len()];
        // SAFETY: the tensors are alike, and `result` is borrowed exclusively.
        unsafe { Traversal::run(context, &plan, kernel, views, Some(&result.0), null_mut()) };
        Ok(())
    }

    /// Runs the forward pass that fills `mask`.
    ///
    /// # Safety
    /// `x` and `y` meet the terms of [`Traversal::run`].
    unsafe fn record(
        self,
        context: &Context,
        plan: &Plan,
        x: &View,
        y: Option<&View>,
        mask: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        with_rule!(self, rule => {
            check_mask_len(plan, mask.len(), x)?;
            let (header, bits) = mask.split_at_mut(HEADER);
            header.copy_from_slice(&self.fingerprint(plan, x).map(MaybeUninit::new));
            let bits = bits.as_mut_ptr().cast();
            // SAFETY: passed on from the caller, and the mask has the plan's size.
            unsafe { Traversal::run(context, plan, &Record(rule), &[x], y, bits) };
            Ok(())
        }, _ => Err(no_mask()))
    }

    /// Runs a pass that reads `mask`, and `inputs` that are like `result`.
    fn replay(
        self,
        context: &Context,
        kernel: &dyn Kernel,
        inputs: &[&View],
        mask: &[u8],
        dim: isize,
        result: &mut ViewMut,
    ) -> Result<()> {
        let (result, plan) = (&result.0, self.plan(&result.0, dim)?);
        check_mask_len(&plan, mask.len(), result)?;
        let (header, bits) = mask.split_at(HEADER);
        ensure!(
            result.is_empty() || header == self.fingerprint(&plan, result),
            "the mask was recorded for another activation, dim, shape or order of strides"
        );
        let bits = bits.as_ptr().cast_mut();
        // SAFETY: `result` is borrowed exclusively, and the mask, which is only read, has the
        // plan's size.
        unsafe { Traversal::run(context, &plan, kernel, inputs, Some(result), bits) };
        Ok(())
    }

    fn fingerprint(self, plan: &Plan, tensor: &View) -> [u8; HEADER] {
        plan.fingerprint(tensor.sizes(), std::mem::discriminant(&self))
    }
}

/// # Safety
/// The plan is for `x`, and `kernel` reads one input and no mask.
unsafe fn overwrite(context: &Context, plan: &Plan, kernel: &dyn Kernel, x: &mut ViewMut) {
    // SAFETY: `x` is borrowed exclusively, and the traversal writes it only if tiles are closed.
    unsafe {
        if plan.tiles_are_closed() {
            Traversal::run(context, plan, kernel, &[&x.0], Some(&x.0), null_mut());
        } else {
            cycle::sweep(context, plan, kernel, &x.0);
        }
    }
}

/// # Safety
/// Only initialised bytes are written through the result.
unsafe fn as_room(bytes: &mut [u8]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: the two have one layout, and the caller keeps the bytes initialised.
    unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) }
}

fn check_mask_len(plan: &Plan, len: usize, tensor: &View) -> Result<()> {
    let expected = HEADER + plan.mask_bytes();
    ensure!(
        len == expected,
        "the mask has {len} bytes, but a tensor of shape {:?} in this layout needs {expected}",
        tensor.sizes()
    );
    Ok(())
}

fn no_mask() -> Error {
    Error::Invalid("a smooth activation has no mask: take its gradient with vjp".into())
}
