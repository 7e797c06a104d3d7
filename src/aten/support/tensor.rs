//! The tensors and lists among a call's arguments, as safe Rust sees them.
//!
//! Only the C++ layer makes a `SymsumCall` or a `SymsumArgument`, and each is as its comments in
//! `abi.rs` say. Every `unsafe` block below rests on that.

use std::ffi::c_void;
use std::ops::Deref;

use super::abi::{
    SymsumArgument, SymsumCall, SymsumClaim, SymsumFormat, SymsumKind, SymsumOperand,
};
use symsum_base::abi::SymsumTensor;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::view::View;

/// A tensor argument of a dtype that the kernels have.
#[derive(Clone)]
pub(crate) struct Tensor<'a> {
    view: View<'a>,
    handle: *mut c_void,
    storage: usize,
    /// These three are as in [`SymsumOperand`].
    pub is_dense: bool,
    pub format: SymsumFormat,
    pub suggested: SymsumFormat,
}

impl<'a> Deref for Tensor<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

impl<'a> Tensor<'a> {
    /// Its elements, without what else torch knows of it.
    pub(super) fn into_view(self) -> View<'a> {
        self.view
    }

    /// Whether resizing one could move the memory of the other.
    pub fn shares_storage(&self, other: &Tensor) -> bool {
        self.storage == other.storage
    }

    /// Torch's `TensorImpl`, for a service.
    pub(super) fn handle(&self) -> *mut c_void {
        self.handle
    }

    /// This tensor as an input of torch's iterator.
    pub(super) fn operand(&self) -> SymsumOperand {
        SymsumOperand { handle: self.handle, ..SymsumOperand::outline(&[], None) }
    }
}

/// A tensor argument that the override may go on to write. There is only ever one for an argument,
/// and then no [`Tensor`].
pub(crate) struct Written<'a>(Tensor<'a>);

impl<'a> Written<'a> {
    /// The tensor before it is written. No view of this can outlast the start of writing.
    pub fn tensor(&self) -> &Tensor<'_> {
        &self.0
    }

    /// Gives up the right to write it.
    pub fn into_tensor(self) -> Tensor<'a> {
        self.0
    }
}

impl SymsumOperand {
    /// Only a layout, which is row-major with no `strides`. It must not outlive them.
    pub(super) fn outline(sizes: &[usize], strides: Option<&[usize]>) -> Self {
        let tensor = SymsumTensor {
            data: std::ptr::null_mut(),
            dtype: 0,
            rank: sizes.len(),
            sizes: sizes.as_ptr().cast(),
            strides: strides.map_or(std::ptr::null(), |strides| strides.as_ptr().cast()),
        };
        let format = SymsumFormat::Neither;
        let suggested = SymsumFormat::Neither;
        Self { handle: std::ptr::null_mut(), tensor, storage: 0, dense: false, format, suggested }
    }

    #[inline]
    pub(super) fn to_tensor<'a>(&self) -> Option<Tensor<'a>> {
        let SymsumTensor { data, dtype, rank, sizes, strides } = self.tensor;
        // SAFETY: torch's sizes and strides are never negative, and the layer has checked that the
        // elements lie in the storage, which lasts for the call.
        let view = unsafe {
            let [sizes, strides] = [sizes, strides].map(|numbers| slice(numbers.cast(), rank));
            View::from_raw(data.cast(), DType::from_code(dtype)?, sizes, strides).ok()?
        };
        let Self { handle, storage, dense: is_dense, format, suggested, .. } = *self;
        Some(Tensor { view, handle, storage, is_dense, format, suggested })
    }
}

/// # Safety
/// Unless `len` is 0, so many values lie at `data` for `'a`.
unsafe fn slice<'a, T>(data: *const T, len: usize) -> &'a [T] {
    // SAFETY: promised by the caller.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, len) } }
}

impl SymsumArgument {
    /// Nothing, unless it is a tensor whose dtype the kernels have.
    #[inline]
    pub(super) fn tensor(&self) -> Option<Tensor<'_>> {
        (self.kind == SymsumKind::Tensor).then(|| self.operand.to_tensor())?
    }

    /// The same, for the override to read, unless it has taken it to write.
    #[inline]
    pub(super) fn claim_to_read(&self) -> Option<Tensor<'_>> {
        assert!(self.claim.replace(SymsumClaim::Read) != SymsumClaim::Written, "it is written");
        self.tensor()
    }

    /// The same, for the override to write, unless it has taken it before.
    #[inline]
    pub(super) fn claim_to_write(&self) -> Option<Written<'_>> {
        assert!(self.claim.replace(SymsumClaim::Written) == SymsumClaim::Untouched, "it is taken");
        self.tensor().map(Written)
    }

    /// Empty if the argument is of another kind.
    pub(super) fn integers(&self) -> &[isize] {
        let len = if self.kind == SymsumKind::Integers { self.len } else { 0 };
        // SAFETY: see above; the layer is built only for 64 bits.
        unsafe { slice(self.items.cast(), len) }
    }

    /// Empty if the argument is of another kind.
    pub(super) fn text(&self) -> &[u8] {
        let len = if self.kind == SymsumKind::Text { self.len } else { 0 };
        // SAFETY: see above.
        unsafe { slice(self.items.cast(), len) }
    }

    /// Empty if the argument is of another kind.
    pub(super) fn list(&self) -> &[Self] {
        let len = if self.kind == SymsumKind::List { self.len } else { 0 };
        // SAFETY: see above.
        unsafe { slice(self.items.cast(), len) }
    }
}

impl SymsumCall {
    /// The arguments, and then the `out=` tensors.
    pub(super) fn split(&self) -> (&[SymsumArgument], &[SymsumArgument]) {
        // SAFETY: see above.
        unsafe { slice(self.arguments, self.count) }.split_at(self.count - self.outs)
    }

    /// All of those, and the items of any lists among them.
    pub(super) fn all_arguments(&self) -> impl Iterator<Item = &SymsumArgument> {
        let (arguments, outs) = self.split();
        arguments.iter().chain(arguments.iter().flat_map(SymsumArgument::list)).chain(outs)
    }

    /// Whether a tensor that the override has taken to read lies among the elements of `x`.
    pub(super) fn reads_memory_of(&self, x: &View) -> bool {
        let read = self.all_arguments().filter(|other| other.claim.get() == SymsumClaim::Read);
        read.filter_map(SymsumArgument::tensor).any(|other| other.overlaps(x))
    }
}
