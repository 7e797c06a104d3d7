//! What overrides are written with.

pub(crate) mod abi;
mod arguments;
mod call;
mod inner_loop;
mod profile;
mod reduced;
mod sample;
mod scalar;
mod selection;
mod services;
mod short;
mod tensor;
mod window;

use std::ffi::CStr;

use abi::SymsumExactness;
pub(crate) use arguments::{Dims, Generator};
pub use call::Call;
pub(crate) use call::{Operand, Writer};
pub(crate) use inner_loop::InnerLoop;
pub use profile::Profile;
pub(crate) use profile::{lacks_product_in, profile, torch_has_wider_vectors};
pub(crate) use reduced::Reduced;
pub(crate) use sample::Sample;
pub(crate) use scalar::{Scalar, read_floats, write_floats};
pub(crate) use selection::{MaskIndex, SHORTEST_MASK, find_set};
pub use short::ShortPath;
pub(crate) use tensor::{Tensor, Written};
pub(crate) use window::{WindowArguments, count_windows, sides};

use symsum_base::tensor::error::{Error, Result};

/// A threshold that no tensor reaches. The others are constants at the top of each override's file.
/// One that counts elements is the number from which the benchmark's "forced" contender wins in
/// every case of its kind.
pub(crate) const NEVER: usize = usize::MAX;

/// The layer declines a call on fewer elements by itself, which is quicker than describing it.
const USUAL_FLOOR: usize = 1000;

/// Stands in for some overloads of torch's.
pub struct Override {
    /// What `skip` and `compare` call it. Several may share a name.
    pub name: &'static CStr,
    pub exact: SymsumExactness,
    /// Their names in ATen. An argument that one of them lacks reads as absent.
    pub overloads: &'static [&'static str],
    pub(crate) plan: Planner,
    /// It is not offered a call whose tensors, even broadcast together, have fewer elements.
    pub floor: usize,
    /// Whether it takes any call on this processor, unless the user has set a threshold.
    pub is_used: fn() -> bool,
    /// Whether its plan decides which `out=` it can write. Others are offered only a dense one of
    /// their own dtype, which shares no storage.
    pub checks_its_out: bool,
    /// Whether its plan chooses between the kernels without reading any tensor's values. The layer then
    /// remembers the shapes on which it loses.
    pub chooses_by_shape: bool,
    /// What it does with small, contiguous float32, before any plan.
    pub short_path: Option<ShortPath>,
}

pub(crate) type Planner = for<'a> fn(&'a Call<'a>) -> Plan<'a>;

impl Override {
    /// An override that gives torch's bits.
    pub(crate) const fn exact(
        name: &'static CStr,
        overloads: &'static [&str],
        plan: Planner,
    ) -> Self {
        let exact = SymsumExactness::Always;
        let floor = USUAL_FLOOR;
        Self {
            name,
            exact,
            overloads,
            plan,
            floor,
            is_used: || true,
            checks_its_out: false,
            chooses_by_shape: false,
            short_path: None,
        }
    }

    /// An override whose results may round differently, or have another sign of zero.
    pub(crate) const fn inexact(
        name: &'static CStr,
        overloads: &'static [&str],
        plan: Planner,
    ) -> Self {
        Self { exact: SymsumExactness::Never, ..Self::exact(name, overloads, plan) }
    }

    /// An override whose plan tells [`Call::is_exact`] which it is.
    pub(crate) const fn sometimes_exact(
        name: &'static CStr,
        overloads: &'static [&str],
        plan: Planner,
    ) -> Self {
        Self { exact: SymsumExactness::Sometimes, ..Self::exact(name, overloads, plan) }
    }

    /// The same, for one that may take calls under [`USUAL_FLOOR`], or counts the tensors of a list.
    pub const fn at_any_size(self) -> Self {
        Self { floor: 0, ..self }
    }

    /// The same, for one whose plan takes no call on fewer elements than this higher `floor`.
    pub const fn at_sizes_from(self, floor: usize) -> Self {
        Self { floor, ..self }
    }

    /// The same, for one that wins only on some processors. On the others it costs nothing.
    pub const fn only_if(self, is_used: fn() -> bool) -> Self {
        Self { is_used, ..self }
    }

    /// The same, for one that [chooses by shape](Self::chooses_by_shape).
    pub const fn by_shape(self) -> Self {
        Self { chooses_by_shape: true, ..self }
    }

    /// The same, for one that also has a short path.
    pub const fn with_short_path(self, path: ShortPath) -> Self {
        Self { short_path: Some(path), ..self }
    }

    /// The same, for one whose plan looks at [`Call::out`].
    ///
    /// # Safety
    /// The plan does not let an `out=` be resized that shares storage with an input, and its run
    /// reads no input that overlaps the `out=` once it has started to write.
    pub const unsafe fn with_any_out(self) -> Self {
        Self { checks_its_out: true, ..self }
    }
}

/// The second step of an override. An error from it is raised to the caller.
pub(crate) type Run<'a> = Box<dyn FnOnce(&Writer<'a>) -> Result<()> + 'a>;
/// What its first step gives.
pub(crate) type Plan<'a> = Planned<Run<'a>>;
pub(crate) type Planned<T> = std::result::Result<T, Declined>;

/// Why a call is left to torch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    Small,
    TorchIsFast,
    DType,
    Arguments,
    UnusualTensor,
    SpecialValue,
    Output,
    Flushed,
    NotExact,
    OtherStream,
    Refused,
}

impl Declined {
    /// The words that `compare` prints.
    pub fn why(self) -> &'static CStr {
        match self {
            Self::Small => c"small",
            Self::TorchIsFast => c"torch is as fast",
            Self::DType => c"dtype",
            Self::Arguments => c"other arguments",
            Self::UnusualTensor => c"layout or kind of tensor",
            Self::SpecialValue => c"NaN, infinity or -0",
            Self::Output => c"output has gaps or shares memory",
            Self::Flushed => c"subnormals are flushed",
            Self::NotExact => c"not exact",
            Self::OtherStream => c"this torch draws other numbers",
            Self::Refused => c"bad arguments, or no memory",
        }
    }
}

/// Whatever a kernel refuses during a plan, torch may report in its own words.
impl From<Error> for Declined {
    fn from(_: Error) -> Self {
        Self::Refused
    }
}

/// Declines unless a condition holds.
pub(crate) fn require(holds: bool, otherwise: Declined) -> Planned<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}
