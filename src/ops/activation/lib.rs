//! Activations that mix each channel with a partner.
//!
//! A [rule](rules) says what happens to a pair of lanes, a [`pass`] applies it forward or
//! backward, a [`kernel`] loops over a span, and [`traverse`] visits the chunks of a [`plan`],
//! whose rows are made of [`runs`].

mod cycle;
mod integers;
mod kernel;
mod pass;
mod plan;
mod registry;
mod rules;
mod runs;
mod traverse;

use std::mem::MaybeUninit;

use integers::Integers;
use kernel::Kernel;
use pass::{Backward, Forward, Jvp, Record, Unpack, Vjp};
use plan::Plan;
use registry::with_rule;

pub use registry::{Activation, Pairs, SymsumRule};
use rules::Value;
use smallvec::SmallVec;
use traverse::{MaskBytes, Traversal};

use symsum_base::runtime::context::Context;
use symsum_base::tensor::error::ensure;
use symsum_base::tensor::error::{Error, Result};
use symsum_base::tensor::view::{View, ViewMut};

/// Bytes at the head of a mask that say what it was made for.
const HEADER: usize = 8;

impl Activation {
    /// The bytes of mask that go with the output `y`. They depend on the order of its strides.
    pub fn mask_len(self, y: &View, dim: isize) -> Result<usize> {
        with_rule!(self, rule => {
            Ok(HEADER + self.plan(&Record(rule), y, dim, false)?.mask_bytes())
        }, _ => Err(no_mask()))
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
        self.apply((context, dim), Some(x), y, mask.map(as_room))
    }

    /// Replaces `x` with its activation, and fills `mask` if one is given.
    pub fn forward_in_place(
        self,
        context: &Context,
        x: &mut ViewMut,
        dim: isize,
        mask: Option<&mut [u8]>,
    ) -> Result<()> {
        self.apply((context, dim), None, x, mask.map(as_room))
    }

    /// Either of those, in place if there is no `x`, with a mask that need not be initialised.
    #[doc(hidden)]
    pub fn apply(self, on: On, x: Option<&View>, y: &mut ViewMut, mask: Room) -> Result<()> {
        let inputs = &[Input { name: "x", view: x.unwrap_or(y.as_view()) }];
        if let Some(mask) = mask {
            let done = with_rule!(self, rule => {
                self.run(on, &Record(rule), inputs, y, Mask::Write(mask))?
            }, _ => return Err(no_mask()));
            if done {
                return Ok(());
            }
        }
        with_rule!(self, rule => self.run(on, &Forward(rule), inputs, y, Mask::None).map(drop))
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
        let inputs = &[Input { name: "x", view: x.unwrap_or(y.as_view()) }];
        self.run((context, dim), &Integers::new(self)?, inputs, y, Mask::None).map(drop)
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
        with_rule!(self, rule => {
            let inputs = &[Input { name: "grad", view: grad }];
            self.run((context, dim), &Backward(rule), inputs, grad_x, Mask::Read(mask)).map(drop)
        }, _ => Err(no_mask()))
    }

    /// Writes to `x` an input with the same derivatives as the one that `mask` was recorded from,
    /// for [`Self::vjp`] and [`Self::jvp`]. Its strides must be in the same order as the output's.
    pub fn unpack(self, context: &Context, mask: &[u8], dim: isize, x: &mut ViewMut) -> Result<()> {
        with_rule!(self, rule => {
            self.run((context, dim), &Unpack(rule), &[], x, Mask::Read(mask)).map(drop)
        }, _ => Err(no_mask()))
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
        let on = (context, dim);
        let inputs = &[Input { name: "grad", view: grad }, Input { name: "x", view: x }];
        with_rule!(self, rule => self.run(on, &Vjp(rule), inputs, grad_x, Mask::None).map(drop))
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
        let on = (context, dim);
        let inputs = &[Input { name: "tangent", view: tangent }, Input { name: "x", view: x }];
        with_rule!(self, rule => self.run(on, &Jvp(rule), inputs, tangent_y, Mask::None).map(drop))
    }

    fn plan(self, kernel: &dyn Kernel, result: &View, dim: isize, in_place: bool) -> Result<Plan> {
        kernel.check(result)?;
        Plan::new(result, dim, with_rule!(self, rule => rule.needs())?, in_place)
    }

    /// Checks the operands of a pass, and runs it. The first input may be `out`, which the caller
    /// has borrowed exclusively. Returns false if it wrote only the mask, and the output is still
    /// to be written: that happens in place, where a chunk does not hold all its partners.
    fn run(
        self,
        (context, dim): On,
        kernel: &dyn Kernel,
        inputs: &[Input],
        out: &ViewMut,
        mask: Mask,
    ) -> Result<bool> {
        let in_place = inputs.iter().any(|input| input.view.as_ptr() == out.as_view().as_ptr());
        // With a mask, the cut must be the one that backward will make.
        let plan = self.plan(kernel, out.as_view(), dim, in_place && matches!(mask, Mask::None))?;
        inputs.iter().try_for_each(|input| input.view.expect_like(input.name, out.as_view()))?;
        let inputs: SmallVec<[_; 2]> = inputs.iter().map(|input| input.view).collect();
        let header = |len: usize| {
            let needed = HEADER + plan.mask_bytes();
            let sizes = out.as_view().sizes();
            ensure!(
                len == needed,
                "the mask has {len} bytes, but shape {sizes:?} here needs {needed}"
            );
            Ok(plan.fingerprint(sizes, std::mem::discriminant(&self)))
        };
        // Whether one chunk would overwrite partners that another has yet to read.
        let open = in_place && !plan.chunks_are_closed();
        let mask = match mask {
            Mask::None if open => {
                cycle::sweep(context, &plan, kernel, out);
                return Ok(true);
            }
            Mask::None => MaskBytes { read: &[], write: &mut [] },
            Mask::Read(mask) => {
                let fits = header(mask.len())? == mask[..HEADER] || out.as_view().is_empty();
                ensure!(
                    fits,
                    "the mask was recorded for another activation, dim, shape or order of strides"
                );
                MaskBytes { read: &mask[HEADER..], write: &mut [] }
            }
            Mask::Write(mask) => {
                let header = header(mask.len())?;
                mask[..HEADER].copy_from_slice(&header.map(MaybeUninit::new));
                MaskBytes { read: &[], write: &mut mask[HEADER..] }
            }
        };
        Traversal::run(context, &plan, kernel, &inputs, (!open).then_some(out), mask);
        Ok(!open)
    }
}

/// A tensor that a pass reads.
struct Input<'a> {
    /// What an error calls it.
    name: &'static str,
    view: &'a View<'a>,
}

/// A mask, as a pass uses it.
enum Mask<'a> {
    None,
    Read(&'a [u8]),
    Write(&'a mut [MaybeUninit<u8>]),
}

/// Where a pass runs, and its dim.
type On<'a> = (&'a Context<'a>, isize);
/// Memory for a mask, if one is wanted.
type Room<'a> = Option<&'a mut [MaybeUninit<u8>]>;

fn as_room(bytes: &mut [u8]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: the two have one layout, and this module writes only initialised bytes to a mask.
    unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) }
}

fn no_mask() -> Error {
    Error::Invalid("a smooth activation has no mask: take its gradient with vjp".into())
}
