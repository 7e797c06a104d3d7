//! Calls of the services that only torch can give, such as allocating a result.
//!
//! Only the C++ layer makes a `SymsumCall` or a `SymsumArgument`, and each is as its comments in
//! `abi.rs` say. Every `unsafe` block below rests on that.

use super::abi::{
    SymsumCall, SymsumKind, SymsumOperand, SymsumRehearsal, SymsumServices, SymsumTop,
};
use super::{Tensor, Written};
use symsum_base::abi::{SymsumExecutor, SymsumTensor};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Error, Result};
use symsum_base::tensor::view::{View, ViewMut};
use symsum_random::SymsumTwister;

/// A view for torch to read, or to write if it is that of a `ViewMut`. It must not outlive `x`.
fn lend(x: &View) -> SymsumTensor {
    let layout = SymsumOperand::outline(x.sizes(), Some(x.strides())).tensor;
    SymsumTensor { data: x.as_ptr().cast_mut().cast(), dtype: x.dtype() as u32, ..layout }
}

impl SymsumCall {
    pub(super) fn threads(&self) -> &SymsumExecutor {
        // SAFETY: see above.
        unsafe { &*self.threads }
    }

    fn services(&self) -> &SymsumServices {
        // SAFETY: see above.
        unsafe { &*self.services }
    }

    /// The tensor that a service makes.
    fn made(&self, service: impl FnOnce(*mut SymsumOperand) -> bool) -> Result<Tensor<'_>> {
        let mut made = SymsumOperand::outline(&[], None);
        service(&raw mut made).then(|| made.to_tensor()).flatten().ok_or_else(torch_raised)
    }

    /// Makes the numbered result, which is row-major if there are no `strides`.
    pub(super) fn allocate(
        &self,
        result: usize,
        dtype: DType,
        sizes: &[usize],
        strides: Option<&[usize]>,
    ) -> Result<ViewMut<'_>> {
        let layout = SymsumOperand::outline(sizes, strides).tensor;
        let like = &SymsumTensor { dtype: dtype as u32, ..layout };
        // SAFETY: the sizes and strides last for this call.
        let made =
            self.made(|to| unsafe { (self.services().allocate)(self.torch, result, like, to) });
        // SAFETY: it is new, or an `out=` that the writer hands out once.
        unsafe { ViewMut::checked(made?.into_view()) }
    }

    pub(super) fn allocate_for(
        &self,
        result: usize,
        dtype: DType,
        inputs: &[SymsumOperand],
    ) -> Result<ViewMut<'_>> {
        let service = self.services().allocate_for;
        let first = inputs.as_ptr();
        // SAFETY: each input is one of the call's tensors, or an outline.
        let made = self.made(|to| unsafe {
            service(self.torch, result, dtype as u32, first, inputs.len(), to)
        });
        // SAFETY: as in `allocate`.
        unsafe { ViewMut::checked(made?.into_view()) }
    }

    pub(super) fn writable(&self, x: Written) -> Result<ViewMut<'_>> {
        let x = x.into_tensor();
        // SAFETY: it is one of the call's tensors. Its memory may move, but every view of it has
        // borrowed the `Written`, and so is gone.
        let made =
            self.made(|to| unsafe { (self.services().writable)(self.torch, x.handle(), to) });
        // SAFETY: as above, and the writer has checked that no tensor that is read overlaps it.
        unsafe { ViewMut::checked(made?.into_view()) }
    }

    pub(super) fn convert(&self, x: &Tensor, dtype: DType) -> Result<Tensor<'_>> {
        // SAFETY: it is one of the call's tensors.
        self.made(|to| unsafe {
            (self.services().convert)(self.torch, x.handle(), dtype as u32, to)
        })
    }

    pub(super) fn promote(&self, a: &Tensor, b: &Tensor) -> Option<DType> {
        let mut dtype = 0;
        // SAFETY: they are two of the call's tensors.
        unsafe { (self.services().promote)(self.torch, a.handle(), b.handle(), &raw mut dtype) }
            .then(|| DType::from_code(dtype))?
    }

    pub(super) fn run_kernel(&self) -> Result<()> {
        // SAFETY: see above. The tensors that it replaces as results stay alive.
        unsafe { (self.services().run_kernel)(self.torch) }.then_some(()).ok_or_else(torch_raised)
    }

    pub(super) fn top_of_rows(
        &self,
        x: &View,
        numbers: &View,
        largest: bool,
        values: &mut ViewMut,
        indices: &mut ViewMut,
    ) -> Result<()> {
        let [x, numbers, values, indices] =
            [x, numbers, values.as_view(), indices.as_view()].map(lend);
        let top = SymsumTop { x, numbers, largest, values, indices };
        // SAFETY: the views last for this call, and torch writes only the last two.
        unsafe { (self.services().top_of_rows)(self.torch, &top) }
            .then_some(())
            .ok_or_else(torch_raised)
    }

    /// If `draw` fails or panics, the layer lets the generator go unchanged.
    pub(super) fn with_generator(
        &self,
        draw: impl FnOnce(&mut SymsumTwister) -> Result<()>,
    ) -> Result<()> {
        let given = self.split().0.iter().find(|argument| argument.kind == SymsumKind::Generator);
        let handle = given.map_or(std::ptr::null(), |argument| argument.items);
        let mut state = SymsumTwister::default();
        // SAFETY: it is the call's own generator, or NULL.
        unsafe { (self.services().lock_generator)(self.torch, handle, &raw mut state) }
            .then_some(())
            .ok_or_else(torch_raised)?;
        draw(&mut state)?;
        // SAFETY: it was locked above.
        unsafe { (self.services().unlock_generator)(self.torch, &raw const state) }
            .then_some(())
            .ok_or_else(torch_raised)
    }

    pub(super) fn rehearse(
        &self,
        draw: &SymsumRehearsal,
        state: &mut SymsumTwister,
    ) -> Result<Tensor<'_>> {
        // SAFETY: both last for this call.
        self.made(|to| unsafe { (self.services().rehearse)(self.torch, draw, state, to) })
    }
}

fn torch_raised() -> Error {
    Error::Invalid("torch could not make a tensor".into())
}
