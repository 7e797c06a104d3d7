//! The forward pass on signed integers, in plain loops: it has no gradient, and so no mask.
//!
//! ```text
//! for each row, and each i in it:
//!     y[i] = value(x[i], x[partner of i])
//! ```
//!
//! The rows are those of the [plan](super::plan), and there is a loop for each [`Shape`] of job.

use std::ops::Add;

use super::Activation;
use super::kernel::{Job, Kernel, Shape};
use symsum_base::simd::SimdLevel;
use symsum_base::tensor::dtype::{DType, with_width};
use symsum_base::tensor::error::{Error, Result};
use symsum_base::tensor::view::View;

#[derive(Clone, Copy)]
pub(super) enum Integers {
    SymSum,
    MaxMin { descending: bool },
}

impl Integers {
    pub fn new(activation: Activation) -> Result<Self> {
        match activation {
            Activation::SymSum => Ok(Self::SymSum),
            Activation::MaxMin { descending, .. } => Ok(Self::MaxMin { descending }),
            _ => Err(Error::Invalid(format!("{activation:?} takes no integers"))),
        }
    }

    /// The output at `here`'s place, which is `first` if its channel precedes its partner's.
    #[inline(always)]
    fn value<T: Ord + Default + Add<Output = T>>(self, here: T, partner: T, first: bool) -> T {
        match self {
            Self::SymSum => here.max(T::default()) + partner.min(T::default()),
            Self::MaxMin { descending } if descending == first => here.max(partner),
            Self::MaxMin { .. } => here.min(partner),
        }
    }
}

impl Kernel for Integers {
    fn check(&self, tensor: &View) -> Result<()> {
        let signed = matches!(tensor.dtype(), DType::I8 | DType::I16 | DType::I32 | DType::I64);
        tensor.expect_kind("the tensor", signed, "a signed integer")
    }

    fn reverse(&self) -> bool {
        false
    }

    fn run(&self, _: SimdLevel, dtype: DType, job: &Job) {
        let rule = *self;
        let Job { shape, len, rows, pitch, inputs: [runs, _], outputs, .. } = *job;
        // Both of a pair are read before either is written.
        with_width!(dtype.size(), |T| for start in (0..rows).map(|row| row * pitch) {
            let get = |run: usize, i: usize| runs[run].cast::<T>().part(start, len).get(i);
            let set = |run: usize, i, value: T| outputs[run].cast().part(start, len).set(i, value);
            let ends = |partners: [usize; 2]| {
                for i in 0..len {
                    let near = rule.value(get(0, i), get(partners[0], i), true);
                    let far = rule.value(get(1, i), get(partners[1], i), false);
                    set(0, i, near);
                    set(1, i, far);
                }
            };
            match shape {
                Shape::Pairs => ends([1, 0]),
                Shape::Ends => ends([2, 3]),
                Shape::Straight => {
                    for i in 0..len {
                        set(0, i, rule.value(get(0, i), get(1, i), false));
                    }
                }
                Shape::Blend { first } => {
                    for i in 0..len {
                        let first = first[i / 8] >> (i % 8) & 1 == 1;
                        set(0, i, rule.value(get(0, i), get(1 + usize::from(first), i), first));
                    }
                }
            }
        })
    }
}
