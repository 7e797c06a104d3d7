//! A call of an ATen op as the C++ layer hands it over, and the services that only torch can give.
//! All of the overrides' pointers are here.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Deref;

use symsum_base::abi::SymsumExecutor;
use symsum_base::abi::SymsumTensor;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Error, Result};
use symsum_base::tensor::layout::{Dims, packed, row_major};
use symsum_base::tensor::view::{View, ViewMut};
use symsum_random::SymsumTwister;

/// Which fields of a `SymsumArgument` hold its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum SymsumKind {
    /// None: the argument is absent.
    Absent = 0,
    /// `integer`.
    Bool,
    /// `integer`.
    Integer,
    /// `real`.
    Real,
    /// `integer`, which is a `SymsumDtype` only if the kernels have that dtype.
    Dtype,
    /// `len` of `int64_t` at `items`.
    Integers,
    /// `len` of `SymsumArgument` at `items`, such as a list of tensors.
    List,
    /// `len` bytes at `items`.
    Text,
    /// `operand`.
    Tensor,
    /// `items`, which is torch's generator.
    Generator,
    /// None: a tensor that is not simply its memory, such as a sparse or a negated one.
    UnusualTensor,
    /// None: anything else, such as a complex number.
    Other,
}

/// When an override's results are torch's, bit for bit, but for the payload of a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum SymsumExactness {
    /// It makes no such promise.
    Never = 0,
    /// Whenever the call asks for it. It declines the calls on which it could not.
    Sometimes,
    /// On every call.
    Always,
}

/// The order of a tensor's axes in memory, by torch's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum SymsumFormat {
    /// Neither of the others.
    Neither = 0,
    /// Row-major.
    Contiguous,
    /// With axis 1 innermost.
    ChannelsLast,
}

impl SymsumFormat {
    /// Those of a new tensor in this format.
    pub(crate) fn strides(self, sizes: &[usize]) -> Dims {
        match self {
            Self::ChannelsLast => packed(sizes, [0].into_iter().chain(2..sizes.len()).chain([1])),
            _ => row_major(sizes),
        }
    }
}

/// One of torch's tensors.
#[repr(C)]
pub struct SymsumOperand {
    /// Its `TensorImpl`. With NULL, it is only sizes and strides.
    pub handle: *mut c_void,
    /// Its dtype is a `SymsumDtype` only if the kernels have it.
    pub tensor: SymsumTensor,
    /// The same number for tensors that share a storage.
    pub storage: usize,
    /// Whether it has no gaps and no overlap.
    pub dense: bool,
    /// The format that it is contiguous in. Row-major comes first.
    pub format: SymsumFormat,
    /// The format that torch gives the results of image ops on it.
    pub suggested: SymsumFormat,
}

/// An argument of an op.
#[repr(C)]
pub struct SymsumArgument {
    pub kind: SymsumKind,
    pub integer: i64,
    pub real: f64,
    pub items: *const c_void,
    pub len: usize,
    pub operand: SymsumOperand,
    /// The layer leaves it 0. It records how the override has taken a tensor.
    pub claim: Cell<SymsumClaim>,
}

/// How an override has taken a tensor. As with Rust's borrows, it may read one many times over, or
/// else take it once, to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum SymsumClaim {
    Untouched = 0,
    Read,
    Written,
}

/// A family of distributions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum SymsumLaw {
    /// `bernoulli_(p)`.
    Bernoulli = 0,
    /// `uniform_(from, to)`.
    Uniform,
    /// `normal_(mean, std)`.
    Normal,
    /// `exponential_(rate)`.
    Exponential,
    /// `random_(from, to)`.
    Integers,
}

/// A vector for torch's own kernel to draw.
#[repr(C)]
pub struct SymsumRehearsal {
    pub law: SymsumLaw,
    pub parameters: [f64; 2],
    pub dtype: u32,
    pub len: i64,
}

/// `out = alpha * a @ b + beta * addend`, for batches of matrices.
#[repr(C)]
pub struct SymsumProduct {
    pub a: SymsumTensor,
    pub b: SymsumTensor,
    /// It has the shape of `out`, and is not read if `beta` is 0.
    pub addend: SymsumTensor,
    pub alpha: f32,
    pub beta: f32,
    pub out: SymsumTensor,
}

/// A `topk` along the rows of the matrix `x`, of which only those with some `numbers` are wanted.
#[repr(C)]
pub struct SymsumTop {
    pub x: SymsumTensor,
    pub numbers: SymsumTensor,
    pub largest: bool,
    pub values: SymsumTensor,
    pub indices: SymsumTensor,
}

