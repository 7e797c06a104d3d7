//! The operators on `tch` tensors, through `torch.ops.symsum`, so with autograd.
//!
//! ```no_run
//! use tch::{Device, Kind, Tensor};
//!
//! let x = Tensor::randn([8, 64], (Kind::Float, Device::Cpu)).set_requires_grad(true);
//! symsum::torch::symsum(&x, 1)?.sum(Kind::Float).backward();
//! # Ok::<(), tch::TchError>(())
//! ```

mod switch;

use std::pin::Pin;

pub use switch::{Acceleration, accelerate, calls_taken, empty_cache, is_accelerated};
use tch::{Kind, TchError, Tensor};

use crate::{Comparison, Pairs, Predicate, Value};

#[cxx::bridge(namespace = "symsum::bridge")]
mod ffi {
    unsafe extern "C++" {
        include!("bridge/call.h");

        type Tensor;
        type Call;

        fn new_call() -> UniquePtr<Call>;
        fn tensor(self: Pin<&mut Call>, value: &Tensor);
        fn integer(self: Pin<&mut Call>, value: i64);
        fn real(self: Pin<&mut Call>, value: f64);
        fn boolean(self: Pin<&mut Call>, value: bool);
        fn text(self: Pin<&mut Call>, value: &str);
        fn integers(self: Pin<&mut Call>, values: &[i64]);
        fn none(self: Pin<&mut Call>);
        fn run(self: Pin<&mut Call>, name: &str) -> Result<UniquePtr<Tensor>>;

        fn swap_acceleration(
            enabled: &mut bool,
            skip: &mut Vec<String>,
            least: &mut i64,
            exact: &mut bool,
        ) -> Result<()>;
        fn override_names() -> Result<Vec<String>>;
        fn calls_taken(name: &str) -> Result<i64>;
        #[namespace = "symsum"]
        fn is_accelerated() -> Result<bool>;
        #[namespace = "symsum"]
        fn empty_cache() -> Result<()>;
    }
}

/// A tensor, or what torch raised.
pub type Result = std::result::Result<Tensor, TchError>;

enum Argument<'a> {
    Tensor(&'a Tensor),
    Int(i64),
    Real(f64),
    Bool(bool),
    Text(&'a str),
    Ints(&'a [i64]),
    None,
}
use Argument as A;

fn raised(error: cxx::Exception) -> TchError {
    TchError::Torch(error.what().into())
}

fn call(name: &str, arguments: &[Argument]) -> Result {
    let mut call = ffi::new_call();
    for argument in arguments {
        let call: Pin<&mut ffi::Call> = call.pin_mut();
        match *argument {
            // SAFETY: a `tch` tensor points to a live `at::Tensor`.
            A::Tensor(tensor) => call.tensor(unsafe { &*tensor.as_ptr().cast() }),
            A::Int(value) => call.integer(value),
            A::Real(value) => call.real(value),
            A::Bool(value) => call.boolean(value),
            A::Text(value) => call.text(value),
            A::Ints(values) => call.integers(values),
            A::None => call.none(),
        }
    }
    let result = call.pin_mut().run(name).map_err(raised)?;
    // SAFETY: this `at::Tensor` came from `new`, and `tch` takes it over, to `delete` it.
    Ok(unsafe { Tensor::from_ptr(result.into_raw().cast()) })
}

/// `max(x, 0) + roll(min(x, 0), C / 2)` over the `C` channels of `dim`.
pub fn symsum(x: &Tensor, dim: i64) -> Result {
    call("symsum", &[A::Tensor(x), A::Int(dim)])
}

/// [`symsum`], in place.
pub fn symsum_(x: &mut Tensor, dim: i64) -> Result {
    call("symsum_", &[A::Tensor(x), A::Int(dim)])
}

/// `softplus(x) - roll(softplus(-x), C / 2)`.
pub fn soft_symsum(x: &Tensor, dim: i64, beta: f64, threshold: f64) -> Result {
    call("soft_symsum", &[A::Tensor(x), A::Int(dim), A::Real(beta), A::Real(threshold)])
}

/// `hardtanh(x) + scale * roll(softshrink(x, 1), C / 2)`.
pub fn softshrink_hardtanh(x: &Tensor, dim: i64, scale: f64) -> Result {
    call("softshrink_hardtanh", &[A::Tensor(x), A::Int(dim), A::Real(scale)])
}

/// [`softshrink_hardtanh`], in place.
pub fn softshrink_hardtanh_(x: &mut Tensor, dim: i64, scale: f64) -> Result {
    call("softshrink_hardtanh_", &[A::Tensor(x), A::Int(dim), A::Real(scale)])
}

fn sort_pairs(name: &str, x: &Tensor, dim: i64, pairs: Pairs, descending: bool) -> Result {
    let pairs = if pairs == Pairs::Halves { "halves" } else { "adjacent" };
    call(name, &[A::Tensor(x), A::Int(dim), A::Text(pairs), A::Bool(descending)])
}

/// Sorts each pair of channels.
pub fn maxmin(x: &Tensor, dim: i64, pairs: Pairs, descending: bool) -> Result {
    sort_pairs("maxmin", x, dim, pairs, descending)
}

/// [`maxmin`], in place.
pub fn maxmin_(x: &mut Tensor, dim: i64, pairs: Pairs, descending: bool) -> Result {
    sort_pairs("maxmin_", x, dim, pairs, descending)
}

fn reduce(name: &str, x: &Tensor, dims: &[i64], keepdim: bool, dtype: Option<Kind>) -> Result {
    // Up to bfloat16, `tch` lists the kinds in the order in which torch numbers them.
    if let Some(kind) = dtype.filter(|&kind| kind as i64 > Kind::BFloat16 as i64) {
        return Err(TchError::Kind(format!("{name}: unsupported dtype {kind:?}")));
    }
    let dtype = dtype.map_or(A::None, |kind| A::Int(kind as i64));
    call(name, &[A::Tensor(x), A::Ints(dims), A::Bool(keepdim), dtype])
}

/// As torch's `sum`. No `dims` means all.
pub fn sum(x: &Tensor, dims: &[i64], keepdim: bool, dtype: Option<Kind>) -> Result {
    reduce("sum", x, dims, keepdim, dtype)
}

/// As torch's `mean`. No `dims` means all.
pub fn mean(x: &Tensor, dims: &[i64], keepdim: bool, dtype: Option<Kind>) -> Result {
    reduce("mean", x, dims, keepdim, dtype)
}

/// A number, or a tensor of one element that may want a gradient.
#[derive(Clone, Copy, Debug)]
pub enum Gamma<'a> {
    /// A constant.
    Number(f64),
    /// A tensor.
    Tensor(&'a Tensor),
}

impl From<f64> for Gamma<'_> {
    fn from(gamma: f64) -> Self {
        Self::Number(gamma)
    }
}

impl<'a> From<&'a Tensor> for Gamma<'a> {
    fn from(gamma: &'a Tensor) -> Self {
        Self::Tensor(gamma)
    }
}

