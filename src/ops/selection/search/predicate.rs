//! Every comparison as one test: whether an element's *key* lies in a range.
//!
//! A key is a signed integer of the element's width that orders as the element does. One kernel for
//! each width then serves all dtypes and comparisons, halves need no conversion, and NaN, whose
//! keys lie
//! beyond the infinities, fails every comparison but `!=` by itself.

use std::ops::Range;
use std::str::FromStr;

use half::{bf16, f16};

use symsum_base::simd::{Key, KeyMask, Simd, SimdBase};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Error, Result};

/// How elements are compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Comparison {
    /// `==`
    Eq = 0,
    /// `!=`
    Ne = 1,
    /// `<`
    Lt = 2,
    /// `<=`
    Le = 3,
    /// `>`
    Gt = 4,
    /// `>=`
    Ge = 5,
}

impl Comparison {
    #[doc(hidden)]
    /// cbindgen:ignore
    pub const ALL: [Self; 6] = [Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge];
    #[doc(hidden)]
    /// cbindgen:ignore
    pub const SYMBOLS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];
}

impl FromStr for Comparison {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match Self::SYMBOLS.iter().position(|&symbol| symbol == text) {
            Some(index) => Ok(Self::ALL[index]),
            None => Err(Error::Invalid(format!(
                "the comparison {text:?} is not one of {:?}",
                Self::SYMBOLS
            ))),
        }
    }
}

/// What elements are compared with. Against floats, it is first rounded to their type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// Compared exactly with integers, even if their type cannot hold it.
    Int(i64),
    /// Integers are rounded to `f32` to be compared with this, as torch does by default.
    F32(f32),
    /// Integers are rounded to `f64` to be compared with this.
    F64(f64),
}

/// A condition on each element: `element comparison value`. If the calling thread flushes
/// subnormals, they count as zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Predicate(pub Comparison, pub Value);

/// What is made of an element's bits before they are tested against a range. A predicate uses the
/// cheapest form that will do.
pub(crate) type Form = u8;
/// The bits themselves: for integers, and for floats if the range has one sign.
pub(crate) const BITS: Form = 0;
/// All but the sign bit: for a float's zeros.
pub(crate) const MAGNITUDE: Form = 1;
/// A float's key.
pub(crate) const KEY: Form = 2;

/// A predicate as a test on the bits of elements.
#[derive(Clone, Copy)]
pub(crate) struct KeyRange {
    pub form: Form,
    /// The first key in range.
    pub first: i64,
    /// The last key in range.
    pub last: i64,
    /// An element is in range if `key + bias > limit`, wrapping at the element's width.
    pub bias: i64,
    pub limit: i64,
    /// Whether the elements sought are those not in range.
    pub invert: bool,
}

impl Predicate {
    /// Elements that are not zero: NaN is one of them, and -0 is not.
    pub const NONZERO: Self = Self(Comparison::Ne, Value::Int(0));

    pub(crate) fn keys(self, dtype: DType) -> KeyRange {
        let Self(comparison, value) = self;
        let half: i128 = 1 << (8 * dtype.size() - 1);
        // The keys of all numbers, which leaves out NaN, and those of the ones equal to the value.
        let (all, equal) = if dtype.is_float() {
            let infinity = i128::from(dtype.infinity());
            let key = float_key(dtype, value);
            // -0 and 0 have the keys -1 and 0, and the subnormals those around them. The least
            // normal number has only the lowest bit of the exponent.
            let least = if dtype.subnormals_are_zero() { infinity & -infinity } else { 1 };
            let is_zero = (-least..least).contains(&key);
            (!infinity..infinity + 1, if is_zero { -least..least } else { key..key + 1 })
        } else {
            let all =
                if matches!(dtype, DType::Bool | DType::U8) { 0..2 * half } else { -half..half };
            let [start, end] =
                [false, true].map(|strict| first_above(all.clone(), dtype, value, strict));
            (all, start..end)
        };
        let is_nan = matches!(value, Value::F32(v) if v.is_nan())
            || matches!(value, Value::F64(v) if v.is_nan());
        let Range { start, end } = match comparison {
            _ if is_nan => 0..0,
            Comparison::Eq | Comparison::Ne => equal,
            Comparison::Lt => all.start..equal.start,
            Comparison::Le => all.start..equal.end,
            Comparison::Gt => equal.end..all.end,
            Comparison::Ge => equal.start..all.end,
        };
        let (form, range) = if !dtype.is_float() || start >= 0 {
            (BITS, start..end)
        } else if end <= 0 {
            // Negative floats' bits run the other way.
            (BITS, -half - end..-half - start)
        } else if start == -end {
            (MAGNITUDE, 0..end)
        } else {
            (KEY, start..end)
        };
        KeyRange::new(dtype, form, range, comparison == Comparison::Ne)
    }
}

