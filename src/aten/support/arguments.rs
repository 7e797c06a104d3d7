//! The types that an override can read its arguments as.

use super::abi::{SymsumArgument, SymsumKind as Kind};
use super::{Declined, Planned, Scalar, Tensor, Written};
use symsum_base::tensor::dtype::DType;

/// A type that some arguments can be read as. Any other declines the call.
pub(crate) trait Argument<'a>: Sized {
    fn read(argument: &'a SymsumArgument) -> Planned<Self>;

    /// What an argument that is absent, or that the overload lacks, reads as.
    fn absent() -> Planned<Self> {
        Err(Declined::Arguments)
    }

    #[inline]
    fn read_or_absent(argument: Option<&'a SymsumArgument>) -> Planned<Self> {
        argument.filter(|given| given.kind != Kind::Absent).map_or_else(Self::absent, Self::read)
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    #[inline]
    fn read(argument: &'a SymsumArgument) -> Planned<Self> {
        T::read(argument).map(Some)
    }

    fn absent() -> Planned<Self> {
        Ok(None)
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Vec<T> {
    fn read(argument: &'a SymsumArgument) -> Planned<Self> {
        super::require(argument.kind == Kind::List, Declined::Arguments)?;
        argument.list().iter().map(|item| T::read_or_absent(Some(item))).collect()
    }
}

impl<'a> Argument<'a> for Tensor<'a> {
    #[inline]
    fn read(argument: &'a SymsumArgument) -> Planned<Self> {
        let why = if argument.kind == Kind::Tensor { Declined::DType } else { Declined::Arguments };
        argument.claim_to_read().ok_or(why)
    }
}

impl<'a> Argument<'a> for Written<'a> {
    #[inline]
    fn read(argument: &'a SymsumArgument) -> Planned<Self> {
        let why = if argument.kind == Kind::Tensor { Declined::DType } else { Declined::Arguments };
        argument.claim_to_write().ok_or(why)
    }
}

/// A number, or a tensor with no dims.
impl Argument<'_> for Scalar {
    #[inline]
    fn read(argument: &SymsumArgument) -> Planned<Self> {
        match argument.kind {
            Kind::Bool => Ok(Self::Bool(argument.integer != 0)),
            Kind::Integer => Ok(Self::Integer(argument.integer)),
            Kind::Real => Ok(Self::Real(argument.real)),
            _ => match Tensor::read(argument)? {
                x if x.sizes().is_empty() => Ok(Self::element(&x, 0)),
                _ => Err(Declined::Arguments),
            },
        }
    }
}

impl Argument<'_> for f64 {
    fn read(argument: &SymsumArgument) -> Planned<Self> {
        Scalar::read(argument).map(Scalar::to_f64)
    }
}

impl Argument<'_> for i64 {
    fn read(argument: &SymsumArgument) -> Planned<Self> {
        (argument.kind == Kind::Integer).then_some(argument.integer).ok_or(Declined::Arguments)
    }
}

impl<'a> Argument<'a> for &'a str {
    fn read(argument: &'a SymsumArgument) -> Planned<Self> {
        str::from_utf8(argument.text()).map_err(|_| Declined::Arguments)
    }
}

/// The generator that a random op was given, if any. Only the writer can draw from it.
pub(crate) struct Generator;

impl Argument<'_> for Generator {
    fn read(argument: &SymsumArgument) -> Planned<Self> {
        (argument.kind == Kind::Generator).then_some(Self).ok_or(Declined::Arguments)
    }

    fn absent() -> Planned<Self> {
        Ok(Self)
    }
}

impl Argument<'_> for bool {
    fn read(argument: &SymsumArgument) -> Planned<Self> {
        (argument.kind == Kind::Bool).then_some(argument.integer != 0).ok_or(Declined::Arguments)
    }

    fn absent() -> Planned<Self> {
        Ok(false)
    }
}

impl Argument<'_> for DType {
    fn read(argument: &SymsumArgument) -> Planned<Self> {
        super::require(argument.kind == Kind::Dtype, Declined::Arguments)?;
        DType::from_code(argument.integer as u32).ok_or(Declined::DType)
    }
}

/// A list of integers, or just one, or none.
pub(crate) type Dims = smallvec::SmallVec<[isize; 4]>;

impl Argument<'_> for Dims {
    #[inline]
    fn read(argument: &SymsumArgument) -> Planned<Self> {
        match argument.kind {
            Kind::Integer => Ok(Self::from_slice(&[argument.integer as isize])),
            Kind::Integers => Ok(Self::from_slice(argument.integers())),
            _ => Err(Declined::Arguments),
        }
    }

    fn absent() -> Planned<Self> {
        Ok(Self::new())
    }
}

/// A tuple of the first few arguments.
pub(crate) trait Arguments<'a>: Sized {
    fn read(arguments: &'a [SymsumArgument]) -> Planned<Self>;
}

/// Implements that for a tuple, and for each shorter one.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<'a, $first: Argument<'a>, $($rest: Argument<'a>),*> Arguments<'a> for ($first, $($rest,)*) {
            #[inline]
            fn read(arguments: &'a [SymsumArgument]) -> Planned<Self> {
                let mut each = arguments.iter();
                Ok(($first::read_or_absent(each.next())?, $($rest::read_or_absent(each.next())?,)*))
            }
        }
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H I J K);
