//! Operators that fill their outputs a long range at a time, and find their own inputs.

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
    /// No band crosses a multiple of the first length, or exceeds the second.
    pub lens: [usize; 2],
    /// That of one band.
    pub cost: Cost,
}

impl Bands<'_> {
    /// Has `fill` write all of each band of the `outputs`, which have one shape, are not empty and
    /// are not bool. It gets its thread's own `T` as well.
    pub fn fill<T: Default>(&self, context: &Context, outputs: &[&mut ViewMut], fill: Fill<T>) {
        let ([whole, most], first) = (self.lens, &outputs[0].view);
        assert!(
            outputs
                .iter()
                .all(|out| out.view.sizes() == first.sizes() && out.view.dtype() != DType::Bool)
        );
        assert!(
            (0..first.sizes().len()).all(|axis| self
                .order
                .iter()
                .filter(|&&own| own == axis)
                .count()
                == 1)
        );
        // SAFETY: the outputs are borrowed exclusively, the bands do not overlap, and any bits make
        // a number.
        let walks: SmallVec<[_; 2]> =
            outputs.iter().map(|out| unsafe { Walk::writing(out, self.order, &[]) }).collect();
        let cuts = whole.div_ceil(most);
        context.run(first.len() / whole * cuts, self.cost, &|bands| {
            let (mut own, mut stages) = (T::default(), [Stage::default(), Stage::default()]);
            for band in bands {
                let (base, start) = (band / cuts * whole, band % cuts * most);
                let range = base + start..base + whole.min(start + most);
                let targets = walks
                    .iter()
                    .zip(&mut stages)
                    .map(|(walk, stage)| walk.write(range.clone(), range.len(), stage));
                let targets: SmallVec<[_; 2]> = targets.collect();
                fill(
                    &mut own,
                    range.clone(),
                    &targets.iter().map(|target| target.span).collect::<SmallVec<[_; 2]>>(),
                );
                targets.into_iter().for_each(|target| target.finish());
            }
        });
    }
}