fn paired(name: &str, x1: &Tensor, x2: &Tensor, gamma: Gamma) -> Result {
    let (overload, gamma) = match gamma {
        Gamma::Number(gamma) => ("", A::Real(gamma)),
        Gamma::Tensor(gamma) => (".Tensor", A::Tensor(gamma)),
    };
    call(&format!("{name}{overload}"), &[A::Tensor(x1), A::Tensor(x2), gamma])
}

/// `exp(-gamma * ((x1 - x2) ** 2).sum(-1))`; the other dims broadcast.
pub fn paired_rbf<'a>(x1: &Tensor, x2: &Tensor, gamma: impl Into<Gamma<'a>>) -> Result {
    paired("paired_rbf", x1, x2, gamma.into())
}

/// `(x1 * x2).sum(-1)`; the other dims broadcast.
pub fn paired_linear(x1: &Tensor, x2: &Tensor) -> Result {
    call("paired_linear", &[A::Tensor(x1), A::Tensor(x2)])
}

/// [`paired_rbf`] where `gamma > 1e-6`, else [`paired_linear`].
pub fn paired_kernel<'a>(x1: &Tensor, x2: &Tensor, gamma: impl Into<Gamma<'a>>) -> Result {
    paired("paired_kernel", x1, x2, gamma.into())
}

/// As torch's `nonzero`.
pub fn nonzero(x: &Tensor) -> Result {
    call("nonzero", &[A::Tensor(x)])
}

/// As torch's `count_nonzero`. No `dims` means all.
pub fn count_nonzero(x: &Tensor, dims: &[i64]) -> Result {
    call("count_nonzero", &[A::Tensor(x), A::Ints(dims)])
}

/// Torch has one kind of float scalar, which integers meet in its default dtype.
fn operands(Predicate(comparison, value): Predicate) -> (Argument<'static>, Argument<'static>) {
    let value = match value {
        Value::Int(value) => A::Int(value),
        Value::F32(value) => A::Real(value.into()),
        Value::F64(value) => A::Real(value),
    };
    (A::Text(Comparison::SYMBOLS[comparison as usize]), value)
}

/// The coordinates of the elements that meet `predicate`, or with `flat` their positions.
pub fn find(x: &Tensor, predicate: Predicate, flat: bool) -> Result {
    let (op, value) = operands(predicate);
    call("find", &[A::Tensor(x), op, value, A::Bool(flat)])
}

/// The number of elements that meet `predicate`.
pub fn count(x: &Tensor, predicate: Predicate) -> Result {
    let (op, value) = operands(predicate);
    call("count", &[A::Tensor(x), op, value])
}

/// Torch's `where`: `a` where `condition` is true, and `b` elsewhere.
pub fn select(condition: &Tensor, a: &Tensor, b: &Tensor) -> Result {
    call("where", &[A::Tensor(condition), A::Tensor(a), A::Tensor(b)])
}
