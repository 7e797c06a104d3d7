//! Reductions over any axes, in one pass over the input.
//!
//! ```text
//! for each result:
//!     state = START
//!     for each of its terms:
//!         state = add(state, term)
//!     result = finish(state)
//! ```
//!
//! A [`plan`] cuts the results into patches, and [`traverse`] feeds their rows to a [`kernel`],
//! which adds them up as a [`reducer`] says. This file deals with what the plan does not:
//!
//! - A broadcast axis is read only once, and [`Reduction::repeats`] says what that left out.
//! - Results that would be scattered over the output are buffered in the order in which they come,
//!   and then transposed.

mod kernel;
mod number;
mod plan;
mod reducer;
mod runs;
mod traverse;

pub use number::Number;
use plan::{Needs, OUTPUT, POSITION, Plan, Strides};

pub use reducer::{Finish, Lanes, Partial, Reducer, SHORT_ROW, State};
pub use runs::Runs;
use smallvec::SmallVec;
use traverse::{Arithmetic, Traversal};

use super::{SpanMut, map};
use crate::runtime::context::Context;
use crate::runtime::scratch::large_buffer;
use crate::tensor::error::Result;
use crate::tensor::error::ensure;
use crate::tensor::layout::{self, Dims};
use crate::tensor::view::{View, ViewMut};

/// Up to this many results are written where they belong, in whatever order.
const FEW_RESULTS: usize = 64;
/// The most results that are buffered to be transposed, which bounds the working memory.
const MOST_BUFFERED: usize = 1 << 19;

/// A tensor, and the axes to reduce it over.
pub struct Reduction<'a> {
    x: &'a View<'a>,
    reduced: SmallVec<[bool; 6]>,
    /// The terms that are read for each result.
    pub terms: usize,
    /// How often each of those terms counts in its result. It is over 1 if a reduced axis is broadcast,
    /// since such an axis is read only once.
    pub repeats: usize,
}

impl<'a> Reduction<'a> {
    /// If `dims` is empty, all the axes are reduced.
    pub fn new(x: &'a View<'a>, dims: &[isize]) -> Result<Self> {
        let mut reduced = SmallVec::<[bool; 6]>::from_elem(dims.is_empty(), x.sizes().len().max(1));
        for &dim in dims {
            let axis = x.axis(dim)?;
            ensure!(!reduced[axis], "dim {axis} appears multiple times in the list of dims");
            reduced[axis] = true;
        }
        let (mut terms, mut repeats) = (1, 1);
        for axis in (0..x.sizes().len()).filter(|&axis| reduced[axis]) {
            let repeated = x.strides()[axis] == 0 && !x.is_empty();
            *if repeated { &mut repeats } else { &mut terms } *= x.sizes()[axis];
        }
        Ok(Self { x, reduced, terms, repeats })
    }

    /// The shape of the results.
    pub fn result_sizes(&self, keepdim: bool) -> Dims {
        let axes = self.x.sizes().iter().zip(&self.reduced);
        axes.filter_map(|(&size, &reduced)| if reduced { keepdim.then_some(1) } else { Some(size) })
            .collect()
    }

    /// Writes the results. The `outputs` have the shape of the input, with each reduced dim either
    /// dropped or of length 1.
    pub fn run<R: Reducer>(
        &self,
        context: &Context,
        reducer: R,
        finish: &dyn Finish<R::Partial>,
        outputs: &mut [&mut ViewMut],
    ) -> Result<()> {
        assert_eq!(size_of::<R::Element>(), self.x.dtype().size());
        let kernel: kernel::Kernel<_> = &|job| kernel::accumulate(reducer, job);
        self.run_erased(context, Arithmetic { kernel, finish }, outputs)
    }

