//! Operators that fill their outputs a long range at a time, and find their own inputs.
//!
//! ```text
//! for each band, on any thread:
//!     fill(band, that band of each output)
//! ```
//!
//! A band that is not contiguous in an output is written to a stage, and copied from there.

use std::ops::Range;

use smallvec::SmallVec;

use super::{SpanMut, Stage, Walk};
use crate::runtime::context::Context;
use crate::runtime::cost::Cost;
use crate::tensor::dtype::DType;
use crate::tensor::view::ViewMut;

type Fill<'a, T> = &'a (dyn Fn(&mut T, Range<usize>, &[SpanMut<u8>]) + Sync);

/// How the elements of a shape are numbered, and cut into tasks.
pub struct Bands<'a> {
    /// The axes, outermost first.
    pub order: &'a [usize],
    /// No band crosses a multiple of this, such as the elements of an image.
    pub period: usize,
    /// The most elements in a band.
    pub len: usize,
    /// The cost of one band.
    pub cost: Cost,
}

impl Bands<'_> {
    /// Has `fill` write all of each band of the `outputs`, which have one shape, are not empty and
    /// are not bool. It also gets a `T` for its working memory, which a thread keeps from band to band.
    pub fn fill<T: Default>(&self, context: &Context, outputs: &[&mut ViewMut], fill: Fill<T>) {
        let Self { period, len, .. } = *self;
        let first = &outputs[0].view;
        assert!(
            outputs
                .iter()
                .all(|out| out.view.sizes() == first.sizes() && out.view.dtype() != DType::Bool)
        );
        let times_listed = |axis| self.order.iter().filter(|&&listed| listed == axis).count();
        assert!((0..first.sizes().len()).all(|axis| times_listed(axis) == 1));
        // SAFETY: the outputs are borrowed exclusively, the bands do not overlap, and any bits make
        // a number.
        let walks: SmallVec<[_; 2]> =
            outputs.iter().map(|out| unsafe { Walk::writing(out, self.order, &[]) }).collect();
        let cuts = period.div_ceil(len);
        context.run(first.len() / period * cuts, self.cost, &|bands| {
            let mut working = T::default();
            let mut stages = [Stage::default(), Stage::default()];
            for band in bands {
                let base = band / cuts * period;
                let start = band % cuts * len;
                let range = base + start..base + period.min(start + len);
                let targets = walks
                    .iter()
                    .zip(&mut stages)
                    .map(|(walk, stage)| walk.write(range.clone(), range.len(), stage));
                let targets: SmallVec<[_; 2]> = targets.collect();
                fill(
                    &mut working,
                    range.clone(),
                    &targets.iter().map(|target| target.span).collect::<SmallVec<[_; 2]>>(),
                );
                targets.into_iter().for_each(|target| target.finish());
            }
        });
    }
}