/// A view for torch to read, or to write if it is that of a `ViewMut`. It must not outlive `x`.
fn lend(x: &View) -> SymsumTensor {
    let layout = SymsumOperand::outline(x.sizes(), Some(x.strides())).tensor;
    SymsumTensor { data: x.as_ptr().cast_mut().cast(), dtype: x.dtype() as u32, ..layout }
}

/// Stands for a result's number where a tensor is only working memory.
pub const SYMSUM_SCRATCH: usize = 3;

/// Each takes the call's `torch` first, and sets its last argument. If torch raises, it returns
/// false, and the layer raises that again once the override has returned.
#[repr(C)]
pub struct SymsumServices {
    /// Makes the numbered result with the dtype, sizes and strides of `like`; or resizes the call's
    /// `out=` for it, as torch would.
    pub allocate: unsafe extern "C" fn(
        torch: *mut c_void,
        result: usize,
        like: &SymsumTensor,
        made: *mut SymsumOperand,
    ) -> bool,
    /// The same, laid out as torch's iterator would for `count` inputs that broadcast. For an `out=`
    /// of another dtype it makes a tensor that the layer converts to that afterwards.
    pub allocate_for: unsafe extern "C" fn(
        torch: *mut c_void,
        result: usize,
        dtype: u32,
        inputs: *const SymsumOperand,
        count: usize,
        made: *mut SymsumOperand,
    ) -> bool,
    /// What to write to, for an argument that the op changes.
    pub writable: unsafe extern "C" fn(
        torch: *mut c_void,
        handle: *mut c_void,
        made: *mut SymsumOperand,
    ) -> bool,
    /// A copy in another dtype.
    pub convert: unsafe extern "C" fn(
        torch: *mut c_void,
        handle: *mut c_void,
        dtype: u32,
        made: *mut SymsumOperand,
    ) -> bool,
    /// The dtype in which two tensors meet.
    pub promote: unsafe extern "C" fn(
        torch: *mut c_void,
        a: *mut c_void,
        b: *mut c_void,
        dtype: *mut u32,
    ) -> bool,
    /// Runs torch's own kernel, and makes its results the call's.
    pub run_kernel: unsafe extern "C" fn(torch: *mut c_void) -> bool,
    /// Writes a batch of products of 16-bit floats, by way of torch's float32 kernel.
    pub multiply_in_float32:
        unsafe extern "C" fn(torch: *mut c_void, product: &SymsumProduct) -> bool,
    /// Has torch's `topk` write some rows of the results.
    pub top_of_rows: unsafe extern "C" fn(torch: *mut c_void, top: &SymsumTop) -> bool,
    /// Takes the lock of a generator, or with NULL of the default one, and reads its state.
    pub lock_generator: unsafe extern "C" fn(
        torch: *mut c_void,
        generator: *const c_void,
        state: *mut SymsumTwister,
    ) -> bool,
    /// Gives that generator a new state, and lets it go.
    pub unlock_generator:
        unsafe extern "C" fn(torch: *mut c_void, state: *const SymsumTwister) -> bool,
    /// Has torch's own kernel draw from a private generator with this state, which it moves on.
    pub rehearse: unsafe extern "C" fn(
        torch: *mut c_void,
        draw: *const SymsumRehearsal,
        state: *mut SymsumTwister,
        made: *mut SymsumOperand,
    ) -> bool,
}

/// A call of an op. It, and every tensor that the services make, lasts until the override returns.
#[repr(C)]
pub struct SymsumCall {
    /// In the order of the op's schema.
    pub arguments: *const SymsumArgument,
    pub count: usize,
    /// How many of the last arguments are `out=` tensors.
    pub outs: usize,
    /// Whether the op writes to its first argument.
    pub in_place: bool,
    /// Whether only torch's bits will do.
    pub exact: bool,
    /// Replaces every threshold, unless it is negative.
    pub min_elements: i64,
    /// Torch's default dtype.
    pub default_dtype: u32,
    /// Its major and minor version.
    pub version: [u32; 2],
    pub thread_count: u32,
    pub threads: *const SymsumExecutor,
    pub services: *const SymsumServices,
    pub torch: *mut c_void,
}

// Only the layer makes a `SymsumCall` or a `SymsumArgument`, and each is as its comments say. Every
// `unsafe` block below rests on that.

/// A tensor argument of a dtype that the kernels have.
#[derive(Clone)]
pub(crate) struct Tensor<'a> {
    view: View<'a>,
    handle: *mut c_void,
    storage: usize,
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

impl Tensor<'_> {
    /// Whether resizing one could move the memory of the other.
    pub fn shares_storage(&self, other: &Tensor) -> bool {
        self.storage == other.storage
    }

    /// It as an input of torch's iterator.
    pub(super) fn operand(&self) -> SymsumOperand {
        SymsumOperand { handle: self.handle, ..SymsumOperand::outline(&[], None) }
    }
}

