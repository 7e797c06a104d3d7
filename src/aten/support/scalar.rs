//! Single numbers, on their way into and out of tensors.

use half::{bf16, f16};

use symsum_base::driver::map;
use symsum_base::runtime::context::Context;
use symsum_base::runtime::scratch::{collect, repeat};
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::layout::{Axes, Axis};
use symsum_base::tensor::view::{View, ViewMut};

/// A number as Python has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Bool(bool),
    Integer(i64),
    Real(f64),
}

impl Scalar {
    /// The element that lies `offset` after the first of `x`.
    pub fn element(x: &View, offset: usize) -> Self {
        let span = x.span();
        match x.dtype() {
            DType::Bool => Self::Bool(span.get(offset) != 0),
            DType::U8 => Self::Integer(span.get(offset).into()),
            DType::I8 => Self::Integer(span.cast::<i8>().get(offset).into()),
            DType::I16 => Self::Integer(span.cast::<i16>().get(offset).into()),
            DType::I32 => Self::Integer(span.cast::<i32>().get(offset).into()),
            DType::I64 => Self::Integer(span.cast().get(offset)),
            DType::F16 => Self::Real(f16::from_bits(span.cast().get(offset)).into()),
            DType::Bf16 => Self::Real(bf16::from_bits(span.cast().get(offset)).into()),
            DType::F32 => Self::Real(span.cast::<f32>().get(offset).into()),
            DType::F64 => Self::Real(span.cast().get(offset)),
            other => unreachable!("no kernel takes {other:?}"),
        }
    }

    /// A real number loses its fraction.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Integer(value) => value,
            Self::Real(value) => value as i64,
        }
    }

    pub fn to_f64(self) -> f64 {
        if let Self::Real(value) = self { value } else { self.to_i64() as f64 }
    }

    /// An integer is rounded once, not by way of `f64`.
    pub fn to_f32(self) -> f32 {
        if let Self::Real(value) = self { value as f32 } else { self.to_i64() as f32 }
    }

    /// Whether it lies in the range of `dtype`. If not, torch wraps it or raises.
    pub fn fits(self, dtype: DType) -> bool {
        let value = self.to_f64();
        let half = 2f64.powi(8 * dtype.size() as i32 - 1);
        match dtype {
            DType::Bool | DType::F64 => true,
            DType::F16 => !value.is_finite() || value.abs() <= f16::MAX.into(),
            DType::Bf16 => !value.is_finite() || value.abs() <= bf16::MAX.into(),
            DType::F32 => !value.is_finite() || value.abs() <= f32::MAX.into(),
            DType::U8 => (0.0..=255.0).contains(&value),
            DType::I64 => !matches!(self, Self::Real(_)) || value.abs() < half,
            _ => (-half..=half - 1.0).contains(&value),
        }
    }

    /// Its bytes as an element of `dtype`. As in torch, halves are rounded by way of `f32`.
    pub fn to_bytes(self, dtype: DType) -> impl Iterator<Item = u8> {
        let bits = match dtype {
            DType::Bool => (self.to_f64() != 0.0).into(),
            DType::F16 => f16::from_f32(self.to_f32()).to_bits().into(),
            DType::Bf16 => bf16::from_f32(self.to_f32()).to_bits().into(),
            DType::F32 => self.to_f32().to_bits().into(),
            DType::F64 => self.to_f64().to_bits(),
            _ => self.to_i64() as u64,
        };
        bits.to_le_bytes().into_iter().take(dtype.size())
    }
}

/// The elements of a small tensor, row-major.
pub(crate) fn read_floats(x: &View) -> Vec<f64> {
    let axes = Axes::merged(
        x.sizes().iter().zip(x.strides()).map(|(&size, &stride)| Axis::new(size, [stride])),
    );
    let mut offsets = axes.offsets(0);
    collect((0..x.len()).map(|_| Scalar::element(x, offsets.step()[0]).to_f64()))
}

/// Fills a short vector.
pub(crate) fn write_floats(
    context: &Context,
    values: impl Iterator<Item = f64>,
    out: &mut ViewMut,
) {
    let dtype = out.as_view().dtype();
    let mut bytes = repeat(0, out.as_view().len() * dtype.size());
    let written = values.flat_map(|value| Scalar::Real(value).to_bytes(dtype));
    bytes.iter_mut().zip(written).for_each(|(place, byte)| *place = byte);
    map::copy(context, &View::of_bytes(&bytes, dtype), out);
}