/// A kind of float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Class {
    /// Not a number.
    Nan = 0,
    /// Either infinity.
    Infinite = 1,
    /// Neither of those.
    Finite = 2,
}

impl Class {
    #[doc(hidden)]
    /// cbindgen:ignore
    pub const ALL: [Self; 3] = [Self::Nan, Self::Infinite, Self::Finite];

    pub(crate) fn keys(self, dtype: DType) -> KeyRange {
        let infinity = i128::from(dtype.infinity());
        let range = match self {
            Self::Nan => 0..infinity + 1,
            Self::Infinite => infinity..infinity + 1,
            Self::Finite => 0..infinity,
        };
        KeyRange::new(dtype, MAGNITUDE, range, self == Self::Nan)
    }
}

impl KeyRange {
    fn new(dtype: DType, form: Form, Range { start, end }: Range<i128>, invert: bool) -> Self {
        // The bias moves the range to the top of the signed integers. A range of every key
        // leaves no room for a limit below it, so it is the empty range inverted.
        let half: i128 = 1 << (8 * dtype.size() - 1);
        let whole = end - start == 2 * half;
        Self {
            form,
            first: start as i64,
            last: (end - 1) as i64,
            bias: (half - end) as i64,
            limit: (half - 1 - if whole { 0 } else { end - start }) as i64,
            invert: invert != whole,
        }
    }

    /// Which elements are in range. `FORM` must equal `self.form`.
    #[inline(always)]
    pub fn holds<S: Simd, K: Key, const FORM: Form>(self, mut key: K::Vector<S>) -> KeyMask<K, S> {
        if FORM == MAGNITUDE {
            key &= K::MAX;
        } else if FORM == KEY {
            key ^= (key >> (K::BITS as u32 - 1)) & K::MAX;
        }
        (key + K::wrap(self.bias)).simd_gt(K::wrap(self.limit))
    }
}

/// The key of `value` rounded to a float type; halves by way of `f32`, as in torch.
fn float_key(dtype: DType, value: Value) -> i128 {
    let (single, double) = match value {
        Value::Int(value) => (value as f32, value as f64),
        Value::F32(value) => (value, value.into()),
        Value::F64(value) => (value as f32, value),
    };
    let magnitude = i128::from(match dtype {
        DType::F16 => f16::from_f32(single.abs()).to_bits().into(),
        DType::Bf16 => bf16::from_f32(single.abs()).to_bits().into(),
        DType::F32 => single.abs().to_bits().into(),
        _ => double.abs().to_bits(),
    });
    if double.is_sign_negative() { !magnitude } else { magnitude }
}

/// The first integer in `start..end` that is above `value`, or unless `strict` equal to it.
fn first_above(
    Range { mut start, mut end }: Range<i128>,
    dtype: DType,
    value: Value,
    strict: bool,
) -> i128 {
    while start < end {
        let middle = start + (end - start) / 2;
        let element = if dtype == DType::Bool { middle.min(1) } else { middle } as i64;
        let order = match value {
            Value::Int(value) => element.partial_cmp(&value),
            Value::F32(value) => (element as f32).partial_cmp(&value),
            Value::F64(value) => (element as f64).partial_cmp(&value),
        };
        if order.is_some_and(|order| order.is_gt() || (order.is_eq() && !strict)) {
            end = middle;
        } else {
            start = middle + 1;
        }
    }
    start
}