/// A tensor argument that the override may go on to write. There is only ever one for an argument,
/// and then no [`Tensor`].
pub(crate) struct Written<'a>(Tensor<'a>);

impl<'a> Written<'a> {
    /// It as it is now. No view of this can outlast the start of writing.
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
        let (format, suggested) = (SymsumFormat::Neither, SymsumFormat::Neither);
        Self { handle: std::ptr::null_mut(), tensor, storage: 0, dense: false, format, suggested }
    }

    #[inline]
    fn to_tensor<'a>(&self) -> Option<Tensor<'a>> {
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

    /// Empty, unless it is of that kind.
    pub(super) fn integers(&self) -> &[isize] {
        let len = if self.kind == SymsumKind::Integers { self.len } else { 0 };
        // SAFETY: see above; the layer is built only for 64 bits.
        unsafe { slice(self.items.cast(), len) }
    }

    /// Empty, unless it is of that kind.
    pub(super) fn text(&self) -> &[u8] {
        let len = if self.kind == SymsumKind::Text { self.len } else { 0 };
        // SAFETY: see above.
        unsafe { slice(self.items.cast(), len) }
    }

    /// Empty, unless it is of that kind.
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

    /// `strides` of none are row-major.
    pub(super) fn allocate(
        &self,
        result: usize,
        dtype: DType,
        (sizes, strides): (&[usize], Option<&[usize]>),
    ) -> Result<ViewMut<'_>> {
        let layout = SymsumOperand::outline(sizes, strides).tensor;
        let like = &SymsumTensor { dtype: dtype as u32, ..layout };
        // SAFETY: the sizes and strides last for this call.
        let made =
            self.made(|to| unsafe { (self.services().allocate)(self.torch, result, like, to) });
        // SAFETY: it is new, or an `out=` that the writer hands out once.
        unsafe { ViewMut::checked(made?.view) }
    }

    pub(super) fn allocate_for(
        &self,
        result: usize,
        dtype: DType,
        inputs: &[SymsumOperand],
    ) -> Result<ViewMut<'_>> {
        let (service, first) = (self.services().allocate_for, inputs.as_ptr());
        // SAFETY: each input is one of the call's tensors, or an outline.
        let made = self.made(|to| unsafe {
            service(self.torch, result, dtype as u32, first, inputs.len(), to)
        });
        // SAFETY: as in `allocate`.
        unsafe { ViewMut::checked(made?.view) }
    }

    pub(super) fn writable(&self, Written(x): Written) -> Result<ViewMut<'_>> {
        // SAFETY: it is one of the call's tensors. Its memory may move, but every view of it has
        // borrowed the `Written`, and so is gone.
        let made = self.made(|to| unsafe { (self.services().writable)(self.torch, x.handle, to) });
        // SAFETY: as above, and the writer has checked that no tensor that is read overlaps it.
        unsafe { ViewMut::checked(made?.view) }
    }

    pub(super) fn convert(&self, x: &Tensor, dtype: DType) -> Result<Tensor<'_>> {
        // SAFETY: it is one of the call's tensors.
        self.made(|to| unsafe { (self.services().convert)(self.torch, x.handle, dtype as u32, to) })
    }

    pub(super) fn promote(&self, a: &Tensor, b: &Tensor) -> Option<DType> {
        let mut dtype = 0;
        // SAFETY: they are two of the call's tensors.
        unsafe { (self.services().promote)(self.torch, a.handle, b.handle, &raw mut dtype) }
            .then(|| DType::from_code(dtype))?
    }

    pub(super) fn run_kernel(&self) -> Result<()> {
        // SAFETY: see above. The tensors that it replaces as results stay alive.
        unsafe { (self.services().run_kernel)(self.torch) }.then_some(()).ok_or_else(torch_raised)
    }

    pub(super) fn multiply_in_float32(
        &self,
        [a, b, addend]: [&View; 3],
        [alpha, beta]: [f32; 2],
        out: &mut ViewMut,
    ) -> Result<()> {
        let [a, b, addend, out] = [a, b, addend, out.as_view()].map(lend);
        let product = SymsumProduct { a, b, addend, alpha, beta, out };
        // SAFETY: the views last for this call, and torch writes only `out`.
        unsafe { (self.services().multiply_in_float32)(self.torch, &product) }
            .then_some(())
            .ok_or_else(torch_raised)
    }

    pub(super) fn top_of_rows(
        &self,
        [x, numbers]: [&View; 2],
        largest: bool,
        [values, indices]: [&mut ViewMut; 2],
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
        let given = self.split().0.iter().find(|own| own.kind == SymsumKind::Generator);
        let (handle, mut state) =
            (given.map_or(std::ptr::null(), |own| own.items), SymsumTwister::default());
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