    fn run_erased<P: Partial>(
        &self,
        context: &Context,
        arithmetic: Arithmetic<P>,
        outputs: &mut [&mut ViewMut],
    ) -> Result<()> {
        let sizes = self.x.sizes();
        let first = &outputs[0].view;
        let keepdim = first.sizes().len() == sizes.len();
        // The axes of the input that the outputs have too.
        let present: Dims =
            (0..sizes.len()).filter(|&axis| keepdim || !self.reduced[axis]).collect();
        let shape_of = |sizes: &[usize]| -> Dims {
            present.iter().map(|&axis| if self.reduced[axis] { 1 } else { sizes[axis] }).collect()
        };
        outputs.iter().try_for_each(|out| out.view.expect_shape("out", &shape_of(sizes)))?;
        if first.is_empty() {
            return Ok(());
        }
        if self.x.is_empty() {
            for (index, out) in outputs.iter_mut().enumerate() {
                let mut bytes = [0; 8];
                let dtype = out.view.dtype();
                arithmetic.finish.finish(
                    index,
                    &[State::START],
                    SpanMut::of_mut(&mut bytes[..dtype.size()]),
                );
                // SAFETY: a scalar's one element lies in those bytes.
                let result = unsafe { View::from_raw(bytes.as_ptr(), dtype, &[], &[]) }?;
                map::copy(context, &result, out);
            }
            return Ok(());
        }

        // Unless the results come out in the outputs' order, they are buffered in the input's and
        // then transposed. Along a kept axis that is broadcast, all are the same, and one is
        // buffered.
        let input = self.x.distinct();
        let shape = shape_of(input.sizes());
        let results = input.len() / self.terms;
        let along: Dims = present.iter().map(|&axis| input.strides()[axis]).collect();
        let order = layout::memory_order(&shape, &along);
        let in_order =
            results <= FEW_RESULTS || order == layout::memory_order(&shape, first.strides());
        let traverse = |outputs: &[&mut ViewMut]| {
            let strides = self.strides(&present, outputs[0].view.strides(), P::INDEXED);
            let plan = Plan::new(input.sizes(), &strides, Needs::of::<P>());
            Traversal::run(context, &plan, &input, outputs, arithmetic);
        };
        let alike = outputs.iter().all(|out| out.view.strides() == first.strides());
        if results == first.len() && in_order && alike {
            traverse(outputs);
            return Ok(());
        }
        if results > MOST_BUFFERED {
            let cut = (0..shape.len()).max_by_key(|&axis| shape[axis]).expect("there are results");
            for half in [0..shape[cut] / 2, shape[cut] / 2..shape[cut]] {
                let x = &self.x.narrow(present[cut], half.clone());
                let mut halves: SmallVec<[_; 2]> =
                    outputs.iter_mut().map(|out| out.narrow(cut, half.clone())).collect();
                let halves = &mut halves.iter_mut().collect::<SmallVec<[_; 2]>>();
                Reduction { x, reduced: self.reduced.clone(), ..*self }
                    .run_erased(context, arithmetic, halves)?;
            }
            return Ok(());
        }
        let strides = layout::packed(&shape, order.into_iter());
        let (mut rooms, mut buffers): (SmallVec<[_; 2]>, SmallVec<[_; 2]>) = Default::default();
        for dtype in outputs.iter().map(|out| out.view.dtype()) {
            let words = results.saturating_mul(dtype.size()).div_ceil(size_of::<u64>());
            let mut room = large_buffer::<u64>(words, || format!("reorder {results} results"))?;
            let data = room.as_mut_ptr().cast();
            // SAFETY: the room, which `rooms` keeps, holds that many results. All are written
            // before any is copied.
            buffers.push(unsafe { ViewMut::from_raw(data, dtype, &shape, &strides) }?);
            rooms.push(room);
        }
        traverse(&buffers.iter_mut().collect::<SmallVec<[_; 2]>>());
        buffers.iter().zip(outputs).for_each(|(buffer, out)| map::copy(context, &buffer.view, out));
        Ok(())
    }

    /// Each axis's strides, for an output that has the `present` axes with the strides `to`.
    fn strides(&self, present: &[usize], to: &[usize], indexed: bool) -> SmallVec<[Strides; 6]> {
        let mut all: SmallVec<[Strides; 6]> =
            self.x.strides().iter().map(|&from| [from, 0, 0]).collect();
        for (&axis, &stride) in present.iter().zip(to).filter(|(axis, _)| !self.reduced[**axis]) {
            all[axis][OUTPUT] = stride;
        }
        let mut positions = usize::from(indexed);
        for axis in (0..all.len()).rev().filter(|&axis| self.reduced[axis]) {
            all[axis][POSITION] = positions;
            positions *= self.x.sizes()[axis];
        }
        all
    }
}
