//! The forward pass on signed integers, in plain loops: it has no gradient, and so no mask.

use std::ops::Add;

use super::Activation;
use super::kernel::{Job, Kernel, Shape};
use crate::dtype::with_width;
use crate::{DType, Error, Result, SimdLevel, View};

#[derive(Clone, Copy)]
pub(super) enum Integers {
    SymSum,
    MaxMin { descending: bool },
}

impl Integers {
    pub fn new(activation: Activation, tensor: &View) -> Result<Self> {
        let signed = matches!(tensor.dtype(), DType::I8 | DType::I16 | DType::I32 | DType::I64);
        tensor.expect_kind("the tensor", signed, "a signed integer")?;
        match activation {
            Activation::SymSum => Ok(Self::SymSum),
            Activation::MaxMin { descending, .. } => Ok(Self::MaxMin { descending }),
            _ => Err(Error::Invalid(format!("{activation:?} takes no integers"))),
        }
    }

    /// The output at `own`'s place, which is `first` if its channel precedes its partner's.
    #[inline(always)]
    fn value<T: Ord + Default + Add<Output = T>>(self, own: T, partner: T, first: bool) -> T {
        match self {
            Self::SymSum => own.max(T::default()) + partner.min(T::default()),
            Self::MaxMin { descending } if descending == first => own.max(partner),
            Self::MaxMin { .. } => own.min(partner),
        }
    }
}

impl Kernel for Integers {
    fn reverse(&self) -> bool {
        false
    }

    unsafe fn run(&self, _: SimdLevel, dtype: DType, job: &Job) {
        let (rule, Job { shape, len, rows, pitch, inputs: [runs, _], outputs, .. }) = (*self, *job);
        // SAFETY: the caller provides `len` elements in each run that the shape has, and a bit for
        // each at `first`. Both of a pair are read before either is written.
        with_width!(dtype.size(), T => for start in (0..rows).map(|row| row * pitch) {
            let get = |run: usize, i: usize| unsafe {
                runs[run].cast::<T>().add(start + i).read_unaligned()
            };
            let set = |run: usize, i: usize, value: T| unsafe {
                outputs[run].cast::<T>().add(start + i).write_unaligned(value)
            };
            let ends = |partners: [usize; 2]| for i in 0..len {
                let near = rule.value(get(0, i), get(partners[0], i), true);
                let far = rule.value(get(1, i), get(partners[1], i), false);
                set(0, i, near);
                set(1, i, far);
            };
            match shape {
                Shape::Pairs => ends([1, 0]),
                Shape::Ends => ends([2, 3]),
                Shape::Straight => for i in 0..len {
                    set(0, i, rule.value(get(0, i), get(1, i), false));
                },
                Shape::Blend { first } => for i in 0..len {
                    let first = unsafe { first.add(i / 8).read() } >> (i % 8) & 1 == 1;
                    set(0, i, rule.value(get(0, i), get(1 + usize::from(first), i), first));
                },
            }
        })
    }
}
