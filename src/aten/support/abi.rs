//! The C types: a call of an ATen op as the C++ layer hands it over, and the services that only
//! torch can give. The layer's header is generated from this file.
//!
//! Their pointers are followed only in `tensor.rs` and `services.rs`.

use std::cell::Cell;
use std::ffi::c_void;

use symsum_base::abi::SymsumExecutor;
use symsum_base::abi::SymsumTensor;
use symsum_base::tensor::layout::{Dims, packed, row_major};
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

/// A `topk` along the rows of the matrix `x`, of which only those with some `numbers` are wanted.
#[repr(C)]
pub struct SymsumTop {
    pub x: SymsumTensor,
    pub numbers: SymsumTensor,
    pub largest: bool,
    pub values: SymsumTensor,
    pub indices: SymsumTensor,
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
    /// Whether a convolution may use Winograd's method.
    pub winograd: bool,
    /// Whether torch has oneDNN, and the program has left it on.
    pub onednn: bool,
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
