//! Owned tensors of any dtype and layout. Each buffer ends with its tensor's last element, so
//! AddressSanitizer sees any access past it.

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use symsum::{bf16, f16};

use crate::c;

pub const MOST_AXES: usize = 5;
pub const MOST_ELEMENTS: i64 = 140_000;

/// In the order of `SymsumDtype`.
#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Dtype {
    F32,
    F64,
    F16,
    Bf16,
    Bool,
    U8,
    I8,
    I16,
    I32,
    I64,
}

impl Dtype {
    pub fn is_float(self) -> bool {
        self < Self::Bool
    }

    fn size(self) -> usize {
        [4, 8, 2, 2, 1, 1, 1, 2, 4, 8][self as usize]
    }

    fn encode(self, value: f64) -> [u8; 8] {
        let bits = match self {
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            Self::F16 => f16::from_f32(value as f32).to_bits().into(),
            Self::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
            _ => value as i64 as u64,
        };
        bits.to_le_bytes()
    }

    fn decode(self, bytes: &[u8]) -> f64 {
        let mut all = [0; 8];
        all[..self.size()].copy_from_slice(&bytes[..self.size()]);
        let (bits, unused) = (u64::from_le_bytes(all), 64 - 8 * self.size());
        match self {
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
            Self::F16 => f16::from_bits(bits as u16).into(),
            Self::Bf16 => bf16::from_bits(bits as u16).into(),
            Self::Bool => f64::from(bits != 0),
            Self::U8 => bits as f64,
            _ => ((bits << unused) as i64 >> unused) as f64,
        }
    }
}

#[derive(Arbitrary, Clone, Copy, Debug, Default)]
enum Stride {
    /// Just past the axes inside this one.
    #[default]
    Packed,
    /// A little further.
    Gap(u8),
    /// For inputs only, since elements may then share an address.
    Any(u8),
    Broadcast,
}

/// The default is row-major.
#[derive(Arbitrary, Clone, Copy, Debug, Default)]
pub struct Layout {
    /// For each axis, how far out it lies in memory, and its stride.
    axes: [(u8, Stride); MOST_AXES],
    misaligned: bool,
}

pub struct Owned {
    bytes: Vec<u8>,
    start: usize,
    pub dtype: Dtype,
    pub sizes: Vec<i64>,
    strides: Vec<i64>,
}

impl Owned {
    /// Small integers, so that sums are exact in any order. `None` if it would be too large.
    pub fn input(dtype: Dtype, sizes: &[i64], layout: Layout, seed: u32) -> Option<Self> {
        let mut this = Self::new(dtype, sizes, layout, true)?;
        for (i, element) in this.bytes[this.start..].chunks_exact_mut(dtype.size()).enumerate() {
            let hash = (i as u32 + seed).wrapping_mul(2_654_435_761 + 2 * i as u32);
            element.copy_from_slice(&dtype.encode(f64::from(hash as i32 >> 29))[..dtype.size()]);
        }
        Some(this)
    }

    pub fn output(dtype: Dtype, sizes: &[i64], layout: Layout) -> Option<Self> {
        Self::new(dtype, sizes, layout, false)
    }

    fn new(dtype: Dtype, sizes: &[i64], layout: Layout, may_overlap: bool) -> Option<Self> {
        let mut order: Vec<usize> = (0..sizes.len()).rev().collect();
        order.sort_by_key(|&axis| layout.axes[axis].0);
        let (mut strides, mut span) = (vec![0; sizes.len()], 1);
        for axis in order {
            strides[axis] = match layout.axes[axis].1 {
                Stride::Gap(gap) => span + i64::from(gap % 4) + 1,
                Stride::Any(stride) if may_overlap => stride.into(),
                Stride::Broadcast if may_overlap => 0,
                _ => span,
            };
            span += (sizes[axis] - 1).max(0) * strides[axis];
        }
        let (start, len) =
            (usize::from(layout.misaligned), if sizes.contains(&0) { 0 } else { span });
        (span <= 8 * MOST_ELEMENTS).then(|| {
            let bytes = vec![0x55; start + len as usize * dtype.size()];
            Self { bytes, start, dtype, sizes: sizes.to_vec(), strides }
        })
    }

    pub fn c(&mut self) -> c::Tensor {
        let data = self.bytes[self.start..].as_mut_ptr();
        c::Tensor(
            data,
            self.dtype as u32,
            self.sizes.len(),
            self.sizes.as_ptr(),
            self.strides.as_ptr(),
        )
    }

    /// The elements in row-major order.
    pub fn values(&self) -> Vec<f64> {
        let at = |offset| self.dtype.decode(&self.bytes[self.start + offset * self.dtype.size()..]);
        offsets(&self.sizes, &self.strides).into_iter().map(at).collect()
    }

    /// The same, broadcast to `sizes`.
    pub fn expanded(&self, sizes: &[i64]) -> Vec<f64> {
        let values = self.values();
        sources(&self.sizes, sizes).into_iter().map(|i| values[i]).collect()
    }

    pub fn overlaps(&self) -> bool {
        let mut offsets = offsets(&self.sizes, &self.strides);
        offsets.sort_unstable();
        offsets.windows(2).any(|pair| pair[0] == pair[1])
    }

    /// Checks that the elements are `exact`, rounded to the dtype.
    #[track_caller]
    pub fn expect(&self, exact: &[f64]) {
        let values = self.values();
        assert_eq!(values.len(), exact.len());
        for (i, (found, &exact)) in values.into_iter().zip(exact).enumerate() {
            let exact = self.dtype.decode(&self.dtype.encode(exact));
            assert!(
                found == exact || found.is_nan() && exact.is_nan(),
                "{i}: {found}, not {exact}"
            );
        }
    }

    /// The same, but for a few roundings.
    #[track_caller]
    pub fn expect_near(&self, exact: &[f64]) {
        let slack = [1e-5, 1e-12, 2e-3, 1e-2][self.dtype as usize];
        for (found, exact) in self.values().into_iter().zip(exact) {
            assert!((found - exact).abs() <= slack * (1.0 + exact.abs()), "{found}, not {exact}");
        }
    }
}

fn offsets(sizes: &[i64], strides: &[i64]) -> Vec<usize> {
    sizes.iter().zip(strides).fold(vec![0], |outer, (&size, &stride)| {
        outer.iter().flat_map(|base| (0..size).map(move |i| base + (i * stride) as usize)).collect()
    })
}

/// For each element of shape `sizes`, its row-major position in `small`, which broadcasts to it.
pub fn sources(small: &[i64], sizes: &[i64]) -> Vec<usize> {
    let stride =
        |axis: usize| if small[axis] == 1 { 0 } else { small[axis + 1..].iter().product() };
    offsets(sizes, &(0..sizes.len()).map(stride).collect::<Vec<_>>())
}
