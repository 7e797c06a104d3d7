//! Element types.

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32 = 0,
    /// IEEE double precision.
    F64 = 1,
    /// IEEE half precision.
    F16 = 2,
    /// bfloat16.
    Bf16 = 3,
    /// One byte, true unless it is zero.
    Bool = 4,
    /// Unsigned, 8 bits.
    U8 = 5,
    /// Signed, 8 bits.
    I8 = 6,
    /// Signed, 16 bits.
    I16 = 7,
    /// Signed, 32 bits.
    I32 = 8,
    /// Signed, 64 bits.
    I64 = 9,
}

impl DType {
    /// The bytes in an element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::F16 | Self::Bf16 | Self::I16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Whether this is one of the four floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::Bf16)
    }

    /// Whether this is one of the two 16-bit floats.
    #[doc(hidden)]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// The bits of 1.
    #[doc(hidden)]
    pub fn one(self) -> i64 {
        match self {
            Self::F16 => f16::ONE.to_bits().into(),
            Self::Bf16 => bf16::ONE.to_bits().into(),
            Self::F32 => 1f32.to_bits().into(),
            Self::F64 => 1f64.to_bits() as i64,
            _ => 1,
        }
    }

    /// The bits of a float type's infinity.
    #[doc(hidden)]
    pub fn infinity(self) -> i64 {
        match self {
            Self::F16 => f16::INFINITY.to_bits().into(),
            Self::Bf16 => bf16::INFINITY.to_bits().into(),
            Self::F32 => f32::INFINITY.to_bits().into(),
            _ => f64::INFINITY.to_bits() as i64,
        }
    }

    /// Whether this thread has been set to take this type's subnormals for zero, as by
    /// `torch.set_flush_denormal`. Those of `F16` are normal in `f32`, where it is compared.
    #[doc(hidden)]
    pub fn subnormals_are_zero(self) -> bool {
        use std::hint::black_box;
        matches!(self, Self::F32 | Self::F64 | Self::Bf16)
            && black_box(f32::from_bits(1)) == black_box(0.0)
    }

    #[doc(hidden)]
    pub fn from_code(code: u32) -> Option<Self> {
        use DType::*;
        [F32, F64, F16, Bf16, Bool, U8, I8, I16, I32, I64]
            .into_iter()
            .find(|&dtype| dtype as u32 == code)
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Sealed + Copy + Default + Send + Sync + 'static {
    /// Its run-time tag.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),+) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}
elements!(f32 => F32, f64 => F64, f16 => F16, bf16 => Bf16, bool => Bool);
elements!(u8 => U8, i8 => I8, i16 => I16, i32 => I32, i64 => I64);

/// Evaluates `$body` with `$T` naming the type that goes with the pattern that `$value` matches.
#[macro_export]
macro_rules! with_type {
    ($value:expr, [$($pattern:pat => $type:ty),+], |$T:ident| $body:expr) => {
        match $value {
            $($pattern => {
                type $T = $type;
                $body
            })+
            other => unreachable!("no kernel takes {other:?}"),
        }
    };
}

/// The same for the Rust type of a dtype already checked to be a float.
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $($rest:tt)+) => {{
        use half::{bf16, f16};
        use $crate::tensor::dtype::{DType::*, with_type};
        with_type!($dtype, [F32 => f32, F64 => f64, F16 => f16, Bf16 => bf16], $($rest)+)
    }};
}

/// The same for the signed integer of `$size` bytes.
#[macro_export]
macro_rules! with_width {
    ($size:expr, $($rest:tt)+) => {
        $crate::tensor::dtype::with_type!($size, [1 => i8, 2 => i16, 4 => i32, 8 => i64], $($rest)+)
    };
}
pub use {with_float, with_type, with_width};
